# Sourced by the test scripts. It keeps downloads and the Python environment outside the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PREFILL_TRACE_TEST_CACHE="${PREFILL_TRACE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/prefill-trace-tests}"
export PATH="$PREFILL_TRACE_TEST_CACHE/venv/bin:$PATH"

install_python_packages() {
    [[ -x "$PREFILL_TRACE_TEST_CACHE/venv/bin/pip" ]] || python3 -m venv "$PREFILL_TRACE_TEST_CACHE/venv"
    pip install --quiet "${@/#/--requirement=}"
}
