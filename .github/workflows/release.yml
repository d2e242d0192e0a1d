# Builds what a release would hold, and keeps it as this workflow's artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0

jobs:
  build:
    name: Wheel and binary for ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      # On Linux this builds in a container with an old glibc, so that the program runs on older systems too.
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.17.3
          rust-toolchain: 1.95.0
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --strip --out wheels
      - name: Install the wheel, and pack the program that it gives
        run: |
          python -m venv installed
          installed/bin/pip install --no-index wheels/*.whl
          installed/bin/sandbox-e2e --version
          mkdir dist
          cp wheels/*.whl dist
          tar -czf "dist/sandbox-e2e-$TARGET.tar.gz" LICENSE -C installed/bin sandbox-e2e
          cd dist
          shasum -a 256 -- *.whl *.tar.gz >"sandbox-e2e-$TARGET.sha256"
      - uses: actions/upload-artifact@v4
        with:
          name: sandbox-e2e-${{ matrix.target }}
          path: dist/
          if-no-files-found: error
