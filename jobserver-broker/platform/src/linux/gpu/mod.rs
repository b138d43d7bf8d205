//! Reading GPUs, and telling which processes use one. Nothing here needs CUDA or ROCm, to build or to start.

mod amd;
mod checkpoint;
mod intel;
mod nvidia;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use self::checkpoint::GpuCheckpoint;
use self::nvidia::{NvmlFailure, NvmlReader};
use crate::gpu::{Gpu, GpuVendor};
use crate::identity::ProcessId;

/// The variable that lists extra directories in which a process looks for shared libraries.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// The fixed inode number of the host's PID namespace.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Reads the GPUs of the first vendor that has any here: NVIDIA, AMD, Intel. A driver may take seconds to answer.
#[derive(Default)]
pub struct GpuReader {
    nvml: Option<NvmlReader>,
    /// The library path with which NVML has failed, and why. NVML is not tried again with the same path.
    failure: Option<(OsString, NvmlFailure)>,
}

impl GpuReader {
    /// Reads every GPU. `library_path` is the value of [`LIBRARY_PATH`] with which to look for a driver's library.
    /// The error is a sentence for the user about why there is no GPU.
    pub fn read(&mut self, library_path: &OsString) -> Result<Vec<Gpu>, String> {
        self.read_nvidia(library_path).or_else(|failure| {
            [amd::read, intel::read]
                .iter()
                .map(|read| read())
                .find(|gpus| !gpus.is_empty())
                .ok_or_else(|| failure.to_string())
        })
    }

    fn read_nvidia(&mut self, library_path: &OsString) -> Result<Vec<Gpu>, NvmlFailure> {
        // If a reader that has worked now fails, it may only have been killed, so a new one is started.
        if let Some(Ok(gpus)) = self.nvml.as_mut().map(NvmlReader::read) {
            return Ok(gpus);
        }
        self.nvml = None;
        if let Some((_, failure)) = self.failure.as_ref().filter(|(tried, _)| tried == library_path) {
            return Err(failure.clone());
        }
        let first = NvmlReader::start(library_path).and_then(|nvml| self.nvml.insert(nvml).read());
        first.inspect_err(|failure| {
            log::debug!("NVIDIA's GPUs are not read: {failure}");
            self.failure = Some((library_path.clone(), failure.clone()));
        })
    }
}

/// The prefix of the device files that a process opens to use a GPU, and one path that exists if the driver has
/// such files.
fn device_files(vendor: GpuVendor) -> (&'static str, &'static str) {
    match vendor {
        GpuVendor::Nvidia => ("/dev/nvidia", "/dev/nvidiactl"),
        GpuVendor::Amd => ("/dev/kfd", "/dev/kfd"),
        GpuVendor::Intel => ("/dev/dri/", "/dev/dri"),
    }
}

/// Whether [`open_files`] shows when a process begins to use this vendor's GPUs. Under WSL it does not.
pub fn shows_opening(vendor: GpuVendor) -> bool {
    Path::new(device_files(vendor).1).exists()
}

/// How many of this vendor's device files a process has open. A process opens them well before it allocates GPU
/// memory, so there is time to pause it if the GPU has no room.
pub fn open_files(vendor: GpuVendor, pid: ProcessId) -> u32 {
    let targets = pid.list("fd").filter_map(|file| fs::read_link(file.path()).ok());
    targets
        .filter(|target| target.to_str().is_some_and(|path| path.starts_with(device_files(vendor).0)))
        .count() as u32
}

/// Whether the driver's process ids are certainly those of this PID namespace. NVIDIA's and AMD's drivers may give
/// the host's ids, so for them this is known only outside a container.
pub fn lists_local_ids(vendor: GpuVendor) -> bool {
    vendor == GpuVendor::Intel
        || fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == HOST_NAMESPACE)
}

/// The text of `/proc/PID/maps`, in which the names of a process's libraries can be searched for.
pub fn loaded_libraries(pid: ProcessId) -> String {
    String::from_utf8_lossy(&fs::read(pid.file("maps")).unwrap_or_default()).into_owned()
}

/// The entries of `dir` whose names are `prefix` and a number, in the order of those numbers.
fn numbered(dir: impl AsRef<Path>, prefix: &str) -> Vec<(u32, std::path::PathBuf)> {
    let entry = |file: fs::DirEntry| {
        Some((file.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, file.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().filter_map(entry).collect();
    entries.sort();
    entries
}
