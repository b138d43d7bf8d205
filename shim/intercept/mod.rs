//! What the binary does when it is called as a compiler or a build tool, or is put in front of one.

mod build_tool;
mod compiler;
mod ctest;
mod ctest_mirror;
pub mod gpu_step;
mod hooked;
mod launcher;
mod ninja;
mod reroute;

use std::ffi::{OsStr, OsString};
use std::process::ExitStatus;

use anyhow::Result;
use platform::files::name_of;

pub use self::hooked::run as hooked;
pub use self::launcher::launch;
use crate::buildtool::BuildTool;
use crate::context::{search, settings};
use crate::exec;
use crate::toolchain::CompilerCache;
use crate::tools::{CalledTool, WayIn};

/// Called through a link that has a tool's `name`.
pub fn shim(name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let real = search::behind_shim(name)?;
    if let Some(tool) = BuildTool::of(&real.path) {
        return build_tool::run(CalledTool::new(tool, name, real.path, WayIn::Link), args);
    }
    if CompilerCache::of(&real.path).is_some() {
        return launch(&[&[real.path.into()], args].concat());
    }
    let (path, bare) = (real.path.clone(), name_of(&real.path).to_owned());
    let mut call = real.call(args.to_vec(), &settings::working_dir());
    // A shim that is first in PATH was most likely called by its bare name, which the compiler may print.
    if call.wrappers.is_empty()
        && search::first(&bare).is_some_and(|first| search::is_shim(&first))
        && search::first_without_shims(&bare, &search::path()).as_ref() == Some(&path)
    {
        call = call.called_as(path, vec![bare.into()]);
    }
    if settings::is_disabled() { exec::run_untouched(&call) } else { compiler::run(call, None) }
}
