//! What ramjob knows about build tools. Each has a folder, which implements [`Tool`]: it reads a call, and returns a
//! [`Plan`] that gives the tool's width, or the reason why ramjob has [`Declined`] to change it.

mod call;
mod cargo;
pub mod child;
pub mod cmake;
mod ctest;
pub mod early_stop;
mod flags;
pub mod gpu_commands;
pub mod listing;
mod look_ahead;
pub mod make;
mod meson;
pub mod ninja;
mod plan;
pub mod python;
pub mod time_limit;
mod tool;
pub mod unhooked;

pub use self::call::{BuildCall, CalledTool, WayIn};
pub use self::plan::{Plan, PoolPlan, Width};
use self::tool::{OtherTool, Tool};
use crate::context::BuildTool;

pub fn of(kind: BuildTool) -> &'static dyn Tool {
    match kind {
        BuildTool::Ninja => &ninja::Ninja,
        BuildTool::Make => &make::Make,
        BuildTool::Cmake => &cmake::Cmake,
        BuildTool::Meson => &meson::Meson,
        BuildTool::Cargo => &cargo::Cargo,
        BuildTool::Ctest => &ctest::Ctest,
        BuildTool::RattlerBuild => &OtherTool,
    }
}
