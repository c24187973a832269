name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      # Free disk space for torch with CUDA and for the build.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - uses: Swatinem/rust-cache@v2
      - run: make lint
      - run: make test
