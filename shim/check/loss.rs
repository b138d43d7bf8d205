//! Whether a part of a library has lost an architecture, although another part may still have that architecture.
//!
//! A *part* is a container, and so one source file. An architecture counts as lost if:
//!
//! - a file's kernels are still there, by their names, and are no longer built for the architecture;
//! - fewer containers have the architecture than before, and more lack it; or
//! - the files that were built for only some architectures, such as Hopper's, are all gone.
//!
//! It is no loss when a file is added, or when a file that was built for all architectures is removed.

use std::collections::HashMap;

use super::arch::WantedArch;
use super::inventory::CodeContainer;

/// The device code of one library of an earlier release, or of several together.
#[derive(Clone, Default)]
pub struct EarlierCode {
    pub containers: u64,
    /// Each architecture that must be kept, with the count of containers that had it.
    pub archs: Vec<(WantedArch, u64)>,
    /// Empty if the baseline is a listing that has only the counts.
    pub parts: Vec<EarlierPart>,
}

#[derive(Clone)]
pub struct EarlierPart {
    pub archs: Vec<WantedArch>,
    /// The digests of the names of a few of the part's functions.
    pub kernels: Vec<u64>,
}

impl EarlierCode {
    pub fn of_parts(parts: Vec<EarlierPart>) -> Self {
        let mut code = Self::default();
        for part in parts {
            let archs = part.archs.iter().map(|arch| (arch.clone(), 1)).collect();
            code.add(&Self { containers: 1, archs, parts: vec![part] });
        }
        code
    }

    pub fn add(&mut self, more: &Self) {
        self.containers = self.containers.saturating_add(more.containers);
        self.parts.extend(more.parts.iter().cloned());
        for (arch, count) in &more.archs {
            match self.archs.iter_mut().find(|(known, _)| known == arch) {
                Some((_, sum)) => *sum = sum.saturating_add(*count),
                None => self.archs.push((arch.clone(), *count)),
            }
        }
    }

    /// Whether the functions of any of the parts are in the `present` containers.
    pub fn is_among(&self, present: &[&CodeContainer]) -> bool {
        let by_kernel = by_kernel(present);
        self.parts.iter().any(|part| part.is_among(&by_kernel))
    }

    /// Whether any of the parts has most of its functions in `other` too.
    pub fn shares_kernels_with(&self, other: &Self) -> bool {
        let theirs: HashMap<_, _> =
            other.parts.iter().flat_map(|part| &part.kernels).map(|&kernel| (kernel, Vec::new())).collect();
        self.parts.iter().any(|part| part.is_among(&theirs))
    }

    /// Each architecture that some part has lost, with the count of the `present` containers that still have it.
    pub fn partial_losses(&self, present: &[&CodeContainer]) -> Vec<(&WantedArch, u64)> {
        let by_kernel = by_kernel(present);
        let lost = self.archs.iter().filter_map(|&(ref arch, had)| {
            let having = present.iter().filter(|container| container.meets(arch)).count() as u64;
            let parts = || self.parts.iter().filter(|part| part.archs.contains(arch));
            let more_lack_it = present.len() as u64 - having > self.containers.saturating_sub(had);
            let is_lost = parts().any(|part| part.has_lost(arch, &by_kernel))
                || having < had
                    && (more_lack_it || parts().any(|part| self.has_vanished(part, present, &by_kernel)));
            is_lost.then_some((arch, having))
        });
        lost.collect()
    }

    /// Whether `part` was built for only some architectures, and neither its functions nor any container with the
    /// same architectures are left. That is how a build loses its Hopper kernels when Hopper is dropped from its
    /// list.
    fn has_vanished(
        &self,
        part: &EarlierPart,
        present: &[&CodeContainer],
        by_kernel: &HashMap<u64, Vec<&CodeContainer>>,
    ) -> bool {
        let is_special = self.parts.iter().any(|other| other.archs.len() > part.archs.len());
        let is_alike = |container: &&CodeContainer| {
            self.archs.iter().all(|(arch, _)| container.meets(arch) == part.archs.contains(arch))
        };
        is_special && !part.is_among(by_kernel) && !present.iter().any(is_alike)
    }
}

impl EarlierPart {
    /// Whether most of the part's functions are still there. One is not enough, since files may share a few
    /// functions from a header.
    fn is_among(&self, by_kernel: &HashMap<u64, Vec<&CodeContainer>>) -> bool {
        2 * self.kernels.iter().filter(|kernel| by_kernel.contains_key(kernel)).count() > self.kernels.len()
    }

    /// Whether the part's functions are still there, and one of them is no longer built for `arch`.
    fn has_lost(&self, arch: &WantedArch, by_kernel: &HashMap<u64, Vec<&CodeContainer>>) -> bool {
        let mut found = self.kernels.iter().filter_map(|kernel| by_kernel.get(kernel));
        self.is_among(by_kernel)
            && found.any(|containers| !containers.iter().any(|container| container.meets(arch)))
    }
}

/// For each function's digest, the containers that have the function.
fn by_kernel<'a>(containers: &[&'a CodeContainer]) -> HashMap<u64, Vec<&'a CodeContainer>> {
    let mut by_kernel = HashMap::<_, Vec<_>>::new();
    for &container in containers {
        for kernel in &container.kernels {
            by_kernel.entry(*kernel).or_default().push(container);
        }
    }
    by_kernel
}

/// The few functions by which a container is recognised in a later release.
pub fn sample(container: &CodeContainer) -> Vec<u64> {
    const SIZE: usize = 5;
    container.kernels.iter().copied().take(SIZE).collect()
}
