//! Getting in front of the ninja and cmake that an isolated Python build installs for itself.
//!
//! pip, uv and `python -m build` put a throwaway environment at the front of PATH, ahead of the shims.
//! Its ninja and cmake are moved aside, and shims take their places. No other environment is touched.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use platform::files::{self, name_of, program_file};

use crate::context::search;

/// Where a tool is moved to, beside its shim.
const ASIDE: &str = ".ramjob-real";

/// Does so for the throwaway environments in `path`.
pub fn intercept(path: &OsStr) {
    for dir in env::split_paths(path).filter(|dir| is_throwaway(dir)) {
        for tool in ["ninja", "cmake"].map(|name| dir.join(program_file(name))) {
            if tool.is_file() && !search::is_shim(&tool) {
                let _ = fs::create_dir_all(dir.join(ASIDE))
                    .and_then(|()| fs::hard_link(&tool, aside(&tool)))
                    .and_then(|()| super::link_ramjob(&files::own_program()?, &tool));
            }
        }
    }
}

/// Makes a shim in `dir` for exactly the program `real`, whatever PATH has, and returns its path.
pub fn shim_for(real: &Path, dir: &Path) -> io::Result<PathBuf> {
    let shim = dir.join(program_file(name_of(&real)));
    fs::create_dir_all(dir.join(ASIDE))?;
    super::link(real, &pointer(&shim))?;
    super::link_ramjob(&files::own_program()?, &shim).map(|()| shim)
}

/// The tool that `shim` has taken the place of, if it is such a shim.
pub fn displaced_by(shim: &Path) -> Option<PathBuf> {
    Some(files::read_pointer(pointer(shim)).unwrap_or_else(|_| aside(shim))).filter(|real| real.exists())
}

/// Where the tool itself is moved to.
fn aside(tool: &Path) -> PathBuf {
    tool.with_file_name(ASIDE).join(program_file(name_of(&tool)))
}

/// Where a note of its path is left instead.
fn pointer(tool: &Path) -> PathBuf {
    tool.with_file_name(ASIDE).join(name_of(&tool))
}

/// pip's are `pip-build-env-*/overlay/bin` and `…/normal/bin`, build's is `build-env-*/bin`, and uv's is
/// `builds-v*/.tmp*/bin`. On Windows `bin` is `Scripts`.
fn is_throwaway(bin: &Path) -> bool {
    let mut names = bin.iter().rev().skip(1).map(|name| name.to_str().unwrap_or_default());
    let (parent, grandparent) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    grandparent.starts_with("pip-build-env-")
        || (parent.starts_with("build-env-") && bin.ancestors().nth(2) == Some(&env::temp_dir()))
        || (parent.starts_with(".tmp") && grandparent.starts_with("builds-v"))
}
