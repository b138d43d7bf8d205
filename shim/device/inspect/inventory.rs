//! The device code of one library, added up as it is read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::arch::{Arch, WantedArch};
use super::gpu::GpuModel;

/// Far more than any real library has; it bounds the memory that a damaged one can take.
const MOST_CLASSES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeKind {
    Cubin,
    Ptx,
    LtoIr,
    TileIr,
    /// An AMD GPU's machine code.
    CodeObject,
    SyclImage,
    /// HIP or SYCL code in an object file, which the link has yet to translate and compress.
    Bitcode,
}

impl CodeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::LtoIr => "lto-ir",
            Self::TileIr => "tile-ir",
            Self::CodeObject => "code-object",
            Self::SyclImage => "sycl-image",
            Self::Bitcode => "bitcode",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Packing {
    Raw,
    /// Raw whatever the flags are.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageRole {
    Code,
    /// It holds no function: nvcc's link stub, or a source without kernels.
    Empty,
    /// A relocatable cubin in a linked file. The GPU runs what the device link made of it.
    LinkInput,
}

/// What images have in common when they share a row of the listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageClass {
    pub arch: Arch,
    pub kind: CodeKind,
    pub role: ImageRole,
    pub packing: Packing,
}

/// The code of one source, or one device link, for one architecture.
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

#[derive(Default)]
pub struct Inventory {
    pub classes: BTreeMap<ImageClass, Tally>,
    /// The fatbins and bundles that hold code. There is one for each source file, or device link.
    pub containers: u64,
    /// How many of those containers hold each architecture and kind.
    pub coverage: BTreeMap<(Arch, CodeKind), u64>,
    /// How many containers hold each combination of them.
    combinations: BTreeMap<BTreeSet<(Arch, CodeKind)>, u64>,
    open_container: BTreeSet<(Arch, CodeKind)>,
}

impl Inventory {
    pub fn add(&mut self, Image { class, stored, unpacked }: Image) -> Result<()> {
        if class.role == ImageRole::Code {
            self.open_container.insert((class.arch.clone(), class.kind));
        }
        let tally = self.classes.entry(class).or_default();
        *tally = tally.plus(Tally { images: 1, stored, unpacked });
        let kinds = self.classes.len().max(self.combinations.len());
        ensure!(kinds <= MOST_CLASSES, "it names over {MOST_CLASSES} kinds of device code");
        Ok(())
    }

    /// Counts the images added since the last call as one container.
    pub fn close_container(&mut self) {
        let targets = std::mem::take(&mut self.open_container);
        if !targets.is_empty() {
            self.containers += 1;
            targets.iter().for_each(|target| *self.coverage.entry(target.clone()).or_default() += 1);
            *self.combinations.entry(targets).or_default() += 1;
        }
    }

    /// What it has code for, as the compilers spell it.
    pub fn archs(&self) -> Vec<String> {
        self.coverage.keys().map(|(arch, kind)| arch.spelt(*kind)).collect()
    }

    pub fn meets(&self, wanted: &WantedArch) -> bool {
        self.coverage.keys().any(|(arch, kind)| wanted.is_met_by(arch, *kind))
    }

    /// How many containers hold code that `gpu` can run.
    pub fn containers_for(&self, gpu: &GpuModel) -> u64 {
        let runs =
            |targets: &BTreeSet<(Arch, CodeKind)>| targets.iter().any(|(arch, kind)| gpu.runs(arch, *kind));
        self.combinations.iter().filter(|(targets, _)| runs(targets)).map(|(_, count)| count).sum()
    }

    pub fn total(&self, wanted: impl Fn(&ImageClass) -> bool) -> Tally {
        let chosen = self.classes.iter().filter(|(class, _)| wanted(class));
        chosen.fold(Tally::default(), |total, (_, tally)| total.plus(*tally))
    }

    /// The architectures and kinds that only some containers hold, each with its count.
    pub fn partial(&self) -> impl Iterator<Item = (&Arch, CodeKind, u64)> {
        let some = self.coverage.iter().filter(|(_, count)| **count < self.containers);
        some.map(|((arch, kind), count)| (arch, *kind, *count))
    }
}
