//! The self-test's own directories, stand-in programs and environment, which keep it apart from the user's builds.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use jobserver_broker::model::Bytes;
use jobserver_broker::store::{RuntimeDir, runtime};
use platform::conventions::TEMP_VARIABLES;
use platform::files::{self, program_file};
use platform::process::{Control, Process, ProcessId};

use super::script::BEAT;
use crate::compilers::TOOLCHAINS;
use crate::context::{ceiling, search, variables};

/// Set for every process of a self-test but its brokers, to the directory of the stand-in programs.
pub const VARIABLE: &str = "_RAMJOB_SELF_TEST";
/// The two names of the copy of ramjob. The second is for the build tool and the steps, and is no tool's name.
pub const COMPILER: &str = "gcc";
pub const STAND_IN: &str = "stand-in";

/// The self-test keeps this file locked, and every stand-in exits once it is not.
pub const RUNNING: &str = "running";
/// The longest that [`Sandbox::remove`] takes.
pub const TIME_TO_CLEAR: Duration = Duration::from_secs(3);

const LEAST_BUDGET: Bytes = Bytes::mib(16);
const MOST_BUDGET: Bytes = Bytes::mib(128);
/// A budget is this many times what an idle ramjob uses, so that the stand-ins' own size hardly counts.
const PROCESSES_IN_A_BUDGET: f64 = 12.0;

pub struct Sandbox {
    /// The budget of each trial. A build that has a budget never makes another broker yield.
    pub budget: Bytes,
    /// Stands for the user's runtime directory, and lies in it. A broker removes it if the self-test is killed.
    pub runtime: PathBuf,
    /// Has the programs and the trials. It is the same as `runtime`, unless no program may run there.
    pub root: PathBuf,
    owner: Process,
    /// [`RUNNING`], once the programs are installed.
    lock: Option<File>,
}

impl Sandbox {
    pub fn make() -> Result<Self> {
        let ramjob = files::own_program().context("ramjob cannot find its own program")?;
        let name = runtime::scratch_name(ProcessId::current(), RandomState::new().hash_one(0) >> 48);
        let runtime = RuntimeDir::locate()?.path().join(&name);
        files::make_new_private(&runtime).with_context(|| format!("cannot make {}", runtime.display()))?;
        let budget =
            ProcessId::current().memory().scaled(PROCESSES_IN_A_BUDGET).clamp(LEAST_BUDGET, MOST_BUDGET);
        let spare_dirs = [env::temp_dir(), files::DISK_TEMP_DIR.into()].into_iter().chain(env::home_dir());
        let spare_roots = spare_dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join(&name));
        let mut problem = anyhow!("there is no directory for the stand-in compiler");
        for root in [runtime.clone()].into_iter().chain(spare_roots) {
            if root != runtime && files::make_new_private(&root).is_err() {
                continue;
            }
            let sandbox =
                Self { budget, runtime: runtime.clone(), root, owner: Process::current(), lock: None };
            match sandbox.install_programs(&ramjob) {
                Ok(lock) => return Ok(Self { lock: Some(lock), ..sandbox }),
                Err(error) => {
                    problem = error.context(format!("cannot put a program in {}", sandbox.root.display()))
                }
            }
            let _ =
                fs::remove_dir_all(if sandbox.root == runtime { sandbox.programs() } else { sandbox.root });
        }
        let _ = fs::remove_dir_all(&runtime);
        Err(problem.context("set TMPDIR to a directory from which programs may be run"))
    }

    fn programs(&self) -> PathBuf {
        self.root.join("bin")
    }

    /// A link to ramjob would be taken for a shim, so the compiler is a copy. Returns the locked [`RUNNING`].
    fn install_programs(&self, ramjob: &Path) -> Result<File> {
        let compiler = self.programs().join(program_file(COMPILER));
        files::make_private(&self.programs())?;
        files::write_private(&compiler, "", true)?;
        ensure!(files::may_run(&compiler), "its file system does not let programs run");
        fs::copy(ramjob, &compiler)?;
        // On Windows an exact copy is a shim too.
        if files::is_this_program(&compiler) {
            File::options().append(true).open(&compiler)?.write_all(&[0])?;
        }
        files::alias(&compiler, &self.programs().join(program_file(STAND_IN)))?;
        let lock = File::create(self.programs().join(RUNNING))?;
        files::try_lock(&lock).context("its file system has no locks")?;
        Ok(lock)
    }

    /// A command that [`Self::remove`] will end, and that has no part in any build around the self-test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let is_ramjobs = |name: &str| name.starts_with("RAMJOB_") || name.starts_with(variables::PREFIX);
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ramjobs)) {
            command.env_remove(name);
        }
        let of_steps = TOOLCHAINS.iter().filter_map(|toolchain| toolchain.step_variable);
        for name in of_steps.chain(ceiling::VARIABLES).chain(["MAKEFLAGS", "MAKELEVEL"]) {
            command.env_remove(name);
        }
        command.envs(TEMP_VARIABLES.iter().map(|name| (name, &self.root))).env(VARIABLE, self.programs());
        command.current_dir(&self.root).stdin(Stdio::null());
        command
    }

    /// [`Self::command`] for ramjob itself, with only the stand-ins in PATH, and `dir` as its state directory too.
    pub fn ramjob_in(&self, dir: &Path) -> Result<Command> {
        let mut command = self.command(files::own_program()?);
        command.current_dir(dir).env("PATH", self.programs()).env("RAMJOB_STATE_DIR", dir);
        Ok(command)
    }

    /// Ends the self-test's processes, and removes its files. If killing does not work, they end by themselves.
    pub fn remove(mut self) {
        self.lock = None;
        let began = Instant::now();
        loop {
            let left: Vec<_> = ProcessId::all().filter(|&pid| self.owns(pid)).collect();
            for info in left.iter().filter_map(|pid| pid.info()) {
                if !info.process.control(Control::Kill) {
                    info.process.control(Control::Resume);
                }
            }
            let is_removed = |dir: &PathBuf| fs::remove_dir_all(dir).is_ok() || !dir.exists();
            if left.is_empty() && is_removed(&self.root) && is_removed(&self.runtime) {
                return;
            }
            if began.elapsed() > TIME_TO_CLEAR {
                return [&self.root, &self.runtime].into_iter().for_each(|dir| _ = is_removed(dir));
            }
            thread::sleep(BEAT);
        }
    }

    /// A broker has no environment, but its address is among its arguments.
    fn owns(&self, pid: ProcessId) -> bool {
        // These two tests are much quicker than reading the process's memory.
        if pid.program().is_some_and(|program| program.starts_with(&self.root)) {
            return true;
        } else if pid.info().is_some_and(|info| info.process.is_older_than(self.owner)) {
            return false;
        }
        let is_own_broker = || match &pid.arguments()[..] {
            [_, command, address] if command == "broker" && search::runs_ramjob(pid) => {
                address.to_string_lossy().contains(files::name_of(&self.runtime))
            }
            _ => false,
        };
        pid.initial_variable(VARIABLE).is_some_and(|dir| Path::new(&dir) == self.programs())
            || is_own_broker()
    }
}
