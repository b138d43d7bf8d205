//! Printing what a scan has found, as text and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::inventory::{CodeContainer, CodeShare, ImageRole, Inventory};
use super::saved_listing::{JSON_VERSION, ListedPart};
use super::scan::{Library, Scan};
use super::verdict::{Checks, is_raw, size};
use crate::console::{count, plain, table};

pub fn text(scan: &Scan, checks: &Checks, out: &mut impl Write) -> io::Result<()> {
    for Library { name, inventory, is_vendored } in &scan.libraries {
        let total = inventory.total(|_| true);
        let (images, stored, unpacked) =
            (count(total.images as usize, "image"), size(total.stored), size(total.unpacked));
        let mark = if *is_vendored { " (vendored)" } else { "" };
        writeln!(out, "{}{mark}: {images}, {stored} stored, {unpacked} unpacked", plain(name))?;
        out.write_all(class_table(inventory).as_bytes())?;
        let partial: Vec<_> = inventory
            .partial()
            .map(|(arch, kind, count)| format!("{} in {count}", arch.spelt(kind)))
            .collect();
        if !partial.is_empty() {
            writeln!(
                out,
                "  partial coverage of {} containers: {}",
                inventory.containers,
                partial.join(", ")
            )?;
        }
        if inventory.containers == 0 {
            continue;
        }
        for arch in &checks.archs {
            writeln!(out, "  {arch} is in {}", amount(inventory, |part| part.meets(arch)))?;
        }
        for gpu in &checks.gpus {
            writeln!(out, "  {gpu} runs {}", amount(inventory, |part| part.runs_on(gpu)))?;
        }
    }
    scan.without_code.iter().try_for_each(|name| writeln!(out, "{}: no device code", plain(name)))
}

/// Says how much of a library's code is in the `wanted` containers. Where a device link hides that only some of its
/// inputs are wanted, it says that instead of a percentage.
fn amount(inventory: &Inventory, wanted: impl Fn(&CodeContainer) -> bool) -> String {
    let CodeShare { containers, percent } = inventory.share(&wanted);
    let (inputs, having) =
        (&inventory.link_inputs, inventory.link_inputs.iter().filter(|input| wanted(input)).count());
    let share = if containers > 0 && (1..inputs.len()).contains(&having) {
        format!("but only {having} of {}", count(inputs.len(), "device-linked file"))
    } else {
        format!("{percent}% of the code")
    };
    format!("{containers} of {}, {share}", count(inventory.containers as usize, "container"))
}

fn class_table(inventory: &Inventory) -> String {
    let mut rows =
        vec![["arch", "kind", "compression", "images", "stored", "unpacked", ""].map(String::from)];
    rows.extend(inventory.classes.iter().map(|(class, tally)| {
        let note = match class.role {
            ImageRole::Code => "",
            ImageRole::Empty => "(no functions)",
            ImageRole::LinkInput => "(input of the device link)",
        };
        [
            class.arch.spelt(class.kind),
            class.kind.name().into(),
            class.packing.name().into(),
            tally.images.to_string(),
            size(tally.stored),
            size(tally.unpacked),
            note.into(),
        ]
    }));
    table(&rows, &[3, 4, 5])
}

/// The output of `--json`. Its fields are documented, and `saved_listing.rs` reads some of them back.
pub fn json(scan: &Scan, checks: &Checks, failures: &[String]) -> Value {
    let unreadable =
        scan.unreadable.iter().map(|file| json!({"path": file.name, "error": format!("{:#}", file.error)}));
    json!({
        "version": JSON_VERSION,
        "ok": failures.is_empty() && scan.unreadable.is_empty(),
        "failures": failures,
        "unreadable": unreadable.collect::<Value>(),
        "without_device_code": scan.without_code,
        "files": scan.libraries.iter().map(|library| file(library, checks)).collect::<Value>(),
    })
}

fn file(library: &Library, checks: &Checks) -> Value {
    let Library { name, inventory, is_vendored } = library;
    let runs = checks.gpus.iter().map(|gpu| {
        let CodeShare { containers, percent } = inventory.share(|part| part.runs_on(gpu));
        json!({"gpu": gpu.to_string(), "containers": containers, "percent": percent})
    });
    let built_for = checks.archs.iter().map(|arch| {
        let CodeShare { containers, percent } = inventory.share(|part| part.meets(arch));
        json!({"arch": arch.to_string(), "containers": containers, "percent": percent})
    });
    let code = inventory.classes.iter().map(|(class, tally)| {
        json!({
            "arch": class.arch.spelt(class.kind),
            "kind": class.kind.name(),
            "compression": class.packing.name(),
            "role": class.role,
            "images": tally.images,
            "stored_bytes": tally.stored,
            "unpacked_bytes": tally.unpacked,
        })
    });
    let partial =
        inventory.partial().map(|(arch, kind, count)| json!({"arch": arch.spelt(kind), "containers": count}));
    let total = inventory.total(|_| true);
    json!({
        "path": name,
        "package": library.package(),
        "vendored": is_vendored,
        "archs": inventory.archs(),
        "runs_on": runs.collect::<Value>(),
        "built_for": built_for.collect::<Value>(),
        "missing": checks.missing(inventory),
        "containers": inventory.containers,
        "partial": partial.collect::<Value>(),
        "parts": ListedPart::all_of(&inventory.parts),
        "link_inputs": ListedPart::all_of(&inventory.link_inputs),
        "raw_images": inventory.total(is_raw).images,
        "stored_bytes": total.stored,
        "unpacked_bytes": total.unpacked,
        "code": code.collect::<Value>(),
    })
}
