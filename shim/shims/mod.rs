//! The directory that goes first in PATH.
//!
//! ```text
//! ramjob-shims/KEY/ramjob       a link to the binary: all that changes when the binary moves
//!                  bin/g++      a link to ../ramjob, for each tool that PATH has
//!                  real/g++     a link to that tool
//!                  *.cmake      the CMake module, and the files that bring it in
//!                  include, …   links into the CUDA toolkit
//!                  toolkits/    the same for ROCm and oneAPI
//! ```
//!
//! Tools that are not installed get no shim, or configure scripts would pick them.
//!
//! Builds find a GPU toolkit from where its compiler is in PATH, so those compilers' shims are left out
//! where they are not needed. Where one is there, the directory that it leads to is shaped like the real
//! toolkit, and [`real_paths`] turns the paths that a build derives from it back.

pub mod isolation;
pub mod real_paths;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, process};

use anyhow::{Context, Result, ensure};
use jobserver_broker::client::Address;
use jobserver_broker::{digest, state};
use nix::unistd::{geteuid, gethostname};

use crate::search;
use crate::session::Session;
use crate::settings::Settings;
use crate::tool::{Tool, name_of};

const FOLDER: &str = "ramjob-shims";
const KEY_LENGTH: usize = 16;
const TOOLKITS: &str = "toolkits";
/// torch finds CUDA from the path of the first, and ROCm and oneAPI from where the others' links lead.
pub const TOOLKIT_COMPILERS: [&str; 3] = ["nvcc", "hipcc", "icpx"];

pub const CMAKE_MODULE: &str = include_str!("../../cmake/Ramjob.cmake");
const FRESH_TREE_HOOK: &str = "RamjobFreshTree.cmake";
const CMAKE_FILES: [(&str, &str); 3] = [
    ("Ramjob.cmake", CMAKE_MODULE),
    (FRESH_TREE_HOOK, include_str!("../../cmake/RamjobFreshTree.cmake")),
    // Trees that the first release configured name this file as their toolchain.
    ("RamjobToolchain.cmake", include_str!("../../cmake/RamjobToolchain.cmake")),
];
const TOOLKIT_PARTS: &[&str] = &[
    "include",
    "lib",
    "lib64",
    "nvvm",
    "targets",
    "extras",
    "version.json",
    "version.txt",
    "bin/crt",
    "bin/ptxas",
    "bin/nvlink",
    "bin/fatbinary",
    "bin/cudafe++",
    "bin/cuobjdump",
    "bin/nvdisasm",
    "bin/bin2c",
];

pub struct Shims(PathBuf);

impl Shims {
    /// Makes the directory for the `wanted` ones of the tools now in PATH, or brings it up to date.
    pub fn make(address: &Address, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut tools = installed_tools();
        tools.retain(|name, _| wanted(name));
        let toolkit = tools.get("nvcc").and_then(|nvcc| nvcc.ancestors().nth(2));
        let (host, user) = (gethostname().unwrap_or_default(), geteuid().to_string());
        let traits = [host.as_os_str(), user.as_ref(), toolkit.unwrap_or(Path::new("")).as_os_str()];
        let key = digest::hex(
            traits.into_iter().chain(tools.keys().map(AsRef::as_ref)).map(|part| part.as_encoded_bytes()),
        );
        let fill = |parent: &Path| {
            let shims = Self(parent.join(FOLDER).join(&key));
            shims
                .fill(&tools, toolkit)
                .with_context(|| format!("cannot make {}", shims.0.display()))
                .map(|()| shims)
        };
        fill(address.state.path()).or_else(|_| fill(address.runtime.path()))
    }

