//! The kinds of placeholder.

use serde::{Deserialize, Serialize};

use crate::compilers::{CompilerCall, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlaceholderKind {
    Object,
    /// A shared library.
    Library,
    /// A small program. If the build runs it, as it would a code generator, it builds and runs the real program.
    Program,
    /// A symbolic link to a file that does not exist, in place of a Python extension. setuptools goes on to its next
    /// extension, but cannot pack or install this one.
    DanglingLink,
}

impl PlaceholderKind {
    /// The kind of file that `link` makes.
    pub fn of_link(link: &CompilerCall) -> Self {
        if link.has(Role::PartialLink) {
            Self::Object
        } else if link.has(Role::SharedLink) {
            Self::Library
        } else {
            Self::Program
        }
    }
}
