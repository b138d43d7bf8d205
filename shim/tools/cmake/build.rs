//! `cmake --build` without the hook. CMake calls ninja or make by its path, so that tool gets no shim, and
//! CMake's shim chooses the width in its place.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use platform::files;

use super::launcher;
use crate::context::ceiling::{self, CMAKE_LEVEL};
use crate::context::{BuildTool, Jobs, search};
use crate::project::CmakeCache;
use crate::tools::call::BuildCall;
use crate::tools::ninja::{self, NinjaArgs};
use crate::tools::plan::{Declined, Plan, Width};

/// Why ramjob cannot tell which arguments `cmake --build` will give to ninja.
#[derive(Debug, thiserror::Error)]
enum UnknownNinjaArgs {
    #[error("the tree has several configurations")]
    MultiConfig,
    #[error("CMake passes on options after `--`")]
    NativeOptions,
    #[error("CMake is given {0:?}")]
    OtherOption(OsString),
}

pub fn plan(call: &BuildCall<'_>, tree: &Path) -> Plan {
    let jobs = call.jobs.or(ceiling::count_in(CMAKE_LEVEL).map(Jobs::Count));
    let call = &BuildCall { jobs, rest: call.rest.clone(), ..*call };
    // CMake passes the arguments after `--` on to the build tool.
    let (own, native) =
        call.rest.split_at(call.rest.iter().position(|arg| arg == "--").unwrap_or(call.rest.len()));
    let command = |jobs: Option<u32>, manifest: Option<&Path>| {
        let mut command = match jobs {
            Some(jobs) => call.tool.with_args(&[own, &[format!("-j{jobs}").into()], native].concat()),
            None => call.as_called(),
        };
        if let Some(manifest) = manifest {
            command.args(["--", "-f"]).arg(manifest);
        }
        command
    };
    let program = make_program(tree).filter(|program| !search::is_shim(program));
    match program.as_ref().and_then(|program| Some((BuildTool::of(program)?, program))) {
        Some((BuildTool::Ninja, program)) => {
            let args = ninja_args(tree, own, native)
                .inspect_err(|why| log::debug!("cmake: ninja's commands are not listed, since {why}"));
            ninja::plan_through(call, program, args.ok(), command)
        }
        Some((BuildTool::Make, _)) => {
            let jobs = width_for_make(call, tree);
            Plan::new(command(jobs, None), jobs.map(Width::Jobs).ok_or(Declined::WithinTheCeiling))
        }
        // A preset's tree and `jobs` are unknown, so its width is set only where that cannot raise it.
        None if own.iter().any(|arg| arg.as_encoded_bytes().starts_with(b"--preset")) => {
            let is_lower = |&cap: &u32| cap == 1 || call.jobs.is_some_and(|jobs| jobs.exceeds(cap));
            let jobs = call.session.cap.filter(is_lower);
            Plan::new(command(jobs, None), jobs.map(Width::Jobs).ok_or(Declined::StartsAnother))
        }
        _ => Plan::new(call.as_called(), Err(Declined::StartsAnother)),
    }
}

/// The `-j` that replaces the one that CMake was given. `None` leaves the call as it is.
fn width_for_make(call: &BuildCall<'_>, tree: &Path) -> Option<u32> {
    let (session, width) = (call.session, call.session.build.width());
    // A guess is widened only where the compiles wait for a grant, in the tree's launcher.
    let may_widen = |jobs| BuildCall::is_a_guess(jobs) && launcher::is_in(tree);
    match call.jobs {
        Some(jobs) if jobs.exceeds(1) && !jobs.exceeds(width) && may_widen(jobs) => Some(width),
        Some(jobs) => session.cap.filter(|&cap| jobs.exceeds(cap)),
        None => session.settings.parallel_make.then_some(width),
    }
}

/// The arguments that ninja will get from `cmake --build TREE …`. `own` are CMake's arguments before any
/// `--`.
fn ninja_args(tree: &Path, own: &[OsString], native: &[OsString]) -> Result<NinjaArgs, UnknownNinjaArgs> {
    if !native.is_empty() {
        return Err(UnknownNinjaArgs::NativeOptions);
    } else if tree.join("CMakeFiles/common.ninja").exists() {
        return Err(UnknownNinjaArgs::MultiConfig);
    }
    let (mut args, mut words, mut lists_targets) = (NinjaArgs::in_dir(tree), own.iter().skip(2), false);
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("--target" | "-t") => lists_targets = true,
            Some("--config") => _ = words.next(),
            Some("-v" | "--verbose") => {}
            Some(text) if text.starts_with("--config=") => {}
            Some(text) if text.starts_with("--target=") => {
                args.targets.push(text["--target=".len()..].into())
            }
            Some(text) if lists_targets && !text.starts_with('-') => args.targets.push(text.into()),
            _ => return Err(UnknownNinjaArgs::OtherOption(word.clone())),
        }
    }
    Ok(args)
}

/// The build tool that the tree was configured with.
fn make_program(tree: &Path) -> Option<PathBuf> {
    let cache = CmakeCache::of_tree(tree)?;
    let program = cache.get("CMAKE_MAKE_PROGRAM")?;
    if files::is_path(program) { Some(program.into()) } else { search::first(program) }
}
