//! `--baseline`: the architectures of an earlier release, and which of them a later one has lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::arch::WantedArch;
use super::inventory::CodeContainer;
use super::loss::{EarlierCode, EarlierPart};
use super::package::file_name;
use super::scan::{FileFormat, Library, Scan, open};
use super::span::Span;
use super::{loss, package};
use crate::console::{count, plain};
use crate::project::package::{normalise, without_version};

/// The version of the JSON that `check` prints, and so of the listings that it reads.
pub const JSON_VERSION: u32 = 1;
const LARGEST_LISTING: u64 = 64 << 20;

/// The libraries of each package, and under `None` those that are in no package.
pub struct EarlierRelease(BTreeMap<Option<String>, Vec<EarlierLibrary>>);

struct EarlierLibrary {
    name: String,
    code: EarlierCode,
    link_inputs: EarlierCode,
}

#[derive(Deserialize)]
struct Listing {
    version: u32,
    #[serde(default)]
    unreadable: Vec<serde_json::Value>,
    files: Vec<ListedLibrary>,
}

#[derive(Deserialize)]
struct ListedLibrary {
    path: String,
    archs: Vec<String>,
    vendored: Option<bool>,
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

/// One container. Each field is a list with spaces between, which keeps a large library's listing short.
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

    fn read(&self, dropped: &[WantedArch]) -> Result<EarlierPart> {
        let archs = self.archs.split_whitespace().filter_map(|name| kept(name, dropped).transpose());
        let kernels = self.kernels.split_whitespace().map(|digest| u64::from_str_radix(digest, 16));
        let kernels = kernels.collect::<Result<_, _>>().context("the digest of a kernel is damaged")?;
        Ok(EarlierPart { archs: archs.collect::<Result<_>>()?, kernels })
    }
}

impl ListedLibrary {
    fn of(Library { name, inventory, is_vendored }: &Library) -> Self {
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

    /// Leaves out the architectures that may be `dropped`.
    fn read(&self, dropped: &[WantedArch]) -> Result<EarlierLibrary> {
        let read = |parts: &[ListedPart]| parts.iter().map(|part| part.read(dropped)).collect::<Result<_>>();
        let mut code =
            EarlierCode { containers: self.containers, archs: Vec::new(), parts: read(&self.parts)? };
        for name in &self.archs {
            let partial = self.partial.iter().find(|coverage| coverage.arch == *name);
            let containers = partial.map_or(self.containers, |coverage| coverage.containers);
            code.archs.extend(kept(name, dropped)?.map(|arch| (arch, containers)));
        }
        let link_inputs = EarlierCode::of_parts(read(&self.link_inputs)?);
        Ok(EarlierLibrary { name: self.path.clone(), code, link_inputs })
    }
}

impl EarlierRelease {
    /// Each of `paths` is something that `check` reads, or what `check --json` printed. `scan` has read nothing
    /// yet. The architectures in `dropped` may be lost.
    pub fn read(paths: &[impl AsRef<Path>], mut scan: Scan, dropped: &[WantedArch]) -> Result<Self> {
        let mut listed = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let is_built =
                || Ok(FileFormat::of(&Span::of_file(&open(path)?)?.head(FileFormat::SIGNATURE)?).is_some());
            let place = || format!("--baseline {}", path.display());
            if path.is_dir() || Result::<_>::with_context(is_built(), place)? {
                scan.add(path);
            } else {
                let is_judged = |library: &ListedLibrary| {
                    let is_vendored = library.vendored.unwrap_or_else(|| package::is_vendored(&library.path));
                    !scan.excludes_member(&library.path) && (!is_vendored || scan.owns(&library.path))
                };
                listed.extend(read_listing(path).with_context(place)?.into_iter().filter(is_judged));
            }
        }
        if let Some(file) = scan.unreadable.first() {
            bail!("--baseline: cannot read {}: {:#}", file.name, file.error);
        }
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for library in
            scan.own_libraries().map(ListedLibrary::of).chain(listed).filter(|it| !it.archs.is_empty())
        {
            let earlier =
                library.read(dropped).with_context(|| format!("--baseline: {}", plain(&library.path)))?;
            packages.entry(package::split(&library.path).0.map(String::from)).or_default().push(earlier);
        }
        ensure!(!packages.is_empty(), "--baseline holds no device code of its own, so nothing could be lost");
        Ok(Self(packages))
    }

