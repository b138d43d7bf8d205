//! Intel's oneAPI compilers, which are based on clang.

use platform::files::name_of;

use super::{DEFAULTS, Toolchain, clang};

pub static INTEL: Toolchain = Toolchain {
    name: "icx",
    programs: &["icx", "icpx", "dpcpp"],
    toolkit_program: Some("icpx"),
    // dpcpp is icpx with `-fsycl` implied.
    compression: |call| clang::compression(call, name_of(&call.compiler).starts_with("dpcpp")),
    side_outputs: &["-qopt-report*"],
    time_trace: clang::TIME_TRACE,
    ..DEFAULTS
};
