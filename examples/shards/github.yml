# A wheel built by eight runners, and put together by a ninth. Copy it to .github/workflows/, and
# examples/farm/profile to .github/. That script keeps the measurements on the branch `ramjob-profile`, since GitHub
# empties a cache that goes unused for seven days.
# Replace OWNER with the account that has ramjob's repository.
name: wheel
on: workflow_dispatch
# Each run adds to the profile that the one before has left.
concurrency: wheel
permissions: { contents: read }

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - id: plan
        run: echo "matrix=$(ramjob shard matrix --sharding 8)" >>"$GITHUB_OUTPUT"
      # Every shard must plan from the same profile, so it is fetched once, here.
      - run: .github/profile fetch
      - uses: actions/upload-artifact@v7
        with: { name: profile, path: profile.jsonl }

  shard:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      # Install the CUDA toolkit here, and in the assemble job.
      - run: sudo apt-get update && sudo apt-get install -y ccache
      - uses: actions/download-artifact@v8
        with: { name: profile }
      - run: ramjob run --shard "$SHARD" --shard-dir out --profile profile.jsonl --gate -- pip wheel --no-deps -w dist .
        env:
          SHARD: ${{ matrix.shard }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.index }}
          path: out
      # A shard that ran out of memory has the most to teach.
      - if: ${{ !cancelled() }}
        run: ramjob profile export -o measured.jsonl
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: measured-${{ matrix.index }}
          path: measured.jsonl

  assemble:
    needs: shard
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - run: sudo apt-get update && sudo apt-get install -y ccache
      - uses: actions/download-artifact@v8
        with: { name: profile }
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: out
      - run: ramjob run --assemble --shard-dir out --profile profile.jsonl -- pip wheel --no-deps -w dist .
      - uses: actions/upload-artifact@v7
        with:
          name: wheel
          path: dist

  # Each shard's folder has its log. This job fails if a shard is missing, has failed, or only just survived.
  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: out
      - run: ramjob report out --gate --html report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html

  # With these measurements, the next run's shards are balanced by time.
  keep:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    # Only this job may write to the repository, and it builds nothing.
    permissions: { contents: write }
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - uses: actions/download-artifact@v8
        with: { pattern: measured-*, path: measured }
      - name: Add this run's measurements to the profile
        run: |
          shopt -s globstar nullglob
          .github/profile keep measured/**/measured.jsonl
