# Builds a CUDA wheel as wide as the runner's memory allows, and keeps the measurements for the next run.
# It takes nvcc, torch and ramjob to be installed by the first steps of your own workflow.
name: wheel
on: [push]

jobs:
  wheel:
    runs-on: ubuntu-latest
    env:
      TORCH_CUDA_ARCH_LIST: "8.0;9.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ramjob.profile
          key: ramjob-${{ github.run_id }}
          restore-keys: ramjob-
      - name: Build
        run: ramjob run --gate --profile ramjob.profile -- pip wheel --no-build-isolation --no-deps -w dist .
      - name: Check that every architecture is there
        run: ramjob check --arch "8.0;9.0" dist
      - name: Keep the measurements, and draw them
        if: always()
        run: |
          ramjob profile export > ramjob.profile
          ramjob report --html ramjob.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: wheel
          path: |
            dist
            ramjob.html
