//! Which package a command works for.

use std::path::Path;

use platform::process::ProcessId;

use super::callers;
use crate::project::package;

/// Where a command stands in its build.
pub struct Place<'a> {
    /// The process that started the command.
    pub parent: ProcessId,
    /// The build's supervisor. The processes above the supervisor are not looked at.
    pub top: Option<ProcessId>,
    pub cwd: &'a Path,
    /// The top of the project that the command's source file is in, if the command has a source file.
    pub project: Option<&'a Path>,
}

impl Place<'_> {
    /// The package that pip or another packager is building. Failing that, the project of the build tree, of
    /// the source file or of the working directory. In this order, the files of a vendored project count for
    /// the package that contains it.
    pub fn package(&self) -> Option<String> {
        callers::nearest_packager(self.parent, self.top)
            .and_then(|packager| package::around(&packager.working_dir()?))
            .or_else(|| package::of_build_tree_around(self.cwd))
            .or_else(|| package::declared_in(self.project?))
            .or_else(|| package::around(self.cwd))
    }
}
