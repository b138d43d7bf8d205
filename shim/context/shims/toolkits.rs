//! Shims for the compilers of GPU toolkits.
//!
//! Builds find a toolkit from where its compiler is in PATH: CUDA from the path itself, and ROCm and oneAPI
//! from where the link leads. So these shims are left out where they are not needed. Where one is there,
//! the directory that it leads to is shaped like the real toolkit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use platform::conventions::HAS_SYMLINKS;
use platform::files::{self, name_of};

use super::{FOLDER, Shims, link, write};
use crate::context::search;
use crate::context::session::Session;
use crate::context::settings::Settings;
use crate::toolchain::{CUDA_TOOLKIT, RUSTC_PROGRAM, TOOLCHAINS};

pub const TOOLKITS: &str = "toolkits";

pub fn is_toolkit_compiler(name: &str) -> bool {
    TOOLCHAINS.iter().any(|toolchain| toolchain.toolkit_program == Some(name))
}

/// Whether a shim of this name can be in the PATH of any program.
pub fn suits_any_program(name: &str) -> bool {
    name == CUDA_TOOLKIT.program || !is_toolkit_compiler(name)
}

/// Without symbolic links no directory can be shaped like a toolkit. So only nvcc has a shim, and only where builds
/// are told of its toolkit in another way.
pub fn can_have_a_shim(name: &str) -> bool {
    HAS_SYMLINKS || !is_toolkit_compiler(name) || (name == CUDA_TOOLKIT.program && is_cuda_named())
}

fn is_cuda_named() -> bool {
    CUDA_TOOLKIT.home_variables.iter().any(|name| env::var_os(name).is_some_and(|home| !home.is_empty()))
}

/// Takes the shims of cl and link from `command`, a build tool, if it may run nvcc past ramjob. nvcc finds Visual
/// Studio from the place of the first cl in PATH.
pub fn hide_cl_from_nvcc(command: &mut Command, session: &Session, may_run_nvcc: impl FnOnce() -> bool) {
    let present = (!HAS_SYMLINKS).then(Shims::in_path).flatten();
    if let Some(present) = present.filter(|shims| shims.has("cl") && may_run_nvcc()) {
        let others =
            Shims::make(&session.address, |name| present.has(name) && !["cl", "link"].contains(&name));
        command.env(
            "PATH",
            others.and_then(|it| it.first_in_path()).unwrap_or_else(|_| search::path_without_shims()),
        );
    }
}

/// Whether `ramjob run` gives the program `command` a shim of this name.
pub fn suits_command(name: &str, command: &OsStr, settings: &Settings) -> bool {
    let command = name_of(&command);
    let is_python =
        command.starts_with("python") || command.starts_with("pip") || ["uv", "pytest"].contains(&command);
    let needs_every_shim = settings.needs_every_shim();
    match name {
        _ if name == CUDA_TOOLKIT.program => !is_python || needs_every_shim || is_cuda_named(),
        // Behind rustc's shim, the link that it runs would meet no shim of its own.
        RUSTC_PROGRAM => !needs_every_shim,
        _ => suits_any_program(name) || (needs_every_shim && !is_python),
    }
}

/// Gives `command`, a build tool, a shim for each toolkit's compiler that `is_named` in its rules.
pub fn add_shims(command: &mut Command, session: &Session, is_named: impl Fn(&str) -> bool) {
    let Some(present) = Shims::in_path() else { return };
    let added: Vec<_> = TOOLCHAINS
        .into_iter()
        .filter_map(|toolchain| toolchain.toolkit_program)
        .filter(|name| !present.has(name) && search::first(name).is_some() && is_named(name))
        .collect();
    let wanted = |name: &str| {
        present.has(name) || !(is_toolkit_compiler(name) || name == RUSTC_PROGRAM) || added.contains(&name)
    };
    if !added.is_empty() {
        command.envs(
            Shims::make(&session.address, wanted)
                .and_then(|shims| shims.first_in_path())
                .map(|path| ("PATH", path)),
        );
    }
}

pub fn is_shim_script(path: &Path) -> bool {
    let above = |levels| path.ancestors().nth(levels);
    above(3).is_some_and(|dir| dir.ends_with(TOOLKITS))
        && above(5).is_some_and(|dir| dir.ends_with(FOLDER))
        && !path.is_symlink()
}

impl Shims {
    /// Makes a copy, of links, of the toolkit that holds the compiler `real`, and returns its shim there.
    /// That is a script, since a link would lead away from the toolkit.
    pub(super) fn mirror_toolkit(&self, name: &str, real: &Path) -> Result<PathBuf> {
        let (mirror, resolved) = (self.0.join(TOOLKITS).join(name), real.canonicalize()?);
        let shim = mirror.join("bin").join(name);
        files::make_private(&mirror.join("bin"))?;
        for (dir, copy) in resolved.ancestors().skip(1).zip([mirror.join("bin"), mirror.clone()]) {
            for entry in
                fs::read_dir(dir)?.flatten().filter(|entry| !shim.starts_with(copy.join(entry.file_name())))
            {
                link(&entry.path(), &copy.join(entry.file_name()))?;
            }
        }
        write(&shim, &format!("#!/bin/sh\nexec {} {name} \"$@\"\n", self.launcher().display()), true)?;
        Ok(shim)
    }
}
