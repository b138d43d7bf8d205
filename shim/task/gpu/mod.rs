//! Tasks that may use a GPU: what they ask of the broker, and how a lack of GPU memory is recognised.

mod shortage;
pub mod worker;

use std::env;
use std::ffi::OsString;

use jobserver_broker::brokering::GpuSpec;
use jobserver_broker::model::{FrameworkSwitches, RawPath};
use platform::gpus::{GpuFilter, LIBRARY_PATH};

pub use self::shortage::{ShortageScan, may_open_a_report};
use crate::settings::Settings;

/// The GPU part of a request from this process. With `may_retry`, the task is run again if it runs out of GPU memory.
pub fn spec(settings: &Settings, may_retry: bool) -> GpuSpec {
    GpuSpec {
        limits: settings.gpu_limits(),
        filter: GpuFilter::inherited(),
        library_path: RawPath(library_path().into()),
        may_move: settings.gpu_pause,
        switches: switches(),
        is_held_at_device: false,
        is_in_a_pool: false,
        keeps_first_gpu: false,
        may_retry,
        is_in_a_worker: false,
        may_keep_memory: false,
        placed: None,
    }
}

/// The frameworks' switches that this process's environment leaves to `--gpu`.
pub fn switches() -> FrameworkSwitches {
    FrameworkSwitches::left_open(|name| env::var_os(name).is_some())
}

/// Where this process would find the driver's libraries.
fn library_path() -> OsString {
    env::var_os(LIBRARY_PATH).unwrap_or_default()
}
