//! Bringing the exec hook into a build.
//!
//! The hook is a small library that is preloaded into the build's shells, interpreters and build tools, which
//! are called its *carriers*. When a carrier starts a compiler or a build tool, by whatever path, the hook
//! starts ramjob as that tool's shim instead. PATH, manifests and build trees stay as they are.
//!
//! A Go program, a program with AddressSanitizer, another user's program and most static programs cannot
//! carry the hook. The compilers that those start are adopted: see `run::adoption`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use jobserver_broker::brokering::Address;
use jobserver_broker::model::{FrameworkSwitches, RawPath, digest};
use platform::companion::GpuDir;
use platform::files::{self, name_of};
use platform::hook::{self, HookedNames, Loading};
use serde::{Deserialize, Serialize};

use super::build_tool::BUILD_TOOLS;
use super::search;
use crate::compilers::{CompilerCache, RUSTC_WRAPPERS, TOOLCHAINS, Toolchain};
use crate::settings::Settings;

/// These programs make libraries without a compiler, and `--compress` has to know of every library.
const PACKERS: [&str; 2] = ["ar", "ld"];

/// The carriers, apart from those in [`BUILD_TOOLS`] and the interpreter of any script. Except under `--gpu`,
/// no other program loads the hook, least of all one that the build has made, since a test may depend on which libraries it
/// has. A `*` at either end of a name matches any text, and `exe` is `/proc/self/exe`.
const CARRIERS: [&str; 5] = [
    // Shells.
    "sh ash bash dash ksh mksh zsh csh tcsh fish nu pwsh busybox toybox exe",
    // Interpreters.
    "python* pypy* perl* ruby* node nodejs deno bun java jspawnhelper tclsh lua luajit php guile *awk m4 R Rscript julia",
    // Build tools of which ramjob knows nothing else.
    "n2 gn b2 bjam jam scons xmake premake tup just redo* qmake* autom4te* gprbuild dune ocamlfind* ocamlopt* ghc* \
     cabal stack zig",
    // Package managers.
    "uv uvx maturin pixi conda* mamba micromamba rpmbuild dpkg-source mise",
    // Programs that run the rest of their arguments.
    "env nice ionice nohup time timeout xargs find flock setsid stdbuf taskset numactl chrt prlimit setarch linux32 \
     linux64 setpriv runuser script mpicc mpicxx mpic++ mpif90 mpifort",
];

/// Carriers that are given the hook even when statically linked, apart from those in [`BUILD_TOOLS`]. They
/// start only shells, interpreters and build tools, which remove the hook from the environment again.
const STATIC_CARRIERS: [&str; 2] = ["uv", "maturin"];

fn static_carriers() -> impl Iterator<Item = &'static str> {
    let tools = BUILD_TOOLS.iter().filter(|tool| tool.starts_only_shells).flat_map(|tool| tool.names());
    tools.chain(STATIC_CARRIERS)
}

/// The hook, installed and ready to be given to commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hook {
    library: RawPath,
    ramjob: RawPath,
    /// Whether ramjob also starts in place of the `PACKERS`.
    sees_packers: bool,
    /// Under `--gpu`, the larger library that holds a process that opens a GPU, and the build's GPU directory.
    gpu_library: Option<RawPath>,
    gpu_dir: Option<RawPath>,
    /// The switches that `--gpu` has set, which the hook sets again where a runner has cleared them.
    #[serde(default)]
    gpu_switches: FrameworkSwitches,
}

/// Why a build has no hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoHook {
    #[error("only Linux has the exec hook")]
    NotOnThisSystem,
    /// This process is a compiler's shim with no supervisor above it, so no hook has been installed.
    #[error("the exec hook is not needed")]
    NotNeeded,
    /// The text says where the setting `hook` was given.
    #[error("{0} turns the exec hook off")]
    TurnedOff(String),
    #[error("this ramjob has no exec hook, which is built for x86-64 and 64-bit Arm")]
    NotBuilt,
    /// The text says what went wrong in the last directory that was tried.
    #[error("the exec hook cannot be loaded ({0})")]
    CannotLoad(String),
}

