//! The trials. Each is a build on two cores, whose compiles are made to need more than its budget. The broker decides
//! as it always does, and a check passes only if the compiles' own pulses show the effect.
//!
//! Waits are counted in the beats of a running compile, and not in seconds, so that a busy machine fails no check.

use std::{fs, mem};

use jobserver_broker::model::{Bytes, Route};
use platform::hook;

use super::build::TrialBuild;
use super::check::Check;
use super::patience;
use super::sandbox::Sandbox;
use super::script::{BYPASSING, Cue, FIRST, HELD, MEASURED_SHARE, SECOND, ScriptedCompile, UNKILLABLE};

/// What a check has seen, or the cause of its failure.
type Observed = Result<String, String>;
type Reporter<'a> = &'a (dyn Fn(Check, Observed) + Sync);

pub const TRIALS: [fn(&Sandbox, Reporter); 3] = [shims_trial, pausing_trial, adoption_trial];

/// A compile that does not beat while another beats this often is not running.
const STILL_BEATS: u64 = 25;
/// What has not happened after this many beats will not happen.
const PATIENT_BEATS: u64 = 250;
/// A measurement may be this many times what was allocated, since it includes the stand-ins themselves.
const MOST_OVERCOUNT: f64 = 3.0;

const PAIR: [ScriptedCompile; 2] = [FIRST, SECOND];

fn shims_trial(sandbox: &Sandbox, report: Reporter) {
    let started = TrialBuild::start(sandbox, &[FIRST, SECOND, HELD]).and_then(|mut build| {
        start(&mut build, PAIR)?;
        Ok(build)
    });
    report(
        Check::Starting,
        started.as_ref().map(|_| "a broker started, and let two compiles run".into()).map_err(Clone::clone),
    );
    let Ok(mut build) = started else { return };
    let build = &mut build;
    report(Check::Intercepting, intercepting(build));
    let held = hold(build);
    let measured = measuring(build, sandbox.budget.scaled(MEASURED_SHARE));
    report(Check::Measuring, measured.clone());
    let victim = measured.is_ok().then(|| kill_one(build));
    if let Some(victim) = victim.clone() {
        report(
            Check::Killing,
            victim.map(|_| "of two compiles that outgrew the budget, one was killed".into()),
        );
    }
    let released = build.cue(Cue::Finish, &PAIR).and_then(|()| {
        build.until("the held compile has not started", |build| build.files(HELD).beats() > 0)
    });
    let holding = held.and(released.clone());
    report(Check::Holding, holding.map(|()| "a third compile waited until a core was free".into()));
    if released.is_ok() {
        report(Check::Containing, containing(build));
    }
    // This comes last, since the killed compile may be waiting for the held one's memory.
    if let Some(Ok(victim)) = victim {
        report(Check::Retrying, retrying(build, victim));
    }
}

fn pausing_trial(sandbox: &Sandbox, report: Reporter) {
    let paused = TrialBuild::start(sandbox, &UNKILLABLE).and_then(|mut build| {
        start(&mut build, UNKILLABLE)?;
        pause_one(&mut build, UNKILLABLE)
    });
    report(
        Check::Pausing,
        paused.map(|()| "a compile stopped while memory was short, and then went on".into()),
    );
}

fn adoption_trial(sandbox: &Sandbox, report: Reporter) {
    let is_adopted = |build: &TrialBuild| {
        BYPASSING.iter().all(|&compile| build.logged(compile).route == Some(Route::Adopted))
    };
    let paused = TrialBuild::start(sandbox, &BYPASSING).and_then(|mut build| {
        start(&mut build, BYPASSING)?;
        within_patience(&mut build, &BYPASSING, "a compile with no shim has not been found", is_adopted)?;
        pause_one(&mut build, BYPASSING)
    });
    report(Check::Adopting, paused.map(|()| "a compile with no shim was found, paused and resumed".into()));
}

fn start(build: &mut TrialBuild, pair: [ScriptedCompile; 2]) -> Result<(), String> {
    build.cue(Cue::Start, &pair)?;
    build.until("the compiles have not started", |build| pair.iter().all(|&one| build.files(one).beats() > 0))
}

/// [`TrialBuild::until`], which also fails after a warning, or once one of the `clocks` has beaten
/// [`PATIENT_BEATS`] times.
fn within_patience(
    build: &mut TrialBuild,
    clocks: &[ScriptedCompile],
    failure: &str,
    mut is_done: impl FnMut(&TrialBuild) -> bool,
) -> Result<(), String> {
    let ends: Vec<_> =
        clocks.iter().map(|&clock| (clock, build.files(clock).beats() + PATIENT_BEATS)).collect();
    let (mut has_happened, mut beats) = (false, 0);
    build.until(failure, |build| {
        let before = mem::replace(&mut beats, clocks.iter().map(|&clock| build.files(clock).beats()).sum());
        if beats > before {
            patience::note_progress();
        }
        has_happened = is_done(build);
        has_happened
            || build.has_warned()
            || ends.iter().any(|&(clock, end)| build.files(clock).beats() > end)
    })?;
    if has_happened { Ok(()) } else { Err(build.explained(failure)) }
}

