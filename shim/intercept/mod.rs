//! What the binary does when it is called as a compiler or a build tool, or is put in front of one.

mod build_tool;
mod cargo;
mod cmake;
mod compiler;
mod ctest;
mod ctest_mirror;
pub mod gpu_step;
mod launcher;
mod listing;
mod look_ahead;
mod make;
mod ninja;
mod pools;
mod reroute;

use std::ffi::{OsStr, OsString};
use std::process::ExitStatus;

use anyhow::Result;

use self::build_tool::CalledTool;
pub use self::launcher::launch;
use crate::buildtool::BuildTool;
use crate::context::{search, settings};
use crate::exec;
use crate::supervisor::stored_paths;
use crate::toolchain::CompilerCache;

/// Called through a link that has a tool's `name`.
pub fn shim(name: &OsStr, args: &[OsString]) -> Result<ExitStatus> {
    let real = search::behind_shim(name)?;
    stored_paths::note_call(name.as_ref());
    if let Some(tool) = BuildTool::of(name) {
        return build_tool::run(&CalledTool::new(tool, name, real.path, false), args);
    }
    if CompilerCache::of(name).is_some() {
        return launch(&[&[real.path.into()], args].concat());
    }
    let call = real.call(args.to_vec(), &settings::working_dir());
    if settings::is_disabled() { exec::run_untouched(&call) } else { compiler::run(call, None) }
}
