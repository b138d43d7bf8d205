//! `ramjob why`: what makes one file's compile heavy.
//!
//! | file | job |
//! |---|---|
//! | `lookup/` | Finding the file's command in a build. |
//! | `runner`, `room`, `measurement` | Running a compile aside, sampling its steps, and stopping it if it does not fit. |
//! | `source/` | Cutting a source into parts, and finding which include defines a name. |
//! | `experiments`, `search`, `ranking`, `unity` | Compiling parts of the file, with any compiler, to learn what each adds. |
//! | `trace/` | Joining the time trace of clang or nvcc with the samples. |
//! | `inquiry` | The order of all that. Start here. |
//! | `findings`, `advice`, `render`, `wording` | The answer. |

mod advice;
mod experiments;
mod findings;
mod inquiry;
mod lookup;
mod measurement;
mod ranking;
mod render;
mod room;
mod runner;
mod search;
mod source;
mod trace;
mod unity;
mod wording;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, bail};
use platform::exit;
use platform::process::EndRequest;

use self::inquiry::WholeCompile;
use self::lookup::{FileLookup, FoundCompile};
use self::measurement::TrialEnd;
use self::runner::TrialRunner;
use self::wording::{shown, without_colours};
use crate::console::{self, count, say, some};
use crate::settings::{self, Settings};

/// How many of a file's commands are run to find the heaviest.
const MOST_COMMANDS: usize = 6;

pub enum Wanted {
    File { file: PathBuf, build_dir: Option<PathBuf> },
    Command(Vec<OsString>),
}

/// Prints the answer. After Ctrl-C, it prints what is known by then.
pub fn explain(wanted: &Wanted, settings: Settings, time_limit: Option<Duration>) -> Result<ExitStatus> {
    let mut runner = TrialRunner::new(settings)?;
    let (mut notes, mut member) = (Vec::new(), None);
    let compiles = match wanted {
        Wanted::Command(words) => vec![lookup::typed(words, &settings::working_dir())?],
        Wanted::File { file, build_dir } => {
            let FileLookup { list, compiles, member: included, unbuilt_header } =
                lookup::find(file, build_dir.as_deref(), &runner.dir)?;
            notes.extend(
                included
                    .iter()
                    .map(|member| format!("{} is compiled as a part of that file.", shown(member))),
            );
            notes.push(format!("The command is from {}.", shown(&list)));
            notes.extend(unbuilt_header.map(|header| {
                format!(
                    "The precompiled header {} is not built yet, so its text is compiled with the file. Build first, \
                     to get the build's own figures.",
                    shown(&header)
                )
            }));
            member = included;
            distinct(compiles, &runner.dir)
        }
    };
    if let Some(whole) = heaviest(&mut runner, &compiles, &mut notes)? {
        let mut findings = whole.explain(&mut runner, member.as_deref(), time_limit);
        findings.notes.splice(..0, notes);
        findings.notes.extend(runner.is_interrupted().then(|| "The experiments were interrupted.".into()));
        console::print(&render::text(&findings))?;
        if runner.interruption.is_none() {
            return Ok(exit::with_code(0));
        }
    }
    Ok(exit::on_request(runner.interruption.unwrap_or(EndRequest::Interrupt)))
}

/// Leaves out each command that differs from an earlier one only in the files that it writes.
fn distinct(mut compiles: Vec<FoundCompile>, scratch: &Path) -> Vec<FoundCompile> {
    let mut seen = HashSet::new();
    compiles.retain(|FoundCompile { call, source }| {
        call.aside(source, scratch, "")
            .map_or(true, |aside| seen.insert((aside.compiler, aside.cwd, aside.args)))
    });
    compiles
}

/// Runs a file's commands, and returns the one that needs most memory. `None` if the user has interrupted that.
fn heaviest<'a>(
    runner: &mut TrialRunner,
    compiles: &'a [FoundCompile],
    notes: &mut Vec<String>,
) -> Result<Option<WholeCompile<'a>>> {
    let output = |found: &FoundCompile| shown(&found.call.product());
    let mut tried = Vec::new();
    for found in compiles.iter().take(MOST_COMMANDS) {
        let purpose = if compiles.len() > 1 { format!(" as for {}", output(found)) } else { String::new() };
        let whole =
            WholeCompile::run(runner, found, &format!("compiling {}{purpose}", shown(&found.source)))?;
        let end = whole.trial.end;
        tried.push(whole);
        match end {
            TrialEnd::Abandoned => return Ok(None),
            TrialEnd::TooLarge => break,
            TrialEnd::Compiled | TrialEnd::Failed => {}
        }
    }
    let Some(at) = (0..tried.len()).max_by_key(|&at| tried[at].trial.peak()) else { return Ok(None) };
    let chosen = tried.remove(at);
    if chosen.trial.end == TrialEnd::Failed {
        without_colours(&chosen.trial.messages).lines().for_each(say);
        bail!(
            "{} does not compile; fix that, or build first if it needs generated files or a precompiled header",
            shown(&chosen.found.source)
        );
    }
    if compiles.len() > 1 {
        let others = compiles.iter().filter(|other| !std::ptr::eq(*other, chosen.found)).map(|other| {
            let peak = tried
                .iter()
                .find(|whole| std::ptr::eq(whole.found, other))
                .and_then(|whole| whole.trial.peak());
            peak.map_or(output(other), |peak| format!("{} ({peak})", output(other)))
        });
        notes.push(format!(
            "The file has {}, and this is the heaviest that was run, for {}. To see another, name its object: {}.",
            count(compiles.len(), "command"),
            output(chosen.found),
            some(others)
        ));
    }
    Ok(Some(chosen))
}
