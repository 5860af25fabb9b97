# Sourced by the test scripts. It keeps downloads, builds and Python environments outside the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PREFILL_TRACE_TEST_CACHE="${PREFILL_TRACE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/prefill-trace-tests}"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PREFILL_TRACE_TEST_CACHE/target}"
mkdir -p "$PREFILL_TRACE_TEST_CACHE"
# Many images set this, and each test would then compile the downloaded engine's source again.
unset PYTHONDONTWRITEBYTECODE

# Puts the Python environment NAME first on PATH. It holds only what the requirements files list: it
# is made again when they change, so a package that is no longer listed cannot hide a missing one.
use_python_environment() {
    local folder="$PREFILL_TRACE_TEST_CACHE/venv-$1"
    local requirements=("${@:2}")
    if ! cat "${requirements[@]}" | cmp --silent - "$folder/installed.txt"; then
        python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet "${requirements[@]/#/--requirement=}"
        cat "${requirements[@]}" >"$folder/installed.txt"
    fi
    export PATH="$folder/bin:$PATH"
}

use_plain_environment() {
    use_python_environment plain tests/python/requirements.txt
}

use_engines_environment() {
    use_python_environment engines tests/python/{,engines/,tools/}requirements.txt
}

# Builds the wheel as a user gets it, commands included.
build_wheel() {
    rm -rf "$PREFILL_TRACE_TEST_CACHE/wheel"
    CARGO_TARGET_DIR="$PREFILL_TRACE_TEST_CACHE/wheel-target" \
        pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$PREFILL_TRACE_TEST_CACHE/wheel" .
}

install_wheel() {
    pip install --quiet --force-reinstall --no-deps "$PREFILL_TRACE_TEST_CACHE"/wheel/*.whl
}
