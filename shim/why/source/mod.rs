//! Reading C-like source text, just well enough to cut it between its declarations and to find their names.
//!
//! This is no parser. A wrong cut only makes an experiment fail to compile, and that experiment is then left out.

mod outline;
mod parts;
mod preprocessed;
mod tokens;

use std::path::Path;

pub use self::outline::Outline;
pub use self::parts::SourcePart;
pub use self::preprocessed::{MAIN_FILE_MARK, NameIndex, TextOrigin};
use crate::compilers::{is_built, is_fortran};

fn has_suffix(file: &Path, suffixes: &[&str]) -> bool {
    file.extension().is_some_and(|own| suffixes.iter().any(|suffix| own.eq_ignore_ascii_case(suffix)))
}

pub fn is_header(file: &Path) -> bool {
    has_suffix(file, &["h", "hh", "hpp", "hxx", "h++", "cuh", "inl", "inc", "ipp", "tpp", "tcc", "def"])
}

pub fn is_c_like(file: &Path) -> bool {
    !is_fortran(file) && !is_built(file) && !has_suffix(file, &["s", "asm", "ptx", "ll", "bc", "pcm"])
}
