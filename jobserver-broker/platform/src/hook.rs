//! The exec hook, from ramjob's side. The hook itself is in `examples/exec_hook`. Only Linux has it.

#[cfg(target_os = "linux")]
#[path = "../examples/exec_hook/program.rs"]
mod program;
#[path = "../examples/exec_hook/variables.rs"]
mod variables;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::files;
use crate::text::OsStrExt;

/// Whether this system can preload a library into a build's programs. macOS drops the variable at /bin/sh.
pub const IS_POSSIBLE: bool = cfg!(target_os = "linux");

/// The library's contents. It is empty if this ramjob has none.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/exec-hook.so"));

/// What a program would do with the hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    Loads,
    /// It is statically linked, and would pass the hook on to every program that it starts.
    PassesOn,
    Fails,
}

impl Loading {
    #[cfg(target_os = "linux")]
    pub fn of(path: &Path) -> Self {
        use self::program::{Executable, Linkage};
        let executable =
            std::ffi::CString::new(path.as_os_str().as_bytes()).ok().and_then(|it| Executable::at(&it));
        match executable.map(|executable| (executable.linkage, executable.is_script)) {
            Some((Linkage::Dynamic, _)) => Self::Loads,
            Some((Linkage::Static, false)) => Self::PassesOn,
            // A file with no `#!` line is given to the shell.
            Some((Linkage::Unknown, _)) if path != Path::new(files::SHELL) => Self::of(files::SHELL.as_ref()),
            _ => Self::Fails,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_path: &Path) -> Self {
        Self::Fails
    }
}

/// The programs that the hook acts on. Names have spaces between them. One may begin or end in `*`, and also matches with a version behind it.
pub struct HookedNames {
    /// These become their shims.
    pub tools: String,
    /// These load the hook, as the interpreter of any script does.
    pub carriers: String,
    /// These are given the hook even if they are statically linked, since they start only shells and interpreters.
    pub static_carriers: String,
}

/// Writes the library to `path`, unless it is there already.
pub fn write_library(path: &Path) -> io::Result<()> {
    // The loader splits its list at spaces and colons, and expands `$LIB` and the like.
    let is_plain = |byte: &u8| !b" :$".contains(byte) && *byte != variables::SEPARATOR;
    if !path.as_os_str().as_bytes().iter().all(is_plain) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a path with a space, a colon, `$` or `|`"));
    }
    if !fs::read(path).is_ok_and(|present| present == LIBRARY) {
        files::replace(path, |draft| io::Write::write_all(&mut files::create_new(draft, true)?, LIBRARY))?;
    }
    let is_noexec = "it is mounted noexec; set RAMJOB_STATE_DIR to a directory where programs can run";
    files::may_run(path).then_some(()).ok_or_else(|| io::Error::other(is_noexec))
}

/// Has `command` load the hook at `library`, which then starts `ramjob` in place of the tools in `names`.
pub fn preload(command: &mut Command, library: &Path, names: &HookedNames, ramjob: &Path) {
    let given =
        command.get_envs().find(|(name, _)| *name == variables::PRELOAD).map(|(_, it)| it.map(Into::into));
    let others: Option<OsString> = given.unwrap_or_else(|| env::var_os(variables::PRELOAD));
    let libraries: Vec<_> = others.as_deref().into_iter().chain([library.as_os_str()]).collect();
    let lists = [&names.tools, &names.carriers, &names.static_carriers];
    let fields: Vec<_> = [library.as_os_str()]
        .into_iter()
        .chain(lists.iter().map(OsStr::new))
        .chain([ramjob.as_os_str()])
        .collect();
    command
        .env(variables::PRELOAD, libraries.join(OsStr::new(":")))
        .env(variables::HOOK, fields.join(OsStr::from_bytes(&[variables::SEPARATOR])));
}

/// Tries whether the shell loads the hook, which `give` has its command preload. The error is what the loader said.
pub fn try_in_the_shell(give: impl FnOnce(&mut Command)) -> Result<(), String> {
    let mut shell = Command::new(files::SHELL);
    // The hook removes its variable as it loads.
    shell.env_clear().env(variables::PRELOAD, "").args(["-c", &format!("test -z \"${}\"", variables::HOOK)]);
    give(&mut shell);
    let output = shell.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output.stderr).lines().next() {
        Some(complaint) => Err(complaint.to_owned()),
        None if output.status.success() => Ok(()),
        None => Err(format!("{} is statically linked, or for another processor", files::SHELL)),
    }
}

/// Has the hook in `command`, a ninja, start ramjob for each command that is no plain compile. `note` is for those.
pub fn hold_commands(command: &mut Command, note: &str) {
    command.env(variables::STEPS, note);
}

/// Whether a variable is one that the next program takes out of its environment again.
pub fn is_for_one_exec(name: &str) -> bool {
    [variables::HOOK, variables::PROGRAM, variables::STEPS].contains(&name)
}

/// Says that this process was started in place of another program, and has that program's arguments.
pub struct Redirection {
    pub program: PathBuf,
    /// The note from [`hold_commands`], if the program is the shell for such a command.
    pub steps: Option<OsString>,
}

impl Redirection {
    /// Takes it out of the environment. Call it first in `main`.
    pub fn take() -> Option<Self> {
        let program = crate::variables::take(variables::PROGRAM)?.into();
        Some(Self { program, steps: crate::variables::take(variables::STEPS) })
    }

    /// The command that the hook would start for the tool `program`, which is called as `name`.
    pub fn command(program: &Path, name: &OsStr) -> io::Result<Command> {
        let mut command = crate::exit::command_named(files::own_program()?, name);
        command.env(variables::PROGRAM, program);
        Ok(command)
    }
}
