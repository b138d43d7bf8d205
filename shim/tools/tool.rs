//! The trait that each build tool's folder implements.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::call::{BuildCall, CalledTool};
use super::plan::{Declined, Plan};

/// The questions that ramjob asks about a call of a build tool. The default answers suit a tool that only
/// starts other build tools.
pub trait Tool {
    /// Whether the call is a build, and so needs a supervisor.
    fn builds(&self, _tool: &CalledTool, _args: &[OsString]) -> bool {
        true
    }

    /// The directory that the tool is told to build in, relative to the working directory.
    fn tree(&self, _args: &[OsString]) -> PathBuf {
        PathBuf::new()
    }

    /// The command for a call that is no build. Such a call may still start a compiler, as `cmake -P` and
    /// `cargo run` do.
    fn command_that_builds_nothing(&self, tool: &CalledTool, args: &[OsString]) -> Command {
        tool.with_args(args)
    }

    /// How to run a call that is a build.
    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        Ok(Plan::new(call.as_called(), Err(Declined::StartsAnother)))
    }
}

/// A tool of which ramjob knows only the name.
pub struct OtherTool;

impl Tool for OtherTool {}
