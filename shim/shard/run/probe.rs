//! Telling a build's probes, which test what the compiler can do, from its real compiles. A probe needs the
//! compiler's true answer on every shard, and never a placeholder.
//!
//! The probes of CMake, Meson and autoconf are known by their paths, and never get here. This module guesses at the
//! home-made probes of setup.py files, configure scripts and makefiles.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use platform::files;

use crate::compilers::{CompilerCall, Role};
use crate::context::{BuildCallers, nesting};

/// The size, in bytes, above which a source is not taken for a probe.
const LONGEST_PROBE: u64 = 4096;

/// Whether `call` looks like a probe, in a build that started at `began`. Builds also generate and unpack short
/// sources, which can be the heaviest of all. So a source that is short and new needs one more sign.
pub fn is_probe(call: &CompilerCall, source: &Path, callers: &BuildCallers, began: SystemTime) -> bool {
    let Some(metadata) = fs::metadata(source).ok().filter(fs::Metadata::is_file) else { return true };
    if files::is_device(&call.product()) {
        return true;
    }
    if metadata.len() > LONGEST_PROBE || is_a_build_rule(call, callers) {
        return false;
    }
    let is_fresh = metadata.modified().is_ok_and(|changed| changed >= began);
    if is_fresh && (source.parent() == Some(&env::temp_dir()) || has_a_probes_name(source.file_name())) {
        return true;
    }
    let text = fs::read_to_string(source).unwrap_or_default();
    let is_program = text.contains("main(") || text.contains("main (");
    let stands_alone = is_program || !text.contains("#include");
    let signs = [is_fresh, stands_alone, has_a_probes_path(source)];
    callers.build_tool().is_none() && signs.into_iter().filter(|&sign| sign).count() >= 2
}

/// Whether `call` may be a probe that is checked in, and the compiler's front end rejects its source. Such a probe
/// looks like any short source, and a placeholder would wrongly report that it compiles.
pub fn might_be_a_failing_probe(call: &CompilerCall, source: &Path, callers: &BuildCallers) -> bool {
    let is_doubtful = callers.build_tool().is_none() || has_a_probes_path(source);
    let is_short = fs::metadata(source).is_ok_and(|metadata| metadata.len() <= LONGEST_PROBE);
    if call.toolchain.host_compiler.is_some() || !is_doubtful || !is_short || is_a_build_rule(call, callers) {
        return false;
    }
    let mut command = Command::new(&call.compiler);
    command
        .arg(call.syntax_only_flag())
        .args(call.words_without(|option| option.is_about_depfile() || option.is(Role::Output)));
    !nesting::mark_inside(&mut command)
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}

/// Whether the source or its directory has a name that is typical of a probe.
fn has_a_probes_path(source: &Path) -> bool {
    source.ancestors().take(2).any(|path| has_a_probes_name(path.file_name()))
}

fn has_a_probes_name(name: Option<&OsStr>) -> bool {
    let name = name.unwrap_or_default().to_string_lossy().to_lowercase();
    ["test", "probe", "check", "tmp", "try", "conf", "feature"].iter().any(|word| name.contains(word))
}

/// Whether ninja or CMake runs the call as one of the build's own rules.
fn is_a_build_rule(call: &CompilerCall, callers: &BuildCallers) -> bool {
    callers.ninja().is_some() || call.product().iter().any(|part| part == "CMakeFiles")
}
