//! `ramjob doctor --self-test`: small builds that try each of ramjob's mechanisms on this machine.
//!
//! The builds go through the same supervisor, broker, shims and hook as any other. Only the build tool and the
//! compiler are stand-ins.
//!
//! ```text
//! ramjob doctor --self-test      `trials` gives orders and judges, through the files of `script`
//!   └ ramjob self-test-build     a supervisor for each trial, with a broker of its own
//!       └ stand-in               the build tool ─┐
//!           └ ramjob             a shim          │ `roles`: these are a copy of ramjob,
//!               └ gcc            the compiler   ─┤ which `sandbox` has made
//!                   └ stand-in   its step       ─┘
//! ```

mod build;
mod check;
mod patience;
mod redaction;
mod roles;
mod sandbox;
mod script;
mod trials;
mod versions;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use jobserver_broker::model::Bytes;
use platform::events::{self, Notices};
use platform::memory::Limits;
use platform::process::{Control, EndRequest};

pub use self::check::{Check, CheckResult};
use self::patience::PATIENCE;
pub use self::redaction::Redaction;
pub use self::roles::play_role;
use self::sandbox::{Sandbox, TIME_TO_CLEAR};
use self::trials::TRIALS;
use crate::context::shims;

/// If even the thread that runs the trials hangs, the self-test ends this long after it should have cleared up.
const GRACE: Duration = Duration::from_millis(500);
/// The trials run one after another unless the available memory is this many times the budget of one.
const BUDGETS_FOR_ALL_AT_ONCE: f64 = 6.0;

#[derive(Default)]
pub struct SelfTest {
    results: BTreeMap<Check, CheckResult>,
    /// The main tools in PATH, each with its version and its path.
    pub tools: Vec<[String; 2]>,
    /// The request, such as Ctrl-C, that has cut the self-test short.
    pub interruption: Option<EndRequest>,
}

enum SelfTestNews {
    Result(Check, CheckResult),
    Tool([String; 2]),
}

impl SelfTest {
    /// Runs every trial. The work is done on other threads, so that even a call that never returns cannot hang this.
    pub fn run() -> Self {
        let (mut test, (sender, news)) = (Self::default(), mpsc::channel());
        let notices = Notices::catch(false).ok();
        if let Err(error) = thread::Builder::new().spawn(move || examine(&sender)) {
            test.results.insert(Check::Starting, CheckResult::Failed(format!("no thread starts: {error}")));
        }
        while patience::since_progress() < PATIENCE + TIME_TO_CLEAR + GRACE {
            match news.try_recv() {
                Ok(SelfTestNews::Result(check, result)) => _ = test.results.insert(check, result),
                Ok(SelfTestNews::Tool(row)) => test.tools.push(row),
                Err(TryRecvError::Empty) => {
                    _ = events::wait([notices.as_ref().map(Notices::source)], Some(script::BEAT))
                }
                Err(TryRecvError::Disconnected) => break,
            }
            for notice in notices.iter().flat_map(Notices::take) {
                if let Control::End(request) = notice.request {
                    test.interruption = Some(request);
                    patience::give_up();
                }
            }
        }
        test
    }

    /// Every check in order, with its result.
    pub fn results(&self) -> impl Iterator<Item = (Check, CheckResult)> {
        let has_failure = self.results.values().any(|result| matches!(result, CheckResult::Failed(_)));
        let missing = match has_failure {
            true => CheckResult::NotTried,
            false => CheckResult::Failed("the self-test hung before it had a result".into()),
        };
        Check::ALL.into_iter().map(move |check| (check, self.results.get(&check).unwrap_or(&missing).clone()))
    }

    pub fn has_passed(&self) -> bool {
        self.results().all(|(_, result)| matches!(result, CheckResult::Passed(_)))
    }
}

fn examine(news: &Sender<SelfTestNews>) {
    // A send fails only once the time is up, and nobody listens.
    let report = |check, outcome: Result<String, String>| {
        let _ = news
            .send(SelfTestNews::Result(check, outcome.map_or_else(CheckResult::Failed, CheckResult::Passed)));
    };
    let tightest = Limits::own().tightest().filter(|reading| reading.limit.size > Bytes::ZERO);
    let limit = tightest
        .as_ref()
        .map(|reading| format!("{} of {} is available", reading.available(), reading.limit.size));
    report(
        Check::Limits,
        limit.ok_or("the system gives no size for the memory, so builds need --budget".into()),
    );
    let sandbox = match Sandbox::make() {
        Ok(sandbox) => sandbox,
        Err(error) => return report(Check::Starting, Err(format!("{error:#}"))),
    };
    patience::note_progress();
    let is_roomy =
        tightest.is_none_or(|reading| reading.available() > sandbox.budget.scaled(BUDGETS_FOR_ALL_AT_ONCE));
    let list_tools = || {
        let rows = versions::of(shims::installed_tools(), &sandbox);
        rows.for_each(|row| _ = news.send(SelfTestNews::Tool(row)));
    };
    thread::scope(|scope| {
        let (sandbox, report) = (&sandbox, &report);
        // With no thread, the report lists no tools.
        let _ = thread::Builder::new().spawn_scoped(scope, list_tools);
        for trial in TRIALS {
            let run = move || trial(sandbox, report);
            if !is_roomy || thread::Builder::new().spawn_scoped(scope, run).is_err() {
                run();
            }
        }
    });
    sandbox.remove();
}
