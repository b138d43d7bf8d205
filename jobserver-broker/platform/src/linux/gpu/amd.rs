//! AMD's GPUs, read from the files of the amdgpu driver and of KFD, its compute interface. This has been tested
//! only with stand-in files.

use std::path::Path;

use super::numbered;
use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::identity::ProcessId;
use crate::linux::kernel_file::{KernelFile, field};

pub fn read() -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for (_, node) in numbered("/sys/class/kfd/kfd/topology/nodes", "") {
        gpus.extend(read_node(&node, gpus.len() as u32));
    }
    gpus
}

/// Reads one node of KFD's topology. `None` for a CPU, and for a GPU that this container has not been given. ROCm
/// leaves both out of its numbering too.
fn read_node(node: &Path, index: u32) -> Option<Gpu> {
    let key = KernelFile::open(node.join("gpu_id")).number().filter(|&key| key != 0)?;
    let property = |name| KernelFile::open(node.join("properties")).read(|text| field(text, name));
    let name = format!("renderD{}", property("drm_render_minor")?);
    if !Path::new("/dev/dri").join(&name).exists() {
        return None;
    }
    let device = Path::new("/sys/class/drm").join(&name).join("device");
    let size =
        |file| KernelFile::open_or_log(&device.join(file), "an AMD GPU is left out").number().map(Bytes);
    let model = KernelFile::open(device.join("product_name"))
        .read(|text| Some(text.trim().to_owned()).filter(|model| !model.is_empty()));
    let uuid = property("unique_id").filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}"));
    let client = |(pid, dir): (u32, std::path::PathBuf)| {
        let bytes = KernelFile::open(dir.join(format!("vram_{key}"))).number().filter(|&bytes| bytes > 0)?;
        Some((ProcessId(pid as i32), Some(Bytes(bytes))))
    };
    // On an APU, VRAM is only the part of the host's memory that the firmware has set aside. If the GTT pool is
    // larger, ROCm allocates from that, and KFD gives its size.
    let (vram, banks) = (size("mem_info_vram_total")?, size_of_banks(node));
    let used = size(if banks > vram { "mem_info_gtt_used" } else { "mem_info_vram_used" })?;
    Some(Gpu {
        vendor: GpuVendor::Amd,
        id: uuid.unwrap_or_else(|| index.to_string()),
        parent: None,
        model: model.unwrap_or_else(|| "AMD".into()),
        index,
        index_by_speed: index,
        total: Some(vram.max(banks)),
        used,
        contexts: None,
        clients: numbered("/sys/class/kfd/kfd/proc", "").into_iter().filter_map(client).collect(),
    })
}

/// The memory that KFD says a node can allocate.
fn size_of_banks(node: &Path) -> Bytes {
    const FRAME_BUFFER_HEAPS: [u64; 2] = [1, 2];
    let size = |text: &str| {
        field(text, "heap_type").filter(|heap| FRAME_BUFFER_HEAPS.contains(heap))?;
        field(text, "size_in_bytes").map(Bytes)
    };
    let banks = numbered(node.join("mem_banks"), "").into_iter();
    banks.filter_map(|(_, bank)| KernelFile::open(bank.join("properties")).read(size)).sum()
}
