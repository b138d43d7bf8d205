//! The variables that route a build's compiles to the shims.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use jobserver_broker::protocol::BuildSpec;

use crate::shims::Shims;
use crate::tool::name_of;
use crate::{ceiling, search};

pub type Variables = Vec<(&'static str, OsString)>;

/// What `ramjob env` prints, and `ramjob run` sets. Applying it twice changes nothing.
pub fn variables(shims: &Shims, build: &BuildSpec) -> Result<Variables> {
    let others = search::path_without_shims();
    let mut variables =
        vec![("PATH", env::join_paths([shims.bin()].into_iter().chain(env::split_paths(&others)))?)];
    variables.extend(for_torch(shims));
    variables.extend(for_cmake(shims));

    // With MAX_JOBS unset a setup.py guesses one, and torch accepts only digits.
    let typed = build.ceiling.as_ref().filter(|ceiling| ceiling.origin == "MAX_JOBS");
    let jobs = OsString::from(typed.map_or(build.width(), |ceiling| ceiling.jobs).to_string());
    if build.ceiling.is_some() || set("CMAKE_BUILD_PARALLEL_LEVEL").is_some() {
        variables.push(("CMAKE_BUILD_PARALLEL_LEVEL", jobs.clone()));
    }
    variables
        .push((ceiling::OWN_MAX_JOBS, if build.ceiling.is_some() { OsString::new() } else { jobs.clone() }));
    variables.push(("MAX_JOBS", jobs));
    Ok(variables)
}

fn set(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// torch runs `$CUDA_HOME/bin/nvcc`, never the one in PATH, unless PYTORCH_NVCC names another.
fn for_torch(shims: &Shims) -> Variables {
    let mut variables = Variables::new();
    let home = set("CUDA_HOME").or_else(|| set("CUDA_PATH")).map(PathBuf::from).or_else(|| {
        let guess = search::real("nvcc".as_ref()).ok()?.path.ancestors().nth(2)?.to_owned();
        variables.push(("CUDA_HOME", guess.clone().into()));
        Some(guess)
    });
    let own = || {
        let nvcc = home.unwrap_or_else(|| "/usr/local/cuda".into()).join("bin/nvcc");
        // A ROCm build of torch reads the same variable, and must keep its hipcc.
        let wanted = nvcc.exists() && search::first("hipcc").is_none();
        Some(shlex::try_quote(nvcc.to_str().filter(|_| wanted)?).ok()?.into_owned())
    };
    if let Some(command) =
        env::var("PYTORCH_NVCC").ok().filter(|command| !command.trim().is_empty()).or_else(own)
    {
        let command = command
            .split_once(' ')
            .filter(|(first, _)| name_of(first) == "ramjob")
            .map_or(&*command, |(_, rest)| rest);
        variables.push(("PYTORCH_NVCC", format!("{} {command}", shims.launcher().display()).into()));
    }
    variables
}

/// A toolchain file reaches any CMake, pip's own included, and can chain a project's launcher where
/// the launcher variables would be overwritten by it.
pub fn for_cmake(shims: &Shims) -> Variables {
    let ours = shims.toolchain_file();
    let theirs = set("CMAKE_TOOLCHAIN_FILE").filter(|file| name_of(file) != name_of(&ours));
    theirs
        .map(|file| ("_RAMJOB_TOOLCHAIN", file))
        .into_iter()
        .chain([("CMAKE_TOOLCHAIN_FILE", ours.into())])
        .collect()
}
