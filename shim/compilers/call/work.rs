//! What a call asks a compiler to do.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A question to the compiler, a build system's test of it, or a call that ramjob does not understand. A probe
    /// runs at once and untouched.
    Probe,
    Preprocess,
    /// A call with sources, even if it links them too.
    Compile,
    Link,
    /// A program that is no compiler, which `ramjob exec` runs as a task.
    Command,
}

/// The `work`, `sources` and `output` of a [`super::CompilerCall`].
pub type WorkAndFiles = (Work, Vec<PathBuf>, Option<PathBuf>);

/// Whether a file's name shows that it is an object or a library.
pub fn is_built(file: &Path) -> bool {
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    [".o", ".a", ".so", ".obj", ".lo"].iter().any(|suffix| name.ends_with(suffix)) || name.contains(".so.")
}
