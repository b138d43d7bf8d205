//! ramjob's side of the exec hook: installing the library, preloading it into a command, and taking over when the
//! hook has started ramjob. `examples/exec_hook/lib.rs` describes the hook itself. Only Linux has it.

#[cfg(target_os = "linux")]
#[path = "../examples/exec_hook/program.rs"]
mod program;
#[path = "../examples/exec_hook/variables.rs"]
mod variables;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::{env, fs, io};

use crate::files::{self, FileId};
use crate::text::OsStrExt;

/// Whether this system can preload a library into a build's programs. macOS removes `DYLD_INSERT_LIBRARIES` at
/// /bin/sh and /usr/bin/make, and Windows has no such variable. The `no-hook` feature lets Linux test what those
/// two do in its place.
pub const IS_POSSIBLE: bool = cfg!(all(target_os = "linux", not(feature = "no-hook")));

/// The hook's shared library. Empty if it could not be built for this target: it needs Linux, on x86-64 or 64-bit
/// Arm.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/exec-hook.so"));

/// The hook for `--gpu`, which also holds a process that opens a GPU. Empty if [`LIBRARY`] is.
pub const GPU_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gpu-hook.so"));

/// What happens if a program is started with the hook in `LD_PRELOAD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    Loads,
    /// The program is statically linked. It ignores the hook, but leaves `LD_PRELOAD` set for every program that it
    /// starts.
    PassesOn,
    /// The program or its loader would report an error, or the hook would reach the wrong programs.
    Fails,
}

/// Why a program cannot load the hook.
#[cfg(target_os = "linux")]
#[derive(Debug, thiserror::Error)]
enum LoadFailure {
    #[error("it, its interpreter or its loader is missing, or may not be read and run")]
    CannotRun,
    #[error("its interpreter is statically linked")]
    StaticInterpreter,
    #[error("it uses AddressSanitizer, which refuses to start after a preloaded library")]
    Sanitized,
    #[error("it is for another processor or word size")]
    Foreign,
    #[error("the format of the shell is unknown")]
    UnknownShell,
}

impl Loading {
    /// Inspects the program at `path`, without running it.
    #[cfg(target_os = "linux")]
    pub fn of(path: &Path) -> Self {
        Self::inspect(path).unwrap_or_else(|failure| {
            log::debug!("{} is not given the exec hook, since {failure}", path.display());
            Self::Fails
        })
    }

    #[cfg(target_os = "linux")]
    fn inspect(path: &Path) -> Result<Self, LoadFailure> {
        use self::program::{Executable, Linkage};
        let c_path =
            std::ffi::CString::new(path.as_os_str().as_bytes()).map_err(|_| LoadFailure::CannotRun)?;
        let executable = Executable::at(&c_path).ok_or(LoadFailure::CannotRun)?;
        match executable.linkage {
            Linkage::Dynamic => Ok(Self::Loads),
            Linkage::Static if executable.is_script => Err(LoadFailure::StaticInterpreter),
            Linkage::Static => Ok(Self::PassesOn),
            Linkage::Sanitized => Err(LoadFailure::Sanitized),
            Linkage::Foreign => Err(LoadFailure::Foreign),
            Linkage::Unknown if path == Path::new(files::SHELL) => Err(LoadFailure::UnknownShell),
            // A text file with no `#!` line is run by the shell.
            Linkage::Unknown => Self::inspect(files::SHELL.as_ref()),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_path: &Path) -> Self {
        Self::Fails
    }
}

/// The programs that the hook acts on. Each field is a list of patterns, separated by spaces. A pattern may begin
/// or end in `*`, and also matches a name with a version at its end, as `g++` matches `g++-12`.
pub struct HookedNames {
    /// The compilers and build tools in whose place the hook starts ramjob.
    pub tools: String,
    /// The programs that are started with the hook loaded. The interpreter of a script always is, whatever its
    /// name.
    pub carriers: String,
    /// The programs that get `LD_PRELOAD` even if they are statically linked. That is safe because they start only
    /// shells and interpreters, in which the hook removes the variable again.
    pub static_carriers: String,
    /// For [`GPU_LIBRARY`], the directory in which processes find their companions. Every program is then a carrier.
    pub gpu_dir: Option<PathBuf>,
    /// For [`GPU_LIBRARY`], the variables to set again where the environment has been cleared, separated by spaces.
    /// Each is `NAME=VALUE`, followed after commas by the names of the variables beside which it is left out.
    pub gpu_switches: String,
}

/// Writes the `library` to `path`, unless it is there already. Fails if the loader could not load it from there.
pub fn write_library(library: &[u8], path: &Path) -> io::Result<()> {
    // The loader splits `LD_PRELOAD` at spaces and colons, and expands `$LIB` and the like.
    let is_plain = |byte: &u8| !b" :$".contains(byte) && *byte != variables::SEPARATOR;
    if !path.as_os_str().as_bytes().iter().all(is_plain) {
        return Err(io::Error::other("LD_PRELOAD cannot name a path with a space, a colon, `$` or `|`"));
    }
    if !fs::read(path).is_ok_and(|present| present == library) {
        files::replace(path, |draft| io::Write::write_all(&mut files::create_new(draft, true)?, library))?;
    }
    if !files::may_run(path) {
        return Err(io::Error::other(
            "it is mounted noexec; set RAMJOB_STATE_DIR to a directory where programs can run",
        ));
    }
    Ok(())
}

/// Makes `command` load the hook at `library`, after any library that the user preloads. The hook then starts
/// `ramjob` in place of the tools in `names`.
pub fn preload(command: &mut Command, library: &Path, names: &HookedNames, ramjob: &Path) {
    let given = command
        .get_envs()
        .find(|(name, _)| *name == variables::PRELOAD)
        .map(|(_, value)| value.map(Into::into));
    let others: Option<OsString> = given.unwrap_or_else(|| env::var_os(variables::PRELOAD));
    let libraries: Vec<_> = others.as_deref().into_iter().chain([library.as_os_str()]).collect();
    let lists = [&names.tools, &names.carriers, &names.static_carriers];
    let gpu_dir = names.gpu_dir.as_deref().map(Path::as_os_str);
    let gpu_dir = gpu_dir.filter(|dir| !dir.as_bytes().contains(&variables::SEPARATOR));
    let fields: Vec<_> = [library.as_os_str()]
        .into_iter()
        .chain(lists.iter().map(OsStr::new))
        .chain([gpu_dir.unwrap_or_default(), names.gpu_switches.as_ref(), ramjob.as_os_str()])
        .collect();
    command
        .env(variables::PRELOAD, libraries.join(OsStr::new(":")))
        .env(variables::HOOK, fields.join(OsStr::from_bytes(&[variables::SEPARATOR])));
}

/// Checks that /bin/sh really loads the hook. `give` must call [`preload`] on the shell's command. The error is a
/// sentence for the user, most often the loader's own message.
pub fn try_in_the_shell(give: impl FnOnce(&mut Command)) -> Result<(), String> {
    let mut shell = Command::new(files::SHELL);
    // The hook removes its variable as it loads, so the script succeeds only if the hook has loaded.
    shell.env_clear().env(variables::PRELOAD, "").args(["-c", &format!("test -z \"${}\"", variables::HOOK)]);
    // A shell complains if its working directory has been deleted.
    give(shell.current_dir("/"));
    let output = shell.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output.stderr).lines().next() {
        Some(complaint) => Err(complaint.to_owned()),
        None if output.status.success() => Ok(()),
        None => Err(format!("{} is statically linked, or for another processor", files::SHELL)),
    }
}

