//! The compiler shim. It reads the call, and sends real work down through compression, sharding and `exec`.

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

/// `compress` is the launcher's own `--compress` or `--no-compress`.
pub fn run(call: CompilerCall, compress: Option<bool>) -> Result<ExitStatus> {
    let args: Vec<_> = call.args.iter().map(|arg| real_paths::in_argument(arg)).collect();
    let call = if args == call.args { call } else { call.with_args(args) };
    if nesting::is_inside_a_compile() {
        return task::run_untouched(&call);
    }
    if call.work == Work::Probe {
        return task::run_untouched(&call);
    }
    // Under ccache, preprocessing is scheduled too. Otherwise every started command would preprocess at once.
    if let Some(miss) = CacheMiss::inherited() {
        return miss.compile(&Session::current()?.of_call(ProcessId::of_parent(), &call), call);
    }
    if call.work == Work::Preprocess {
        return task::run_untouched(&call);
    }
    let mut session = Session::current()?.of_call(ProcessId::of_parent(), &call);
    // Behind rustc's shim, the link that it runs would meet no shim of its own.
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
