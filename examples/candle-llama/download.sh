#!/usr/bin/env bash
# Downloads SmolLM2-135M-Instruct (269 MB) into a folder, unless it is there.
set -euo pipefail
folder="${1:?usage: download.sh FOLDER}"

mkdir -p "$folder"
for file in config.json model.safetensors; do
    [[ -f "$folder/$file" ]] && continue
    url="${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/$file"
    curl --fail --location --retry 3 --output "$folder/$file.part" "$url"
    mv "$folder/$file.part" "$folder/$file"
done
