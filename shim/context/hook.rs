//! Bringing the exec hook into a build. Below a process that has it, each compiler and build tool becomes its shim as
//! it is started, by whatever path.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{fmt, io};

use jobserver_broker::brokering::Address;
use jobserver_broker::model::{RawPath, digest};
use platform::files::{self, name_of};
use platform::hook::{self, HookedNames, Loading};
use serde::{Deserialize, Serialize};

use super::search;
use crate::compilers::{CompilerCache, RUSTC_WRAPPERS, TOOLCHAINS};
use crate::settings::Settings;

/// The build tools whose shims have something to decide. The others only carry the hook.
const SHIMMED_TOOLS: &str = "ninja ninja-build samu make gmake cargo ctest";

/// These make libraries without a compiler, which `--compress` has to find.
const PACKERS: [&str; 2] = ["ar", "ld"];

/// The programs that load the hook, and so have their compilers reached. No other program ever loads it, least of all
/// one that the build has made: a test may be touchy about its libraries. `exe` is `/proc/self/exe`.
const CARRIERS: [&str; 5] = [
    // Shells.
    "sh ash bash dash ksh mksh zsh csh tcsh fish nu pwsh busybox toybox exe",
    // Interpreters.
    "python* pypy* perl* ruby* node nodejs deno bun java jspawnhelper tclsh lua luajit php guile *awk m4 R Rscript julia",
    // Build tools, and what starts one under another name.
    "*make make.* ninja* samu n2 cmake* ccmake cpack meson muon gn b2 bjam jam scons xmake premake tup just redo* \
     qmake* autom4te* gprbuild dune ocamlfind* ocamlopt* ghc* cabal stack zig rustup cargo-* build-script-* build_script_*",
    // Package managers.
    "uv uvx maturin pixi conda* mamba micromamba rattler-build rpmbuild dpkg-source mise",
    // Programs that run the rest of their arguments.
    "env nice ionice nohup time timeout xargs find flock setsid stdbuf taskset numactl chrt prlimit setarch linux32 \
     linux64 setpriv runuser script mpicc mpicxx mpic++ mpif90 mpifort",
];

/// These start nothing but shells, interpreters and build tools, which take the hook out of the environment again.
const STATIC_CARRIERS: &str = "ninja samu uv maturin rattler-build";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hook {
    library: RawPath,
    ramjob: RawPath,
    /// Whether ramjob also starts in place of the `PACKERS`.
    sees_packers: bool,
}

/// Why a build has no hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoHook {
    NotOnThisSystem,
    /// The process is a compiler's shim that no supervisor stands above, so nothing below it needs one.
    NotNeeded,
    /// By the setting that was given in this place.
    TurnedOff(String),
    NotBuilt,
    /// With what went wrong in the last place that was tried.
    CannotLoad(String),
}

impl fmt::Display for NoHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOnThisSystem => write!(f, "only Linux has the exec hook"),
            Self::NotNeeded => write!(f, "the exec hook is not needed"),
            Self::TurnedOff(origin) => write!(f, "{origin} turns the exec hook off"),
            Self::NotBuilt => {
                write!(f, "this ramjob has no exec hook, which is built for x86-64 and 64-bit Arm")
            }
            Self::CannotLoad(cause) => write!(f, "the exec hook cannot be loaded ({cause})"),
        }
    }
}

impl Hook {
    /// Puts the library where the loader can map it, and tries it out.
    ///
    /// The file is named for its contents and is never removed. A background job may outlive its build, and the loader
    /// would complain if the file went just as that job started a program.
    pub fn install(address: &Address, settings: &Settings) -> Result<Self, NoHook> {
        if !hook::IS_POSSIBLE {
            return Err(NoHook::NotOnThisSystem);
        } else if settings.hook == Some(false) {
            return Err(NoHook::TurnedOff(settings.origin("hook")));
        } else if hook::LIBRARY.is_empty() {
            return Err(NoHook::NotBuilt);
        }
        let install_in = |dir: &Path| {
            Self::install_in(dir, settings)
                .map_err(|error| NoHook::CannotLoad(format!("{}: {error}", dir.display())))
        };
        install_in(address.runtime.path()).or_else(|_| install_in(&address.state.path().join("hook")))
    }

    fn install_in(dir: &Path, settings: &Settings) -> io::Result<Self> {
        files::make_private(dir)?;
        if !files::is_tamper_proof(dir) {
            return Err(io::Error::other(
                "another user could change it; set RAMJOB_STATE_DIR to a private one",
            ));
        }
        let library = dir.join(format!("hook-{}.so", digest::hex([hook::LIBRARY])));
        hook::write_library(&library)?;
        let sees_packers = settings.compress_device_code == Some(true);
        let installed =
            Self { library: RawPath(library), ramjob: RawPath(files::own_program()?), sees_packers };
        hook::try_in_the_shell(|shell| installed.preload(shell)).map_err(io::Error::other)?;
        Ok(installed)
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Has `command` load the hook, and returns whether it can. Its caller knows that it is part of a build, so it need
    /// not have a carrier's name.
    pub fn give(&self, command: &mut Command) -> bool {
        let program = command.get_program();
        let path = if files::is_path(program) {
            Some(program.into())
        } else {
            program.to_str().and_then(search::first)
        };
        let starts_only_shells = || {
            STATIC_CARRIERS.split(' ').any(|name| name == name_of(&program))
                && command.get_args().all(|arg| arg != "run")
        };
        let can_load = match path.map_or(Loading::Fails, |path| Loading::of(&path)) {
            Loading::Loads => true,
            Loading::PassesOn => starts_only_shells(),
            Loading::Fails => false,
        };
        // Another user cannot read the library.
        let can_load = can_load && files::may_run(&self.library);
        if can_load {
            self.preload(command);
        } else {
            log::debug!(
                "{:?} cannot load the exec hook, so its compilers are only adopted",
                command.get_program()
            );
        }
        can_load
    }

    fn preload(&self, command: &mut Command) {
        let compilers =
            TOOLCHAINS.iter().filter(|toolchain| toolchain.systems.is_none()).flat_map(|it| it.programs);
        let packers = PACKERS.iter().filter(|_| self.sees_packers);
        let with_targets = compilers.chain(packers).flat_map(|name| [name.to_string(), format!("*-{name}")]);
        let others =
            ["flang-new", SHIMMED_TOOLS].into_iter().chain(CompilerCache::PROGRAMS).chain(RUSTC_WRAPPERS);
        let names = HookedNames {
            tools: with_targets.chain(others.map(String::from)).collect::<Vec<_>>().join(" "),
            carriers: CARRIERS.join(" "),
            static_carriers: STATIC_CARRIERS.into(),
        };
        hook::preload(command, &self.library, &names, &self.ramjob);
    }
}

/// Whether `program` is one of the `PACKERS`, with or without a target or a version in its name.
pub fn is_packer(program: &Path) -> bool {
    name_of(&program).split('-').any(|word| PACKERS.contains(&word))
}

/// The command that runs `words` as a part of the build: through its shim if it is a tool, and else with the `hook`.
/// The second value is false if the compilers that it starts will not be reached.
pub fn command(words: &[OsString], hook: Option<&Hook>) -> io::Result<(Command, bool)> {
    if search::is_tool(&words[0]) {
        let mut command = Command::new(files::own_program()?);
        platform::exit::pass_on(&mut command, words);
        return Ok((command, true));
    }
    let mut command = search::command(words);
    let has_hook = hook.is_some_and(|hook| hook.give(&mut command));
    Ok((command, has_hook))
}
