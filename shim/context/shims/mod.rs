//! Making the directory of shims that a user puts first in PATH.
//!
//! ```text
//! ramjob-shims/KEY/ramjob                     a link to the binary: all that changes when the binary moves
//!                  bin/make                   a link to ../ramjob, for each tool that PATH has
//!                  bin/g++                    a link to the script below, for each compiler
//!                  scripts/ccache-skips.g++   one line, which names ../ramjob as its interpreter
//!                  real/g++                   a link to the tool that the shim hides
//!                  include, …                 links into the CUDA toolkit
//!                  VC/…/vcvars64.bat          on Windows, scripts that call Visual Studio's
//! ```
//!
//! KEY is a digest of the hidden tools' paths, so a shim whose path a build has stored always stands for the
//! same tool. A tool that is not installed gets no shim, since a configure script would pick that shim. Where
//! there are no symbolic links, the links to the binary are hard links or copies, those in `real` are files
//! that contain a path, and those into the toolkit are left out.
//!
//! torch finds CUDA from where nvcc is in PATH, so the directory is shaped like a CUDA toolkit.
//! [`real_paths`] turns the paths that a build derives from the directory back into real ones.

pub mod layout;
pub mod real_paths;
mod visual_studio;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use jobserver_broker::brokering::Address;
use jobserver_broker::model::digest;
use platform::conventions::HAS_SYMLINKS;
use platform::files::{name_of, program_file};
use platform::{files, system};

use self::layout::{FOLDER, SCRIPT_PREFIX, Shims, is_bin, may_be_in_path};
use super::{search, variables};
use crate::compilers::{CUDA_TOOLKIT, RUSTC_PROGRAM, TOOLCHAINS, Toolchain};

/// Linux before 5.1 reads only this many bytes of a `#!` line.
const LONGEST_FIRST_LINE: usize = 127;

/// Microsoft's compiler.
pub const CL: &str = "cl";

pub const CMAKE_MODULE: &str = include_str!("../../../cmake/Ramjob.cmake");

impl Shims {
    /// Makes or updates the directory for those tools now in PATH that are `wanted`. It goes into the state
    /// directory, or failing that into the runtime directory. No shim is made that [`could_break_nvcc`].
    pub fn make(address: &Address, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        Self::make_exactly(address, |name| wanted(name) && !could_break_nvcc(name))
    }

    /// A directory like this one, but with or without the shim of cl, even if that [`could_break_nvcc`].
    pub fn with_cl(&self, address: &Address, has_cl: bool) -> Result<Self> {
        Self::make_exactly(address, |name| if name == CL { has_cl } else { self.has(name) })
    }

    fn make_exactly(address: &Address, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut tools = installed_tools();
        tools.retain(|name, _| wanted(name) && can_have_a_shim(name) && !search::is_ambiguous(name));
        // cargo remembers rustc's version while the file that it calls looks unchanged, so a new rustc needs
        // a new shim.
        let rustc =
            tools.get(RUSTC_PROGRAM).and_then(|rustc| rustc.metadata().and_then(|file| file.modified()).ok());
        let key = digest::hex([format!("{:?} {} {tools:?} {rustc:?}", system::host_name(), system::user())]);
        let fill = |parent: &Path| {
            let shims = Self(parent.join(FOLDER).join(&key));
            shims.fill(&tools).with_context(|| format!("cannot make {}", shims.0.display())).map(|()| shims)
        };
        mend_moved(address);
        fill(address.state.path()).or_else(|error| {
            log::debug!("the shims go into the runtime directory: {error:#}");
            fill(address.runtime.path())
        })
    }

    /// The shim directory that is in PATH already, if any.
    pub fn in_path() -> Option<Self> {
        let bin = search::dirs()
            .into_iter()
            .find(|dir| is_bin(dir) && dir.with_file_name(program_file("ramjob")).exists())?;
        Some(Self(bin.parent()?.to_owned()))
    }

    /// PATH, with this directory in front and no other shims.
    pub fn first_in_path(&self) -> Result<OsString> {
        Ok(env::join_paths([self.bin()].into_iter().chain(env::split_paths(&search::path_without_shims())))?)
    }

    fn fill(&self, tools: &BTreeMap<String, PathBuf>) -> Result<()> {
        // The path goes unquoted into PATH, ninja files and shell commands.
        let is_plain = |path: &str| path.bytes().all(may_be_in_path);
        ensure!(self.0.to_str().is_some_and(is_plain), "its path would need quoting");
        files::make_private(&self.0)?;
        ensure!(files::is_tamper_proof(&self.0), "another user could change it");
        files::make_private(&self.bin())?;
        files::make_private(&self.0.join("real"))?;

        link_ramjob(&files::own_program()?, &self.launcher())?;
        for (name, real) in tools {
            let script = (HAS_SYMLINKS && Toolchain::of(name).is_some()).then(|| self.write_script(name));
            let target = Path::new("..").join(script.transpose()?.unwrap_or(program_file("ramjob").into()));
            link_ramjob(&target, &self.bin().join(program_file(name)))?;
            link(real, &self.0.join("real").join(name))?;
        }
        for (script, text) in tools.get(CL).into_iter().flat_map(|cl| visual_studio::forwarding_scripts(cl)) {
            let script = self.0.join(script);
            script.parent().map(fs::create_dir_all).transpose()?;
            write(&script, &text, true)?;
        }
        let toolkit = tools.get(CUDA_TOOLKIT.program).and_then(|nvcc| nvcc.ancestors().nth(2));
        if HAS_SYMLINKS && let Some(toolkit) = toolkit {
            for part in CUDA_TOOLKIT.parts.iter().filter(|part| toolkit.join(part).exists()) {
                link(&toolkit.join(part), &self.0.join(part))?;
            }
        }
        Ok(())
    }

