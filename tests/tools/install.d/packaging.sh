# shellcheck shell=bash
# PyYAML reads action.yml. The rest is for tests/packaging/release, which sets TEST_TOOLS_RELEASE.
once packaging pypi python pyyaml types-pyyaml
if [ -n "${TEST_TOOLS_RELEASE:-}" ]; then
  debian qemu-user-static libc6-arm64-cross libgcc-s1-arm64-cross
  once wheels pypi wheels auditwheel twine
  # The oldest Rust that ramjob supports.
  once rust conda_forge rust rust=1.89 \
    rust-std-{aarch64-unknown-linux-gnu,x86_64-apple-darwin,x86_64-pc-windows-msvc}=1.89
fi
