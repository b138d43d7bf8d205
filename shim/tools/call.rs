//! One call of a build tool, and the commands that run the real tool for it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use platform::exit;
use platform::files::{self, name_of};
use platform::hook::Redirection;

use crate::context::ceiling::MAX_JOBS;
use crate::context::shims::real_paths;
use crate::context::variables::{self, OWN_MAX_JOBS};
use crate::context::width_limits::WidthLimit;
use crate::context::{BuildTool, Hook, Jobs, Session, callers, search};

/// How ramjob came to stand in for a tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WayIn {
    /// Through a shim in PATH, which is a link with the tool's name.
    Link,
    /// As `ramjob NAME`.
    Launcher,
    /// The exec hook has started ramjob in the tool's place.
    Hook,
}

/// A build tool, and how it was called.
pub struct CalledTool {
    pub kind: BuildTool,
    /// The name or path that the caller used.
    pub name: OsString,
    /// The real tool's path.
    pub real: PathBuf,
    pub way_in: WayIn,
    /// The hook that the real tool is to load.
    pub hook: Option<Hook>,
}

impl CalledTool {
    pub fn new(kind: BuildTool, name: &OsStr, real: PathBuf, way_in: WayIn) -> Self {
        Self { kind, name: name.to_owned(), real, way_in, hook: None }
    }

    /// The real tool, with no arguments yet. A tool that loads the hook needs no shims in PATH, so they are
    /// taken out.
    pub fn command(&self) -> Command {
        let mut command = self.named(self.hook.is_some());
        if self.hook.as_ref().is_some_and(|hook| hook.give(&mut command)) {
            search::hide_shims(&mut command);
        }
        command
    }

    pub fn with_args(&self, args: &[OsString]) -> Command {
        let mut command = self.command();
        command.args(args);
        command
    }

    /// The real tool, with no trace of the shim directory in its PATH, variables or arguments. A tool that
    /// configures a tree stores the paths of the compilers that it finds, and those must be the real ones.
    pub fn without_shims(&self, args: &[OsString]) -> Command {
        let mut command = self.named(true);
        let variables = env::vars_os()
            .filter(|(name, _)| !name.as_encoded_bytes().starts_with(variables::PREFIX.as_bytes()));
        let changed = variables.map(|(name, value)| (name, real_paths::in_argument(&value), value));
        command.envs(changed.filter(|(_, real, value)| real != value).map(|(name, real, _)| (name, real)));
        search::hide_shims(&mut command).args(args.iter().map(|arg| real_paths::in_argument(arg)));
        if let Some(hook) = &self.hook {
            hook.give(&mut command);
        }
        command
    }

    /// The real tool, with the caller's name for it as `argv[0]` wherever that is safe.
    ///
    /// make hands that name to its makefile as `$(MAKE)`, so make always keeps it. CMake looks the name up in
    /// PATH to find its own files, so another tool keeps the name only if the look-up cannot end at a shim.
    fn named(&self, hides_shims: bool) -> Command {
        let is_a_shims_path = files::is_path(&self.name) && search::is_shim(self.name.as_ref());
        let finds_itself = || {
            let in_path = || search::first_without_shims(name_of(&self.name), &search::path());
            hides_shims && (files::is_path(&self.name) || in_path().as_ref() == Some(&self.real))
        };
        let keeps_name = self.way_in == WayIn::Hook || self.kind == BuildTool::Make || finds_itself();
        exit::command_named(
            &self.real,
            if keeps_name && !is_a_shims_path { &self.name } else { self.real.as_os_str() },
        )
    }

    /// The command that starts this shim once more, by the same way in.
    pub fn again(&self) -> std::io::Result<Command> {
        let called = |name: &OsStr| files::own_program().map(|own| exit::command_named(own, name));
        match self.way_in {
            WayIn::Link => called(&self.name),
            WayIn::Launcher => called("ramjob".as_ref()).map(|mut command| {
                command.arg(&self.name);
                command
            }),
            WayIn::Hook => Redirection::command(&self.real, &self.name),
        }
    }
}

/// A build tool that is about to build, under a supervisor.
pub struct BuildCall<'a> {
    pub session: &'a Session,
    pub tool: &'a CalledTool,
    pub args: &'a [OsString],
    /// The `-j` in `args`, if any.
    pub jobs: Option<Jobs>,
    /// `args` without the `-j`.
    pub rest: Vec<OsString>,
}

impl BuildCall<'_> {
    pub fn as_called(&self) -> Command {
        self.tool.with_args(self.args)
    }

    /// The tool's command, with `-j<jobs>` in place of any that it was given.
    pub fn with_jobs(&self, jobs: u32) -> Command {
        self.tool.with_args(&[&[format!("-j{jobs}").into()], &self.rest[..]].concat())
    }

    /// Whether the `-j` of this process is only a packager's guess at how many compiles fit in memory. ramjob
    /// may widen a guess.
    ///
    /// A `-j` that a setup.py or pip passes is a guess, with two exceptions. One that repeats the user's
    /// `MAX_JOBS` is the user's ceiling. And a `-j1` may be there because the commands must not overlap, so
    /// it is a guess only if the package itself has set `MAX_JOBS` to 1.
    pub fn is_a_guess(jobs: Jobs) -> bool {
        let Some(packager) = callers::calling_packager() else { return false };
        let max_jobs = env::var(MAX_JOBS).ok().filter(|text| text.trim().parse().ok() == jobs.count());
        match max_jobs {
            Some(_) if packager.initial_variable(MAX_JOBS) != max_jobs => true,
            _ if jobs == Jobs::Count(1) => false,
            Some(_) => env::var(OWN_MAX_JOBS).ok() == max_jobs,
            None => true,
        }
    }

    /// Notes a `-j1` that a Python package has chosen, so that the summary can say how much time it cost.
    pub(super) fn note_if_a_package_is_serial(&self) {
        if self.jobs == Some(Jobs::Count(1))
            && self.session.build.width() > 1
            && callers::calling_packager().is_some()
        {
            let limit = WidthLimit {
                cause: format!("the -j1 that the package gave to {}", name_of(&self.tool.real)),
                remedy: "if its commands can run in parallel, have it pass a higher -j; many packages take one from MAX_JOBS"
                    .into(),
                depth: 1,
                package: self.session.package.clone(),
                files: None,
            };
            limit.note(self.session);
        }
    }
}