fn intercepting(build: &mut TrialBuild) -> Observed {
    if let Ok(problem) = fs::read_to_string(build.files(FIRST).problem()) {
        return Err(problem);
    }
    let way = if hook::IS_POSSIBLE { "the exec hook" } else { "a shim in PATH" };
    let failure = format!("{way} has not caught the compiler");
    within_patience(build, &PAIR, &failure, |build| build.logged(FIRST).route.is_some())?;
    if build.logged(FIRST).route == Some(Route::Shim) {
        Ok(format!("{way} caught the compiler"))
    } else {
        Err(failure)
    }
}

/// Starts a third compile, which must wait since both cores are in use.
fn hold(build: &mut TrialBuild) -> Result<(), String> {
    build.cue(Cue::Start, &[HELD])?;
    let has_run = |build: &TrialBuild| build.files(HELD).attempts() > 0;
    build.until("a third compile has not asked to start", |build| {
        build.logged(HELD).route.is_some() || has_run(build)
    })?;
    let end = build.files(SECOND).beats() + STILL_BEATS;
    build.until("a running compile has not gone on", |build| build.files(SECOND).beats() > end)?;
    if has_run(build) { Err(build.explained("a third compile started on two cores")) } else { Ok(()) }
}

fn measuring(build: &mut TrialBuild, size: Bytes) -> Observed {
    build.cue(Cue::Grow, &[FIRST])?;
    let failure = format!("a compile took {size}, and that has not been measured");
    let outcome = within_patience(build, &PAIR, &failure, |build| build.logged(FIRST).most_used >= size);
    let seen = build.logged(FIRST).most_used;
    outcome.map_err(|cause| format!("{cause}; the most seen is {seen}"))?;
    let text = format!("a compile took {size}, and was measured at {seen}");
    if seen <= size.scaled(MOST_OVERCOUNT) { Ok(text) } else { Err(text) }
}

/// Makes both compiles outgrow the budget, and returns the one that the broker has had killed.
fn kill_one(build: &mut TrialBuild) -> Result<ScriptedCompile, String> {
    build.cue(Cue::Flood, &PAIR)?;
    let victim = |build: &TrialBuild| {
        PAIR.into_iter()
            .find(|&one| build.logged(one).was_retried && build.files(one).has_lost_first_attempt())
    };
    let failure = "two compiles outgrew the budget, and neither has been killed";
    within_patience(build, &PAIR, failure, |build| victim(build).is_some())?;
    victim(build).ok_or(failure.into())
}

fn retrying(build: &mut TrialBuild, victim: ScriptedCompile) -> Observed {
    build.finish("the killed compile has not succeeded", &PAIR)?;
    let files = build.files(victim);
    match fs::read_to_string(files.output()).unwrap_or_default().matches(&victim.greeting()).count() {
        _ if files.attempts() < 2 => {
            Err("the killed compile counted as a success, and did not run again".into())
        }
        1 => Ok("it ran again and succeeded, and its output appeared once".into()),
        times => Err(format!("the output of the killed compile appeared {times} times")),
    }
}

fn containing(build: &mut TrialBuild) -> Observed {
    // No part that the broker may have given up is needed here.
    build.forget_warnings();
    build.cue(Cue::KillShim, &[HELD])?;
    let files = build.files(HELD);
    let is_over = |_: &TrialBuild| files.has_lost_first_attempt() || files.problem().exists();
    within_patience(build, &[HELD], "a shim was killed, and its compiler has not ended", is_over)?;
    fs::read_to_string(files.problem()).map_or(Ok("a compiler ended when its shim was killed".into()), Err)
}

/// Makes two compiles that are never killed outgrow the budget. One must stop, and both must succeed in the end.
fn pause_one(build: &mut TrialBuild, pair: [ScriptedCompile; 2]) -> Result<(), String> {
    build.cue(Cue::Flood, &pair)?;
    // For each compile: its beats when it last moved, and the other's beats then.
    let mut moved = [(0, 0); 2];
    let mut has_stood = [false; 2];
    let has_paused = |build: &TrialBuild| {
        let beats = pair.map(|compile| build.files(compile).beats());
        for (one, other) in [(0, 1), (1, 0)] {
            if beats[one] != moved[one].0 {
                moved[one] = (beats[one], beats[other]);
            }
            has_stood[one] |= beats[other] > moved[one].1 + STILL_BEATS;
        }
        (0..2).any(|one| has_stood[one] && build.logged(pair[one]).was_paused)
    };
    within_patience(build, &pair, "two compiles outgrew the budget, and neither has stopped", has_paused)?;
    build.finish("the paused compile has not gone on", &pair)
}