    /// One line for each library that has lost an architecture, and for each package that is gone.
    pub fn losses(&self, scan: &Scan) -> Vec<String> {
        let mut losses = Vec::new();
        for (earlier, libraries) in &self.0 {
            let successors = self.successors(earlier.as_deref(), scan);
            if successors.is_empty() {
                let name = plain(earlier.as_deref().unwrap_or(&libraries[0].name));
                losses.push(format!(
                    "{name} of the baseline has no successor here; if that is meant, --exclude it"
                ));
            }
            for successor in successors {
                let present: Vec<_> = scan.own_libraries().filter(|it| it.package() == successor).collect();
                losses.extend(
                    libraries.iter().filter_map(|library| library.loss(successor, libraries, &present)),
                );
            }
        }
        losses
    }

    /// The packages of the same name. Where there are several, as for several CUDA versions, those whose paths
    /// share the most words with the earlier one's.
    fn successors<'s>(&self, earlier: Option<&str>, scan: &'s Scan) -> Vec<Option<&'s str>> {
        let loose = scan.own_libraries().any(|it| it.package().is_none()) || scan.packages.is_empty();
        let all: Vec<_> =
            scan.packages.iter().map(|name| Some(&**name)).chain(loose.then_some(None)).collect();
        let project = |name: Option<&str>| name.map(|name| normalise(&without_version(file_name(name))));
        let namesakes: Vec<_> =
            all.iter().copied().filter(|name| project(*name) == project(earlier)).collect();
        let has_no_name = |name: &Option<&str>| name.is_none() || earlier.is_none();
        match namesakes.is_empty() {
            true if self.0.len() == 1 && all.len() == 1 => all,
            true => all.into_iter().filter(has_no_name).collect(),
            false => most_alike(namesakes, |name| name.unwrap_or_default(), earlier.unwrap_or_default()),
        }
    }
}

