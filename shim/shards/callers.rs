//! The processes between `ramjob run` and a shim, which show what a compile or link is for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use jobserver_broker::process::{self, Process, Status};

pub struct Caller {
    pub process: Process,
    /// The file name of its program.
    pub name: String,
    pub program: PathBuf,
    pub cwd: PathBuf,
    pub args: Vec<OsString>,
}

/// The nearest first.
pub struct Callers(Vec<Caller>);

impl Callers {
    pub fn below(run: Process) -> Self {
        let chain = std::iter::successors(Status::of(parent_id() as i32), |status| Status::of(status.parent));
        let caller = |Status { process, .. }| {
            let program = process::link_of(process.pid, "exe")?;
            let name = program.file_name()?.to_string_lossy().into_owned();
            let (cwd, args) = (process::link_of(process.pid, "cwd")?, process::arguments_of(process.pid));
            Some(Caller { process, name, program, cwd, args })
        };
        Self(chain.take_while(|status| status.process != run).filter_map(caller).collect())
    }

    /// The nearest caller that is more than a shell or a launcher.
    pub fn nearest(&self) -> Option<&Caller> {
        let is_conduit = |name: &str| ["sh", "dash", "bash", "busybox", "ramjob"].contains(&name);
        self.0.iter().find(|caller| !is_conduit(&caller.name))
    }

    pub fn ninja(&self) -> Option<&Caller> {
        self.build_tool().filter(|caller| caller.name.starts_with("ninja"))
    }

    pub fn build_tool(&self) -> Option<&Caller> {
        self.0
            .iter()
            .find(|caller| ["ninja", "make", "gmake"].iter().any(|tool| caller.name.starts_with(tool)))
    }

    /// A compiler cache that would keep whatever the shim answers.
    pub fn cache(&self) -> Option<&Caller> {
        self.nearest().filter(|caller| caller.name.ends_with("cache"))
    }

    pub fn any_is_python(&self) -> bool {
        self.0.iter().any(Caller::is_python)
    }

    /// Whether pip or uv is about to install what is built, where no sweep could take it back.
    pub fn any_installs(&self) -> bool {
        self.0.iter().any(|caller| {
            let is_installer = caller.name == "uv" || caller.is_python();
            is_installer
                && caller.args.iter().any(|arg| ["install", "sync", "add"].iter().any(|verb| arg == verb))
        })
    }

    /// Where the results of a link may be copied or packed: each caller's directory, and those it names.
    pub fn places(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|caller| places(&caller.cwd, &caller.args))
    }
}

impl Caller {
    pub fn is_python(&self) -> bool {
        self.name.starts_with("python") || self.name.starts_with("pypy")
    }
}

/// A directory, and whatever a command's words may name from there, as in `-w DIR`, `-wDIR` or `PREFIX=DIR`.
pub fn places(cwd: &Path, args: &[OsString]) -> Vec<PathBuf> {
    let mut places = vec![cwd.to_owned()];
    for arg in args.iter().skip(1).map(|arg| arg.as_bytes()) {
        let words = arg.split(|byte| b" \t\n=;&|\"'".contains(byte)).chain([arg]);
        let values =
            words.map(|word| if word.starts_with(b"-") { word.get(2..).unwrap_or_default() } else { word });
        places.extend(values.map(|value| cwd.join(OsStr::from_bytes(value))));
    }
    places
}
