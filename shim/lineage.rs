//! What a shim's ancestors say: which build it is part of, and whether a person typed its `-j`.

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
    /// Builds a package, and picks numbers of its own: pip, setup.py, uv, cargo, meson.
    Packager,
    /// A shell or a shell script.
    Shell,
    Other,
}

fn role(status: &Status) -> Role {
    let arguments = || process::arguments_of(status.process.pid);
    let is_shell = |name: &str| ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"].contains(&name);
    let name = status.name.as_str();
    match Tool::of(name) {
        Some(tool) if tool.is_build_tool() => return Role::Tool(tool),
        Some(_) => return Role::Relay,
        None => {}
    }
    if is_shell(name) && arguments().get(1).is_some_and(|flag| flag == "-c") {
        return Role::Relay;
    }
    let packagers = ["pip", "pip3", "uv", "cargo", "meson", "setup.py", "pyproject-build"];
    let builds_a_package = || {
        let marks = ["setup.py", "_in_process.py", "setuptools", "build_wheel", "build_editable"];
        let words: Vec<_> =
            arguments().iter().skip(1).take(4).map(|word| word.to_string_lossy().into_owned()).collect();
        words.iter().any(|word| marks.iter().any(|mark| word.contains(mark)))
            || matches!(&words[..], [flag, module, ..] if flag == "-m" && ["pip", "build"].contains(&module.as_str()))
    };
    if packagers.contains(&name)
        || name.starts_with("build-script-")
        || (name.starts_with("python") && builds_a_package())
    {
        Role::Packager
    } else if ["ramjob", "env", "nice", "time", "timeout"].contains(&name) {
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

/// Who chose the `-j` on this process's command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    /// At a prompt, in a shell script or in a makefile.
    Person,
    Packager,
    /// `ramjob run`, which has made it the build's ceiling already.
    Supervisor,
    Unknown,
}

pub fn author() -> Author {
    for (status, role) in ancestors() {
        let is_ours =
            || process::link_of(status.process.pid, "exe").is_some_and(|exe| search::is_ramjob(&exe));
        match role {
            _ if is_ours() && status.process.pid == parent_id() as i32 => return Author::Supervisor,
            _ if is_ours() => return Author::Person,
            // `cmake --build` passes on what it was given.
            Role::Relay | Role::Tool(Tool::Cmake) => {}
            Role::Shell | Role::Tool(_) => return Author::Person,
            Role::Packager => return Author::Packager,
            Role::Other => break,
        }
    }
    Author::Unknown
}

/// The build tool that runs this process as one of its own commands, and not through some script.
pub fn commander() -> Option<Process> {
    let (status, role) = ancestors().find(|(_, role)| *role != Role::Relay)?;
    matches!(role, Role::Tool(_)).then_some(status.process)
}
