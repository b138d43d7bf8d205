//! GPUs as their drivers describe them, and the variables that choose among them.

use std::collections::BTreeMap;
use std::env;

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::identity::ProcessId;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GpuVendor {
    #[default]
    Nvidia,
    Amd,
    Intel,
}

/// One GPU or MIG instance, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    pub vendor: GpuVendor,
    /// The GPU's name in `CUDA_VISIBLE_DEVICES` or its vendor's equivalent: a UUID, or the index if the GPU has no
    /// UUID.
    pub id: String,
    /// For a MIG instance, the UUID of the GPU that it is part of. An instance also has that GPU's two indices.
    pub parent: Option<String>,
    pub model: String,
    /// The GPU's place in the driver's order, which is that of the PCI bus. GPUs that may not be opened have none.
    pub index: u32,
    /// The GPU's place in CUDA's default order, which puts the fastest first.
    pub index_by_speed: u32,
    /// The size of the GPU's memory. `None` if the driver does not report it.
    pub total: Option<Bytes>,
    /// All memory that is not free, including the driver's own.
    pub used: Bytes,
    /// Each process that uses the GPU, with its memory there if the driver reports that. In a container, the driver
    /// may give the process ids of the host.
    pub clients: Vec<(ProcessId, Option<Bytes>)>,
    /// How many processes have a context, if the GPU is in exclusive-process mode and so allows only one.
    pub contexts: Option<u32>,
}

impl Gpu {
    /// The variables to set (`Some`) or to remove (`None`), so that a command sees only this GPU.
    pub fn variables(&self) -> Vec<(String, Option<String>)> {
        // For AMD, two more variables would choose among what the first has left, so they are removed.
        let (name, secondary) = match self.vendor {
            GpuVendor::Nvidia => (CUDA, &[][..]),
            GpuVendor::Amd => (ROCR, &[HIP, CUDA][..]),
            GpuVendor::Intel => (LEVEL_ZERO, &[][..]),
        };
        let removed = secondary.iter().map(|&name| (name.to_owned(), None));
        removed.chain([(name.to_owned(), Some(self.id.clone()))]).collect()
    }

    /// The name for messages, such as `GPU 0 (NVIDIA H100 80GB HBM3)`.
    pub fn name(&self) -> String {
        format!("GPU {} ({})", self.index, self.model)
    }
}

/// The variables by which a user has limited a command to some of the GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuFilter(BTreeMap<String, String>);

impl GpuFilter {
    /// Reads the filter from this process's environment.
    pub fn inherited() -> Self {
        Self::of(|name| env::var(name).ok())
    }

    /// Reads the filter from any environment.
    pub fn of(variable: impl Fn(&str) -> Option<String>) -> Self {
        let names = [CUDA, CUDA_ORDER, ROCR, HIP, LEVEL_ZERO];
        Self(names.into_iter().filter_map(|name| Some((name.to_owned(), variable(name)?))).collect())
    }

    /// The GPU that the command uses unless it chooses another.
    pub fn first<'g>(&self, gpus: &'g [Gpu]) -> Option<&'g Gpu> {
        let visible = self.apply(gpus).into_iter();
        let is_by_speed = self.0.keys().all(|name| name == CUDA_ORDER)
            && self.0.get(CUDA_ORDER).is_none_or(|order| order != "PCI_BUS_ID");
        visible.min_by_key(|gpu| if is_by_speed { gpu.index_by_speed } else { 0 })
    }

    /// The GPUs that the command may use. All of `gpus` must be of one vendor.
    pub fn apply<'g>(&self, gpus: &'g [Gpu]) -> Vec<&'g Gpu> {
        let by_bus = self.0.get(CUDA_ORDER).is_some_and(|order| order == "PCI_BUS_ID");
        let numbered =
            gpus.iter().map(|gpu| (if by_bus { gpu.index } else { gpu.index_by_speed }, gpu)).collect();
        match gpus.first().map(|gpu| gpu.vendor).unwrap_or_default() {
            GpuVendor::Nvidia => choose(numbered, self.0.get(CUDA)),
            // HIP's indices count only the GPUs that `ROCR_VISIBLE_DEVICES` has left visible.
            GpuVendor::Amd => {
                let left = (0..).zip(choose(numbered, self.0.get(ROCR))).collect();
                choose(left, self.0.get(HIP).or(self.0.get(CUDA)))
            }
            GpuVendor::Intel => choose(numbered, self.0.get(LEVEL_ZERO).filter(|mask| !mask.is_empty())),
        }
    }
}

/// The GPUs that the comma-separated `list` names, by index or by the start of a UUID. As in CUDA, an entry that
/// names no GPU ends the list. With no list, all GPUs are chosen.
fn choose<'g>(numbered: Vec<(u32, &'g Gpu)>, list: Option<&String>) -> Vec<&'g Gpu> {
    let Some(list) = list else { return numbered.into_iter().map(|(_, gpu)| gpu).collect() };
    let named = |entry: &str| {
        let has_name = |gpu: &Gpu| {
            entry.len() > "GPU-".len() && gpu.parent.iter().chain([&gpu.id]).any(|id| id.starts_with(entry))
        };
        let found = numbered.iter().filter(|(index, gpu)| entry.parse() == Ok(*index) || has_name(gpu));
        Some(found.map(|&(_, gpu)| gpu).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    list.split(',').map(str::trim).map_while(named).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visible(gpus: &[Gpu], variables: &[(&str, &str)]) -> String {
        let filter = GpuFilter(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        filter.apply(gpus).iter().map(|gpu| &gpu.id[4..5]).collect()
    }

    #[test]
    fn cudas_list_takes_indices_prefixes_and_mig_instances() {
        let gpu = |id: &str, parent: Option<&str>, index, index_by_speed| Gpu {
            id: id.into(),
            parent: parent.map(String::from),
            index,
            index_by_speed,
            ..Gpu::default()
        };
        let split = Some("GPU-z9");
        let gpus = [
            gpu("GPU-a1", None, 0, 1),
            gpu("GPU-b2", None, 1, 0),
            gpu("MIG-c3", split, 2, 2),
            gpu("MIG-d4", split, 2, 2),
        ];
        assert_eq!(visible(&gpus, &[]), "abcd");
        for (list, expected) in [
            ("", ""),
            ("-1", ""),
            ("0", "b"),
            ("1, 0", "ab"),
            ("0,7,1", "b"),
            ("2", "cd"),
            ("GPU-a", "a"),
            ("GPU-z,MIG-x,0", "cd"),
            ("MIG-d4", "d"),
            ("GPU-", ""),
        ] {
            assert_eq!(visible(&gpus, &[(CUDA, list)]), expected, "{list}");
        }
        assert_eq!(visible(&gpus, &[(CUDA, "0"), (CUDA_ORDER, "PCI_BUS_ID")]), "a");
    }

    #[test]
    fn hip_chooses_among_those_that_rocr_has_left() {
        let gpu = |(index, id): (u32, &str)| Gpu {
            vendor: GpuVendor::Amd,
            id: id.into(),
            index,
            index_by_speed: index,
            ..Gpu::default()
        };
        let gpus: Vec<_> = (0..).zip(["GPU-a", "GPU-b", "GPU-c"]).map(gpu).collect();
        assert_eq!(visible(&gpus, &[(ROCR, "2,GPU-b"), (HIP, "1"), (CUDA, "0")]), "b");
        assert_eq!(visible(&gpus, &[(CUDA, "2")]), "c");
    }
}
