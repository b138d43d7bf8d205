//! The processes above this one. They show which build this process is part of, and who chose its arguments.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use platform::files::name_of;
use platform::process::{Process, ProcessId, ProcessInfo};

use super::{BuildTool, search};
use crate::shell;

/// The programs that build Python packages. Such a *packager* guesses a number of jobs, which ramjob may
/// widen.
const PACKAGERS: [&str; 5] = ["pip", "pip3", "uv", "setup.py", "pyproject-build"];

pub struct Caller {
    pub process: Process,
    /// The name that `ps` shows. For a script this is the script's name.
    pub name: String,
    /// The binary that the process runs, which for a script is the interpreter. Empty if it cannot be read.
    pub program: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallerKind {
    /// Only passes a command on: `sh -c`, env, ccache, ramjob.
    Relay,
    Tool(BuildTool),
    /// Builds a Python package: pip, setup.py, uv.
    Packager,
    /// cargo or one of its build scripts. A `-j` that these pass on is the one that cargo was given.
    Cargo,
    Other,
}

/// The ancestors of this process, the nearest first.
pub fn callers() -> impl Iterator<Item = Caller> {
    from(ProcessId::of_parent())
}

/// The process `pid`, and then its ancestors.
pub fn from(pid: ProcessId) -> impl Iterator<Item = Caller> {
    let caller = |ProcessInfo { process, name, .. }| Caller {
        process,
        name,
        program: process.pid.program().unwrap_or_default(),
    };
    pid.ancestry().map(caller)
}

impl Caller {
    pub fn is_python(&self) -> bool {
        ["python", "Python", "pypy"].iter().any(|name| name_of(&self.program).starts_with(name))
    }

    pub fn is_ramjob(&self) -> bool {
        search::runs_ramjob(self.process.pid)
    }

    fn kind(&self) -> CallerKind {
        let (name, arguments) = (self.name.as_str(), || self.process.pid.arguments());
        match (name, BuildTool::of(name)) {
            // A build tool's shim may stay alive as the real tool's parent, and has the tool's name.
            _ if self.is_ramjob() => CallerKind::Relay,
            (_, tool) if tool == Some(BuildTool::Cargo) || name.starts_with("build-script-") => {
                CallerKind::Cargo
            }
            (_, Some(tool)) => CallerKind::Tool(tool),
            ("env" | "nice" | "time" | "timeout", _) => CallerKind::Relay,
            _ if search::is_tool(name) => CallerKind::Relay,
            _ if shell::is_shell(name) && arguments().get(1).is_some_and(shell::gives_a_command) => {
                CallerKind::Relay
            }
            _ if is_packager(name, self.process.pid) => CallerKind::Packager,
            _ => CallerKind::Other,
        }
    }
}

fn is_packager(name: &str, pid: ProcessId) -> bool {
    PACKAGERS.contains(&name) || (name.starts_with("python") && python_builds_a_package(&pid.arguments()))
}

fn python_builds_a_package(words: &[OsString]) -> bool {
    let marks = ["setup.py", "_in_process.py", "setuptools", "build_wheel", "build_editable"];
    let words: Vec<_> = words.iter().skip(1).take(4).map(|word| word.to_string_lossy()).collect();
    words.iter().any(|word| marks.iter().any(|mark| word.contains(mark)))
        || matches!(&words[..], [flag, module, ..] if flag == "-m" && ["pip", "build"].contains(&&**module))
}

/// Whether the command `words` builds a Python package. `uv run` does not count, since it runs any script.
pub fn builds_a_package(words: &[OsString]) -> bool {
    match name_of(&words[0]) {
        "uv" => words.iter().all(|word| word != "run"),
        name if name.starts_with("python") => python_builds_a_package(words),
        name => PACKAGERS.contains(&name) || name.starts_with("pip3."),
    }
}

/// The nearest packager among `pid` and its ancestors below `top`. A packager works in its package's
/// directory.
pub fn nearest_packager(pid: ProcessId, top: Option<ProcessId>) -> Option<ProcessId> {
    let mut inside = pid.ancestry().take_while(|info| Some(info.process.pid) != top);
    inside.find(|info| is_packager(&info.name, info.process.pid)).map(|info| info.process.pid)
}

/// Whether the process `pid` is a packager.
pub fn is_a_packager(pid: ProcessId) -> bool {
    pid.info().is_some_and(|info| is_packager(&info.name, pid))
}

/// Whether `process` is a build tool or a packager that still runs, and so may start more compiles.
pub fn is_a_live_builder(process: Process) -> bool {
    let found = from(process.pid).next().filter(|caller| caller.process == process && process.is_alive());
    found.is_some_and(|caller| !matches!(caller.kind(), CallerKind::Relay | CallerKind::Other))
}

/// Whether a process is ramjob acting for one task. The shim of a build tool does not count, nor does a
/// ramjob that holds one of ninja's shells. Everything below a compiler's shim is scheduled already.
pub fn is_compiler_shim(info: &ProcessInfo) -> bool {
    // In the middle of an exec a process has no arguments, and may be about to become anything.
    let is_no_build_tool = || {
        let words = info.process.pid.arguments();
        words.first().is_some_and(|first| !shell::is_shell(name_of(first)))
            && words.iter().take(2).all(|word| BuildTool::of(word).is_none())
    };
    search::runs_ramjob(info.process.pid) && is_no_build_tool()
}

/// The process that stands for a build. The build lasts as long as that process lives.
pub struct Anchor {
    pub process: Process,
    is_packager: bool,
}

impl Anchor {
    /// The outermost of the unbroken chain of build tools and packagers above this process, if there is any.
    pub fn find() -> Option<Self> {
        let inside = callers()
            .map(|caller| (caller.process, caller.kind()))
            .take_while(|(_, kind)| *kind != CallerKind::Other);
        let (process, kind) = inside.filter(|(_, kind)| *kind != CallerKind::Relay).last()?;
        Some(Self { process, is_packager: kind == CallerKind::Packager })
    }

