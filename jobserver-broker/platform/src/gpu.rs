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
    /// What its vendor's variable calls it: a UUID, or its index where it has none.
    pub id: String,
    /// For a MIG instance, the UUID of its GPU, whose indices it has too.
    pub parent: Option<String>,
    pub model: String,
    /// Its place in the driver's order, and in CUDA's default one, which puts the fastest first.
    pub index: u32,
    pub index_by_speed: u32,
    /// Nothing where the driver does not say.
    pub total: Option<Bytes>,
    /// All that is not free, the driver's own share included.
    pub used: Bytes,
    /// Each process that uses it, with its share if the driver gives that. In a container these may be the
    /// host's ids.
    pub clients: Vec<(ProcessId, Option<Bytes>)>,
}

impl Gpu {
    /// The variables to set, or to remove, so that a command sees this GPU alone.
    pub fn variables(&self) -> Vec<(String, Option<String>)> {
        let (name, narrower) = match self.vendor {
            GpuVendor::Nvidia => (CUDA, &[][..]),
            GpuVendor::Amd => (ROCR, &[HIP, CUDA][..]),
            GpuVendor::Intel => (LEVEL_ZERO, &[][..]),
        };
        let removed = narrower.iter().map(|&name| (name.to_owned(), None));
        removed.chain([(name.to_owned(), Some(self.id.clone()))]).collect()
    }

    /// `GPU 0 (NVIDIA H100 80GB HBM3)`.
    pub fn name(&self) -> String {
        format!("GPU {} ({})", self.index, self.model)
    }
}

/// The variables by which a user has limited a command to some of the GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuFilter(BTreeMap<String, String>);

impl GpuFilter {
    pub fn inherited() -> Self {
        let names = [CUDA, CUDA_ORDER, ROCR, HIP, LEVEL_ZERO];
        Self(names.into_iter().filter_map(|name| Some((name.to_owned(), env::var(name).ok()?))).collect())
    }

    /// Those of `gpus`, which are of one vendor, that the command may use.
    pub fn apply<'g>(&self, gpus: &'g [Gpu]) -> Vec<&'g Gpu> {
        let by_bus = self.0.get(CUDA_ORDER).is_some_and(|order| order == "PCI_BUS_ID");
        let numbered =
            gpus.iter().map(|gpu| (if by_bus { gpu.index } else { gpu.index_by_speed }, gpu)).collect();
        match gpus.first().map(|gpu| gpu.vendor).unwrap_or_default() {
            GpuVendor::Nvidia => choose(numbered, self.0.get(CUDA)),
            // HIP numbers what ROCr has left.
            GpuVendor::Amd => {
                let left = (0..).zip(choose(numbered, self.0.get(ROCR))).collect();
                choose(left, self.0.get(HIP).or(self.0.get(CUDA)))
            }
            GpuVendor::Intel => choose(numbered, self.0.get(LEVEL_ZERO).filter(|mask| !mask.is_empty())),
        }
    }
}

/// The GPUs that a `list` names, by index or by the start of a UUID. An entry that names none ends the list.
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
