//! Getting in front of make's recipes, for `ramjob run --gpu`.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Result, ensure};
use platform::files::name_of;
use platform::text::OsStrExt;

use crate::context::Session;
use crate::context::variables::LAUNCHER;
use crate::tools::gpu_commands::WRAPPER_COMMAND;

/// The name under which gpu.mk is written. No makefile of the user's has this name.
const MAKE_HOOK: &str = "ramjob-gpu-hook.mk";

/// Has every make below `command` run its recipes through ramjob. This works through `MAKEFILES`, so it also
/// reaches a make that has no shim.
pub fn wrap_recipes(command: &mut Command, session: &Session) -> Result<()> {
    session.scratch.write(
        "gpu",
        WRAPPER_COMMAND,
        &format!("exec \"${LAUNCHER}\" {WRAPPER_COMMAND} -- \"$@\"\n"),
    )?;
    let hook = session.scratch.write("gpu", MAKE_HOOK, include_str!("gpu.mk"))?;
    let is_one_word =
        hook.to_str().is_some_and(|path| shlex::try_quote(path).is_ok_and(|quoted| quoted == path));
    ensure!(is_one_word, "--gpu: make cannot read {hook:?}; set XDG_RUNTIME_DIR to a path of plain letters");
    // In a nested `ramjob run`, this run's file replaces the outer run's.
    let inherited = env::var_os("MAKEFILES").unwrap_or_default();
    let words = inherited.as_bytes().split(u8::is_ascii_whitespace).map(OsStr::from_bytes);
    let theirs = words.filter(|word| !word.is_empty() && name_of(word) != MAKE_HOOK);
    command.env("MAKEFILES", theirs.chain([hook.as_os_str()]).collect::<Vec<_>>().join(" ".as_ref()));
    Ok(())
}
