# shellcheck shell=bash disable=SC2154  # `tools` is set by the script that sources this one
# The compilers for HIP and SYCL, an nvcc too old to compress well, and GNU time for the benchmark.

# Unpacks Debian packages without installing them, since installing these would upgrade libc.
unpacked_debian() {
  local prefix=$tools/$1 package sudo=()
  shift
  [ "$(id -u)" -eq 0 ] || sudo=(sudo)
  rm -rf "$prefix"
  mkdir -p "$prefix/packages"
  (cd "$prefix/packages" && { apt-get download "$@" || { "${sudo[@]}" apt-get update && apt-get download "$@"; }; })
  for package in "$prefix"/packages/*.deb; do
    dpkg-deb -x "$package" "$prefix"
  done
  rm -r "$prefix/packages"
}

debian time
once hip unpacked_debian hip clang-19 clang-tools-19 lld-19 libclang-cpp19 libclang-common-19-dev libllvm19 \
  llvm-19 libz3-4 libedit2 libxml2
once sycl conda_forge sycl dpcpp_linux-64=2025.3
once old-cuda conda_forge old-cuda cuda-nvcc-tools=12.4
