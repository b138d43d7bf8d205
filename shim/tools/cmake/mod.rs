//! CMake. With the hook, CMake's build tool and compilers get shims of their own, and the tree is exactly
//! what CMake would have written. This shim then only keeps the paths of the shims in PATH out of the tree.
//! `build` and `launcher` are for systems without the hook.

mod build;
pub mod launcher;
pub mod makefiles;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::call::{BuildCall, CalledTool};
use super::flags::has_any;
use super::plan::{Declined, Plan};
use super::tool::Tool;

pub struct Cmake;

impl Tool for Cmake {
    fn builds(&self, _: &CalledTool, args: &[OsString]) -> bool {
        args.first().is_some_and(|mode| mode == "--build" || mode == "--workflow")
    }

    fn tree(&self, args: &[OsString]) -> PathBuf {
        tree_in(args)
    }

    fn command_that_builds_nothing(&self, tool: &CalledTool, args: &[OsString]) -> Command {
        if configures(args) {
            launcher::with_launcher_if_new(tool.without_shims(args), args)
        } else {
            tool.with_args(args)
        }
    }

    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        Ok(if call.tool.hook.is_none() && call.args[0] == "--build" {
            build::plan(call, &self.tree(call.args))
        } else {
            Plan::new(call.tool.without_shims(call.args), Err(Declined::StartsAnother))
        })
    }
}

/// The tree that `cmake --build TREE` names.
pub fn tree_in(args: &[OsString]) -> PathBuf {
    args.get(1).map(PathBuf::from).unwrap_or_default()
}

/// Whether CMake is to configure a tree, and so will store the paths of the compilers that it finds.
fn configures(args: &[OsString]) -> bool {
    let only_asks =
        args.iter().all(|arg| arg == "--version" || arg.as_encoded_bytes().starts_with(b"--help"));
    !only_asks && !has_any(args, &["-E", "-P", "--install"])
}
