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
//! Where there are no symbolic links, the binary's are hard links or copies, those in `real` are files that hold a
//! path, and the toolkits' are left out.
//! [`real_paths`] turns the paths that a build derives from this directory back into the real ones.

pub mod conda;
pub mod isolation;
pub mod real_paths;
pub mod toolkits;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use jobserver_broker::brokering::Address;
use jobserver_broker::model::digest;
use platform::conventions::{HAS_COMMAND_STRINGS, HAS_SYMLINKS};
use platform::files::{name_of, program_file};
use platform::{files, system};

use super::search;
use crate::toolchain::{CUDA_TOOLKIT, RUSTC_PROGRAM};

pub(super) const FOLDER: &str = "ramjob-shims";
pub(super) const KEY_LENGTH: usize = 16;

pub const CMAKE_MODULE: &str = include_str!("../../../cmake/Ramjob.cmake");
const FRESH_TREE_HOOK: &str = "RamjobFreshTree.cmake";
const CMAKE_FILES: [(&str, &str); 3] = [
    ("Ramjob.cmake", CMAKE_MODULE),
    (FRESH_TREE_HOOK, include_str!("../../../cmake/RamjobFreshTree.cmake")),
    // Trees that the first release configured name this file as their toolchain.
    ("RamjobToolchain.cmake", include_str!("../../../cmake/RamjobToolchain.cmake")),
];

pub struct Shims(PathBuf);

impl Shims {
    /// Makes the directory for the `wanted` ones of the tools now in PATH, or brings it up to date.
    pub fn make(address: &Address, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        Self::make_in(&[address.state.path(), address.runtime.path()], wanted)
    }

    /// The same, in the first of `parents` that will do.
    pub fn make_in(parents: &[&Path], wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut tools = installed_tools();
        tools.retain(|name, _| wanted(name) && toolkits::can_have_a_shim(name));
        let toolkit = tools.get(CUDA_TOOLKIT.program).and_then(|nvcc| nvcc.ancestors().nth(2));
        let (host, user) = (system::host_name(), system::user());
        // cargo remembers rustc's version for as long as the file that it calls seems the same.
        let edition =
            |rustc: &PathBuf| format!("{rustc:?} {:?}", rustc.metadata().and_then(|it| it.modified()).ok());
        let rustc = tools.get(RUSTC_PROGRAM).map(edition);
        let traits = [host.as_os_str(), user.as_ref(), toolkit.unwrap_or(Path::new("")).as_os_str()];
        let traits = traits.into_iter().chain(rustc.iter().map(AsRef::as_ref));
        let key =
            digest::hex(traits.chain(tools.keys().map(AsRef::as_ref)).map(|part| part.as_encoded_bytes()));
        let fill = |parent: &Path| {
            let shims = Self(parent.join(FOLDER).join(&key));
            shims
                .fill(&tools, toolkit)
                .with_context(|| format!("cannot make {}", shims.0.display()))
                .map(|()| shims)
        };
        parents[1..].iter().fold(fill(parents[0]), |made, parent| made.or_else(|_| fill(parent)))
    }

