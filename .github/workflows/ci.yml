name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: '17 3 * * *'
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: rust:1.95-bookworm
      # The tests use namespaces, control groups, io_uring and ptrace.
      options: --privileged
    env:
      XDG_CACHE_HOME: /var/cache/ci
      # The slow checks run each night, and when someone starts the workflow by hand.
      SCRIPT: ${{ (github.event_name == 'push' || github.event_name == 'pull_request') && 'run' || 'slow' }}
    steps:
      - uses: actions/checkout@v4
        with:
          # Some checks take the releases from history.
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
          key: tools-${{ env.SCRIPT }}-${{ hashFiles('.ci/build-agave', '.ci/agave/*', '.ci/tool', '.github/workflows/ci.yml') }}
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          rustup target add thumbv6m-none-eabi
      - run: .ci/"$SCRIPT"
