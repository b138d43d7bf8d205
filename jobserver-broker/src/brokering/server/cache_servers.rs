//! Finds the compilers that a local sccache server runs for ramjob's tasks.
//!
//! Those compilers are only measured. The server may serve other builds too, so neither the server nor its
//! compilers are ever signalled.

use std::collections::HashMap;
use std::time::Duration;

use platform::process::{Process, ProcessId};

use crate::brokering::protocol::GRANT_VARIABLE;
use crate::tuning::broker::SERVER_SEARCH_PERIOD;

/// The server has the same process name as its clients. Only the server has `SERVER_VARIABLE` set.
const NAME: &str = "sccache";
const SERVER_VARIABLE: &str = "SCCACHE_START_SERVER";
/// The server runs the compiler with one of these only to work out a cache key. Such a run is ignored, so
/// that a cache hit is not recorded as a small compile.
const LOOK_UP_WORDS: [&str; 5] = ["-E", "dep-info", "--print", "--dryrun", "-vV"];

#[derive(Default)]
pub struct CacheServers {
    servers: Vec<Process>,
    search_at: Duration,
    /// The server that was last seen working for one of ramjob's tasks. Any other may be another project's.
    own: Option<Process>,
}

impl CacheServers {
    /// The compilers that run now, keyed by the shim that each works for. `None` if no server can be seen.
    pub fn compilers(
        &mut self,
        now: Duration,
        is_a_shim: impl Fn(ProcessId) -> bool,
    ) -> Option<HashMap<ProcessId, Vec<ProcessId>>> {
        self.servers.retain(|server| server.is_alive());
        if self.own.take_if(|own| !self.servers.contains(own)).is_some() || now >= self.search_at {
            let named = ProcessId::all().filter_map(ProcessId::info).filter(|info| info.name == NAME);
            let is_server = |process: &Process| process.pid.initial_variable(SERVER_VARIABLE).is_some();
            self.servers = named.map(|info| info.process).filter(is_server).collect();
            // A later build may start another server, so the search goes on at a slower rate.
            let is_found = self.own.is_some_and(|own| self.servers.contains(&own));
            self.search_at = now + SERVER_SEARCH_PERIOD * if is_found { 10 } else { 1 };
        }
        let mut compilers: HashMap<_, Vec<_>> = HashMap::new();
        let with_children =
            |&server: &Process| server.pid.children().into_iter().map(move |child| (server, child));
        for (server, child) in self.servers.iter().flat_map(with_children) {
            let shim = || child.initial_variable(GRANT_VARIABLE)?.parse().ok();
            // Until it has called exec, a child is a copy of the server.
            let is_compiling = || {
                child.info().is_some_and(|info| child.program() != info.parent.program())
                    && !child
                        .arguments()
                        .iter()
                        .any(|word| LOOK_UP_WORDS.iter().any(|look_up| word == look_up))
            };
            if let Some(shim) = is_compiling().then(shim).flatten().filter(|&shim| is_a_shim(shim)) {
                self.own = Some(server);
                compilers.entry(shim).or_default().push(child);
            }
        }
        (!self.servers.is_empty()).then_some(compilers)
    }
}
