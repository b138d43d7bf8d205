//! `ramjob stats`, which sums up all builds of a state directory.

use std::process::ExitCode;

use jobserver_broker::store::{BuildTally, PlainEstimate, Statistics};
use serde::Serialize;

use crate::console::{count, date, plain, print};
use crate::report::log_files;
use crate::run;

const METHOD: &str = "\
This estimate replays each build's measured memory with nothing held or paused, at your -j number or
else one task for each core. It errs low: a task waits for all that had ended when it was queued, and
nvcc gets one thread.
";

#[derive(clap::Args)]
pub struct StatsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct StatsJson {
    version: u32,
    #[serde(flatten)]
    total: BuildTally,
}

pub fn run(args: StatsArgs) -> anyhow::Result<ExitCode> {
    run::await_saved_logs();
    let total = Statistics::total(&log_files::state_dir()?)?;
    if args.json {
        print(&(serde_json::to_string_pretty(&StatsJson { version: 1, total })? + "\n"))?;
    } else {
        print(&text(&total))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn text(total: &BuildTally) -> String {
    let Some(since) = total.since_unix_time else {
        return "0 builds so far. Start one with `ramjob run`, or set RAMJOB_STATE_DIR to where it ran.\n"
            .into();
    };
    let counted = |number: u64, noun| count(number as usize, noun);
    let if_any = |number: u64, text: String| if number > 0 { text } else { String::new() };
    let builds = [
        counted(total.builds, "build"),
        if_any(total.failed_builds, format!(", of which {} failed", total.failed_builds)),
        if_any(total.out_of_memory_builds, format!("; {} ran out of memory", total.out_of_memory_builds)),
        if_any(total.idle_calls, format!("; {} with nothing to do", counted(total.idle_calls, "other call"))),
    ];
    let tasks = [
        counted(total.compiles, "compile"),
        counted(total.links, "link"),
        if_any(total.commands, counted(total.commands, "command")),
        if_any(total.cache_hits, counted(total.cache_hits, "cache hit")),
    ];
    let over_limit = format!(
        "an estimated {} of {} would have passed the memory limit{}",
        total.over_limit_builds,
        counted(total.builds, "build"),
        if_any(total.over_limit_builds, format!("; {} succeeded under ramjob", total.saved_builds))
    );
    let mut rows = vec![
        ("Since", date(since)),
        ("Builds", builds.concat()),
        ("Tasks", tasks.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")),
        ("Scheduling", format!("{}, {}", counted(total.pauses, "pause"), counted(total.retries, "retry"))),
        ("Without ramjob", over_limit),
    ];
    rows.extend(total.tightest.as_ref().map(|estimate| ("Tightest build", tightest_row(estimate))));
    rows.iter().map(|(label, value)| format!("{label:16}{value}\n")).collect::<String>() + "\n" + METHOD
}

fn tightest_row(
    PlainEstimate { label, unix_time, width, peak_bytes, limit_bytes }: &PlainEstimate,
) -> String {
    let need =
        if peak_bytes == limit_bytes { "more than its limit".into() } else { format!("about {peak_bytes}") };
    format!("{}, {}: -j{width} needs {need} of {limit_bytes}", plain(label), date(*unix_time))
}
