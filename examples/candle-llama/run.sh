#!/usr/bin/env bash
# Prefills SmolLM2 with candle as published and then through the on tree, compares the logits, and
# reports on the trace. Arguments go to cargo, as in `run.sh --features cuda`.
#
# It needs overlay-builder and prefill-trace on PATH. MODEL_DIR is where the model is kept, and
# OUT_DIR is where the tree and the trace go.
set -euo pipefail
example=$(cd "$(dirname "$0")" && pwd)
model=$(realpath -m "${MODEL_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/prefill-trace/SmolLM2-135M-Instruct}")
out=$(realpath -m "${OUT_DIR:-$(mktemp -d)}")

mkdir -p "$model" "$out"
for file in config.json model.safetensors; do
    [[ -f "$model/$file" ]] && continue
    url="${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/$file"
    curl --fail --location --retry 3 --output "$model/$file.part" "$url"
    mv "$model/$file.part" "$model/$file"
done

cd "$example"
cargo run --release --locked "$@" -- "$model" | tee "$out/off.txt"

source=$(cargo metadata --format-version 1 --locked | grep -o '"[^"]*/candle-transformers-[0-9.]*/Cargo.toml"' | tr -d '"')
overlay-builder build --recipe candle-llama --source "$(dirname "$source")" --out "$out/on" --on

# A patch rewrites the lock file.
cp Cargo.lock "$out/Cargo.lock"
trap 'cp "$out/Cargo.lock" Cargo.lock' EXIT
PREFILL_TRACE=1 PREFILL_TRACE_DIR="$out/trace" \
    cargo --config "$out/on/.prefill-trace/patch.toml" run --release "$@" -- "$model" >"$out/on.txt"

diff "$out/off.txt" "$out/on.txt"
echo "The logits are identical with tracing off and on."
prefill-trace report "$out/trace"
