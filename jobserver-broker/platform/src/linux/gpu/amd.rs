//! AMD's GPUs, from the files of the amdgpu driver and of KFD, its part for computing.

use std::path::Path;

use super::numbered;
use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::linux::kernel_file::{KernelFile, field};
use crate::linux::process::ProcessId;

pub fn read() -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for (_, node) in numbered("/sys/class/kfd/kfd/topology/nodes", "") {
        gpus.extend(read_node(&node, gpus.len() as u32));
    }
    gpus
}

/// Nothing for a processor, and for a GPU that this container has not been given. ROCm counts neither.
fn read_node(node: &Path, index: u32) -> Option<Gpu> {
    let key = KernelFile::open(node.join("gpu_id")).number().filter(|&key| key != 0)?;
    let property = |name| KernelFile::open(node.join("properties")).read(|text| field(text, name));
    let name = format!("renderD{}", property("drm_render_minor")?);
    Path::new("/dev/dri").join(&name).exists().then_some(())?;
    let file = |file| KernelFile::open(Path::new("/sys/class/drm").join(&name).join("device").join(file));
    let model = file("product_name").read(|text| Some(text.trim().to_owned()).filter(|it| !it.is_empty()));
    let uuid = property("unique_id").filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}"));
    let client = |(pid, dir): (u32, std::path::PathBuf)| {
        let bytes = KernelFile::open(dir.join(format!("vram_{key}"))).number().filter(|&bytes| bytes > 0)?;
        Some((ProcessId(pid as i32), Some(Bytes(bytes))))
    };
    Some(Gpu {
        vendor: GpuVendor::Amd,
        id: uuid.unwrap_or_else(|| index.to_string()),
        parent: None,
        model: model.unwrap_or_else(|| "AMD".into()),
        index,
        index_by_speed: index,
        total: Some(Bytes(file("mem_info_vram_total").number()?)),
        used: Bytes(file("mem_info_vram_used").number()?),
        clients: numbered("/sys/class/kfd/kfd/proc", "").into_iter().filter_map(client).collect(),
    })
}
