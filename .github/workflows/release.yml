# Builds what a release consists of, and leaves it as artifacts. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  crates:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: cargo package --locked -p ramjob-platform -p jobserver-broker -p ramjob
      - uses: actions/upload-artifact@v4
        with:
          name: crates
          path: target/package/*.crate

  wheels:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the wheel
        id: build
        env:
          TARGET: ${{ matrix.arch }}-unknown-linux-gnu
        run: |
          python3 -m venv "$RUNNER_TEMP/wheels"
          PATH=$RUNNER_TEMP/wheels/bin:$PATH
          pip install maturin ziglang==0.14.1
          maturin build --release --zig --compatibility manylinux2014 --target "$TARGET" --out dist
          echo "wheel=$(echo dist/*.whl)" >>"$GITHUB_OUTPUT"
      - uses: ./
        with:
          wheel: ${{ steps.build.outputs.wheel }}
          cache-key: release-${{ matrix.arch }}
      - name: Build the example with it
        run: make -C examples/hello && ramjob report
      - uses: ./
        with:
          phase: save
          cache-key: release-${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.arch }}
          path: dist/*.whl
