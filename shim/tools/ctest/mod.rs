//! ctest. A test's time limit keeps running while the test is paused. So ctest gets a lower `-j` where
//! history shows that its heaviest tests do not fit in memory together, and that waiting could use up a
//! `TIMEOUT`.
//!
//! For tests with no history, the shortest limit is left in ctest's environment, where the supervisor finds
//! it. Under `--gpu` each test's limit is left in the scratch directory, for the test's companion.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::{env, io};

use anyhow::Result;
use jobserver_broker::model::{Bytes, Event, Record, Recording};
use jobserver_broker::store::History;
use jobserver_broker::tuning::shim::TESTS_SHARE;
use platform::process::{Process, ProcessId};
use serde::Deserialize;
use serde_json::Value;

use super::call::{BuildCall, CalledTool};
use super::flags::{has_any_prefix, number_after};
use super::plan::{Declined, Plan, Width};
use super::test_limit::TestLimit;
use super::tool::Tool;
use crate::context::variables::TEST_LIMIT;
use crate::context::{Jobs, Session, SharedMap, naming};

/// The tests of each running ctest, by its process id.
const LIMITS: SharedMap<Vec<TestLimit>> = SharedMap::new("test-limits");

pub struct Ctest;

impl Tool for Ctest {
    fn builds(&self, _: &CalledTool, args: &[OsString]) -> bool {
        !has_any_prefix(
            args,
            &["-N", "--show-only", "--version", "--help", "--print-labels", "--list-presets"],
        )
    }

    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        // In these modes ctest does more than run tests, even when it is only asked to list them.
        let is_scripted = has_any_prefix(
            call.args,
            &["-S", "-D", "-M", "-T", "--script", "--dashboard", "--test-action", "--build-"],
        );
        let has_preset = has_any_prefix(call.args, &["--preset"]);
        let asked = call.jobs.filter(|jobs| jobs.exceeds(1) && !is_scripted);
        let may_be_parallel = asked.is_some() || has_preset || env::var_os("CTEST_PARALLEL_LEVEL").is_some();
        let mut tests = Vec::new();
        if may_be_parallel && !is_scripted {
            match list(call) {
                Ok(listed) => tests = listed,
                Err(error) => log::debug!(
                    "ctest: its time limits are unknown, since its tests cannot be listed: {error}"
                ),
            }
        }
        if call.session.settings.gpu_tasks {
            let limit_of = |test: &ListedTest| TestLimit {
                command: TestLimit::key(&test.command),
                seconds: test.limit(call).filter(|_| test.property("TIMEOUT_AFTER_MATCH").is_none()),
            };
            // This process becomes ctest.
            let (dir, ctest) = (call.session.scratch.path(), Process::current().number().to_string());
            if let Err(error) = LIMITS.put(dir, ctest, &tests.iter().map(limit_of).collect()) {
                log::debug!("ctest: its time limits are unknown to GPU tasks: {error:#}");
            }
        }
        let mut plan = match asked.and_then(|asked| safe_width(call, &tests, asked)) {
            Some(jobs) => {
                let text = format!(
                    "ctest ran with -j{jobs}, since no more of its tests fit in memory, and a paused test could time out"
                );
                call.session.log(Event::Warning { text });
                Plan::new(call.with_jobs(jobs), Ok(Width::Jobs(jobs)))
            }
            None => Plan::new(call.as_called(), Err(Declined::TestsFit)),
        };
        let shortest = tests.iter().filter_map(|test| test.limit(call)).reduce(f64::min);
        plan.command.envs(shortest.map(|seconds| (TEST_LIMIT, seconds.to_string())));
        Ok(plan)
    }
}

/// The shortest time limit, in seconds, among the tests of the running process `ctest`.
pub fn shortest_limit(ctest: ProcessId) -> Option<f64> {
    ctest.initial_variable(TEST_LIMIT)?.parse().ok()
}

/// The tests of the running process `ctest`. Empty if they have not been listed.
pub fn test_limits(ctest: Process, session: &Session) -> Vec<TestLimit> {
    LIMITS.get(session.scratch.path(), ctest.number().to_string()).unwrap_or_default()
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

    /// The test's time limit in seconds, if it has one.
    fn limit(&self, call: &BuildCall<'_>) -> Option<f64> {
        let words: Vec<_> = call.rest.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let own = self.property("TIMEOUT").and_then(Value::as_f64);
        own.or_else(|| number_after("--timeout", &words)).filter(|&limit| limit > 0.0)
    }

    /// How the test used memory the last time that it ran.
    fn recording(&self, history: &History, package: Option<&str>) -> Option<Recording> {
        let words: Vec<_> = self.command.iter().map(OsString::from).collect();
        let unit = naming::unit(&words, Path::new(self.property("WORKING_DIRECTORY")?.as_str()?));
        let unit = unit.in_package(package);
        Record::telling_of(&unit, history.about(&unit.source))
            .into_iter()
            .find(|record| record.unit == unit)
            .map(|record| record.recording)
    }
}

fn list(call: &BuildCall<'_>) -> io::Result<Vec<ListedTest>> {
    let mut query = call.tool.command();
    let listed = query.arg("--show-only=json-v1").args(&call.rest).stdin(Stdio::null()).output()?;
    Ok(serde_json::from_slice::<TestList>(&listed.stdout)?.tests)
}

/// How many tests may run at once. `None` if the width that was `asked` for is safe.
fn safe_width(call: &BuildCall<'_>, tests: &[ListedTest], asked: Jobs) -> Option<u32> {
    let history = History::new(&call.session.address.state);
    let mut heavy: Vec<_> = tests
        .iter()
        .filter_map(|test| Some((test, test.recording(&history, call.session.package.as_deref())?)))
        .collect();

    // At worst a test waits for all the others. A limit of twice that time is safe at any width.
    let serial_time: f64 = heavy.iter().map(|(_, recording)| recording.length().as_secs()).sum();
    if !heavy.iter().any(|(test, _)| test.limit(call).is_some_and(|limit| limit < 2.0 * serial_time)) {
        return None;
    }

    heavy.sort_by_key(|(_, recording)| std::cmp::Reverse(recording.peak()));
    let (room, mut used) = (call.session.memory().scaled(TESTS_SHARE), Bytes::ZERO);
    let first_too_many = heavy.iter().position(|(_, recording)| {
        used += recording.peak();
        used > room
    });
    Some(first_too_many?.max(1) as u32).filter(|&jobs| asked.exceeds(jobs))
}
