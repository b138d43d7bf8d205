//! AMD's hipcc, a wrapper around clang.

use super::call::option::Role;
use super::{DEFAULTS, Toolchain, clang};

pub static HIP: Toolchain = Toolchain {
    name: "hipcc",
    programs: &["hipcc"],
    toolkit_program: Some("hipcc"),
    roles: &[(Role::OtherCode, &["--genco"]), (Role::Architectures, &["--amdgpu-target"])],
    compression: |_| Some(&clang::OFFLOAD),
    time_trace: clang::TIME_TRACE,
    ..DEFAULTS
};