    /// Writes the script that a compiler's shim leads to, and returns its path within the directory.
    fn write_script(&self, name: &str) -> Result<PathBuf> {
        let (script, launcher) =
            (Path::new("scripts").join(format!("{SCRIPT_PREFIX}{name}")), self.launcher());
        let mut text = format!("#!{}\n", launcher.display());
        if text.len() > LONGEST_FIRST_LINE {
            text = format!("#!{}\nexec {} \"$0\" \"$@\"\n", files::SHELL, launcher.display());
        }
        files::make_private(&self.0.join("scripts"))?;
        write(&self.0.join(&script), &text, true)?;
        ensure!(files::may_run(&self.0.join(&script)), "its file system does not let programs run");
        Ok(script)
    }
}

/// Points each shim directory whose ramjob binary has gone at this binary, since build trees may have stored
/// the shims' paths.
pub fn mend_moved(address: &Address) {
    let directories = fs::read_dir(address.state.path().join(FOLDER)).into_iter().flatten().flatten();
    for launcher in directories.map(|entry| Shims(entry.path()).launcher()) {
        let is_dangling = launcher.is_symlink() && !launcher.exists();
        if is_dangling && let Err(error) = files::own_program().and_then(|own| link(&own, &launcher)) {
            log::debug!("{} cannot be mended: {error}", launcher.display());
        }
    }
}

/// Whether a shim in PATH for the tool `name` leaves builds able to find the tool's toolkit.
///
/// Builds find ROCm and oneAPI by following the links of `hipcc` and `icpx`, so those two get no shim. Builds
/// find CUDA from nvcc's own path. So without symbolic links into the toolkit, nvcc gets a shim only if a
/// variable such as `CUDA_HOME` names the toolkit.
pub fn can_have_a_shim(name: &str) -> bool {
    let is_set = |variable| env::var_os(variable).is_some_and(|home| !home.is_empty());
    match name == CUDA_TOOLKIT.program {
        true => HAS_SYMLINKS || CUDA_TOOLKIT.home_variables.iter().any(is_set),
        false => TOOLCHAINS.iter().all(|toolchain| toolchain.toolkit_program != Some(name)),
    }
}

/// Whether the shim of `name` could break an nvcc that is called by its path. Under `--use-local-env`, nvcc refuses a
/// `-ccbin` that differs from the first cl in PATH. Any program may run nvcc, so this holds wherever there is a sign
/// of CUDA: an nvcc in PATH, or a variable such as `CUDA_PATH`, `CUDACXX` or `PYTORCH_NVCC`.
pub fn could_break_nvcc(name: &str) -> bool {
    let is_about_cuda = |(variable, _): (OsString, _)| {
        let variable = variable.to_string_lossy().to_ascii_uppercase();
        variable.starts_with("CUDA") || variable.contains("NVCC")
    };
    !HAS_SYMLINKS
        && name == CL
        && (env::vars_os().any(is_about_cuda) || search::first(CUDA_TOOLKIT.program).is_some())
}

/// A path of this binary that has the name `ramjob`. Where shims are copies or hard links, this process's own
/// path may have a tool's name.
pub fn own_launcher() -> io::Result<PathBuf> {
    let own = files::own_program()?;
    let handed_down = || env::var_os(variables::LAUNCHER).map(PathBuf::from);
    let launcher = || Shims::in_path().map(|shims| shims.launcher()).or_else(handed_down);
    Ok((!HAS_SYMLINKS && name_of(&own) != "ramjob").then(launcher).flatten().unwrap_or(own))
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

fn link(target: &Path, path: &Path) -> io::Result<()> {
    if files::read_pointer(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    files::replace(path, |draft| files::write_pointer(target, draft))
}

/// Makes `path` run `target`, which is ramjob or leads to it.
///
/// On Windows no hard link to a running program can be removed. So the user's own ramjob is copied: with a link, that
/// ramjob could never remove the shims, and a running shim would keep the user from upgrading it.
fn link_ramjob(target: &Path, path: &Path) -> io::Result<()> {
    if HAS_SYMLINKS {
        link(target, path)
    } else if files::is_this_program(path) {
        Ok(())
    } else if target.is_absolute() && target.iter().all(|part| part != FOLDER) {
        files::replace(path, |draft| fs::copy(target, draft).map(drop))
    } else {
        files::replace(path, |draft| files::alias(target, draft))
    }
}

/// Writes a file of the shim directory, unless it has this `text` already. A newer time would make CMake
/// configure again.
pub fn write(path: &Path, text: &str, is_program: bool) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|current| current == text) {
        return Ok(());
    }
    files::replace(path, |draft| files::write_private(draft, text, is_program))
}
