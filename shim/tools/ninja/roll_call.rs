//! The *roll call*: proving that ninja reaches a shim by a program's bare name.
//!
//! A shim that is first in PATH proves nothing. On Windows ninja prefers a program in its own directory or in the
//! working directory, and a script in front of ninja may change PATH. So the same ninja, in the same directory, is
//! made to run `NAME --version`. A shim answers by leaving a file, and a real compiler only prints its version.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs, io};

use super::args::NinjaArgs;
use crate::compilers::TOOLCHAINS;
use crate::context::{Session, queries};

/// The file that a shim is to make.
const VARIABLE: &str = "_RAMJOB_ROLL_CALL";

/// Answers a roll call, if this process was started for one. It must then do nothing else.
pub fn answer() -> bool {
    // Without the file, the caller takes this shim for a real compiler, which is safe.
    env::var_os(VARIABLE).inspect(|file| _ = fs::write(file, "")).is_some()
}

/// Whether `ninja` starts a shim for a command that begins with `name`.
pub fn reaches_a_shim(session: &Session, ninja: &Path, args: &NinjaArgs, name: &str) -> bool {
    match call(session, ninja, args, name) {
        Ok(true) => return true,
        Ok(false) => log::debug!("ninja: runs a {name} that is no shim, although PATH has a shim first"),
        Err(error) => {
            log::debug!("ninja: may not reach the shim of {name}, since that cannot be tried: {error}")
        }
    }
    false
}

fn call(session: &Session, ninja: &Path, args: &NinjaArgs, name: &str) -> io::Result<bool> {
    let dir = tempfile::Builder::new().prefix("roll-call-").tempdir_in(session.scratch.make()?)?;
    let (manifest, answer) = (dir.path().join("build.ninja"), dir.path().join("answer"));
    let program = crate::shell::quote(name).ok_or(io::ErrorKind::InvalidInput)?.replace('$', "$$");
    // `builddir` keeps ninja's logs out of the tree.
    let logs = dir.path().to_string_lossy().replace('$', "$$");
    let rule = format!("rule call\n  command = {program} --version\n");
    fs::write(&manifest, format!("builddir = {logs}\n{rule}build $builddir/answer: call\n"))?;

    let mut command = args.with_manifest(manifest).query(ninja);
    command.env(VARIABLE, &answer).stdout(Stdio::null());
    // The flags in these variables may include sources.
    for variable in TOOLCHAINS.iter().filter_map(|toolchain| toolchain.flag_variables).flatten() {
        command.env_remove(variable);
    }
    queries::run_briefly(&mut command)?;
    Ok(answer.exists())
}
