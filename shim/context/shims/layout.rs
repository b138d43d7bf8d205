//! Recognising a directory of shims, and finding the files in it.

use std::path::{Path, PathBuf};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files::{self, name_of, program_file};

pub(super) const FOLDER: &str = "ramjob-shims";
pub(super) const KEY_LENGTH: usize = 16;

/// ccache looks for the compiler in PATH, and passes over any file whose real name begins with "ccache". If it took a
/// shim for the compiler, it would not notice when the real one changes, and would serve stale objects.
pub(super) const SCRIPT_PREFIX: &str = "ccache-skips.";

pub struct Shims(pub(super) PathBuf);

impl Shims {
    /// The directory of the shim at `path`, with that shim's name. Links that lead to a shim do not count.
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

    /// The tool that the shim `name` hid when the directory was made, if that is still there.
    pub fn hidden(&self, name: &str) -> Option<PathBuf> {
        files::read_pointer(self.0.join("real").join(name)).ok().filter(|real| real.exists())
    }

    /// ramjob, by a path that needs no quoting, but for spaces on Windows.
    pub fn launcher(&self) -> PathBuf {
        self.0.join(program_file("ramjob"))
    }
}

pub(super) fn needs_no_quoting(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(&byte) || files::is_separator(byte)
}

/// Whether the directory's own path may have this byte. On Windows it is in the user's profile, whatever that is
/// called, and double quotes make it safe.
pub(super) fn may_be_in_path(byte: u8) -> bool {
    needs_no_quoting(byte) || (HAS_COMMAND_STRINGS && b": ~'()&,!#=".contains(&byte))
}

pub fn is_bin(dir: &Path) -> bool {
    dir.ends_with("bin") && dir.ancestors().nth(2).is_some_and(|folder| folder.ends_with(FOLDER))
}

/// Whether a file has the name of the script that a compiler's shim leads to.
pub fn is_script(path: &Path) -> bool {
    name_of(&path).starts_with(SCRIPT_PREFIX)
}
