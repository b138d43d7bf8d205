//! Reading GPUs, and telling which processes use one.

mod amd;
mod checkpoint;
mod intel;
mod nvidia;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use self::checkpoint::GpuCheckpoint;
use self::nvidia::NvmlReader;
use super::process::ProcessId;
use crate::gpu::{Gpu, GpuVendor};

/// The variable by which a process finds libraries in unusual places.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// The kernel gives this inode number to the namespace of the host's processes.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Reads the GPUs of the first vendor that has any here: NVIDIA, AMD, Intel. A driver may take seconds to answer.
#[derive(Default)]
pub struct GpuReader {
    nvml: Option<NvmlReader>,
    /// The library path with which NVML has failed, and why.
    refusal: Option<(OsString, String)>,
}

impl GpuReader {
    /// The error says why there is no GPU.
    pub fn read(&mut self, library_path: &OsString) -> Result<Vec<Gpu>, String> {
        self.read_nvidia(library_path).or_else(|refusal| {
            [amd::read, intel::read].iter().map(|read| read()).find(|gpus| !gpus.is_empty()).ok_or(refusal)
        })
    }

    fn read_nvidia(&mut self, library_path: &OsString) -> Result<Vec<Gpu>, String> {
        // A reader that has worked may only have been killed, so it is replaced.
        if let Some(Ok(gpus)) = self.nvml.as_mut().map(NvmlReader::read) {
            return Ok(gpus);
        }
        self.nvml = None;
        if let Some((_, refusal)) = self.refusal.as_ref().filter(|(tried, _)| tried == library_path) {
            return Err(refusal.clone());
        }
        let first = NvmlReader::start(library_path).and_then(|nvml| self.nvml.insert(nvml).read());
        first.inspect_err(|refusal| self.refusal = Some((library_path.clone(), refusal.clone())))
    }
}

/// The start of the paths that a process opens to use a GPU, and one such path that always exists.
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

/// How many of this vendor's device files a process has open. It opens them before it takes any memory.
pub fn open_files(vendor: GpuVendor, pid: ProcessId) -> u32 {
    let files = fs::read_dir(pid.file("fd")).into_iter().flatten().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|it| it.to_str().is_some_and(|it| it.starts_with(device_files(vendor).0))).count() as u32
}

/// Whether the ids in a driver's lists are certainly this process's own, as they are outside a container.
pub fn lists_local_ids(vendor: GpuVendor) -> bool {
    vendor == GpuVendor::Intel || fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == HOST_NAMESPACE)
}

/// The paths of the files that a process has mapped, among other text.
pub fn loaded_libraries(pid: ProcessId) -> String {
    String::from_utf8_lossy(&fs::read(pid.file("maps")).unwrap_or_default()).into_owned()
}

/// The entries of `dir` whose names are `prefix` and a number, in the order of those numbers.
fn numbered(dir: &str, prefix: &str) -> Vec<(u32, std::path::PathBuf)> {
    let entry =
        |it: fs::DirEntry| Some((it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, it.path()));
    let mut entries: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().filter_map(entry).collect();
    entries.sort();
    entries
}
