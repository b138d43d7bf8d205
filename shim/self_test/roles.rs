//! The programs of a trial: its supervisor, which is ramjob, and the build tool, the compiler and the step, which are
//! the sandbox's copy of ramjob. Each works in the trial's directory.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use jobserver_broker::model::Bytes;
use jobserver_broker::store::RuntimeDir;
use platform::events::Waker;
use platform::files::{self, program_file};
use platform::process::ProcessId;
use platform::{exit, hook};

use super::sandbox::{COMPILER, RUNNING, STAND_IN, VARIABLE};
use super::script::{BEAT, COMPILES, CompileFiles, Cue, FIRST, Launch, MEASURED_SHARE, ScriptedCompile};
use crate::console::print;
use crate::context::{Anchor, Scratch, Session, search, variables};
use crate::run::Supervisor;
use crate::settings::Settings;
use crate::tools::unhooked;

/// The first argument of a trial's supervisor. The budget in bytes and the runtime directory follow.
pub const SUPERVISE: &str = "self-test-build";
/// The first arguments of the stand-in, as the build tool and as a step.
const BUILD: &str = "build";
const STEP: &str = "step";

const CORES: u32 = 2;
/// A growing compile takes this share of the budget at each beat, which is slow enough for the broker to follow.
const GROWTH: f64 = 0.01;
const FLOODED_SHARE: f64 = 1.1;

/// Plays this process's part in a self-test. `None` if it has none, which is also so for the trials' shims.
pub fn play_role(words: &[OsString]) -> Option<Result<ExitCode>> {
    let actor = Actor { programs: env::var_os(VARIABLE)?.into() };
    let is_the_copy = files::is_this_program(&actor.program(COMPILER));
    Some(match words.get(1..)? {
        [role, budget, runtime] if role == SUPERVISE => actor.supervise(budget, runtime.as_ref()),
        _ if !is_the_copy => return None,
        [role] if role == BUILD => actor.build(),
        args => match COMPILES.into_iter().find(|compile| args.iter().any(|arg| *arg == *compile.source())) {
            Some(compile) if args[0] == STEP => actor.work(compile),
            Some(compile) => actor.compile(compile),
            None => print("gcc (ramjob's stand-in) 1.0.0\n").map(|_| ExitCode::SUCCESS),
        },
    })
}

struct Actor {
    programs: PathBuf,
}

fn files_of(compile: ScriptedCompile) -> CompileFiles {
    compile.files_in(Path::new("."))
}

impl Actor {
    fn program(&self, name: &str) -> PathBuf {
        self.programs.join(program_file(name))
    }

    /// `false` once the self-test has ended, or has been killed.
    fn goes_on(&self) -> bool {
        let is_locked = |file: File| matches!(files::try_lock_shared(&file), Err(TryLockError::WouldBlock));
        File::open(self.programs.join(RUNNING)).is_ok_and(is_locked)
    }

    /// Does what `ramjob run` does, but reads none of the user's settings.
    fn supervise(&self, budget: &OsString, runtime: &Path) -> Result<ExitCode> {
        let budget = Some(Bytes(budget.to_string_lossy().parse()?));
        let settings = Settings { budget, jobs: Some(CORES), ..Settings::default() };
        let mut session = Session::new(settings, &Anchor::own(), None)?;
        session.address.runtime = RuntimeDir::at(runtime);
        session.scratch = Scratch::new(RuntimeDir::at(runtime), ProcessId::current(), session.build.id);
        // A supervisor would go on without a broker, and keep the cause to itself.
        let _wire = session.address.connect().context("the broker cannot be reached")?;
        let mut supervisor = Supervisor::new(session);
        let mut tool = Command::new(self.program(STAND_IN));
        if Path::new(&FIRST.source()).exists() {
            match unhooked::variables(&supervisor.session, true) {
                Ok(variables) => _ = tool.envs(variables),
                Err(error) => fs::write(files_of(FIRST).problem(), format!("{error:#}"))?,
            }
        }
        supervisor.run(tool.arg(BUILD), None).map(exit::like)
    }

