//! Telling a build's questions to the compiler from its real work.
//!
//! The probes of CMake, Meson and autoconf are known by their paths, and never get here. These are the
//! home-made ones of setup.py files, configure scripts and makefiles.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use platform::files;

use crate::compilers::{CompilerCall, Role};
use crate::context::{BuildCallers, nesting};

/// No probe is longer than this, in bytes.
const LONGEST: u64 = 4096;

/// Builds also generate and unpack short sources, and those can be the heaviest, so being short and
/// new is not enough.
pub fn is_probe(call: &CompilerCall, source: &Path, callers: &BuildCallers, began: SystemTime) -> bool {
    let Some(facts) = fs::metadata(source).ok().filter(fs::Metadata::is_file) else { return true };
    if files::is_device(&call.product()) {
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

/// A probe that is checked in looks like any short source. A placeholder for it would report success,
/// so it gets one only if the compiler's front end accepts the source.
pub fn might_be_a_failing_probe(call: &CompilerCall, source: &Path, callers: &BuildCallers) -> bool {
    let is_doubtful = callers.build_tool().is_none() || is_placed_like_one(source);
    let is_short = fs::metadata(source).is_ok_and(|facts| facts.len() <= LONGEST);
    if call.toolchain.host_compiler.is_some() || !is_doubtful || !is_short || is_listed(call, callers) {
        return false;
    }
    let mut command = Command::new(&call.compiler);
    command
        .arg(call.syntax_only_flag())
        .args(call.words_without(|it| it.is_about_depfile() || it.is(Role::Output)));
    !nesting::mark_inside(&mut command)
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}

fn is_placed_like_one(source: &Path) -> bool {
    source.ancestors().take(2).any(|path| is_named_like_one(path.file_name()))
}

fn is_named_like_one(name: Option<&OsStr>) -> bool {
    let name = name.unwrap_or_default().to_string_lossy().to_lowercase();
    ["test", "probe", "check", "tmp", "try", "conf", "feature"].iter().any(|word| name.contains(word))
}

fn is_listed(call: &CompilerCall, callers: &BuildCallers) -> bool {
    callers.ninja().is_some() || call.product().iter().any(|part| part == "CMakeFiles")
}
