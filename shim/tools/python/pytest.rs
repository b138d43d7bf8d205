//! pytest: its time limit, and the plugin that makes a GPU task of each test.

use std::ffi::OsString;
use std::{env, fs};

use anyhow::Result;
use platform::files::name_of;
use platform::process::ProcessId;

use crate::context::Session;
use crate::tools::flags::number_after;

pub const PYTEST_PLUGIN: &str = include_str!("ramjob_pytest.py");
const PYTEST_MODULE: &str = "ramjob_pytest";
/// The files in which pytest-timeout's limit may be set.
const PYTEST_SETTINGS: [&str; 4] = ["pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"];

/// If `words` run pytest, as `python -m pytest` and `uv run pytest` do, adds the flag that loads the plugin.
/// Returns the `PYTHONPATH` in which pytest finds the plugin.
pub fn load_plugin(words: &mut Vec<OsString>, session: &Session) -> Result<Option<(&'static str, OsString)>> {
    let is_run = |at: usize| at == 0 || ["-m", "run", "exec"].iter().any(|word| words[at - 1] == *word);
    let is_pytest = |&at: &usize| ["pytest", "py.test"].contains(&name_of(&words[at])) && is_run(at);
    let Some(at) = (0..words.len()).find(is_pytest) else { return Ok(None) };
    words.splice(at + 1..at + 1, ["-p".into(), PYTEST_MODULE.into()]);
    let mut dir = session.scratch.write("gpu", &format!("{PYTEST_MODULE}.py"), PYTEST_PLUGIN)?;
    dir.pop();
    let theirs = env::var_os("PYTHONPATH").filter(|theirs| !theirs.is_empty());
    Ok(Some(("PYTHONPATH", env::join_paths(theirs.iter().flat_map(env::split_paths).chain([dir]))?)))
}

/// The limit of the plugin pytest-timeout, in seconds, for the running process `pytest` whose arguments are
/// `words`.
pub fn time_limit(pytest: ProcessId, words: &[String]) -> Option<f64> {
    let in_file = |name| {
        let text = fs::read_to_string(pytest.working_dir()?.join(name)).ok()?;
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        settings.find(|(key, _)| key.trim() == "timeout")?.1.trim().trim_matches(['"', '\'']).parse().ok()
    };
    number_after("--timeout", words)
        .or_else(|| pytest.initial_variable("PYTEST_TIMEOUT")?.parse().ok())
        .or_else(|| PYTEST_SETTINGS.into_iter().find_map(in_file))
}