    /// The directory that is in PATH already.
    pub fn in_path() -> Option<Self> {
        let bin = search::dirs()
            .into_iter()
            .find(|dir| is_bin(dir) && dir.with_file_name(program_file("ramjob")).exists())?;
        Some(Self(bin.parent()?.to_owned()))
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn has(&self, name: &str) -> bool {
        self.bin().join(program_file(name)).exists()
    }

    /// ramjob, by a path that needs no quoting, but for spaces on Windows.
    pub fn launcher(&self) -> PathBuf {
        self.0.join(program_file("ramjob"))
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
        let is_plain = |path: &str| path.bytes().all(may_be_in_path);
        ensure!(self.0.to_str().is_some_and(is_plain), "its path would need quoting");
        files::make_private(&self.0)?;
        ensure!(files::is_tamper_proof(&self.0), "another user could change it");
        files::make_private(&self.bin())?;
        files::make_private(&self.0.join("real"))?;

        link_ramjob(&files::own_program()?, &self.launcher())?;
        for (name, real) in tools {
            let shim = if toolkits::suits_any_program(name) {
                Path::new("..").join(program_file("ramjob"))
            } else {
                self.mirror_toolkit(name, real)?
            };
            link_ramjob(&shim, &self.bin().join(program_file(name)))?;
            link(real, &self.0.join("real").join(name))?;
        }
        for (part, real) in
            toolkit.iter().flat_map(|root| CUDA_TOOLKIT.parts.iter().map(|part| (part, root.join(part))))
        {
            if HAS_SYMLINKS && real.exists() {
                link(&real, &self.0.join(part))?;
            }
        }
        Ok(self.write_cmake_files()?)
    }

    /// A directory that is in PATH may have been made by an earlier release, with other files.
    pub fn write_cmake_files(&self) -> io::Result<()> {
        CMAKE_FILES.iter().try_for_each(|(name, text)| write(&self.0.join(name), text, false))
    }
}

fn needs_no_quoting(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-+@".contains(&byte) || files::is_separator(byte)
}

/// Whether the directory's own path may have this byte. On Windows it is in the user's profile, whatever that is
/// called, and double quotes make it safe.
fn may_be_in_path(byte: u8) -> bool {
    needs_no_quoting(byte) || (HAS_COMMAND_STRINGS && b": ~'()&,!#=".contains(&byte))
}

/// This binary, under its own name. Where shims are no symbolic links, it may be running under a tool's.
pub fn own_launcher() -> io::Result<PathBuf> {
    let own = files::own_program()?;
    let handed_down = || env::var_os(super::session::LAUNCHER).map(PathBuf::from);
    let launcher = || Shims::in_path().map(|shims| shims.launcher()).or_else(handed_down);
    Ok((!HAS_SYMLINKS && name_of(&own) != "ramjob").then(launcher).flatten().unwrap_or(own))
}

/// The ramjob of this build, if this process is another release. On Windows a CMake tree keeps a copy of the one
/// that configured it, where elsewhere it has a script.
pub fn replacement_for_tree_copy() -> Option<PathBuf> {
    let wanted = PathBuf::from(env::var_os(super::session::LAUNCHER).filter(|_| !HAS_SYMLINKS)?);
    let is_in_a_tree = |program: &Path| program.parent().is_some_and(|dir| dir.ends_with(".cmake/ramjob"));
    let is_stale = is_in_a_tree(&files::own_program().ok()?) && !files::is_this_program(&wanted);
    (is_stale && name_of(&wanted) == "ramjob" && wanted.exists()).then_some(wanted)
}

pub fn is_bin(dir: &Path) -> bool {
    dir.ends_with("bin") && dir.ancestors().nth(2).is_some_and(|folder| folder.ends_with(FOLDER))
}

/// The tool that was behind `shim` when its directory was last made.
pub fn remembered(shim: &Path) -> Option<PathBuf> {
    let bin = shim.parent().filter(|dir| is_bin(dir))?;
    files::read_pointer(bin.with_file_name("real").join(name_of(&shim))).ok().filter(|real| real.exists())
}

/// The tools in PATH that ramjob can stand in for, by name.
pub fn installed_tools() -> BTreeMap<String, PathBuf> {
    let entries =
        search::dirs().into_iter().filter(|dir| !is_bin(dir)).flat_map(fs::read_dir).flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name()).filter(|name| search::is_tool(name)).collect();
    names.sort();
    names.dedup();
    names
        .into_iter()
        .filter_map(|file| {
            Some((name_of(&file).to_owned(), search::real(name_of(&file).as_ref()).ok()?.path))
        })
        .collect()
}

pub(super) fn link(target: &Path, path: &Path) -> io::Result<()> {
    if files::read_pointer(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    files::replace(path, |draft| files::write_pointer(target, draft))
}

/// Makes `path` run `target`, which is ramjob.
pub(super) fn link_ramjob(target: &Path, path: &Path) -> io::Result<()> {
    match () {
        () if HAS_SYMLINKS => link(target, path),
        () if files::is_this_program(path) => Ok(()),
        () => files::replace(path, |draft| files::alias(target, draft)),
    }
}

/// A file that is right already keeps its time, since a newer one would make CMake configure again.
pub(super) fn write(path: &Path, text: &str, is_program: bool) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|current| current == text) {
        return Ok(());
    }
    files::replace(path, |draft| files::write_private(draft, text, is_program))
}
