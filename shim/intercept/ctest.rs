//! The ctest shim. A test's time limit runs on while it is paused, so where history shows that the tests do not
//! fit together, and that waiting could use a limit up, ctest is told to start fewer. The
//! shortest limit is left where the supervisor finds it, for tests that have no history.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::Result;
use jobserver_broker::model::{Bytes, Event, Record, Recording};
use jobserver_broker::store::History;
use jobserver_broker::tuning::shim::TESTS_SHARE;
use serde::Deserialize;
use serde_json::Value;

use super::ctest_mirror;
use crate::buildtool::Jobs;
use crate::console::ending;
use crate::context::queries;
use crate::exec::{command, time_limit};
use crate::tools::BuildCall;

const NO_GPU_TASKS: &str = "ctest's tests were no GPU tasks; that takes ctest 3.20, with --test-dir and without \
    --preset or a dashboard mode";

pub fn runs_tests(args: &[OsString]) -> bool {
    !has_flag(args, &["-N", "--show-only", "--version", "--help", "--print-labels", "--list-presets"])
}

fn has_flag(args: &[OsString], starts: &[&str]) -> bool {
    args.iter().filter_map(|arg| arg.to_str()).any(|arg| starts.iter().any(|start| arg.starts_with(start)))
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let mut command = call.tool.command();
    // In these modes ctest does more than run tests, even when it is only asked to list them.
    let is_scripted = has_flag(
        call.args,
        &["-S", "-D", "-M", "-T", "--script", "--dashboard", "--test-action", "--build-"],
    );
    if call.session.settings.gpu_tasks {
        // `--test-dir` came with ctest 3.20.
        let can_be_mirrored = !is_scripted
            && !has_flag(call.args, &["--preset"])
            && queries::is_at_least(call.session, &call.tool.real, [3, 20]);
        if can_be_mirrored {
            ctest_mirror::point_at(&mut command, call.session, call.args)?;
            return ending::replace_with(&mut command);
        }
        call.session.log(Event::Warning { text: NO_GPU_TASKS.into() });
    }
    let asked = call.jobs.filter(|jobs| jobs.exceeds(1) && !is_scripted);
    let may_be_parallel = asked.is_some()
        || has_flag(call.args, &["--preset"])
        || env::var_os("CTEST_PARALLEL_LEVEL").is_some();
    let tests = (may_be_parallel && !is_scripted).then(|| list(call)).flatten().unwrap_or_default();
    let shortest = tests.iter().filter_map(|test| test.limit(call)).reduce(f64::min);
    command.envs(shortest.map(|seconds| (time_limit::CTEST_LIMIT, seconds.to_string())));
    let Some(jobs) = asked.and_then(|asked| safe_width(call, &tests, asked)) else {
        return ending::replace_with(command.args(call.args));
    };
    let text = format!(
        "ctest ran with -j{jobs}, since more of its tests do not fit, and a pause could time one out"
    );
    call.session.log(Event::Warning { text });
    ending::replace_with(command.arg(format!("-j{jobs}")).args(&call.rest))
}

#[derive(Deserialize)]
struct TestList {
    tests: Vec<ListedTest>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedTest {
    command: Vec<String>,
    properties: Vec<Value>,
}

impl ListedTest {
    fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|property| property["name"] == name).map(|property| &property["value"])
    }

    /// In seconds, if it has one.
    fn limit(&self, call: &BuildCall<'_>) -> Option<f64> {
        let words: Vec<_> = call.rest.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let own = self.property("TIMEOUT").and_then(Value::as_f64);
        own.or_else(|| time_limit::number_after("--timeout", &words)).filter(|&limit| limit > 0.0)
    }

    fn recording(&self, history: &History, package: Option<&str>) -> Option<Recording> {
        let words: Vec<_> = self.command.iter().map(OsString::from).collect();
        let unit = command::unit(&words, Path::new(self.property("WORKING_DIRECTORY")?.as_str()?));
        let unit = unit.in_package(package);
        Record::telling_of(&unit, history.about(&unit.source))
            .into_iter()
            .find(|record| record.unit == unit)
            .map(|record| record.recording)
    }
}

fn list(call: &BuildCall<'_>) -> Option<Vec<ListedTest>> {
    let mut query = call.tool.command();
    let listed = query.arg("--show-only=json-v1").args(&call.rest).stdin(Stdio::null()).output().ok()?;
    serde_json::from_slice(&listed.stdout).ok().map(|TestList { tests }| tests)
}

/// How many tests may run at once, if that is fewer than were `asked` for.
fn safe_width(call: &BuildCall<'_>, tests: &[ListedTest], asked: Jobs) -> Option<u32> {
    let history = History::new(&call.session.address.state);
    let mut heavy: Vec<_> = tests
        .iter()
        .filter_map(|test| Some((test, test.recording(&history, call.session.package.as_deref())?)))
        .collect();

    let in_turn: f64 = heavy.iter().map(|(_, recording)| recording.length().as_secs()).sum();
    heavy.iter().any(|(test, _)| test.limit(call).is_some_and(|limit| limit < 2.0 * in_turn)).then_some(())?;

    heavy.sort_by_key(|(_, recording)| std::cmp::Reverse(recording.peak()));
    let (room, mut held) = (call.session.memory().scaled(TESTS_SHARE), Bytes::ZERO);
    let first_too_many = heavy.iter().position(|(_, recording)| {
        held += recording.peak();
        held > room
    });
    Some(first_too_many?.max(1) as u32).filter(|&jobs| asked.exceeds(jobs))
}
