//! Recognising a directory of shims, and finding the files in it.

use std::fs;
use std::path::{Path, PathBuf};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files::{self, name_of, program_file};

use crate::compilers::Toolchain;

pub const FOLDER: &str = "ramjob-shims";
/// The length of the digest that names each directory in [`FOLDER`].
pub(super) const KEY_LENGTH: usize = 16;

/// A compiler's shim is a link to a script whose name begins with this. ccache looks for the compiler in
/// PATH, and skips any file whose real name begins with "ccache". If ccache took a shim for the compiler, it
/// would not notice when the real compiler changes, and would serve stale objects.
pub(super) const SCRIPT_PREFIX: &str = "ccache-skips.";

/// One directory of shims. The parent module shows what is in it.
pub struct Shims(pub(super) PathBuf);

impl Shims {
    /// The directory that the shim at `path` is in, and the name of the shim's tool. `None` for any other
    /// path, even a link that leads to a shim.
    pub fn of(path: &Path) -> Option<(Self, String)> {
        let dir = files::resolve(path.parent()?).ok()?;
        dir.ancestors().nth(2).filter(|folder| folder.ends_with(FOLDER))?;
        let name = name_of(&path);
        let name = if is_bin(&dir) { name } else { name.strip_prefix(SCRIPT_PREFIX)? };
        Some((Self(dir.parent()?.to_owned()), name.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn has(&self, name: &str) -> bool {
        self.bin().join(program_file(name)).exists()
    }

    pub fn has_compilers(&self) -> bool {
        fs::read_dir(self.bin())
            .into_iter()
            .flatten()
            .flatten()
            .any(|shim| Toolchain::of(shim.path()).is_some())
    }

    /// The tool that the shim `name` hid when the directory was made, if that tool still exists.
    pub fn hidden(&self, name: &str) -> Option<PathBuf> {
        files::read_pointer(self.0.join("real").join(name)).ok().filter(|real| real.exists())
    }

    /// A path of ramjob that needs no quoting, except that on Windows it may have spaces.
    pub fn launcher(&self) -> PathBuf {
        self.0.join(program_file("ramjob"))
    }
}

pub(super) fn needs_no_quoting(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(&byte) || files::is_separator(byte)
}

/// Whether the path of a shim directory may have this byte. On Windows the directory is in the user's
/// profile, whose name ramjob cannot choose, and double quotes make the further bytes safe.
pub(super) fn may_be_in_path(byte: u8) -> bool {
    needs_no_quoting(byte) || (HAS_COMMAND_STRINGS && b": ~'()&,!#=".contains(&byte))
}

/// Whether `dir` is the `bin` of a shim directory, which is the part that goes into PATH.
pub fn is_bin(dir: &Path) -> bool {
    dir.ends_with("bin") && dir.ancestors().nth(2).is_some_and(|folder| folder.ends_with(FOLDER))
}

/// Whether a file has the name of the script that a compiler's shim leads to.
pub fn is_script(path: &Path) -> bool {
    name_of(&path).starts_with(SCRIPT_PREFIX)
}
