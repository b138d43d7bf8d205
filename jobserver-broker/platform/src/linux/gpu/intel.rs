//! Intel's GPUs under the xe driver, which tells each process's share in the `fdinfo` of its open device files.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::numbered;
use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::linux::kernel_file::{KernelFile, field};
use crate::linux::process::ProcessId;
use crate::paths::name_of;

/// Only some kernels have one of these.
const SIZE_FILES: [&str; 2] = ["tile0/physical_vram_size_bytes", "tile0/memory/physical_vram_size_bytes"];

pub fn read() -> Vec<Gpu> {
    let (mut gpus, mut addresses) = (Vec::new(), Vec::new());
    for (_, card) in numbered("/sys/class/drm", "card") {
        let device = card.join("device");
        let target = |link: &Path| fs::read_link(link).map(|it| name_of(&it).to_owned()).unwrap_or_default();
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
    // A client's file may be open several times, and in several processes.
    let mut counted = HashSet::new();
    for pid in ProcessId::all() {
        for (address, client, bytes) in clients_of(pid) {
            let at = addresses.iter().position(|it| *it == address);
            if let Some(gpu) = at.filter(|_| counted.insert((address, client))).map(|at| &mut gpus[at]) {
                gpu.used += bytes;
                gpu.clients.push((pid, Some(bytes)));
            }
        }
    }
    gpus
}

/// The PCI address, the client's number and the memory of each device file that a process has open.
fn clients_of(pid: ProcessId) -> impl Iterator<Item = (String, u64, Bytes)> {
    let files = fs::read_dir(pid.file("fd")).into_iter().flatten().flatten();
    files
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
