//! sccache's server. The first client starts it inside that client's own job, and it then serves every other.

use std::ffi::OsStr;
use std::os::windows::io::AsHandle;
use std::path::Path;
use std::time::Duration;

use super::fence;
use super::sys::daemon::Daemon;
use super::sys::sync;
use crate::command_line::quote;
use crate::identity::ProcessId;
use crate::paths::name_of;

/// A little more than sccache itself waits for its server.
const START_TIMEOUT: Duration = Duration::from_secs(12);

/// If `program` is sccache and no server runs, starts one outside the build's jobs. Inside them the server would
/// die with a shim that is killed, and fail the compiles of others.
pub fn start_server_for(program: &OsStr) {
    if name_of(&program) != "sccache" || ProcessId::all().any(ProcessId::is_sccache_server) {
        return;
    }
    let line = format!("{} --start-server", quote(&program.to_string_lossy()));
    let starter =
        Daemon { program: Path::new(program), command_line: line.as_ref(), variables: None, input: None };
    match fence::opened(|| starter.start()) {
        Ok(process) => _ = sync::first_signalled(&[process.as_handle()], Some(START_TIMEOUT)),
        Err(error) => log::debug!("sccache is left to start its server, since ramjob cannot: {error}"),
    }
}
