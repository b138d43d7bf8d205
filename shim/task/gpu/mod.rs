//! Tasks that may use a GPU: what they ask of the broker, and how a lack of GPU memory is recognised.

mod shortage;
pub mod worker;

use std::env;
use std::ffi::OsString;

use jobserver_broker::brokering::GpuSpec;
use jobserver_broker::model::RawPath;
use platform::gpus::{GpuFilter, LIBRARY_PATH};

pub use self::shortage::ShortageScan;
use crate::settings::Settings;

/// The GPU part of a request from this process. With `may_retry`, the task is run again if it runs out of GPU memory.
pub fn spec(settings: &Settings, may_retry: bool) -> GpuSpec {
    GpuSpec {
        limits: settings.gpu_limits(),
        filter: GpuFilter::inherited(),
        library_path: RawPath(library_path().into()),
        may_move: settings.gpu_pause,
        is_held_at_device: false,
        keeps_first_gpu: false,
        may_retry,
        is_in_a_worker: false,
        placed: None,
    }
}

/// Where this process would find the driver's libraries.
fn library_path() -> OsString {
    env::var_os(LIBRARY_PATH).unwrap_or_default()
}
