//! The two checks: that every architecture is there, and that nothing is stored raw.

use std::collections::BTreeSet;

use super::arch::WantedArch;
use super::inventory::{ImageClass, Inventory, Packing};
use super::scan::{Library, Scan};
use crate::console::{count, plain};

#[derive(Default)]
pub struct Checks {
    pub archs: Vec<WantedArch>,
    pub compressed: bool,
}

impl Checks {
    /// The listed architectures that a library lacks. One without any function lacks none.
    pub fn missing(&self, inventory: &Inventory) -> Vec<String> {
        let met =
            |wanted: &WantedArch| inventory.coverage.keys().any(|(arch, kind)| wanted.is_met_by(arch, *kind));
        let lacking = self.archs.iter().filter(|wanted| inventory.containers > 0 && !met(wanted));
        lacking.map(WantedArch::to_string).collect()
    }

    /// One line for each failure.
    pub fn failures(&self, scan: &Scan) -> Vec<String> {
        let mut failures = Vec::new();
        for Library { name, inventory } in &scan.libraries {
            let name = plain(name);
            let missing = self.missing(inventory);
            if !missing.is_empty() {
                let present: Vec<_> =
                    inventory.coverage.keys().map(|(arch, kind)| arch.spelt(*kind)).collect();
                failures.push(format!("{name} lacks {}; it has {}", missing.join(", "), present.join(", ")));
            }
            if self.compressed {
                failures.extend(raw_code(inventory).map(|raw| format!("{name} holds {raw}")));
            }
        }
        let asked = self.compressed || !self.archs.is_empty();
        let has_functions = scan.libraries.iter().any(|library| library.inventory.containers > 0);
        if asked && scan.unreadable.is_empty() {
            if scan.libraries.is_empty() {
                let searched: Vec<_> = scan.without_code.iter().map(|name| plain(name)).collect();
                let place =
                    if searched.is_empty() { "what --exclude leaves".into() } else { searched.join(", ") };
                failures.push(format!("no device code was found in {place}"));
            } else if !self.archs.is_empty() && !has_functions {
                failures.push("no device code was found, other than images without any function".into());
            }
        }
        failures
    }
}

pub fn is_raw(class: &ImageClass) -> bool {
    class.packing == Packing::Raw
}

/// A description of the code that could be compressed and is not, if there is any.
pub fn raw_code(inventory: &Inventory) -> Option<String> {
    let raw = inventory.total(is_raw);
    let targets: BTreeSet<_> =
        inventory.classes.keys().filter(|c| is_raw(c)).map(|c| (&c.arch, c.kind)).collect();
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

/// Kernels are far smaller than the amounts of memory that the rest of ramjob prints in MiB.
pub fn size(bytes: u64) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} B"),
    }
}
