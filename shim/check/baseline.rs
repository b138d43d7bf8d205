//! `--baseline`: matching an earlier release's packages and libraries with the present ones, to find what has lost
//! an architecture.
//!
//! Each package is compared with the package of the same name. Each library is compared with its *namesake*: the
//! library at the same path, or else the most similar one whose file name is the same up to the first dot. A
//! library without a namesake is compared with its whole package. `loss.rs` compares the parts of two libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::arch::WantedArch;
use super::format::FileFormat;
use super::inventory::CodeContainer;
use super::loss::EarlierCode;
use super::package::{self, file_name};
use super::saved_listing::{self, ListedLibrary};
use super::scan::{Library, Scan};
use super::span::{Span, open};
use crate::console::{count, plain};
use crate::project::package::{normalise, without_version};

/// The libraries of each package. The key `None` has the libraries that are in no package.
pub struct EarlierRelease(BTreeMap<Option<String>, Vec<EarlierLibrary>>);

struct EarlierLibrary {
    name: String,
    code: EarlierCode,
    link_inputs: EarlierCode,
}

impl EarlierRelease {
    /// Reads the baseline. Each of `paths` is anything that `check` reads, or what `check --json` has printed.
    /// `scan` must be empty. The architectures in `dropped` may be lost.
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
                listed.extend(saved_listing::read(path).with_context(place)?.into_iter().filter(is_judged));
            }
        }
        if let Some(file) = scan.unreadable.first() {
            bail!("--baseline: cannot read {}: {:#}", file.name, file.error);
        }
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for library in scan
            .own_libraries()
            .map(ListedLibrary::of)
            .chain(listed)
            .filter(|library| !library.archs.is_empty())
        {
            let earlier = EarlierLibrary::of(&library, dropped)
                .with_context(|| format!("--baseline: {}", plain(&library.path)))?;
            packages.entry(package::split(&library.path).0.map(String::from)).or_default().push(earlier);
        }
        ensure!(
            !packages.is_empty(),
            "--baseline contains no device code of its own, so nothing could be lost"
        );
        Ok(Self(packages))
    }

    /// One message for each library that has lost an architecture, and for each package that is gone.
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
                let present: Vec<_> =
                    scan.own_libraries().filter(|library| library.package() == successor).collect();
                losses.extend(
                    libraries.iter().filter_map(|library| library.loss(successor, libraries, &present)),
                );
            }
        }
        losses
    }

    /// The packages in `scan` to compare with the package `earlier`, which are those of the same project. Where
    /// there are several, as for several CUDA versions, those whose paths share the most words with `earlier` win.
    /// `None` stands for the libraries that are in no package.
    fn successors<'s>(&self, earlier: Option<&str>, scan: &'s Scan) -> Vec<Option<&'s str>> {
        let loose =
            scan.own_libraries().any(|library| library.package().is_none()) || scan.packages.is_empty();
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
    fn of(listed: &ListedLibrary, dropped: &[WantedArch]) -> Result<Self> {
        Ok(Self {
            name: listed.path.clone(),
            code: listed.code(dropped)?,
            link_inputs: listed.link_inputs(dropped)?,
        })
    }

    /// This library's namesakes among those `present`. `siblings` are all the earlier libraries of its package. A
    /// present library that is more like one of the siblings is that sibling's namesake instead.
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

    /// Whether this library, which has no namesake, has neither been renamed nor merged into another. A library
    /// that has fallen back to the CPU has no device code, and so is not among those `present`. `has_shrunk` says
    /// that the package has fewer containers than before.
    fn is_gone(&self, siblings: &[Self], present: &[&Library], has_shrunk: bool) -> bool {
        let (mut unmatched, mut possible) = (present.to_vec(), present.to_vec());
        for sibling in siblings {
            let namesakes = sibling.namesakes(siblings, present);
            let is_another =
                |library: &&Library| namesakes.iter().all(|namesake| namesake.name != library.name);
            unmatched.retain(is_another);
            // A variant, such as one for another CUDA version, has had the same kernels all along. Finding them in
            // the variant does not show that this library's code has survived.
            if self.code.shares_kernels_with(&sibling.code) {
                possible.retain(is_another);
            }
        }
        let containers: Vec<_> = possible.iter().flat_map(|library| &library.inventory.parts).collect();
        let has_no_room = unmatched.is_empty() && !self.code.parts.is_empty();
        (has_shrunk || has_no_room) && !self.code.is_among(&containers)
    }

    /// The message for what this library has lost, if anything. Without a namesake, its code may be in any of the
    /// `present` libraries. So may the code of its `siblings`, which are all the earlier libraries of its package.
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
        for library in forebears {
            code.add(&library.code);
        }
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

/// How many words two names have in common. Numbers do not count, since versions differ.
fn shared_words(one: &str, other: &str) -> usize {
    fn words(name: &str) -> BTreeSet<&str> {
        name.split(['/', '!', '-', '+', '.'])
            .filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit()))
            .collect()
    }
    words(one).intersection(&words(other)).count()
}

/// How alike two libraries' paths within their packages are. The result sorts by whether the paths are the same,
/// then by their shared words, and then by the components that they share at the end.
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