    /// The directory that is in PATH already.
    pub fn in_path() -> Option<Self> {
        let bin = search::dirs().into_iter().find(|dir| is_bin(dir) && dir.join("../ramjob").exists())?;
        Some(Self(bin.parent()?.to_owned()))
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// ramjob, by a path that needs no quoting.
    pub fn launcher(&self) -> PathBuf {
        self.0.join("ramjob")
    }

    /// PATH, with this directory in front and no other shims.
    pub fn first_in_path(&self) -> Result<OsString> {
        Ok(env::join_paths([self.bin()].into_iter().chain(env::split_paths(&search::path_without_shims())))?)
    }

    /// The CMake file that routes a new tree through ramjob.
    pub fn fresh_tree_hook(&self) -> PathBuf {
        self.0.join(FRESH_TREE_HOOK)
    }

    pub fn is_fresh_tree_hook(path: &str) -> bool {
        name_of(&path) == FRESH_TREE_HOOK
    }

    fn fill(&self, tools: &BTreeMap<String, PathBuf>, toolkit: Option<&Path>) -> Result<()> {
        // The path goes unquoted into PATH, ninja files and shell commands.
        let is_plain = |path: &str| path.bytes().all(needs_no_quoting);
        ensure!(self.0.to_str().is_some_and(is_plain), "its path would need quoting");
        state::make_private(&self.0)?;
        ensure!(is_safe(&self.0), "another user could change it");
        state::make_private(&self.bin())?;
        state::make_private(&self.0.join("real"))?;

        link(&env::current_exe()?, &self.launcher())?;
        for (name, real) in tools {
            let shim =
                if suits_any_program(name) { "../ramjob".into() } else { self.mirror_toolkit(name, real)? };
            link(&shim, &self.bin().join(name))?;
            link(real, &self.0.join("real").join(name))?;
        }
        for (part, real) in
            toolkit.iter().flat_map(|root| TOOLKIT_PARTS.iter().map(|part| (part, root.join(part))))
        {
            if real.exists() {
                link(&real, &self.0.join(part))?;
            }
        }
        Ok(self.write_cmake_files()?)
    }

    /// A directory that is in PATH may have been made by an earlier release, with other files.
    pub fn write_cmake_files(&self) -> io::Result<()> {
        CMAKE_FILES.iter().try_for_each(|(name, text)| write(&self.0.join(name), text, 0o600))
    }

    /// Makes a copy, of links, of the toolkit that holds the compiler `real`, and returns its shim there.
    /// That is a script, since a link would lead away from the toolkit.
    fn mirror_toolkit(&self, name: &str, real: &Path) -> Result<PathBuf> {
        let (mirror, resolved) = (self.0.join(TOOLKITS).join(name), real.canonicalize()?);
        let shim = mirror.join("bin").join(name);
        state::make_private(&mirror.join("bin"))?;
        for (dir, copy) in resolved.ancestors().skip(1).zip([mirror.join("bin"), mirror.clone()]) {
            for entry in
                fs::read_dir(dir)?.flatten().filter(|entry| !shim.starts_with(copy.join(entry.file_name())))
            {
                link(&entry.path(), &copy.join(entry.file_name()))?;
            }
        }
        write(&shim, &format!("#!/bin/sh\nexec {} {name} \"$@\"\n", self.launcher().display()), 0o700)?;
        Ok(shim)
    }
}

fn needs_no_quoting(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"/._-+@".contains(&byte)
}

/// Whether a shim of this name can be in the PATH of any program.
pub fn suits_any_program(name: &str) -> bool {
    name == "nvcc" || !TOOLKIT_COMPILERS.contains(&name)
}

/// Whether `ramjob run` gives the program `command` a shim of this name.
pub fn suits_command(name: &str, command: &OsStr, settings: &Settings) -> bool {
    let command = name_of(&command);
    let is_python =
        command.starts_with("python") || command.starts_with("pip") || ["uv", "pytest"].contains(&command);
    // Both need every compile to go through a shim.
    let needs_every_shim =
        settings.compress_device_code.is_some() || settings.shard.is_some() || settings.assemble;
    let is_named = || {
        ["CUDA_HOME", "CUDA_PATH"].iter().any(|name| env::var_os(name).is_some_and(|home| !home.is_empty()))
    };
    match name {
        "nvcc" => !is_python || needs_every_shim || is_named(),
        _ => suits_any_program(name) || (needs_every_shim && !is_python),
    }
}

/// Gives `command`, a build tool, a shim for each toolkit's compiler that `is_named` in its rules.
pub fn add_toolkit_shims(command: &mut Command, session: &Session, is_named: impl Fn(&str) -> bool) {
    let Some(present) = Shims::in_path() else { return };
    let has_shim = |name: &str| present.bin().join(name).exists();
    let added: Vec<_> = TOOLKIT_COMPILERS
        .into_iter()
        .filter(|name| !has_shim(name) && search::first(name).is_some() && is_named(name))
        .collect();
    let wanted = |name: &str| !TOOLKIT_COMPILERS.contains(&name) || has_shim(name) || added.contains(&name);
    if !added.is_empty() {
        command.envs(
            Shims::make(&session.address, wanted)
                .and_then(|shims| shims.first_in_path())
                .map(|path| ("PATH", path)),
        );
    }
}

pub fn is_toolkit_shim(path: &Path) -> bool {
    let above = |levels| path.ancestors().nth(levels);
    above(3).is_some_and(|dir| dir.ends_with(TOOLKITS))
        && above(5).is_some_and(|dir| dir.ends_with(FOLDER))
        && !path.is_symlink()
}

pub fn is_bin(dir: &Path) -> bool {
    dir.ends_with("bin") && dir.ancestors().nth(2).is_some_and(|folder| folder.ends_with(FOLDER))
}

/// The tool that was behind `shim` when its directory was last made.
pub fn remembered(shim: &Path) -> Option<PathBuf> {
    let bin = shim.parent().filter(|dir| is_bin(dir))?;
    fs::read_link(bin.with_file_name("real").join(shim.file_name()?)).ok().filter(|real| real.exists())
}

/// The tools in PATH that ramjob can stand in for, by name.
pub fn installed_tools() -> BTreeMap<String, PathBuf> {
    let entries =
        search::dirs().into_iter().filter(|dir| !is_bin(dir)).flat_map(fs::read_dir).flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name()).filter(|name| Tool::of(name).is_some()).collect();
    names.sort();
    names.dedup();
    names
        .into_iter()
        .filter_map(|name| Some((name.to_str()?.to_owned(), search::real(&name).ok()?.path)))
        .collect()
}

/// Whether only this user and root can put something else at `dir`. A sticky directory such as /tmp is safe.
fn is_safe(dir: &Path) -> bool {
    let trusted = |found: fs::Metadata| {
        [0, geteuid().as_raw()].contains(&found.uid())
            && (found.is_symlink() || found.mode() & 0o1002 != 0o002)
    };
    let resolved = dir.canonicalize().unwrap_or_default();
    dir.ancestors().chain(resolved.ancestors()).all(|part| fs::symlink_metadata(part).is_ok_and(trusted))
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    replace(path, |draft| symlink(target, draft))
}

/// A file that is right already keeps its time, since a newer one would make CMake configure again.
fn write(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|current| current == text) {
        return Ok(());
    }
    replace(path, |draft| {
        fs::write(draft, text).and_then(|()| fs::set_permissions(draft, fs::Permissions::from_mode(mode)))
    })
}

/// Other builds may be using `path`, so it changes in one step.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(format!(".draft-{}", process::id()));
    let made = make(&draft).and_then(|()| fs::rename(&draft, path));
    made.inspect_err(|_| drop(fs::remove_file(&draft)))
}
