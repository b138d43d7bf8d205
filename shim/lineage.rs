//! What a shim's ancestors say: which build it is part of, and whether its `-j` is a package's guess.

use std::env;
use std::os::unix::process::parent_id;

use jobserver_broker::process::{self, Process, Status};

use crate::search;
use crate::tool::Tool;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Only passes a command on: `sh -c`, env, ccache, ramjob.
    Relay,
    Tool(Tool),
    /// Builds a Python package, and picks numbers of its own: pip, setup.py, uv.
    Packager,
    /// cargo or a build script, whose `-j` is cargo's own.
    Cargo,
    /// A shell or a shell script.
    Shell,
    Other,
}

pub fn is_shell(name: &str) -> bool {
    ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"].contains(&name)
}

fn role(status: &Status) -> Role {
    let arguments = || process::arguments_of(status.process.pid);
    let name = status.name.as_str();
    match Tool::of(name) {
        // A build tool's shim that stays as the tool's parent has the tool's name.
        Some(_) if search::runs_ramjob(status.process.pid) => return Role::Relay,
        Some(tool) if tool.is_build_tool() => return Role::Tool(tool),
        Some(_) => return Role::Relay,
        None => {}
    }
    if is_shell(name) && arguments().get(1).is_some_and(|flag| flag == "-c") {
        return Role::Relay;
    }
    let packagers = ["pip", "pip3", "uv", "setup.py", "pyproject-build"];
    let builds_a_package = || {
        let marks = ["setup.py", "_in_process.py", "setuptools", "build_wheel", "build_editable"];
        let words: Vec<_> =
            arguments().iter().skip(1).take(4).map(|word| word.to_string_lossy().into_owned()).collect();
        words.iter().any(|word| marks.iter().any(|mark| word.contains(mark)))
            || matches!(&words[..], [flag, module, ..] if flag == "-m" && ["pip", "build"].contains(&module.as_str()))
    };
    if packagers.contains(&name) || (name.starts_with("python") && builds_a_package()) {
        Role::Packager
    } else if name == "cargo" || name.starts_with("build-script-") {
        Role::Cargo
    } else if ["env", "nice", "time", "timeout"].contains(&name) || search::runs_ramjob(status.process.pid) {
        Role::Relay
    } else if process::link_of(status.process.pid, "exe")
        .is_some_and(|exe| is_shell(crate::tool::name_of(&exe)))
    {
        Role::Shell
    } else {
        Role::Other
    }
}

fn ancestors() -> impl Iterator<Item = (Status, Role)> {
    process::lineage(parent_id() as i32).map(|status| {
        let role = role(&status);
        (status, role)
    })
}

/// The process that a build without `ramjob run` lasts as long as.
pub struct Anchor {
    pub process: Process,
    packager: bool,
}

impl Anchor {
    /// The outermost of the build tools and packagers directly above this process.
    pub fn find() -> Option<Self> {
        let inside = ancestors().take_while(|(_, role)| !matches!(role, Role::Shell | Role::Other));
        let (status, role) = inside.filter(|(_, role)| *role != Role::Relay).last()?;
        Some(Self { process: status.process, packager: role == Role::Packager })
    }

    pub fn own() -> Self {
        Self::at(Process::current())
    }

    fn at(process: Process) -> Self {
        Self { process, packager: false }
    }

    pub fn parent() -> Self {
        Self::at(Status::of(parent_id() as i32).map_or_else(Process::current, |status| status.process))
    }

    /// A variable as the person set it. A setup.py may have changed it since.
    pub fn typed_variable(&self, name: &str) -> Option<String> {
        if self.packager { process::initial_variable(self.process.pid, name) } else { env::var(name).ok() }
    }
}

/// Whether a setup.py or the like chose this process's arguments. Any other caller is taken to pass on
/// what a person wrote.
pub fn is_called_by_a_packager() -> bool {
    let is_a_run = |status: &Status| {
        search::runs_ramjob(status.process.pid)
            && process::arguments_of(status.process.pid).get(1).is_some_and(|word| word == "run")
    };
    // `cmake --build` passes on what it was given.
    let mut callers = ancestors()
        .filter(|(status, role)| !matches!(role, Role::Relay | Role::Tool(Tool::Cmake)) || is_a_run(status));
    callers.next().is_some_and(|(_, role)| role == Role::Packager)
}

/// Whether a build tool runs this process as one of its own commands, and not through some script.
pub fn is_under_a_build_tool() -> bool {
    ancestors().find(|(_, role)| *role != Role::Relay).is_some_and(|(_, role)| matches!(role, Role::Tool(_)))
}
