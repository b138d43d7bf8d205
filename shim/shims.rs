//! The directory that goes first in PATH.
//!
//! ```text
//! ramjob-shims/KEY/ramjob       a link to the binary: all that changes when the binary moves
//!                  bin/g++      a link to ../ramjob, for each tool that PATH has
//!                  real/g++     a link to that tool
//!                  *.cmake      the CMake module and toolchain file
//!                  include, …   links into the CUDA toolkit
//! ```
//!
//! torch takes the directory above the first nvcc in PATH for CUDA_HOME, so this one is shaped like the
//! real toolkit. Tools that are not installed get no shim, or configure scripts would pick them.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io, process};

use anyhow::{Context, Result, ensure};
use jobserver_broker::client::Address;
use jobserver_broker::{digest, state};
use nix::unistd::{geteuid, gethostname};

use crate::search;
use crate::tool::Tool;

const FOLDER: &str = "ramjob-shims";
pub const CMAKE_MODULE: &str = include_str!("../cmake/Ramjob.cmake");
const CMAKE_TOOLCHAIN: &str = include_str!("../cmake/RamjobToolchain.cmake");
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
    /// Makes the directory for the tools now in PATH, or brings it up to date.
    pub fn make(address: &Address) -> Result<Self> {
        let tools = installed_tools();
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

    pub fn toolchain_file(&self) -> PathBuf {
        self.0.join("RamjobToolchain.cmake")
    }

    fn fill(&self, tools: &BTreeMap<String, PathBuf>, toolkit: Option<&Path>) -> Result<()> {
        // The path goes unquoted into PATH, ninja files and shell commands.
        let plain =
            |path: &str| path.chars().all(|letter| letter.is_alphanumeric() || "/._-+@".contains(letter));
        ensure!(self.0.to_str().is_some_and(plain), "its path would need quoting");
        state::make_private(&self.0)?;
        ensure!(is_safe(&self.0), "another user could change it");
        state::make_private(&self.bin())?;
        state::make_private(&self.0.join("real"))?;

        link(&env::current_exe()?, &self.launcher())?;
        for (name, real) in tools {
            link(Path::new("../ramjob"), &self.bin().join(name))?;
            link(real, &self.0.join("real").join(name))?;
        }
        for (part, real) in
            toolkit.iter().flat_map(|root| TOOLKIT_PARTS.iter().map(|part| (part, root.join(part))))
        {
            if real.exists() {
                link(&real, &self.0.join(part))?;
            }
        }
        for (path, text) in
            [(self.0.join("Ramjob.cmake"), CMAKE_MODULE), (self.toolchain_file(), CMAKE_TOOLCHAIN)]
        {
            // A newer file would make CMake configure again.
            if fs::read_to_string(&path).ok().as_deref() != Some(text) {
                replace(&path, |draft| fs::write(draft, text))?;
            }
        }
        Ok(())
    }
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

/// Other builds may be using `path`, so it changes in one step.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(format!(".draft-{}", process::id()));
    let made = make(&draft).and_then(|()| fs::rename(&draft, path));
    made.inspect_err(|_| drop(fs::remove_file(&draft)))
}
