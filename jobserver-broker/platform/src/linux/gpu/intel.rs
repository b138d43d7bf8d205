//! Intel's GPUs under the xe driver, which reports each process's memory in the `fdinfo` of its open device files.
//! This has been tested only with stand-in files.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::numbered;
use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::identity::ProcessId;
use crate::linux::kernel_file::{KernelFile, field};
use crate::paths::name_of;

/// The files that may give a GPU's size. Most kernels have neither, and the user must then set `RAMJOB_GPU_BUDGET`.
const SIZE_FILES: [&str; 2] = ["tile0/physical_vram_size_bytes", "tile0/memory/physical_vram_size_bytes"];

pub fn read() -> Vec<Gpu> {
    let (mut gpus, mut addresses) = (Vec::new(), Vec::new());
    for (_, card) in numbered("/sys/class/drm", "card") {
        let device = card.join("device");
        let target =
            |link: &Path| fs::read_link(link).map(|path| name_of(&path).to_owned()).unwrap_or_default();
        if target(&device.join("driver")) == "xe" {
            let index = gpus.len() as u32;
            let total =
                SIZE_FILES.iter().find_map(|name| KernelFile::open(device.join(name)).number()).map(Bytes);
            let (vendor, id, model) = (GpuVendor::Intel, index.to_string(), "Intel".into());
            gpus.push(Gpu { vendor, id, model, index, index_by_speed: index, total, ..Gpu::default() });
            addresses.push(target(&device));
        }
    }
    if gpus.is_empty() {
        return gpus;
    }
    // One DRM client may be open under several descriptors and in several processes, and is counted once.
    let mut counted = HashSet::new();
    for pid in ProcessId::all() {
        for (address, client, bytes) in clients_of(pid) {
            let at = addresses.iter().position(|known| *known == address);
            if let Some(gpu) = at.filter(|_| counted.insert((address, client))).map(|at| &mut gpus[at]) {
                gpu.used += bytes;
                gpu.clients.push((pid, Some(bytes)));
            }
        }
    }
    gpus
}

/// The PCI address, the DRM client id and the GPU memory of each device file that a process has open.
fn clients_of(pid: ProcessId) -> impl Iterator<Item = (String, u64, Bytes)> {
    pid.list("fd")
        .filter(|file| fs::read_link(file.path()).is_ok_and(|target| target.starts_with("/dev/dri")))
        .filter_map(move |file| {
            KernelFile::open(pid.file("fdinfo").join(file.file_name())).read(parse_client)
        })
}

fn parse_client(text: &str) -> Option<(String, u64, Bytes)> {
    let address = text.lines().find_map(|line| line.strip_prefix("drm-pdev:"))?.trim();
    let size = |line: &str| {
        let mut words = line.strip_prefix("drm-resident-vram")?.split_whitespace().skip(1);
        let count = words.next()?.parse().ok()?;
        Some(match words.next() {
            Some("KiB") => Bytes::kib(count),
            Some("MiB") => Bytes::mib(count),
            _ => Bytes(count),
        })
    };
    let bytes = Some(text.lines().filter_map(size).sum()).filter(|&bytes| bytes > Bytes::ZERO)?;
    Some((address.to_owned(), field(text, "drm-client-id")?, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_share_is_the_resident_memory_of_all_tiles() {
        let text = "pos:\t0\ndrm-driver:\txe\ndrm-client-id:\t3\ndrm-pdev:\t0000:03:00.0\ndrm-resident-system:\t9 MiB\n\
            drm-total-vram0:\t900 MiB\ndrm-resident-vram0:\t2 MiB\ndrm-resident-vram1:\t1024 KiB\ndrm-resident-vram2:\t5\n";
        assert_eq!(parse_client(text), Some(("0000:03:00.0".into(), 3, Bytes::mib(3) + Bytes(5))));
        assert_eq!(parse_client("pos:\t0\ndrm-pdev:\t0000:00:02.0\ndrm-client-id:\t4\n"), None);
    }
}