impl EarlierLibrary {
    /// The libraries of its name that are most like it. One that is more like a sibling is that sibling's.
    fn namesakes<'a>(&self, siblings: &[Self], present: &[&'a Library]) -> Vec<&'a Library> {
        let stem = |name| file_name(name).split('.').next();
        let fit = |earlier: &Self, library: &Library| likeness(&earlier.name, &library.name);
        let rivals: Vec<_> =
            siblings.iter().filter(|sibling| stem(&sibling.name) == stem(&self.name)).collect();
        let mut namesakes = present.to_vec();
        namesakes.retain(|library| {
            file_name(&library.name).split('.').next() == stem(&self.name)
                && rivals.iter().all(|rival| fit(rival, library) <= fit(self, library))
        });
        let best = namesakes.iter().map(|library| fit(self, library)).max();
        namesakes.retain(|library| Some(fit(self, library)) == best);
        namesakes
    }

    /// Whether a library with no namesake is neither renamed nor merged into another. One that has fallen back to
    /// the CPU is not among those `present`. `has_shrunk` says that its package has fewer containers than before.
    fn is_gone(&self, siblings: &[Self], present: &[&Library], has_shrunk: bool) -> bool {
        let (mut unclaimed, mut possible) = (present.to_vec(), present.to_vec());
        for sibling in siblings {
            let namesakes = sibling.namesakes(siblings, present);
            let is_another =
                |library: &&Library| namesakes.iter().all(|namesake| namesake.name != library.name);
            unclaimed.retain(is_another);
            // A variant, as for another CUDA version, had the same kernels all along.
            if self.code.shares_kernels_with(&sibling.code) {
                possible.retain(is_another);
            }
        }
        let containers: Vec<_> = possible.iter().flat_map(|library| &library.inventory.parts).collect();
        let has_no_room = unclaimed.is_empty() && !self.code.parts.is_empty();
        (has_shrunk || has_no_room) && !self.code.is_among(&containers)
    }

    /// It is compared with the library of its name. If none has that, its code may be in any of them, and so may
    /// that of its `siblings`, which are all the libraries of its package.
    fn loss(&self, package: Option<&str>, siblings: &[Self], present: &[&Library]) -> Option<String> {
        let namesakes = self.namesakes(siblings, present);
        let heirs = if namesakes.is_empty() { present } else { &namesakes };
        let name = match heirs {
            [only] => &only.name,
            _ => package.unwrap_or("what was checked"),
        };
        let (name, earlier) = (plain(name), plain(&self.name));
        let advice = "if that is meant, list it in --dropped";

        let is_lost = |arch: &&WantedArch| !heirs.iter().any(|library| library.inventory.meets(arch));
        let archs = || self.code.archs.iter().map(|(arch, _)| arch);
        let lost: Vec<_> = archs().filter(is_lost).map(WantedArch::to_string).collect();
        if !lost.is_empty() {
            return Some(format!("{name} lacks {}, which {earlier} had; {advice}", lost.join(", ")));
        }
        let mut code = EarlierCode::default();
        let forebears = if namesakes.is_empty() { siblings } else { std::slice::from_ref(self) };
        forebears.iter().for_each(|library| code.add(&library.code));
        let containers: Vec<_> = heirs.iter().flat_map(|library| &library.inventory.parts).collect();
        let has_shrunk = (containers.len() as u64) < code.containers;
        if namesakes.is_empty() && archs().next().is_some() && self.is_gone(siblings, present, has_shrunk) {
            let place = plain(package.unwrap_or("what was checked"));
            return Some(format!(
                "the device code of {earlier} is nowhere in {place}; if that is meant, --exclude it"
            ));
        }
        let describe = |earlier: &EarlierCode, present: &[&CodeContainer], noun| -> Vec<_> {
            let losses = earlier.partial_losses(present).into_iter();
            let own = losses.filter(|(lost, _)| archs().any(|arch| arch == *lost));
            own.map(|(arch, having)| format!("{arch} (now in {having} of {})", count(present.len(), noun)))
                .collect()
        };
        let mut losses = describe(&code, &containers, "container");
        let link_inputs: Vec<_> = heirs.iter().flat_map(|library| &library.inventory.link_inputs).collect();
        if losses.is_empty() && !link_inputs.is_empty() {
            losses = describe(&self.link_inputs, &link_inputs, "device-linked file");
        }
        (!losses.is_empty()).then(|| {
            format!("part of {name} has lost {}, which it had in {earlier}; {advice}", losses.join(", "))
        })
    }
}

/// The architecture `name`, unless it may be `dropped`.
fn kept(name: &str, dropped: &[WantedArch]) -> Result<Option<WantedArch>> {
    WantedArch::listed(name).map(|arch| Some(arch).filter(|arch| !dropped.contains(arch)))
}

/// Numbers are left out, since versions differ.
fn shared_words(one: &str, other: &str) -> usize {
    fn words(name: &str) -> BTreeSet<&str> {
        name.split(['/', '!', '-', '+', '.'])
            .filter(|word| !word.bytes().all(|it| it.is_ascii_digit()))
            .collect()
    }
    words(one).intersection(&words(other)).count()
}

/// How alike two libraries' paths within their packages are: the same, then by shared words, then by a shared end.
fn likeness(one: &str, other: &str) -> (bool, usize, usize) {
    let (one, other) = (package::split(one).1, package::split(other).1);
    let shared_end = one.rsplit('/').zip(other.rsplit('/')).take_while(|(one, other)| one == other).count();
    (one == other, shared_words(one, other), shared_end)
}

/// The items whose names share the most words with `wanted`.
fn most_alike<T>(mut items: Vec<T>, name: impl Fn(&T) -> &str, wanted: &str) -> Vec<T> {
    let shared = |item: &T| shared_words(name(item), wanted);
    let most = items.iter().map(shared).max();
    items.retain(|item| Some(shared(item)) == most);
    items
}

fn read_listing(path: &Path) -> Result<Vec<ListedLibrary>> {
    ensure!(
        fs::metadata(path)?.len() <= LARGEST_LISTING,
        "it is no built file, and over 64 MiB for a listing"
    );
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
