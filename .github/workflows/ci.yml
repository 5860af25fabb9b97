name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      # bubblewrap needs it to mount.
      options: --privileged
    timeout-minutes: 90
    env:
      PREFILL_TRACE_TEST_CACHE: /var/cache/prefill-trace-tests
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install --yes bzip2 python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            /var/cache/prefill-trace-tests
            /usr/local/cargo/registry
          key: tests-${{ hashFiles('**/Cargo.lock', '**/requirements.txt') }}
          restore-keys: tests-
      - run: .ci/run