/// Makes the hook in `command`, which is a ninja, start ramjob for each of ninja's commands that is not a plain
/// compile. ramjob can then hold that command. It gets `note` back as [`Redirection::commands`].
pub fn hold_commands(command: &mut Command, note: &str) {
    command.env(variables::COMMANDS, note);
}

/// Whether `name` is one of the hook's variables. The next program removes these from its environment, so they must
/// not be stored and given to other processes.
pub fn is_for_one_exec(name: &str) -> bool {
    [variables::HOOK, variables::PROGRAM, variables::COMMANDS, variables::SKIPPED_SHELL].contains(&name)
}

/// Present if the hook has started this process in place of another program. The process has that program's
/// arguments.
pub struct Redirection {
    /// The path of the program that was to be started.
    pub program: PathBuf,
    /// The note from [`hold_commands`], if `program` is the shell that runs one of ninja's commands.
    pub commands: Option<OsString>,
}

impl Redirection {
    /// Reads the redirection, and removes its variables from the environment. Call this at the start of `main`,
    /// while the process has one thread.
    pub fn take() -> Option<Self> {
        let program = crate::variables::take(variables::PROGRAM)?.into();
        Some(Self { program, commands: crate::variables::take(variables::COMMANDS) })
    }

    /// A command that starts ramjob in place of `program`, as the hook would. `name` becomes `argv[0]`.
    pub fn command(program: &Path, name: &OsStr) -> io::Result<Command> {
        let mut command = crate::exit::command_named(files::own_program()?, name);
        command.env(variables::PROGRAM, program);
        Ok(command)
    }
}

/// Present if the hook has left out the `sh -c` around this shim's compile. The shim then does what that shell would
/// have done, apart from starting the compiler: it sets `PWD`, and it reports a crash.
pub struct SkippedShell(());

impl SkippedShell {
    /// Removes the hook's variable, and mends a `PWD` that does not name the working directory, as after `ninja -C`.
    /// Call this at the start of `main`, while the process has one thread.
    pub fn take() -> Option<Self> {
        crate::variables::take(variables::SKIPPED_SHELL)?;
        let is_right = |dir: OsString| Path::new(&dir).is_absolute() && FileId::at(dir) == FileId::at(".");
        if !env::var_os("PWD").is_some_and(is_right)
            && let Ok(dir) = env::current_dir()
        {
            crate::variables::set("PWD", dir);
        }
        Some(Self(()))
    }

    /// Ends this process as the shell would have, after its command has ended with `status`.
    pub fn end(self, status: ExitStatus) -> ExitCode {
        #[cfg(unix)]
        crate::exit::pass_signal_to_a_shell(status);
        crate::exit::like(status)
    }
}