impl Hook {
    /// Writes the library where the loader can map it, and checks that a shell loads it. The private runtime
    /// directory is tried first, and then the state directory, since `/tmp` may be mounted `noexec`.
    ///
    /// The file is named for its contents and is never removed. A background job may outlive its build, and
    /// the loader would print an error if the file vanished just as that job started a program.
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
        let write = |bytes| {
            let library = dir.join(format!("hook-{}.so", digest::hex([bytes])));
            hook::write_library(bytes, &library).map(|()| RawPath(library))
        };
        let library = write(hook::LIBRARY)?;
        let gpu_library = settings.gpu_tasks.then(|| write(hook::GPU_LIBRARY)).transpose()?;
        let sees_packers = settings.compress_device_code == Some(true);
        let installed = Self {
            library,
            ramjob: RawPath(files::own_program()?),
            sees_packers,
            gpu_library,
            gpu_dir: None,
            gpu_switches: FrameworkSwitches::default(),
        };
        hook::try_in_the_shell(|shell| installed.preload(shell)).map_err(io::Error::other)?;
        Ok(installed)
    }

    /// With a directory, every program loads the hook, and any process that opens a GPU becomes a task.
    pub fn with_gpu_dir(self, dir: Option<GpuDir>) -> Self {
        let gpu_switches = FrameworkSwitches::left_open(|name| dir.is_none() || env::var_os(name).is_some());
        Self { gpu_dir: dir.map(|dir| RawPath(dir.0)), gpu_switches, ..self }
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Has `command` load the hook, and returns whether it can. The program need not have a carrier's name,
    /// since the caller knows that the command is part of a build.
    pub fn give(&self, command: &mut Command) -> bool {
        let can_load = self.loads_in(command);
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

    /// Has `command`, a compiler of `toolchain` or its wrapper, load a hook that starts ramjob in place of the
    /// compiler's [`Toolchain::steps`] and of nothing else. Returns whether the command can load the hook.
    pub fn give_for_steps(&self, command: &mut Command, toolchain: &Toolchain) -> bool {
        let can_load = self.loads_in(command);
        if can_load {
            let names = HookedNames {
                tools: toolchain.steps.join(" "),
                carriers: [&CARRIERS, toolchain.programs].concat().join(" "),
                static_carriers: String::new(),
                gpu_dir: None,
                gpu_switches: String::new(),
            };
            hook::preload(command, &self.library, &names, &self.ramjob);
        }
        can_load
    }

    fn loads_in(&self, command: &Command) -> bool {
        let program = command.get_program();
        let path = if files::is_path(program) {
            Some(program.into())
        } else {
            program.to_str().and_then(search::first)
        };
        // `uv run` starts any program.
        let starts_only_shells = || {
            static_carriers().any(|name| name == name_of(&program))
                && command.get_args().all(|arg| arg != "run")
        };
        let can_load = match path.map_or(Loading::Fails, |path| Loading::of(&path)) {
            Loading::Loads => true,
            Loading::PassesOn => starts_only_shells(),
            Loading::Fails => false,
        };
        // After `sudo` or `su` this process belongs to another user, who cannot read the library.
        can_load && files::may_run(&self.library)
    }

    fn preload(&self, command: &mut Command) {
        let compilers = TOOLCHAINS
            .iter()
            .filter(|toolchain| toolchain.systems.is_none())
            .flat_map(|toolchain| toolchain.programs);
        let packers = PACKERS.iter().filter(|_| self.sees_packers);
        let with_targets = compilers.chain(packers).flat_map(|name| [name.to_string(), format!("*-{name}")]);
        let shimmed = BUILD_TOOLS.iter().flat_map(|tool| tool.shimmed).copied();
        let others = shimmed.chain(["flang-new"]).chain(CompilerCache::PROGRAMS).chain(RUSTC_WRAPPERS);
        let carrying_tools =
            BUILD_TOOLS.iter().flat_map(|tool| tool.names().chain(tool.relatives.iter().copied()));
        let names = HookedNames {
            tools: with_targets.chain(others.map(String::from)).collect::<Vec<_>>().join(" "),
            carriers: CARRIERS.into_iter().chain(carrying_tools).collect::<Vec<_>>().join(" "),
            static_carriers: static_carriers().collect::<Vec<_>>().join(" "),
            gpu_dir: self.gpu_dir.as_ref().map(|dir| dir.0.clone()),
            gpu_switches: self.gpu_switches.for_hook(),
        };
        hook::preload(command, self.gpu_library.as_ref().unwrap_or(&self.library), &names, &self.ramjob);
    }
}

/// Whether `program` is one of the `PACKERS`, with or without a target or a version in its name.
pub fn is_packer(program: &Path) -> bool {
    name_of(&program).split('-').any(|word| PACKERS.contains(&word))
}

/// The command that runs `words` as a part of the build: through its shim if the program is a compiler, a
/// cache or a build tool, and otherwise with the `hook`. The second value is `false` if the compilers that
/// the command starts will get no shims.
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
