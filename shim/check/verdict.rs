//! The checks: that every architecture is there, that each GPU can run the code, and that nothing is stored raw.
//!
//! For `--arch` and `--runs-on`, a library passes if any of its containers does, since it is normal for some
//! kernels to be built for one architecture alone. Only `--baseline` fails on a part of a library.

use std::collections::BTreeSet;

use super::arch::WantedArch;
use super::baseline::EarlierRelease;
use super::gpu::GpuModel;
use super::inventory::{ImageClass, Inventory, Packing};
use super::scan::{Library, Scan};
use crate::console::{count, plain, some};

/// What the flags of `ramjob check` ask for.
pub struct Checks {
    pub archs: Vec<WantedArch>,
    pub gpus: Vec<GpuModel>,
    pub baseline: Option<EarlierRelease>,
    pub compressed: bool,
}

impl Checks {
    /// The architectures of `--arch` that a library lacks. A library without any function lacks none.
    pub fn missing(&self, inventory: &Inventory) -> Vec<String> {
        let lacking = self.archs.iter().filter(|wanted| inventory.containers > 0 && !inventory.meets(wanted));
        lacking.map(WantedArch::to_string).collect()
    }

    /// One message for each failure.
    pub fn failures(&self, scan: &Scan) -> Vec<String> {
        let mut failures: Vec<_> = scan.own_libraries().flat_map(|library| self.faults_of(library)).collect();
        // A file that could not be read may contain the code that seems to be absent.
        if scan.unreadable.is_empty() {
            failures.extend(self.baseline.iter().flat_map(|baseline| baseline.losses(scan)));
            failures.extend(self.absences(scan));
        }
        failures
    }

    fn faults_of(&self, Library { name, inventory, .. }: &Library) -> Vec<String> {
        let (name, present, mut faults) = (plain(name), inventory.archs().join(", "), Vec::new());
        let missing = self.missing(inventory);
        if !missing.is_empty() {
            faults.push(format!("{name} lacks {}; it has {present}", missing.join(", ")));
        }
        let is_unserved = |gpu: &&GpuModel| {
            inventory.containers > 0 && !inventory.parts.iter().any(|part| part.runs_on(gpu))
        };
        let unserved: Vec<_> = self.gpus.iter().filter(is_unserved).map(GpuModel::to_string).collect();
        if !unserved.is_empty() {
            faults.push(format!("{name} does not run on {}; it has {present}", unserved.join(", ")));
        }
        let raw = raw_code(inventory).filter(|_| self.compressed);
        faults.extend(raw.map(|raw| format!("{name} contains {raw}")));
        faults
    }

    /// The failures for finding no device code to judge, in one package or in all that was read. A wheel without
    /// device code of its own fails every check, since its build may have fallen back to the CPU.
    fn absences(&self, scan: &Scan) -> Vec<String> {
        let needs_functions = !self.archs.is_empty() || !self.gpus.is_empty() || self.baseline.is_some();
        if !needs_functions && !self.compressed {
            return Vec::new();
        }
        if scan.libraries.is_empty() {
            let searched: Vec<_> = scan.without_code.iter().map(|name| plain(name)).collect();
            let place =
                if searched.is_empty() { "what --exclude leaves".into() } else { searched.join(", ") };
            return vec![format!("no device code was found in {place}")];
        }
        let absence = |package: Option<&str>| {
            let found =
                scan.libraries.iter().filter(|library| package.is_none() || library.package() == package);
            let (vendored, own): (Vec<_>, Vec<_>) = found.partition(|library| library.is_vendored);
            let remark = if own.iter().any(|library| library.inventory.containers > 0 || !needs_functions) {
                return None;
            } else if !vendored.is_empty() {
                let names = some(vendored.iter().map(|library| super::package::file_name(&library.name)));
                format!(", other than in the vendored {names}; if that is its own, name it in --own")
            } else if !own.is_empty() {
                ", other than images without any function".into()
            } else {
                "; if it needs none, --exclude it".into()
            };
            let place = package.map(|name| format!(" in {}", plain(name))).unwrap_or_default();
            Some(format!("no device code was found{place}{remark}"))
        };
        let of_packages: Vec<_> = scan.packages.iter().filter_map(|name| absence(Some(name))).collect();
        if of_packages.is_empty() { absence(None).into_iter().collect() } else { of_packages }
    }
}

pub fn is_raw(class: &ImageClass) -> bool {
    class.packing == Packing::Raw
}

/// Describes the code that could be compressed and is not. `None` if there is no such code.
pub fn raw_code(inventory: &Inventory) -> Option<String> {
    let raw = inventory.total(is_raw);
    let targets: BTreeSet<_> = inventory
        .classes
        .keys()
        .filter(|class| is_raw(class))
        .map(|class| (&class.arch, class.kind))
        .collect();
    let targets: Vec<_> = targets.into_iter().map(|(arch, kind)| arch.spelt(kind)).collect();
    (raw.images > 0).then(|| {
        format!(
            "raw device code: {}, {}, for {}",
            count(raw.images as usize, "image"),
            size(raw.stored),
            targets.join(", ")
        )
    })
}

/// Formats a size in bytes, KiB, MiB or GiB. Kernels are far smaller than the memory that the rest of ramjob
/// prints.
pub fn size(bytes: u64) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} B"),
    }
}
