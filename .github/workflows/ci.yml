name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The tests use network namespaces, io_uring and ptrace.
      options: --privileged
    env:
      XDG_CACHE_HOME: /var/cache/ci
    steps:
      - uses: actions/checkout@v4
        with:
          # The compatibility check reads the releases' docs from history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Keep the validator's build and the tools
        uses: actions/cache@v4
        with:
          path: /var/cache/ci/sigverifyd
          key: tools-${{ hashFiles('.ci/build-agave', '.ci/tool', '.github/workflows/ci.yml') }}
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          rustup target add thumbv6m-none-eabi
      - run: .ci/run
