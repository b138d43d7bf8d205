# shellcheck shell=bash disable=SC2154 # tests/tools/install sets $tools, and sources this.
# PyYAML reads action.yml.
debian curl nodejs
once packaging pypi python pyyaml types-pyyaml

# For one slow test. Leaving out optimisation and the features that it does not use saves most of the wait.
if [ -n "${TEST_TOOLS_BINSTALL:-}" ]; then
  debian libssl-dev pkg-config
  once binstall cargo install --locked --debug --ignore-rust-version --root "$tools/binstall" \
    --no-default-features --features native-tls,fancy-no-backtrace,zstd-thin cargo-binstall@1.24.0
fi

# For tests/packaging/release.
if [ -n "${TEST_TOOLS_RELEASE:-}" ]; then
  debian qemu-user-static libc6-arm64-cross libgcc-s1-arm64-cross
  once wheels pypi wheels auditwheel twine
  # The oldest Rust that ramjob supports.
  once rust conda_forge rust rust=1.89 \
    rust-std-{aarch64-unknown-linux-gnu,x86_64-apple-darwin,x86_64-pc-windows-msvc}=1.89
fi
