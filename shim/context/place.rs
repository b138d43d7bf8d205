//! Which package a command works for.

use std::path::Path;

use platform::process::ProcessId;

use super::callers;
use crate::project::package;

/// Where a command stands in its build.
pub struct Place<'a> {
    /// The process that started the command.
    pub parent: ProcessId,
    /// The build's supervisor. No process above that is looked at.
    pub top: Option<ProcessId>,
    pub cwd: &'a Path,
    /// The top of its source's project, if it has a source.
    pub project: Option<&'a Path>,
}

impl Place<'_> {
    /// The package that pip or the like is building. Failing that, the project of the build tree, of the source
    /// or of the working directory. So a vendored project's files count as those of the package that holds it.
    pub fn package(&self) -> Option<String> {
        callers::nearest_packager(self.parent, self.top)
            .and_then(|packager| package::around(&packager.working_dir()?))
            .or_else(|| package::of_build_tree_around(self.cwd))
            .or_else(|| package::declared_in(self.project?))
            .or_else(|| package::around(self.cwd))
    }
}