    pub fn own() -> Self {
        Self { process: Process::current(), is_packager: false }
    }

    pub fn parent() -> Self {
        callers().next().map_or_else(Self::own, |parent| Self { process: parent.process, is_packager: false })
    }

    /// A variable as the user set it. A setup.py may have changed it since, so a packager's initial
    /// environment is read.
    pub fn typed_variable(&self, name: &str) -> Option<String> {
        if self.is_packager { self.process.pid.initial_variable(name) } else { env::var(name).ok() }
    }
}

/// The packager that chose this process's arguments, if one did. Any other caller is taken to pass on what
/// the user wrote. So is a packager where ramjob cannot measure memory, so that its guess is not widened.
pub fn calling_packager() -> Option<ProcessId> {
    let is_a_run = |caller: &Caller| {
        caller.is_ramjob() && caller.process.pid.arguments().get(1).is_some_and(|word| word == "run")
    };
    // `cmake --build` only passes on what it was given. So does a script that has a build tool's name, and
    // starts the real tool.
    let chooses = |caller: &Caller| match caller.kind() {
        CallerKind::Relay => is_a_run(caller),
        CallerKind::Tool(BuildTool::Cmake) => false,
        CallerKind::Tool(_) => BuildTool::of(&caller.program).is_some(),
        _ => true,
    };
    callers()
        .find(chooses)
        .filter(|caller| caller.kind() == CallerKind::Packager && platform::memory::can_be_measured())
        .map(|caller| caller.process.pid)
}

/// Whether a build tool runs this process as one of its own commands, and not through some script.
pub fn is_under_a_build_tool() -> bool {
    matches!(
        callers().map(|caller| caller.kind()).find(|kind| *kind != CallerKind::Relay),
        Some(CallerKind::Tool(_))
    )
}

/// The ancestors of a compiler's shim, the nearest first, up to the build's supervisor.
pub struct BuildCallers(pub Vec<Caller>);

impl BuildCallers {
    pub fn below(supervisor: Process) -> Self {
        Self(
            callers()
                .take_while(|caller| caller.process != supervisor)
                .filter(|caller| caller.program.file_name().is_some())
                .collect(),
        )
    }

    /// The nearest caller that is no shell and no ramjob.
    pub fn nearest(&self) -> Option<&Caller> {
        self.0.iter().find(|caller| {
            let name = name_of(&caller.program);
            !shell::is_shell(name) && !["busybox", "ramjob"].contains(&name)
        })
    }

    /// The nearest ninja or make.
    pub fn build_tool(&self) -> Option<&Caller> {
        self.0.iter().find(|caller| {
            matches!(BuildTool::of_binary(&caller.program), Some(BuildTool::Ninja | BuildTool::Make))
        })
    }

    /// The nearest ninja, unless a make is nearer.
    pub fn ninja(&self) -> Option<&Caller> {
        self.build_tool().filter(|caller| BuildTool::of_binary(&caller.program) == Some(BuildTool::Ninja))
    }

    /// Whether pip or uv is about to install what is built.
    pub fn any_installs(&self) -> bool {
        let mut installers =
            self.0.iter().filter(|caller| name_of(&caller.program) == "uv" || caller.is_python());
        installers.any(|installer| {
            installer
                .process
                .pid
                .arguments()
                .iter()
                .any(|arg| arg == "install" || arg == "sync" || arg == "add")
        })
    }
}
