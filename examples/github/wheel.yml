# Builds a CUDA wheel for each release, as wide as the runner's memory allows. Install nvcc and torch in steps of your
# own, before the build. Copy this file to .github/workflows/, and examples/farm/profile to .github/.
#
# That script keeps the measurements on the branch `ramjob-profile`. GitHub's cache would not do: one tag cannot read
# another's, and an entry that goes unused for seven days is deleted.
# Replace OWNER with the account that has ramjob's repository.
name: wheel
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions: { contents: read }

jobs:
  wheel:
    runs-on: ubuntu-24.04
    env:
      TORCH_CUDA_ARCH_LIST: "8.0;9.0"
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - run: .github/profile fetch
      - name: Build
        run: ramjob run --gate --profile profile.jsonl -- pip wheel --no-build-isolation --no-deps -w dist .
      - name: Check that every architecture is there
        run: ramjob check --arch "8.0;9.0" dist
      # A build that failed has the most to teach, so these steps run after one too.
      - if: always()
        run: ramjob profile export -o measured.jsonl
      - if: always()
        uses: actions/upload-artifact@v7
        with: { name: measured, path: measured.jsonl }
      - name: Draw the build
        if: always()
        run: ramjob report --html ramjob.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: wheel
          path: |
            dist
            ramjob.html

  keep:
    needs: wheel
    if: always()
    runs-on: ubuntu-24.04
    # Only this job may write to the repository, and it builds nothing.
    permissions: { contents: write }
    concurrency: ramjob-profile
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/ramjob@v0.2.0
        with: { shims: false, cache: false }
      - uses: actions/download-artifact@v8
        with: { name: measured }
      - run: .github/profile keep measured.jsonl