    /// The build tool, which starts each compile on its cue.
    fn build(&self) -> Result<ExitCode> {
        let mut unstarted = COMPILES.to_vec();
        unstarted.retain(|compile| Path::new(&compile.source()).exists());
        let mut running: Vec<(CompileFiles, Child)> = Vec::new();
        while self.goes_on() {
            for compile in unstarted.extract_if(.., |compile| files_of(*compile).cue(Cue::Start).exists()) {
                match self.start(compile) {
                    Ok(child) => running.push((files_of(compile), child)),
                    Err(error) => write_whole(&files_of(compile).ending(), &format!("{error:#}"))?,
                }
            }
            for (files, mut child) in std::mem::take(&mut running) {
                if files.cue(Cue::KillShim).exists()
                    && let Err(error) = child.kill()
                {
                    write_whole(&files.problem(), &format!("its shim cannot be killed: {error}"))?;
                }
                match child.try_wait()? {
                    Some(status) if status.success() => write_whole(&files.ending(), "")?,
                    Some(status) => write_whole(&files.ending(), &status.to_string())?,
                    None => running.push((files, child)),
                }
            }
            thread::sleep(BEAT);
        }
        Ok(ExitCode::SUCCESS)
    }

    fn start(&self, compile: ScriptedCompile) -> Result<Child> {
        let files = files_of(compile);
        // An output that is no plain file makes the shim run the compile only once.
        let object =
            if compile.launch == Launch::LauncherOnce { ".".into() } else { format!("{}.o", compile.name) };
        let args = ["-c".into(), compile.source(), "-o".into(), object];
        let with_args = |program: &Path, first: &[&str]| {
            let mut command = Command::new(program);
            command.args(first).args(&args);
            command
        };
        let launcher = env::var_os(variables::LAUNCHER).context("the supervisor has not named ramjob")?;
        let mut command = match compile.launch {
            Launch::Bypass => with_args(&self.program(COMPILER), &[]),
            Launch::Launcher | Launch::LauncherOnce => with_args(launcher.as_ref(), &[COMPILER]),
            // The other checks need a shim for this compile, even if interception fails.
            Launch::Unaware => unaware_command(&args).or_else(|error| {
                write_whole(&files.problem(), &format!("{error:#}"))?;
                anyhow::Ok(with_args(launcher.as_ref(), &[COMPILER]))
            })?,
        };
        let output = File::create(files.output())?;
        command.stdout(output.try_clone()?).stderr(output).spawn().context("it cannot be started")
    }

    fn compile(&self, compile: ScriptedCompile) -> Result<ExitCode> {
        print(&compile.greeting())?;
        if !compile.has_step {
            return self.work(compile);
        }
        Ok(exit::like(Command::new(self.program(STAND_IN)).args([STEP, &compile.source()]).status()?))
    }

    /// Beats, and uses as much memory as the cues say. The source has the budget.
    fn work(&self, compile: ScriptedCompile) -> Result<ExitCode> {
        let (files, budget) = (files_of(compile), Bytes(fs::read_to_string(compile.source())?.parse()?));
        let mut pulse = File::create_new(files.pulse(files.attempts()))?;
        files::try_lock(&pulse).context("the stand-in cannot lock a file")?;
        // A task that sleeps soon loses its core to a held one, unless it has a socket open.
        let _socket = Waker::new();
        let mut memory: Vec<Vec<u8>> = Vec::new();
        while self.goes_on() {
            pulse.write_all(b".")?;
            let share = match () {
                () if files.cue(Cue::Finish).exists() => return Ok(ExitCode::SUCCESS),
                () if files.cue(Cue::Flood).exists() => FLOODED_SHARE,
                () if files.cue(Cue::Grow).exists() => MEASURED_SHARE,
                () => 0.0,
            };
            if memory.len() as f64 * GROWTH < share {
                memory.push(std::hint::black_box(vec![1; budget.scaled(GROWTH).0 as usize]));
            }
            thread::sleep(BEAT);
        }
        Ok(ExitCode::FAILURE)
    }
}

/// The command with which a build that knows nothing of ramjob would compile.
fn unaware_command(args: &[String]) -> Result<Command> {
    if !hook::IS_POSSIBLE {
        let Some(shim) = search::first(COMPILER).filter(|first| !files::is_this_program(first)) else {
            bail!("{}", fs::read_to_string(files_of(FIRST).problem()).unwrap_or("PATH has no shim".into()));
        };
        let mut command = Command::new(shim);
        command.args(args);
        return Ok(command);
    }
    let mut shell = Command::new(files::SHELL);
    shell.arg("-c").arg(format!("{COMPILER} {}", args.join(" ")));
    if !Session::inherited().context("the supervisor has left no session")?.hook?.give(&mut shell) {
        bail!("{} cannot load the exec hook", files::SHELL);
    }
    Ok(shell)
}

/// The self-test may read the file at any moment, and must not see a part of it.
fn write_whole(path: &Path, text: &str) -> Result<()> {
    Ok(files::replace(path, |draft| fs::write(draft, text))?)
}
