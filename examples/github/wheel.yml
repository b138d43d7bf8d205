# Builds a CUDA wheel as wide as the runner's memory allows, and keeps the measurements for the next run.
# ramjob's source is the submodule `ramjob`. Install nvcc and torch in steps of your own, before the build.
name: wheel
on: [push]

jobs:
  wheel:
    runs-on: ubuntu-24.04
    env:
      TORCH_CUDA_ARCH_LIST: "8.0;9.0"
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      # This brings back all that earlier runs have measured.
      - uses: ./ramjob
        with:
          shims: false
      - name: Build
        run: ramjob run --gate -- pip wheel --no-build-isolation --no-deps -w dist .
      - name: Check that every architecture is there
        run: ramjob check --arch "8.0;9.0" dist
      # A build that failed has the most to teach, so these steps run after one too.
      - uses: ./ramjob
        if: always()
        with:
          phase: save
      - name: Draw the build
        if: always()
        run: ramjob report --html ramjob.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: wheel
          path: |
            dist
            ramjob.html
