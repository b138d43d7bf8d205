//! Whether some part of a library has lost an architecture, although another part may still have it.
//!
//! A part is a container, and so one source file. Real libraries build some for one architecture only, and gain
//! and lose files between releases. Neither is a loss.

use std::collections::HashMap;

use super::arch::WantedArch;
use super::inventory::CodeContainer;

/// The device code of one library of an earlier release, or of several together.
#[derive(Clone, Default)]
pub struct EarlierCode {
    pub containers: u64,
    /// Each architecture that must be kept, with how many containers had it.
    pub archs: Vec<(WantedArch, u64)>,
    /// Empty in a listing that has only the counts.
    pub parts: Vec<EarlierPart>,
}

#[derive(Clone)]
pub struct EarlierPart {
    pub archs: Vec<WantedArch>,
    /// The digests of a few of its functions' names.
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

    /// Whether the functions of any of its parts are in the `present` containers.
    pub fn is_among(&self, present: &[&CodeContainer]) -> bool {
        let holders = holders(present);
        self.parts.iter().any(|part| part.is_among(&holders))
    }

    /// Whether any of its parts has most of its functions in `other` too.
    pub fn shares_kernels_with(&self, other: &Self) -> bool {
        let theirs: HashMap<_, _> =
            other.parts.iter().flat_map(|part| &part.kernels).map(|&kernel| (kernel, Vec::new())).collect();
        self.parts.iter().any(|part| part.is_among(&theirs))
    }

    /// Each architecture that some of the code has lost, with how many of the `present` containers have it.
    pub fn partial_losses(&self, present: &[&CodeContainer]) -> Vec<(&WantedArch, u64)> {
        let holders = holders(present);
        let lost = self.archs.iter().filter_map(|&(ref arch, had)| {
            let having = present.iter().filter(|container| container.meets(arch)).count() as u64;
            let parts = || self.parts.iter().filter(|part| part.archs.contains(arch));
            let more_lack_it = present.len() as u64 - having > self.containers.saturating_sub(had);
            let is_lost = parts().any(|part| part.has_lost(arch, &holders))
                || having < had
                    && (more_lack_it || parts().any(|part| self.has_vanished(part, present, &holders)));
            is_lost.then_some((arch, having))
        });
        lost.collect()
    }

    /// Whether a part was built for only some architectures, and neither its functions nor any part that is built
    /// as it was are left. That is how a build loses its Hopper kernels when its list loses Hopper.
    fn has_vanished(
        &self,
        part: &EarlierPart,
        present: &[&CodeContainer],
        holders: &HashMap<u64, Vec<&CodeContainer>>,
    ) -> bool {
        let is_special = self.parts.iter().any(|other| other.archs.len() > part.archs.len());
        let is_alike = |container: &&CodeContainer| {
            self.archs.iter().all(|(arch, _)| container.meets(arch) == part.archs.contains(arch))
        };
        is_special && !part.is_among(holders) && !present.iter().any(is_alike)
    }
}

impl EarlierPart {
    /// Files may share a few functions from a header, so most of them must be found.
    fn is_among(&self, holders: &HashMap<u64, Vec<&CodeContainer>>) -> bool {
        2 * self.kernels.iter().filter(|kernel| holders.contains_key(kernel)).count() > self.kernels.len()
    }

    /// Whether its functions are still there, and one of them is no longer built for `arch`.
    fn has_lost(&self, arch: &WantedArch, holders: &HashMap<u64, Vec<&CodeContainer>>) -> bool {
        let mut found = self.kernels.iter().filter_map(|kernel| holders.get(kernel));
        self.is_among(holders) && found.any(|containers| !containers.iter().any(|it| it.meets(arch)))
    }
}

/// The containers that hold each function.
fn holders<'a>(containers: &[&'a CodeContainer]) -> HashMap<u64, Vec<&'a CodeContainer>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for &container in containers {
        container.kernels.iter().for_each(|kernel| holders.entry(*kernel).or_default().push(container));
    }
    holders
}

/// The functions by which a container is known again.
pub fn sample(container: &CodeContainer) -> Vec<u64> {
    const SIZE: usize = 5;
    container.kernels.iter().copied().take(SIZE).collect()
}
