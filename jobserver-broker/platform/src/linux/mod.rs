//! The interface on Linux, where most facts are files in /proc and /sys.

pub mod cgroup;
pub mod contain;
pub mod events;
pub mod exit;
pub mod files;
pub mod ipc;
mod kernel_file;
pub mod limits;
pub mod monitor;
pub mod process;
pub mod sampler;
mod slurm;
pub mod sys;
pub mod system;
pub mod systemd;
pub mod terminal;
pub mod tokens;
