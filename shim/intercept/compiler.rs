//! The shim of every compiler. A probe runs at once. A compile or a link goes through `compress` and `shard`,
//! if the user has asked for those, and then to `task`, which waits for a grant.

use std::process::ExitStatus;

use anyhow::Result;
use platform::exit;
use platform::process::ProcessId;

use crate::compilers::{CompilerCall, RUSTC_PROGRAM, Work};
use crate::console::ending;
use crate::context::shims::real_paths;
use crate::context::{Session, nesting};
use crate::task::CacheMiss;
use crate::tools::ninja::early_stop::NinjaCommand;
use crate::tools::python::setuptools;
use crate::{compress, shard, task};

/// `compress` is the `--compress` or `--no-compress` that was given to the launcher, if any.
pub fn run(call: CompilerCall, compress: Option<bool>) -> Result<ExitStatus> {
    let args: Vec<_> = call.args.iter().map(|arg| real_paths::in_argument(arg)).collect();
    let call = if args == call.args { call } else { call.with_args(args) };
    // A probe is `--version`, or a test compile of CMake, Meson or autoconf.
    if nesting::is_inside_a_compile() || call.work == Work::Probe {
        return task::run_untouched(&call);
    }
    // On a ccache miss, preprocessing is scheduled too. Otherwise all the commands that were started ahead
    // would preprocess at once.
    if let Some(miss) = CacheMiss::inherited() {
        return miss.compile(&Session::current()?.of_call(ProcessId::of_parent(), &call), call);
    }
    if call.work == Work::Preprocess {
        return task::run_untouched(&call);
    }
    let mut session = Session::current()?.of_call(ProcessId::of_parent(), &call);
    // Compression and sharding must see rustc's link, which would get no shim inside a task. So rustc runs as
    // no task, with the hook.
    if call.toolchain.programs == [RUSTC_PROGRAM]
        && let (Ok(hook), true) = (&session.hook, session.settings.needs_every_shim())
    {
        let mut rustc = call.command();
        hook.give(&mut rustc);
        return ending::replace_with(&mut rustc);
    }
    setuptools::note_if_serial(&session, ProcessId::of_parent(), &call);
    session.settings.compress_device_code = compress.or(session.settings.compress_device_code);
    let outcome = compile(&session, call);
    let status = outcome.as_ref().map_or_else(ending::code_of, |&status| exit::number(status));
    if let Some(command) = (status != 0).then(NinjaCommand::current).flatten() {
        command.report_failure(&session, status);
    }
    outcome
}

fn compile(session: &Session, call: CompilerCall) -> Result<ExitStatus> {
    let mut call = compress::before(session, call)?;
    let earlier = compress::EarlierOutput::of(session, &call);
    let status = shard::compile(session, &mut call)?.map_or_else(|| task::run(session, &call), Ok)?;
    if status.success() {
        compress::after(session, &call, &earlier)?;
    }
    Ok(status)
}
