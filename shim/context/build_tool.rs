//! The one table of build tools: their programs' names, and what the exec hook does with each.
//!
//! # Adding a build tool
//!
//! 1. Give it a variant and a row here, with its name under `shimmed`. Remove the name from `CARRIERS` in
//!    `context/hook.rs` if it is there.
//! 2. Write a folder in `tools` that implements `Tool`, and add a line to `tools::of`.
//! 3. Add a command to `tests/unseen/routes.rs`.
//!
//! If ramjob is to choose the tool's `-j`:
//!
//! 1. In `Tool::plan`, put the `-j` into the command, and return `Width::Jobs`. `Width::RunAhead` is written for ninja
//!    alone.
//! 2. Teach `context/dash_j.rs` the tool's spellings. By default it assumes ninja's.
//! 3. Add the tool beside ninja and make in `context/callers.rs` and `shard/run/remainder.rs`, which name the tools that
//!    run compiles.
//!
//! Another name for ninja or make only needs adding to that tool's row, as for `samu`. The program must accept all that
//! ramjob passes, including ninja's `-t` tools.

use std::ffi::OsStr;

use platform::files::name_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildTool {
    Ninja,
    Make,
    Cmake,
    Meson,
    Cargo,
    Ctest,
    RattlerBuild,
}

/// One row of [`BUILD_TOOLS`]. Each name in `shimmed` and `unshimmed` gets a shim in PATH from
/// `ramjob shims`.
pub struct BuildToolFacts {
    tool: BuildTool,
    /// Names whose shim the hook starts in place of the program, because the shim has a width to choose.
    pub shimmed: &'static [&'static str],
    /// Names that the hook does not replace. Such a program loads the hook, so that what it starts gets a
    /// shim.
    pub unshimmed: &'static [&'static str],
    /// Patterns for related programs, such as `ninja.real`. They load the hook, but do not count as this
    /// tool.
    pub relatives: &'static [&'static str],
    /// The tool starts only shells, interpreters and build tools, which remove the hook from the environment
    /// again. So it is given the hook even when it is statically linked, and cannot remove the hook itself.
    pub starts_only_shells: bool,
    /// The tool gives each command a process group of its own, which the terminal's signals do not reach.
    pub detaches_commands: bool,
    /// `ramjob TOOL` outside a build is short for `ramjob run -- TOOL`, and so ends with a summary.
    pub launcher_means_run: bool,
}

pub static BUILD_TOOLS: &[BuildToolFacts] = &[
    BuildToolFacts {
        shimmed: &["ninja", "ninja-build", "samu"],
        relatives: &["ninja*"],
        starts_only_shells: true,
        detaches_commands: true,
        ..row(BuildTool::Ninja)
    },
    BuildToolFacts {
        shimmed: &["make", "gmake"],
        unshimmed: &["mingw32-make"],
        relatives: &["*make", "make.*"],
        ..row(BuildTool::Make)
    },
    BuildToolFacts {
        unshimmed: &["cmake", "cmake3"],
        relatives: &["cmake*", "ccmake", "cpack"],
        ..row(BuildTool::Cmake)
    },
    BuildToolFacts { unshimmed: &["meson"], relatives: &["muon"], ..row(BuildTool::Meson) },
    BuildToolFacts {
        shimmed: &["cargo"],
        relatives: &["rustup", "cargo-*", "build-script-*", "build_script_*"],
        launcher_means_run: true,
        ..row(BuildTool::Cargo)
    },
    BuildToolFacts { shimmed: &["ctest"], launcher_means_run: true, ..row(BuildTool::Ctest) },
    BuildToolFacts {
        unshimmed: &["rattler-build"],
        starts_only_shells: true,
        launcher_means_run: true,
        ..row(BuildTool::RattlerBuild)
    },
];

/// The defaults of a row.
const fn row(tool: BuildTool) -> BuildToolFacts {
    BuildToolFacts {
        tool,
        shimmed: &[],
        unshimmed: &[],
        relatives: &[],
        starts_only_shells: false,
        detaches_commands: false,
        launcher_means_run: false,
    }
}

impl BuildToolFacts {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.shimmed.iter().chain(self.unshimmed).copied()
    }
}

impl BuildTool {
    /// The tool that has exactly the file name of `program`.
    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        let name = name_of(&program);
        Self::find(|known| name == known)
    }

    /// The tool whose name begins the file name of `binary`. A running tool's binary may be called
    /// `ninja-1.11`.
    pub fn of_binary(binary: impl AsRef<OsStr>) -> Option<Self> {
        let name = name_of(&binary);
        Self::find(|known| name.starts_with(known))
    }

    fn find(matches: impl Fn(&str) -> bool) -> Option<Self> {
        BUILD_TOOLS.iter().find(|facts| facts.names().any(&matches)).map(|facts| facts.tool)
    }

    pub fn facts(self) -> &'static BuildToolFacts {
        BUILD_TOOLS.iter().find(|facts| facts.tool == self).expect("every build tool has a row")
    }

    /// Whether the tool shows its own count of finished commands, such as `[12/96]`.
    pub fn shows_a_count(self) -> bool {
        self == Self::Ninja
    }
}
