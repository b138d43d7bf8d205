//! What ramjob knows about build tools.
//!
//! Each tool has a folder that implements [`Tool`]. The folder reads a call, and returns a [`Plan`]: the real
//! tool's command, with the [`Width`] that ramjob has chosen or the reason for leaving the width alone.
//! `run::execute` carries the plan out. The tools' names are in `context::BuildTool`.

mod call;
mod cargo;
mod chains;
pub mod child;
pub mod cmake;
mod ctest;
pub mod early_stop;
mod flags;
pub mod listing;
mod look_ahead;
pub mod make;
mod meson;
pub mod ninja;
mod plan;
pub mod python;
mod test_limit;
pub mod time_limit;
mod tool;
pub mod unhooked;
pub mod visible_shims;

pub use self::call::{BuildCall, CalledTool, WayIn};
pub use self::plan::{JobserverPlan, Plan, Width};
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
