//! The device code of one library, added up while the library is read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::arch::{Arch, CodeKind, WantedArch};
use super::gpu::GpuModel;

// Both limits are far above any real library. They bound the memory that a damaged file can take.
const MOST_CLASSES: usize = 1024;
const MOST_CONTAINERS: usize = 200_000;

/// How an image is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Packing {
    Raw,
    /// Raw whatever flags the compiler is given, and so accepted by `--compressed`: unlinked bitcode, and SYCL
    /// images under 512 bytes.
    RawByDesign,
    Lz4,
    Zlib,
    Zstd,
}

impl Packing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::RawByDesign => "raw-by-design",
            Self::Lz4 => "lz4",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
        }
    }
}

/// Whether a GPU can run an image. Only an image with the role `Code` satisfies a check of architectures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageRole {
    Code,
    /// An image without any function: the stub that nvcc's link adds, or the image of a source without kernels.
    Empty,
    /// A relocatable cubin in a linked file. The GPU runs only what the device link has made from it.
    LinkInput,
}

/// What the images in one row of the listing have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageClass {
    pub arch: Arch,
    pub kind: CodeKind,
    pub role: ImageRole,
    pub packing: Packing,
}

/// The code of one source file, or of one device link, for one architecture. Its sizes are in bytes.
pub struct Image {
    pub class: ImageClass,
    pub stored: u64,
    pub unpacked: u64,
}

impl Image {
    pub fn new(arch: Arch, kind: CodeKind, packing: Packing, stored: u64, unpacked: u64) -> Self {
        Self { class: ImageClass { arch, kind, role: ImageRole::Code, packing }, stored, unpacked }
    }
}

/// A count of images, with the sums of their sizes in bytes.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub images: u64,
    pub stored: u64,
    pub unpacked: u64,
}

impl Tally {
    fn plus(self, other: Self) -> Self {
        Self {
            images: self.images + other.images,
            stored: self.stored.saturating_add(other.stored),
            unpacked: self.unpacked.saturating_add(other.unpacked),
        }
    }
}

/// A fatbin or bundle that has code. There is one for each source file, or for each device link.
#[derive(Default)]
pub struct CodeContainer {
    pub targets: BTreeSet<(Arch, CodeKind)>,
    /// The unpacked size of the container's largest image, as a measure of how much code the container has.
    pub weight: u64,
    /// The digests of the names of the container's functions, sorted. Empty unless the names were asked for and
    /// could be read.
    pub kernels: Vec<u64>,
}

impl CodeContainer {
    pub fn meets(&self, wanted: &WantedArch) -> bool {
        self.targets.iter().any(|(arch, kind)| wanted.is_met_by(arch, *kind))
    }

    pub fn runs_on(&self, gpu: &GpuModel) -> bool {
        self.targets.iter().any(|(arch, kind)| gpu.runs(arch, *kind))
    }
}

/// A part of a library's code.
pub struct CodeShare {
    pub containers: u64,
    /// The part's share of the library's code, by size. It is 0 or 100 only if that is exact.
    pub percent: u64,
}

#[derive(Default)]
pub struct Inventory {
    pub classes: BTreeMap<ImageClass, Tally>,
    /// How many `parts` there are.
    pub containers: u64,
    pub parts: Vec<CodeContainer>,
    /// The containers that went into a device link, which makes one container from many files. The link accepts an
    /// architecture that only some of its inputs have, with no more than a warning, so the inputs are kept apart.
    pub link_inputs: Vec<CodeContainer>,
    /// How many containers have each architecture and kind.
    pub coverage: BTreeMap<(Arch, CodeKind), u64>,
    /// Whether to read the names of functions, which takes unpacking the start of one image in each container.
    pub names_kernels: bool,
    /// The container that is being read.
    pub open_container: CodeContainer,
    /// The targets of the device link's inputs in the container that is being read.
    pub open_link_input: BTreeSet<(Arch, CodeKind)>,
}

impl Inventory {
    pub fn add(&mut self, Image { class, stored, unpacked }: Image) -> Result<()> {
        if class.role == ImageRole::Code {
            self.open_container.targets.insert((class.arch.clone(), class.kind));
            self.open_container.weight = self.open_container.weight.max(unpacked);
        } else if class.role == ImageRole::LinkInput {
            self.open_link_input.insert((class.arch.clone(), class.kind));
        }
        let tally = self.classes.entry(class).or_default();
        *tally = tally.plus(Tally { images: 1, stored, unpacked });
        ensure!(self.classes.len() <= MOST_CLASSES, "it names over {MOST_CLASSES} kinds of device code");
        ensure!(
            self.parts.len() + self.link_inputs.len() <= MOST_CONTAINERS,
            "it has over {MOST_CONTAINERS} containers of device code"
        );
        Ok(())
    }

    /// Counts the images added since the last call as one container.
    pub fn close_container(&mut self) {
        let container = std::mem::take(&mut self.open_container);
        let targets = std::mem::take(&mut self.open_link_input);
        if !targets.is_empty() {
            self.link_inputs.push(CodeContainer { targets, weight: 0, kernels: container.kernels.clone() });
        }
        if !container.targets.is_empty() {
            self.containers += 1;
            for target in &container.targets {
                *self.coverage.entry(target.clone()).or_default() += 1;
            }
            self.parts.push(container);
        }
    }

    /// The architectures that the library has code for, as the compilers spell them.
    pub fn archs(&self) -> Vec<String> {
        self.coverage.keys().map(|(arch, kind)| arch.spelt(*kind)).collect()
    }

    pub fn meets(&self, wanted: &WantedArch) -> bool {
        self.coverage.keys().any(|(arch, kind)| wanted.is_met_by(arch, *kind))
    }

    /// How much of the code is in the `wanted` containers.
    pub fn share(&self, wanted: impl Fn(&CodeContainer) -> bool) -> CodeShare {
        let weight = |part: &CodeContainer| u128::from(part.weight.max(1));
        let chosen = || self.parts.iter().filter(|part| wanted(part));
        let (some, all): (u128, u128) = (chosen().map(weight).sum(), self.parts.iter().map(weight).sum());
        let percent = (some * 100).checked_div(all).unwrap_or(0).max(u128::from(some > 0));
        CodeShare { containers: chosen().count() as u64, percent: percent as u64 }
    }

    pub fn total(&self, wanted: impl Fn(&ImageClass) -> bool) -> Tally {
        let chosen = self.classes.iter().filter(|(class, _)| wanted(class));
        chosen.fold(Tally::default(), |total, (_, tally)| total.plus(*tally))
    }

    /// The architectures and kinds that only some containers have, each with the count of those containers.
    pub fn partial(&self) -> impl Iterator<Item = (&Arch, CodeKind, u64)> {
        let some = self.coverage.iter().filter(|(_, count)| **count < self.containers);
        some.map(|((arch, kind), count)| (arch, *kind, *count))
    }
}
