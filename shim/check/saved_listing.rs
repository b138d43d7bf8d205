//! Reading back what `ramjob check --json` has printed, so that a baseline does not need the earlier release's files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::arch::WantedArch;
use super::inventory::CodeContainer;
use super::loss::{self, EarlierCode, EarlierPart};
use super::scan::Library;

/// The version of the JSON that `check` prints, and the newest that it reads.
pub const JSON_VERSION: u32 = 1;
const LARGEST_LISTING: u64 = 64 << 20;

#[derive(Deserialize)]
struct Listing {
    version: u32,
    #[serde(default)]
    unreadable: Vec<serde_json::Value>,
    files: Vec<ListedLibrary>,
}

/// One entry of `files`. The optional fields are absent from the listings of earlier releases.
#[derive(Deserialize)]
pub struct ListedLibrary {
    pub path: String,
    pub archs: Vec<String>,
    pub vendored: Option<bool>,
    #[serde(default)]
    containers: u64,
    #[serde(default)]
    partial: Vec<ListedCoverage>,
    #[serde(default)]
    parts: Vec<ListedPart>,
    #[serde(default)]
    link_inputs: Vec<ListedPart>,
}

#[derive(Deserialize)]
struct ListedCoverage {
    arch: String,
    containers: u64,
}

/// One container. Each field is a list in one string, with spaces between the items, which keeps the listing of a
/// large library short.
#[derive(Serialize, Deserialize)]
pub struct ListedPart {
    archs: String,
    kernels: String,
}

impl ListedPart {
    pub fn all_of(containers: &[CodeContainer]) -> Vec<Self> {
        let listed = |part: &CodeContainer| Self {
            archs: Vec::from_iter(part.targets.iter().map(|(arch, kind)| arch.spelt(*kind))).join(" "),
            kernels: Vec::from_iter(loss::sample(part).iter().map(|digest| format!("{digest:x}"))).join(" "),
        };
        containers.iter().map(listed).collect()
    }

    fn read_all(parts: &[Self], dropped: &[WantedArch]) -> Result<Vec<EarlierPart>> {
        parts.iter().map(|part| part.read(dropped)).collect()
    }

    fn read(&self, dropped: &[WantedArch]) -> Result<EarlierPart> {
        let archs = self.archs.split_whitespace().filter_map(|name| kept(name, dropped).transpose());
        let kernels = self.kernels.split_whitespace().map(|digest| u64::from_str_radix(digest, 16));
        let kernels = kernels.collect::<Result<_, _>>().context("the digest of a kernel is damaged")?;
        Ok(EarlierPart { archs: archs.collect::<Result<_>>()?, kernels })
    }
}

impl ListedLibrary {
    pub fn of(Library { name, inventory, is_vendored }: &Library) -> Self {
        let partial = inventory
            .partial()
            .map(|(arch, kind, containers)| ListedCoverage { arch: arch.spelt(kind), containers });
        Self {
            path: name.clone(),
            archs: inventory.archs(),
            vendored: Some(*is_vendored),
            containers: inventory.containers,
            partial: partial.collect(),
            parts: ListedPart::all_of(&inventory.parts),
            link_inputs: ListedPart::all_of(&inventory.link_inputs),
        }
    }

    /// The library's code, without the architectures that may be `dropped`.
    pub fn code(&self, dropped: &[WantedArch]) -> Result<EarlierCode> {
        let parts = ListedPart::read_all(&self.parts, dropped)?;
        let mut code = EarlierCode { containers: self.containers, archs: Vec::new(), parts };
        for name in &self.archs {
            let partial = self.partial.iter().find(|coverage| coverage.arch == *name);
            let containers = partial.map_or(self.containers, |coverage| coverage.containers);
            code.archs.extend(kept(name, dropped)?.map(|arch| (arch, containers)));
        }
        Ok(code)
    }

    /// The inputs of the library's device link, without the architectures that may be `dropped`.
    pub fn link_inputs(&self, dropped: &[WantedArch]) -> Result<EarlierCode> {
        ListedPart::read_all(&self.link_inputs, dropped).map(EarlierCode::of_parts)
    }
}

/// The architecture `name`, or `None` if it is among those that may be `dropped`.
fn kept(name: &str, dropped: &[WantedArch]) -> Result<Option<WantedArch>> {
    WantedArch::listed(name).map(|arch| Some(arch).filter(|arch| !dropped.contains(arch)))
}

/// The libraries in the listing at `path`.
pub fn read(path: &Path) -> Result<Vec<ListedLibrary>> {
    ensure!(
        fs::metadata(path)?.len() <= LARGEST_LISTING,
        "it is no built file, and over 64 MiB for a listing"
    );
    // A byte-order mark overrides UTF-8 here. Windows PowerShell redirects output as UTF-16.
    let text = encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned();
    let listing: Listing = serde_json::from_str(&text)
        .context("it is neither a built file nor what `ramjob check --json` prints")?;
    let version = listing.version;
    ensure!(
        version <= JSON_VERSION,
        "it has version {version}, and this ramjob reads {JSON_VERSION}; upgrade ramjob"
    );
    ensure!(listing.unreadable.is_empty(), "it lists files that could not be read, so it is not whole");
    Ok(listing.files)
}
