# shellcheck shell=bash disable=SC2154 # tests/tools/install sets $tools, and sources this.
# The conda builders, and the checkers of the examples. The rest is for tests/bench/packages.py, which sets
# TEST_TOOLS_PACKAGES.

# A channel with all that examples/conda needs, so that its tests reach no other.
local_channel() {
  local channel=$tools/channel
  rm -rf "$channel"
  CONDA_PKGS_DIRS=$channel/cache conda_forge channel/prefix --download-only "$@"
  mkdir -p "$channel/linux-64"
  find "$channel/cache" \( -name '*.conda' -o -name '*.tar.bz2' \) -exec mv -t "$channel/linux-64" {} +
  rm -rf "$channel/cache" "$channel/prefix"
  "$tools/conda/bin/python" -m conda_index "$channel"
}

once conda conda_forge conda rattler-build conda-build
once channel local_channel gxx_linux-64=14 cuda-nvcc_linux-64=13.0 cmake ninja
once examples pypi examples cibuildwheel kubernetes-validate
if [ -n "${TEST_TOOLS_PACKAGES:-}" ]; then
  once toolkit conda_forge toolkit python=3.12 cuda-version=13.0 cuda-{nvcc,libraries-dev,nvtx-dev}
  [ -x "$tools/packages/bin/pip" ] || "$tools/toolkit/bin/python" -m venv "$tools/packages"
  once packages pypi packages 'torch==2.11.*' numpy 'setuptools<81' setuptools-scm wheel packaging psutil jinja2 \
    ninja cmake scikit-build-core apache-tvm-ffi click einops nvidia-ml-py requests tabulate tqdm
fi
