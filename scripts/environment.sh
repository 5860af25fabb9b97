# Sourced by the test scripts. It keeps downloads and the Python environment outside the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PREFILL_TRACE_TEST_CACHE="${PREFILL_TRACE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/prefill-trace-tests}"
export PATH="$PREFILL_TRACE_TEST_CACHE/venv/bin:$PATH"

install_python_packages() {
    [[ -x "$PREFILL_TRACE_TEST_CACHE/venv/bin/pip" ]] || python3 -m venv "$PREFILL_TRACE_TEST_CACHE/venv"
    pip install --quiet "${@/#/--requirement=}"
}

# Builds the wheel as a user gets it, commands included, and installs it.
install_wheel() {
    rm -rf "$PREFILL_TRACE_TEST_CACHE/wheel"
    CARGO_TARGET_DIR="$PREFILL_TRACE_TEST_CACHE/wheel-target" \
        pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$PREFILL_TRACE_TEST_CACHE/wheel" .
    pip install --quiet --force-reinstall --no-deps "$PREFILL_TRACE_TEST_CACHE"/wheel/*.whl
}
