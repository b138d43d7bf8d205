//! setuptools without ninja, which compiles one file at a time.

use platform::files::name_of;
use platform::process::ProcessId;

use crate::compilers::{CompilerCall, Work};
use crate::context::width_limits::WidthLimit;
use crate::context::{Session, callers, search};

/// Notes a limit on the build's width if `parent`, which has started this compile, is setuptools itself.
/// setuptools waits for each compile before it starts the next.
pub fn note_if_serial(session: &Session, parent: ProcessId, call: &CompilerCall) {
    if call.work != Work::Compile || session.build.width() == 1 || !callers::is_a_packager(parent) {
        return;
    }
    let is_torchs = call.args.iter().any(|arg| arg.as_encoded_bytes().starts_with(b"-DTORCH_EXTENSION_NAME"));
    let remedy = match is_torchs {
        true if search::first("ninja").is_none() => "install ninja, as with `pip install ninja`",
        true => "remove use_ninja=False from its setup.py",
        false => "have its setup.py compile side by side, as pybind11's ParallelCompile does",
    };
    let limit = WidthLimit {
        cause: "setuptools, which without ninja compiles one file at a time,".into(),
        remedy: remedy.into(),
        depth: 1,
        package: session.package.clone(),
        files: Some(call.sources.iter().map(|source| name_of(source).to_owned()).collect()),
    };
    limit.note(session);
}
