//! `cmake --build` without the hook. CMake calls its build tool by its path, so that tool gets no shim, and CMake's
//! shim chooses the width for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use platform::files;

use crate::context::ceiling::{self, CMAKE_LEVEL};
use crate::context::{BuildTool, Jobs, search};
use crate::project::CmakeCache;
use crate::tools::call::BuildCall;
use crate::tools::ninja::{self, NinjaArgs};
use crate::tools::plan::{Declined, Plan, Width};

pub fn plan(call: &BuildCall<'_>, tree: &Path) -> Plan {
    let jobs = call.jobs.or(ceiling::count_in(CMAKE_LEVEL).map(Jobs::Count));
    let call = &BuildCall { jobs, rest: call.rest.clone(), ..*call };
    // The arguments from `--` on are the build tool's.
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
            ninja::plan_through(call, program, ninja_args(tree, own).filter(|_| native.is_empty()), command)
        }
        Some((BuildTool::Make, _)) => {
            let jobs = width_for_make(call);
            Plan::new(command(jobs, None), jobs.map(Width::Jobs).ok_or(Declined::WithinTheCeiling))
        }
        _ => Plan::new(call.as_called(), Err(Declined::StartsAnother)),
    }
}

/// The `-j` to give in place of the one that was asked for, if any.
fn width_for_make(call: &BuildCall<'_>) -> Option<u32> {
    let (session, width) = (call.session, call.session.build.width());
    match call.jobs {
        Some(jobs) if jobs.exceeds(1) && !jobs.exceeds(width) && BuildCall::is_a_guess(jobs) => Some(width),
        Some(jobs) => session.cap.filter(|&cap| jobs.exceeds(cap)),
        None => session.settings.parallel_make.then_some(width),
    }
}

/// What `cmake --build` will tell ninja, if that is certain.
fn ninja_args(tree: &Path, args: &[OsString]) -> Option<NinjaArgs> {
    let has_one_configuration = !tree.join("CMakeFiles/common.ninja").exists();
    let mut line = has_one_configuration.then(|| NinjaArgs::in_dir(tree))?;
    let mut words = args.iter().skip(2).map(|arg| arg.to_str()).collect::<Option<Vec<_>>>()?.into_iter();
    let mut lists_targets = false;
    while let Some(word) = words.next() {
        match word {
            "--target" | "-t" => lists_targets = true,
            "--config" => drop(words.next()),
            "-v" | "--verbose" => {}
            _ if word.starts_with("--config=") => {}
            _ if word.starts_with("--target=") => line.targets.push(word["--target=".len()..].into()),
            _ if lists_targets && !word.starts_with('-') => line.targets.push(word.into()),
            _ => return None,
        }
    }
    Some(line)
}

fn make_program(tree: &Path) -> Option<PathBuf> {
    let cache = CmakeCache::of_tree(tree)?;
    let program = cache.get("CMAKE_MAKE_PROGRAM")?;
    if files::is_path(program) { Some(program.into()) } else { search::first(program) }
}
