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

/// The plugin knows by this name of its directory that ramjob has loaded it.
const PLUGIN_FOLDER: &str = "pytest-plugin";
/// Beside Python itself, the programs that pass `PYTHONPATH` on to a pytest on this machine. docker, ssh and sudo
/// do not, and pytest would fail for want of the plugin.
const LAUNCHERS: &str = "uv poetry pdm pipenv hatch rye pixi conda mamba micromamba coverage py env nice time timeout \
    taskset numactl stdbuf xvfb-run";

/// The place of pytest in `words`, if they run it in a way that lets it find the plugin.
fn place_of_pytest(words: &[OsString]) -> Option<usize> {
    let is_run = |at: usize| at == 0 || ["-m", "run", "exec"].iter().any(|word| words[at - 1] == *word);
    let at =
        (0..words.len()).find(|&at| ["pytest", "py.test"].contains(&name_of(&words[at])) && is_run(at))?;
    let is_python = |name: &str| name.starts_with("python") || name.starts_with("pypy");
    let passes_the_path =
        |name: &str| is_python(name) || LAUNCHERS.split_whitespace().any(|known| known == name);
    let drops_the_path = |word: &OsString| {
        let word = word.to_string_lossy();
        let is_isolated = word.starts_with('-') && !word.starts_with("--") && word.contains(['i', 'I', 'E']);
        is_isolated || word.contains("PYTHONPATH") || word == "--ignore-environment" || word == "--clean-env"
    };
    (at == 0 || (passes_the_path(name_of(&words[0])) && !words[..at].iter().any(drops_the_path)))
        .then_some(at)
}

/// If `words` run pytest, as `python -m pytest` and `uv run pytest` do, adds the flag that loads the plugin.
/// Returns the `PYTHONPATH` in which pytest finds the plugin.
pub fn load_plugin(words: &mut Vec<OsString>, session: &Session) -> Result<Option<(&'static str, OsString)>> {
    let Some(at) = place_of_pytest(words) else { return Ok(None) };
    // The plugin removes this very word from `sys.argv`.
    words.insert(at + 1, format!("-p{PYTEST_MODULE}").into());
    let mut dir = session.scratch.write(PLUGIN_FOLDER, &format!("{PYTEST_MODULE}.py"), PYTEST_PLUGIN)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_is_named_only_to_a_pytest_that_will_find_it() {
        for (line, place) in [
            ("bin/pytest -I", Some(0)),
            ("python3.12 -u -m pytest", Some(3)),
            ("uv run pytest", Some(2)),
            ("env A=1 python -m pytest", Some(4)),
            ("python -I -m pytest", None),
            ("env PYTHONPATH=src python -m pytest", None),
            ("docker run image python -m pytest", None),
            ("git commit -m pytest", None),
        ] {
            assert_eq!(
                place_of_pytest(&line.split(' ').map(OsString::from).collect::<Vec<_>>()),
                place,
                "{line}"
            );
        }
    }
}
