//! Getting into the script of a conda recipe.
//!
//! conda-build and rattler-build clean the environment, and then put a prefix with compilers and build tools of
//! its own at the front of PATH. So one line is added to what activates that prefix. It puts shims for the
//! prefix's tools first, and brings the build's variables back.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::brokering::Address;
use jobserver_broker::model::digest;
use platform::files::{self, name_of};
use platform::process::{Process, ProcessInfo};

use super::{FOLDER, write};
use crate::context::search;

/// What both builders call the script that they run with bash.
const SCRIPT: &str = "conda_build.sh";

pub fn is_build_script(info: &ProcessInfo) -> bool {
    info.name == "bash" && info.process.pid.arguments().iter().any(|word| name_of(word) == SCRIPT)
}

/// For conda-build, whose script first has `python`, a process of the build, load conda's shell functions. It then
/// activates the build prefix, and so runs the files in its `activate.d` in the order of their names.
pub fn join_when_activated(python: Process) -> Option<()> {
    python.pid.arguments().ends_with(&["shell.bash".into(), "hook".into()]).then_some(())?;
    let setup = fs::read_to_string(python.pid.working_dir()?.join("build_env_setup.sh")).ok()?;
    let prefix = shlex::split(setup.lines().rfind(|line| line.starts_with("conda activate "))?)?.pop()?;
    let hook = Path::new(&prefix).join("etc/conda/activate.d/~~ramjob.sh");
    fs::create_dir_all(hook.parent()?).ok()?;
    // In a recipe with one prefix, any new file there is packaged. So it removes itself, and does not stay if it
    // may have come too late to be run.
    write(&hook, &format!("rm -f {}\n{}", quoted(&hook).ok()?, activation().ok()?), false).ok()?;
    if !python.is_alive() {
        let _ = fs::remove_file(hook);
    }
    Some(())
}

/// For rattler-build, which looks for bash in PATH, once it has written the activation into `build_env.sh`.
/// Returns a PATH in which it finds one that adds to that file first.
pub fn path_for_rattler_build(address: &Address) -> Result<OsString> {
    let Some(bash) = search::first_without_shims("bash", &search::path_without_shims()) else {
        return Ok(search::path());
    };
    let (real, line) = (quoted(&bash)?, shlex::try_quote(&activation()?)?.into_owned());
    let script = format!(
        "#!{}\nfor word; do\n  case $word in */{SCRIPT}) printf '\\n%s' {line} >>\"${{word%/*}}/build_env.sh\" ;; esac\ndone\nexec {real} \"$@\"\n",
        bash.display()
    );
    // By its place it counts as a directory of shims, and so is left out of the recipe's PATH.
    let bin: PathBuf =
        [address.state.path(), FOLDER.as_ref(), digest::hex([&script]).as_ref(), "bin".as_ref()]
            .iter()
            .collect();
    files::make_private(&bin)?;
    anyhow::ensure!(files::is_tamper_proof(&bin), "another user could change {}", bin.display());
    write(&bin.join("bash"), &script, true)?;
    Ok(env::join_paths([bin].into_iter().chain(search::dirs()))?)
}

/// If ramjob fails, the line does nothing.
fn activation() -> Result<String> {
    Ok(format!("eval \"$({} activate || true)\"\n", quoted(&files::own_program()?)?))
}

fn quoted(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned())
}
