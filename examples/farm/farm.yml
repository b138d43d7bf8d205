# A wheel farm: each line of wheels.txt is sharded, assembled, checked and reported. Copy this file to
# .github/workflows/, and the others to the top of the repository.
# Replace OWNER with the account that has ramjob's repository.
# The profile is kept on the branch `ramjob-profile`, since GitHub empties a cache that goes unused for seven days.
name: farm
on: workflow_dispatch
# Each run adds to the profile that the one before has left.
concurrency: farm
permissions: { contents: read }

env:
  TOOLS: python=3.12 pip cuda-version=13.0 cuda-nvcc cuda-libraries-dev ninja ccache
defaults:
  run:
    # The conda environment is active only in a login shell.
    shell: bash -el {0}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      wheels: ${{ steps.matrix.outputs.wheels }}
      shards: ${{ steps.matrix.outputs.shards }}
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - id: matrix
        run: python3 matrix.py >>"$GITHUB_OUTPUT"
      # Every shard must plan from the same profile, so it is fetched once, here.
      - run: ./profile fetch
      - uses: actions/upload-artifact@v7
        with: { name: profile, path: profile.jsonl }

  shard:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.shards) }}
    env:
      PACKAGE: ${{ matrix.package }}
      VERSION: ${{ matrix.version }}
      TORCH: ${{ matrix.torch }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with: { environment-name: farm, create-args: "${{ env.TOOLS }}" }
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - uses: actions/download-artifact@v8
        with: { name: profile }
      # The compiles are here, and so this is where memory runs short.
      - run: ./build --shard "$SHARD" --gate --label "$PACKAGE $SHARD"
      # A shard that fails hands in no objects, so its wheel is not built.
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.name }}-${{ matrix.index }}
          path: out
      - if: always()
        run: ramjob report --html report.html
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report-${{ matrix.name }}-${{ matrix.index }}
          path: report.html
      # A shard that ran out of memory has the most to teach.
      - if: always()
        run: ramjob profile export -o measured.jsonl
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: measured-${{ matrix.name }}-${{ matrix.index }}
          path: measured.jsonl

  wheel:
    needs: [plan, shard]
    # One package's failed shard keeps no other from its wheel, and --assemble names it.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.wheels) }}
    env:
      NAME: ${{ matrix.name }}
      PACKAGE: ${{ matrix.package }}
      VERSION: ${{ matrix.version }}
      TORCH: ${{ matrix.torch }}
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with: { environment-name: farm, create-args: "${{ env.TOOLS }}" }
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - uses: actions/download-artifact@v8
        with: { name: profile }
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-${{ matrix.name }}-*
          path: out
      - run: ./build --assemble --gate
      # When you release a wheel, commit its listing as released/NAME.json.
      - name: The release gate
        run: |
          baseline=()
          if [ -e "released/$NAME.json" ]; then baseline=(--baseline "released/$NAME.json"); fi
          ramjob check --compressed --runs-on "8.0 8.6 8.9 9.0" "${baseline[@]}" --json dist >"$NAME.json"
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.name }}
          path: |
            dist
            ${{ matrix.name }}.json
      - if: always()
        run: ramjob report --html report.html
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report-${{ matrix.name }}
          path: report.html

  keep:
    needs: [plan, shard]
    if: always()
    runs-on: ubuntu-24.04
    # Only this job may write to the repository, and it runs no package's code.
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
          ./profile keep measured/**/measured.jsonl
