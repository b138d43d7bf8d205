# Builds a release's files and tries them on each system. For a tag it attaches them to a GitHub release, and otherwise
# leaves them as the artifact `release`. It publishes to no registry.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
env:
  REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}

jobs:
  crates:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: .github/release/crates dist "$REPOSITORY_URL"
      - uses: actions/upload-artifact@v7
        with:
          name: part-crates
          path: dist

  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
          - { target: aarch64-apple-darwin, runner: macos-26 }
          - { target: x86_64-apple-darwin, runner: macos-26-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install -r .github/release/requirements.txt
      - run: .github/release/build "$TARGET"
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
      - uses: actions/upload-artifact@v7
        with:
          name: part-${{ matrix.target }}
          path: dist

  collect:
    needs: [crates, wheels]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: part-*
          merge-multiple: true
          path: dist
      - run: .github/release/collect dist "$REPOSITORY_URL"
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: dist

  smoke-test:
    needs: collect
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-26, macos-26-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: dist
      - name: Lay the files out as GitHub will
        id: mirror
        shell: bash
        run: |
          . .github/action/common.sh
          mkdir -p mirror/releases/download
          cp -R dist "mirror/releases/download/v$(manifest_value version)"
          python -c 'import pathlib; print("url=" + pathlib.Path("mirror").resolve().as_uri())' >>"$GITHUB_OUTPUT"
      - if: runner.os == 'Windows'
        uses: TheMrMilchmann/setup-msvc-dev@v4
        with:
          arch: x64
      - uses: ./
        id: ramjob
        with:
          repository: ${{ steps.mirror.outputs.url }}
          shims: false
          cache: false
      - name: The action took the released binary
        shell: bash
        env:
          ORIGIN: ${{ steps.ramjob.outputs.origin }}
        run: test "$ORIGIN" = release
      - run: ramjob doctor --self-test
      # On Windows these steps run in PowerShell, since Git Bash has a `link` that hides MSVC's.
      # Windows and macOS need the launcher. Without it a compile is only adopted, and one this short may go unseen.
      - run: cmake -S examples/hello -B build -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ramjob
      - run: ramjob run --gate -- cmake --build build
      - name: pip accepts the wheel
        run: python -m pip install --no-index --find-links dist --only-binary ramjob --pre ramjob
      - name: The exec hook works on glibc 2.17
        if: runner.os == 'Linux'
        run: |
          docker run --rm -v "$(command -v ramjob):/usr/bin/ramjob:ro" -v "$PWD/examples/hello:/hello" -w /hello \
            "quay.io/pypa/manylinux2014_$(uname -m)" ramjob run --report-json report.json -- make
          jq -e '[.jobs[].route] | unique == ["shim"]' examples/hello/report.json

  # Like NVIDIA's images, this one has no curl and no Rust.
  container-test:
    needs: collect
    runs-on: ubuntu-24.04
    container: ubuntu:24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: dist
      - name: Lay the files out as GitHub will
        shell: bash
        run: |
          . .github/action/common.sh
          mkdir -p /mirror/releases/download
          cp -R dist "/mirror/releases/download/v$(manifest_value version)"
      - uses: ./
        with:
          repository: file:///mirror
          cache: false
      - run: ramjob doctor --self-test

  attach:
    needs: [smoke-test, container-test]
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    # Only this job may write to the repository, and it builds nothing.
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: dist
      - run: .github/release/attach dist
        env:
          GH_TOKEN: ${{ github.token }}
