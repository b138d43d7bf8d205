//! Whether make may start more recipes than there are cores. ramjob can tell only for the makefiles that
//! CMake generates.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::args::MakeArgs;
use crate::tools::call::BuildCall;
use crate::tools::cmake::makefiles::{self, UnlistedRecipes};
use crate::tools::listing::CommandCounts;
use crate::tools::look_ahead::affordable;

/// The target that generates CMake's makefiles again if they are stale. Most goals depend on it first.
const CHECK: &str = "cmake_check_build_system";

#[derive(Debug, thiserror::Error)]
pub enum NoLookAhead {
    #[error("its goal does not check whether the makefiles are stale")]
    GoalHasNoCheck,
    #[error("checking whether its makefiles are stale has failed")]
    CheckFailed,
    #[error("it cannot be asked whether its makefiles are stale: {0}")]
    CannotCheck(#[from] io::Error),
    #[error(transparent)]
    Unlisted(#[from] UnlistedRecipes),
    #[error("too many of its commands would not wait for a grant")]
    TooManyUnscheduled,
    #[error("it has no more compiles than the build is wide")]
    LittleToDo,
}

/// How many recipes make may start beyond the build's width.
pub fn find(call: &BuildCall<'_>, args: &MakeArgs) -> Result<u32, NoLookAhead> {
    let makefile = String::from_utf8_lossy(&args.makefile_text()).into_owned();
    let goal = args
        .goals
        .first()
        .filter(|goal| *goal != "install")
        .map_or("all".into(), |goal| goal.to_string_lossy());
    let mut rules = makefile.lines().filter_map(|line| line.split_once(':'));
    if !rules.any(|(target, needs)| (target.trim(), needs.trim()) == (&goal, CHECK)) {
        return Err(NoLookAhead::GoalHasNoCheck);
    }
    // Stale makefiles say nothing of the commands that will run, so the check is run first.
    run_check(call, args)?;

    let tree = makefiles::tree_of(&makefile)?;
    let commands = makefiles::commands(&tree)?;
    let (listing, width) =
        (CommandCounts::of(&commands, &tree, call.tool.hook.is_some()), call.session.build.width());
    if listing.scheduled <= width {
        Err(NoLookAhead::LittleToDo)
    } else if !listing.is_safe_to_run_ahead(width) {
        Err(NoLookAhead::TooManyUnscheduled)
    } else {
        Ok(affordable(call.session, listing.has_ccache))
    }
}

/// Runs the [`CHECK`] target, and passes its output on. The output of a check that fails is dropped, since
/// the build itself repeats the failure.
fn run_check(call: &BuildCall<'_>, args: &MakeArgs) -> Result<(), NoLookAhead> {
    let options = call.rest.iter().filter(|word| !args.goals.contains(word));
    let mut check = Command::new(&call.tool.real);
    let output = check.args(options).args(["--no-print-directory", CHECK]).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(NoLookAhead::CheckFailed);
    }
    // If the output is closed, make itself will meet that error.
    let _ = (
        io::stdout().write_all(&output.stdout),
        io::stdout().flush(),
        io::stderr().write_all(&output.stderr),
    );
    Ok(())
}
