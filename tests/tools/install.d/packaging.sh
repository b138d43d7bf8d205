# shellcheck shell=bash
# PyYAML reads action.yml. The rest is for tests/packaging/release, which sets TEST_TOOLS_RELEASE.
once packaging pypi python pyyaml types-pyyaml
if [ -n "${TEST_TOOLS_RELEASE:-}" ]; then
  debian qemu-user-static libc6-arm64-cross libgcc-s1-arm64-cross
  once wheels pypi wheels maturin ziglang==0.14.1 auditwheel twine
  once rust conda_forge rust rust=1.94 rust-std-aarch64-unknown-linux-gnu=1.94
fi
