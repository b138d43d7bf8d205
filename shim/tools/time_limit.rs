//! Finding the time limits above a task. A limit keeps running while the task is held or paused, so the
//! scheduler must know of it. The limits of `timeout`, ctest, `meson test` and pytest-timeout can be found.

use std::ffi::OsString;
use std::time::Duration;

use jobserver_broker::model::{Millis, TaskTraits};
use platform::companion::{LimitKeeper, limit_keeper};
use platform::files::name_of;
use platform::process::{Process, ProcessId, ProcessInfo};

use super::python::pytest;
use super::test_limit::TestLimit;
use super::{ctest, meson};
use crate::context::{BuildTool, Session};
use crate::shell;

/// A process that kills what runs below it after a time. Each variant has the limit in seconds, if that is
/// known.
enum Timekeeper {
    Timeout(Option<f64>),
    TestRunner(Option<f64>),
}

/// The time limits of a task that `parent` has started. The task `is_timed` if it runs below a test runner,
/// or is the only command below a `timeout`.
pub fn traits_below(parent: ProcessId, session: &Session) -> TaskTraits {
    let supervisor = session.supervisor.map(|process| process.pid);
    let (mut traits, mut between) = (TaskTraits::default(), Vec::<ProcessInfo>::new());
    for above in parent.ancestry().take_while(|above| Some(above.process.pid) != supervisor) {
        let (is_own, seconds) = match Timekeeper::of(&above) {
            Some(Timekeeper::Timeout(seconds)) => {
                let is_around_the_build = Some(above.parent) == supervisor && !between.is_empty();
                (!is_around_the_build && between.iter().all(only_passes_on), seconds)
            }
            Some(Timekeeper::TestRunner(seconds)) => (true, seconds),
            // A limit above a build tool covers the whole build, and does not count for any one command.
            None if BuildTool::of(&above.name).is_some() => break,
            None => (false, None),
        };
        traits.is_timed |= is_own;
        let limit = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|limit| !limit.is_zero());
        traits.time_limit = traits.time_limit.into_iter().chain(limit.map(Millis::from)).min();
        between.push(above);
    }
    traits
}

/// A time limit that the hook can stop, under `--gpu`.
pub struct StoppableLimit {
    pub keeper: Process,
    /// If the keeper is a Python, which may have a limit in `subprocess` or none at all, the child that leads to the
    /// task. Each child has a clock of its own.
    pub child_of_python: Option<ProcessId>,
    /// The most that the limit can be. `None` if that is unknown.
    pub length: Option<Duration>,
}

/// The limits of each `timeout` and Python above a process, and of its test runner. A limit further up covers a whole
/// build or suite, and is left to run.
pub fn stoppable_above(info: &ProcessInfo, session: &Session) -> Vec<StoppableLimit> {
    let (mut limits, mut child) = (Vec::new(), info.process.pid);
    for above in info.parent.ancestry().take_while(|above| Some(above.process) != session.supervisor) {
        let (pid, arguments) = (above.process.pid, above.process.pid.arguments());
        let (keeper, words) = (limit_keeper(&arguments), texts(arguments));
        let of_test = |tests: Vec<_>| TestLimit::longest_for(&tests, &texts(child.arguments()));
        let seconds = match keeper {
            Some(LimitKeeper::Timeout) => Some(limit_of_timeout(&words)),
            Some(LimitKeeper::Ctest) => Some(of_test(ctest::test_limits(above.process, session))),
            Some(LimitKeeper::Meson) => Some(of_test(meson::test_limits(pid, &words))),
            // Each of lit's workers has its own clock, and runs one test at a time.
            Some(LimitKeeper::Lit) => Some(None),
            Some(LimitKeeper::Python) => Some(None),
            None => None,
        };
        let child_of_python = (keeper == Some(LimitKeeper::Python)).then_some(child);
        let length =
            |seconds: f64| Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        limits.extend(seconds.map(|seconds| StoppableLimit {
            keeper: above.process,
            child_of_python,
            length: seconds.and_then(length),
        }));
        if keeper.is_some_and(|keeper| !matches!(keeper, LimitKeeper::Timeout | LimitKeeper::Python)) {
            break;
        }
        child = pid;
    }
    limits
}

/// Whether a process is a shell or a wrapper with exactly one child.
fn only_passes_on(info: &ProcessInfo) -> bool {
    let pid = info.process.pid;
    let is_a_wrapper = pid.program().is_some_and(|file| {
        shell::is_shell(name_of(&file)) || ["time", "flock", "ccache", "ramjob"].contains(&name_of(&file))
    });
    is_a_wrapper && pid.children().len() == 1
}

impl Timekeeper {
    fn of(info: &ProcessInfo) -> Option<Self> {
        let pid = info.process.pid;
        let is_python = info.name.to_lowercase().starts_with("python") || info.name.starts_with("py");
        Some(match info.name.as_str() {
            "timeout" | "gtimeout" => Self::Timeout(limit_of_timeout(&texts(pid.arguments()))),
            "ctest" => Self::TestRunner(ctest::shortest_limit(pid)),
            "cargo-nextest" => Self::TestRunner(None),
            name if is_python || name == "meson" => {
                let words = texts(pid.arguments());
                let runs = |program| words.iter().take(3).any(|word| name_of(word) == program);
                if runs("meson") && words.iter().any(|word| word == "test") {
                    Self::TestRunner(meson::shortest_limit(pid, &words))
                } else if runs("pytest") || runs("py.test") {
                    Self::TestRunner(pytest::time_limit(pid, &words))
                } else {
                    return None;
                }
            }
            _ => return None,
        })
    }
}

fn texts(words: Vec<OsString>) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The limit in seconds on the command line of `timeout`.
fn limit_of_timeout(words: &[String]) -> Option<f64> {
    let takes_a_value = |word: &str| ["-k", "-s", "--kill-after", "--signal"].contains(&word);
    let limit = &words.windows(2).find(|pair| !pair[1].starts_with('-') && !takes_a_value(&pair[0]))?[1];
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let with_unit = units.iter().find_map(|&(unit, seconds)| Some((limit.strip_suffix(unit)?, seconds)));
    let (number, seconds) = with_unit.unwrap_or((limit, 1.0));
    Some(number.parse::<f64>().ok()? * seconds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::flags::number_after;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_limit_is_read_however_it_is_spelt() {
        for (line, seconds) in [
            ("timeout 10 gcc -c 5", 10.0),
            ("timeout -k 3 -s 9 1.5m gcc", 90.0),
            ("timeout --signal=KILL -k3 --foreground 2h gcc", 7200.0),
        ] {
            assert_eq!(limit_of_timeout(&words(line)), Some(seconds), "{line}");
        }
        for line in ["pytest --timeout 7", "pytest --timeout=9 --timeout=7 --timeout-method=thread"] {
            assert_eq!(number_after("--timeout", &words(line)), Some(7.0), "{line}");
        }
    }
}
