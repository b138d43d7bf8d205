//! The Fortran compilers. A module file counts only once its compile has succeeded, so any can be retried.

use super::generic::DEFAULTS;
use super::gnu::GNU_DRIVER;
use super::{Toolchain, clang};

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
    compression: |_| None,
    ..DEFAULTS
};

pub static IFX: Toolchain = Toolchain {
    name: "ifx",
    programs: &["ifx", "ifort"],
    takes_a_value: &["-module", "-assume", "-check", "-convert", "-fp-model", "-stand", "-align", "-debug"],
    reports_a_kill: |_, line| line.contains("terminated by kill signal"),
    compression: |_| None,
    ..DEFAULTS
};

pub static NVFORTRAN: Toolchain = Toolchain {
    name: "nvfortran",
    programs: &["nvfortran", "pgfortran"],
    takes_a_value: &["-module", "-tp"],
    reports_a_kill: |_, line| line.contains("TERMINATED by signal 9"),
    compression: |_| None,
    ..DEFAULTS
};
