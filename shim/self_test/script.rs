//! The compiles of the trials, and the files through which the self-test directs and watches them.
//!
//! Files work even where every mechanism under test is broken. Each is in the trial's directory, and is named for its
//! compile, as in `held.start`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use platform::files;

/// A stand-in looks for orders this often, and adds one byte to its *pulse* file each time.
pub const BEAT: Duration = Duration::from_millis(10);

/// How the build tool starts a compile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    /// As a build that knows nothing of ramjob does. The exec hook or a shim in PATH must intercept it.
    Unaware,
    /// As `ramjob gcc`.
    Launcher,
    /// As `ramjob gcc`, with an output that cannot be written twice. The broker may pause it, but never kills it.
    LauncherOnce,
    /// By the compiler's path and with no hook, so that it can only be adopted.
    Bypass,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ScriptedCompile {
    pub name: &'static str,
    pub launch: Launch,
    /// Whether a child of the compiler does the work, as cc1 does for gcc.
    pub has_step: bool,
}

const fn compile(name: &'static str, launch: Launch, has_step: bool) -> ScriptedCompile {
    ScriptedCompile { name, launch, has_step }
}

pub const FIRST: ScriptedCompile = compile("first", Launch::Unaware, true);
pub const SECOND: ScriptedCompile = compile("second", Launch::Launcher, true);
/// It has no step, since at a terminal a killed shim takes only its own child with it.
pub const HELD: ScriptedCompile = compile("held", Launch::Launcher, false);
pub const UNKILLABLE: [ScriptedCompile; 2] =
    [compile("left", Launch::LauncherOnce, true), compile("right", Launch::LauncherOnce, true)];
pub const BYPASSING: [ScriptedCompile; 2] =
    [compile("stray", Launch::Bypass, false), compile("wild", Launch::Bypass, false)];
pub const COMPILES: [ScriptedCompile; 7] =
    [FIRST, SECOND, HELD, UNKILLABLE[0], UNKILLABLE[1], BYPASSING[0], BYPASSING[1]];

/// An order is given by creating its file.
#[derive(Clone, Copy, Debug)]
pub enum Cue {
    /// The build tool starts the compile.
    Start,
    /// The build tool kills the process that it has started, which is the compile's shim.
    KillShim,
    /// The compile grows to `MEASURED_SHARE` of the budget.
    Grow,
    /// The compile grows until it alone is over the budget.
    Flood,
    /// The compile succeeds.
    Finish,
}

pub const MEASURED_SHARE: f64 = 0.25;

/// The files of one compile.
pub struct CompileFiles(PathBuf);

impl ScriptedCompile {
    pub fn source(self) -> String {
        format!("{}.c", self.name)
    }

    /// What each attempt prints when it begins.
    pub fn greeting(self) -> String {
        format!("compiling {}\n", self.source())
    }

    pub fn files_in(self, dir: &Path) -> CompileFiles {
        CompileFiles(dir.join(self.name))
    }
}

impl CompileFiles {
    pub fn cue(&self, cue: Cue) -> PathBuf {
        self.0.with_extension(format!("{cue:?}"))
    }

    /// What the compile and its shim have printed.
    pub fn output(&self) -> PathBuf {
        self.0.with_extension("output")
    }

    /// The build tool writes how the compile has ended here.
    pub fn ending(&self) -> PathBuf {
        self.0.with_extension("ending")
    }

    /// The build tool writes here why it could not obey a cue.
    pub fn problem(&self) -> PathBuf {
        self.0.with_extension("problem")
    }

    /// The pulse of an attempt, counted from 0. The process that does the work keeps a lock on it.
    pub fn pulse(&self, attempt: usize) -> PathBuf {
        self.0.with_extension(format!("pulse-{attempt}"))
    }

    pub fn attempts(&self) -> usize {
        (0..).take_while(|&attempt| self.pulse(attempt).exists()).count()
    }

    /// The beats of all attempts so far.
    pub fn beats(&self) -> u64 {
        (0..).map_while(|attempt| fs::metadata(self.pulse(attempt)).ok()).map(|pulse| pulse.len()).sum()
    }

    /// Whether the process that began to work for the first attempt is gone.
    pub fn has_lost_first_attempt(&self) -> bool {
        let has_begun = |pulse: &File| pulse.metadata().is_ok_and(|pulse| pulse.len() > 0);
        File::open(self.pulse(0))
            .is_ok_and(|pulse| has_begun(&pulse) && files::try_lock_shared(&pulse).is_ok())
    }
}
