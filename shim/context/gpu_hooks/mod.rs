//! How `ramjob run --gpu` gets in front of make's recipes and pytest's tests. ninja and ctest have shims for that.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use platform::files::{self, name_of};
use platform::text::OsStrExt;

use super::session::{LAUNCHER, Session};

/// The command of ramjob's that stands in front of each recipe, rule and test.
pub const STEP_COMMAND: &str = "gpu-step";
pub const PYTEST_PLUGIN: &str = include_str!("ramjob_pytest.py");
/// No makefile of the user's has this name.
const MAKE_HOOK: &str = "ramjob-gpu-hook.mk";
const PYTEST_MODULE: &str = "ramjob_pytest";

/// Has every make below `command` run its recipes through ramjob, also one that is called by its path.
pub fn hook_make(command: &mut Command, session: &Session) -> Result<()> {
    write(session, STEP_COMMAND, &format!("exec \"${LAUNCHER}\" {STEP_COMMAND} -- \"$@\"\n"))?;
    let hook = write(session, MAKE_HOOK, include_str!("gpu.mk"))?;
    let is_one_word =
        hook.to_str().is_some_and(|path| shlex::try_quote(path).is_ok_and(|quoted| quoted == path));
    ensure!(is_one_word, "--gpu: make cannot read {hook:?}; set XDG_RUNTIME_DIR to a path of plain letters");
    // An outer run's hook gives way to this one.
    let inherited = env::var_os("MAKEFILES").unwrap_or_default();
    let words = inherited.as_bytes().split(u8::is_ascii_whitespace).map(OsStr::from_bytes);
    let theirs = words.filter(|word| !word.is_empty() && name_of(word) != MAKE_HOOK);
    command.env("MAKEFILES", theirs.chain([hook.as_os_str()]).collect::<Vec<_>>().join(" ".as_ref()));
    Ok(())
}

/// If `words` run pytest, as `python -m pytest` or `uv run pytest` do, has that load the plugin. Returns the
/// variable with which it finds it.
pub fn hook_pytest(words: &mut Vec<OsString>, session: &Session) -> Result<Option<(&'static str, OsString)>> {
    let runs_it = |at: usize| at == 0 || ["-m", "run", "exec"].iter().any(|word| words[at - 1] == *word);
    let is_pytest = |&at: &usize| ["pytest", "py.test"].contains(&name_of(&words[at])) && runs_it(at);
    let Some(at) = (0..words.len()).find(is_pytest) else { return Ok(None) };
    words.splice(at + 1..at + 1, ["-p".into(), PYTEST_MODULE.into()]);
    let mut dir = write(session, &format!("{PYTEST_MODULE}.py"), PYTEST_PLUGIN)?;
    dir.pop();
    let theirs = env::var_os("PYTHONPATH").filter(|theirs| !theirs.is_empty());
    Ok(Some(("PYTHONPATH", env::join_paths(theirs.iter().flat_map(env::split_paths).chain([dir]))?)))
}

fn write(session: &Session, name: &str, text: &str) -> Result<PathBuf> {
    let dir = session.scratch.make()?.join("gpu");
    files::make_private(&dir)?;
    files::replace(&dir.join(name), |draft| std::fs::write(draft, text))?;
    Ok(dir.join(name))
}
