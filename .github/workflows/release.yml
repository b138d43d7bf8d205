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
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build the wheel
        id: build
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
          # The binary then needs no Visual C++ runtime beside it.
          CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -Ctarget-feature=+crt-static
        run: |
          pip install maturin ninja
          if [ "$RUNNER_OS" = Linux ]; then
            pip install ziglang==0.14.1
            set -- --zig --compatibility manylinux2014
          fi
          maturin build --release "$@" --target "$TARGET" --out dist
          echo "wheel=$(echo dist/*.whl)" >>"$GITHUB_OUTPUT"
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      - uses: ./
        with:
          wheel: ${{ steps.build.outputs.wheel }}
          cache-key: release-${{ matrix.target }}
      - name: Build the example with it
        run: cmake -S examples/hello -B build -G Ninja && cmake --build build && ramjob report
      - uses: ./
        with:
          phase: save
          cache-key: release-${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
