//! Telling a build's questions to the compiler from its real work.
//!
//! The probes of CMake, Meson and autoconf are known by their paths, and never get here. These are the
//! home-made ones of setup.py files, configure scripts and makefiles.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use super::call::Call;
use super::callers::Callers;
use crate::compile::mark_inside;

/// No probe is longer than this, in bytes.
const LONGEST: u64 = 4096;

/// Builds also generate and unpack short sources, and those can be the heaviest, so being short and
/// new is not enough.
pub fn is_probe(call: &Call, source: &Path, callers: &Callers, began: SystemTime) -> bool {
    let Some(facts) = fs::metadata(source).ok().filter(fs::Metadata::is_file) else { return true };
    if call.output.starts_with("/dev") {
        return true;
    }
    if facts.len() > LONGEST || is_listed(call, callers) {
        return false;
    }
    let is_fresh = facts.modified().is_ok_and(|changed| changed >= began);
    if is_fresh && (source.parent() == Some(&env::temp_dir()) || is_named_like_one(source.file_name())) {
        return true;
    }
    let text = fs::read_to_string(source).unwrap_or_default();
    let is_program = text.contains("main(") || text.contains("main (");
    let stands_alone = is_program || !text.contains("#include");
    let signs = [is_fresh, stands_alone, is_placed_like_one(source)];
    callers.build_tool().is_none() && signs.into_iter().filter(|&sign| sign).count() >= 2
}

/// A probe that is checked in looks like any short source. Skipping it answers yes, so it may be
/// skipped only if the compiler's front end says yes too.
pub fn might_say_no(call: &Call, source: &Path, callers: &Callers) -> bool {
    let is_doubtful = callers.build_tool().is_none() || is_placed_like_one(source);
    let is_short = fs::metadata(source).is_ok_and(|facts| facts.len() <= LONGEST);
    if call.is_nvcc || !is_doubtful || !is_short || is_listed(call, callers) {
        return false;
    }
    let mut command = Command::new(&call.compiler);
    command.args(call.without_depfile().without_output().args).arg("-fsyntax-only");
    !mark_inside(&mut command).stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

fn is_placed_like_one(source: &Path) -> bool {
    source.ancestors().take(2).any(|path| is_named_like_one(path.file_name()))
}

fn is_named_like_one(name: Option<&OsStr>) -> bool {
    let name = name.unwrap_or_default().to_string_lossy().to_lowercase();
    ["test", "probe", "check", "tmp", "try", "conf", "feature"].iter().any(|word| name.contains(word))
}

fn is_listed(call: &Call, callers: &Callers) -> bool {
    callers.ninja().is_some() || call.output.iter().any(|part| part == "CMakeFiles")
}
