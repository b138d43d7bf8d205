//! The Fortran compilers. A build tool uses a module file only after its compile has succeeded, so a killed compile
//! can be retried like any other.
//!
//! The tests run gfortran. flang 19 has been tried once, and ifx and nvfortran never.

use super::gnu::GNU_DRIVER;
use super::{DEFAULTS, Toolchain, clang, module_files};

pub static GFORTRAN: Toolchain = Toolchain {
    name: "gfortran",
    programs: &["gfortran", "f95", "f77"],
    takes_a_value: &["-J", "-fintrinsic-modules-path"],
    ..GNU_DRIVER
};

pub static FLANG: Toolchain = Toolchain {
    name: "flang",
    programs: &["flang", "amdflang"],
    takes_a_value: &["-J", "-module-dir", "-fintrinsic-modules-path", "-mmlir"],
    lean: clang::lean,
    side_outputs: &["-module-dir"],
    redirect: |call, source, dir| Ok(module_files::fortran(call, source, dir, "-J")),
    ..DEFAULTS
};

pub static IFX: Toolchain = Toolchain {
    name: "ifx",
    programs: &["ifx", "ifort"],
    takes_a_value: &["-module", "-assume", "-check", "-convert", "-fp-model", "-stand", "-align", "-debug"],
    reports_a_kill: |_, line| line.contains("terminated by kill signal"),
    side_outputs: &["-module"],
    redirect: |call, source, dir| Ok(module_files::fortran(call, source, dir, "-module")),
    ..DEFAULTS
};

pub static NVFORTRAN: Toolchain = Toolchain {
    name: "nvfortran",
    programs: &["nvfortran", "pgfortran"],
    takes_a_value: &["-module", "-tp"],
    reports_a_kill: |_, line| line.contains("TERMINATED by signal 9"),
    redirect: |call, source, dir| Ok(module_files::fortran(call, source, dir, "-module")),
    ..DEFAULTS
};
