# A wheel built by eight runners, and put together by a ninth. Copy it to .github/workflows/.
# ramjob's source is the submodule `ramjob`.
name: wheel
on: workflow_dispatch

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./ramjob
        with: { shims: false }
      - id: plan
        run: echo "matrix=$(ramjob shard matrix --sharding 8)" >>"$GITHUB_OUTPUT"

  shard:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./ramjob
        with: { shims: false }
      # Install the CUDA toolkit here, and in the assemble job.
      - run: sudo apt-get update && sudo apt-get install -y ccache
      - run: ramjob run --shard "$SHARD" --shard-dir out --gate -- pip wheel --no-deps -w dist .
        env:
          SHARD: ${{ matrix.shard }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.index }}
          path: out

  assemble:
    needs: shard
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./ramjob
        with: { shims: false }
      - run: sudo apt-get update && sudo apt-get install -y ccache
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: out
      - run: ramjob run --assemble --shard-dir out -- pip wheel --no-deps -w dist .
      # Commit profile.jsonl and name it in ramjob.toml, and the next run is balanced by time.
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: |
            dist
            out/profile.jsonl

  # Each shard's folder has its log. This job fails if a shard is missing, has failed, or only just survived.
  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: ./ramjob
        with: { shims: false }
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: out
      - run: ramjob report out --gate --html report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
