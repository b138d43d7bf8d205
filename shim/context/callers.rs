//! The processes above this one. They show which build it is part of, and what it was called for.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use platform::files::name_of;
use platform::process::{Process, ProcessId, ProcessInfo};

use super::{BuildTool, search};
use crate::shell;

const PACKAGERS: [&str; 5] = ["pip", "pip3", "uv", "setup.py", "pyproject-build"];

pub struct Caller {
    pub process: Process,
    /// Its name as `ps` shows it, which for a script is the script's.
    pub name: String,
    /// The binary that it runs, which for a script is the interpreter. Empty if that cannot be read.
    pub program: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallerKind {
    /// Only passes a command on: `sh -c`, env, ccache, ramjob.
    Relay,
    Tool(BuildTool),
    /// Builds a Python package, and picks numbers of its own: pip, setup.py, uv.
    Packager,
    /// cargo or a build script, whose `-j` is cargo's own.
    Cargo,
    Other,
}

/// The nearest first.
pub fn callers() -> impl Iterator<Item = Caller> {
    from(ProcessId::of_parent())
}

/// The process `pid`, and those above it.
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
            // A build tool's shim that stays as the tool's parent has the tool's name.
            _ if self.is_ramjob() => CallerKind::Relay,
            _ if name == "cargo" || name.starts_with("build-script-") => CallerKind::Cargo,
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

/// Whether the command `words` builds a Python package. `uv run` runs any script.
pub fn builds_a_package(words: &[OsString]) -> bool {
    match name_of(&words[0]) {
        "uv" => words.iter().all(|word| word != "run"),
        name if name.starts_with("python") => python_builds_a_package(words),
        name => PACKAGERS.contains(&name) || name.starts_with("pip3."),
    }
}

/// The nearest setup.py or the like, from `pid` up to `top`. Its working directory is its package's.
pub fn nearest_packager(pid: ProcessId, top: Option<ProcessId>) -> Option<ProcessId> {
    let mut inside = pid.ancestry().take_while(|it| Some(it.process.pid) != top);
    inside.find(|it| is_packager(&it.name, it.process.pid)).map(|it| it.process.pid)
}

/// Whether process `pid` is a setup.py or the like, which runs compilers itself, with no build tool between.
pub fn is_a_packager(pid: ProcessId) -> bool {
    pid.info().is_some_and(|it| is_packager(&it.name, pid))
}

/// Whether a process is ramjob, other than as a build tool's shim or a held shell. All below it is scheduled already.
pub fn is_compiler_shim(info: &ProcessInfo) -> bool {
    // In the middle of an exec a process has no arguments, and may be about to become anything.
    let is_no_build_tool = || {
        let words = info.process.pid.arguments();
        words.first().is_some_and(|first| !shell::is_shell(name_of(first)))
            && words.iter().take(2).all(|word| BuildTool::of(word).is_none())
    };
    search::runs_ramjob(info.process.pid) && is_no_build_tool()
}

/// The process that stands for a build: the build lasts as long as it does.
pub struct Anchor {
    pub process: Process,
    is_packager: bool,
}

impl Anchor {
    /// The outermost of the build tools and packagers directly above this process.
    pub fn find() -> Option<Self> {
        let inside =
            callers().map(|it| (it.process, it.kind())).take_while(|(_, kind)| *kind != CallerKind::Other);
        let (process, kind) = inside.filter(|(_, kind)| *kind != CallerKind::Relay).last()?;
        Some(Self { process, is_packager: kind == CallerKind::Packager })
    }

    pub fn own() -> Self {
        Self { process: Process::current(), is_packager: false }
    }

    pub fn parent() -> Self {
        callers().next().map_or_else(Self::own, |parent| Self { process: parent.process, is_packager: false })
    }

    /// A variable as the person set it. A setup.py may have changed it since.
    pub fn typed_variable(&self, name: &str) -> Option<String> {
        if self.is_packager { self.process.pid.initial_variable(name) } else { env::var(name).ok() }
    }
}

/// The setup.py or the like that chose this process's arguments, if one did. Any other caller is taken to pass on
/// what a person wrote.
pub fn calling_packager() -> Option<ProcessId> {
    let is_a_run =
        |it: &Caller| it.is_ramjob() && it.process.pid.arguments().get(1).is_some_and(|word| word == "run");
    // `cmake --build` passes on what it was given, and so does a script that only starts the real ninja.
    let chooses = |caller: &Caller| match caller.kind() {
        CallerKind::Relay => is_a_run(caller),
        CallerKind::Tool(BuildTool::Cmake) => false,
        CallerKind::Tool(_) => BuildTool::of(&caller.program).is_some(),
        _ => true,
    };
    callers()
        .find(chooses)
        .filter(|caller| caller.kind() == CallerKind::Packager)
        .map(|caller| caller.process.pid)
}

/// Whether a build tool runs this process as one of its own commands, and not through some script.
pub fn is_under_a_build_tool() -> bool {
    matches!(
        callers().map(|caller| caller.kind()).find(|kind| *kind != CallerKind::Relay),
        Some(CallerKind::Tool(_))
    )
}

/// The callers of a compiler's shim, up to the build's supervisor.
pub struct BuildCallers(pub Vec<Caller>);

impl BuildCallers {
    pub fn below(supervisor: Process) -> Self {
        Self(
            callers()
                .take_while(|it| it.process != supervisor)
                .filter(|it| it.program.file_name().is_some())
                .collect(),
        )
    }

    /// The nearest that is more than a shell or a launcher.
    pub fn nearest(&self) -> Option<&Caller> {
        self.0.iter().find(|it| {
            !shell::is_shell(name_of(&it.program)) && !["busybox", "ramjob"].contains(&name_of(&it.program))
        })
    }

    /// The nearest ninja or make.
    pub fn build_tool(&self) -> Option<&Caller> {
        self.0.iter().find(|it| {
            ["ninja", "samu", "make", "gmake"].iter().any(|tool| name_of(&it.program).starts_with(tool))
        })
    }

    pub fn ninja(&self) -> Option<&Caller> {
        self.build_tool()
            .filter(|caller| ["ninja", "samu"].iter().any(|tool| name_of(&caller.program).starts_with(tool)))
    }

    /// Whether pip or uv is about to install what is built.
    pub fn any_installs(&self) -> bool {
        let mut installers =
            self.0.iter().filter(|caller| name_of(&caller.program) == "uv" || caller.is_python());
        installers.any(|it| {
            it.process.pid.arguments().iter().any(|arg| arg == "install" || arg == "sync" || arg == "add")
        })
    }
}
