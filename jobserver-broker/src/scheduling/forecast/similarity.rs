//! Finds a guide for a task that has no history: the most similar task that has run in this build.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::guide::{Guide, Shape};
use crate::model::Unit;
use crate::tuning::similarity::*;

/// What is known of a task before it runs, in a form that is quick to compare.
#[derive(Clone, Debug)]
pub struct Features {
    /// The task's place in the order of arrival.
    pub arrival: u64,
    /// The lane's index within its task.
    pub lane: u32,
    /// A hash of the compiler's family and the unit's kind. Tasks that differ in these tell nothing about
    /// each other.
    family_and_kind: u64,
    /// A hash of the flags, the package and the architectures.
    options: u64,
    /// The words of the source's path, hashed into a set of 256 bits.
    words: [u64; 4],
    size: f32,
    /// The task is *familiar* once a task with at least this similarity has started.
    familiar_from: f32,
}

impl Features {
    pub fn new(unit: &Unit, source_size: u64, arrival: u64) -> Self {
        let hash = |text: &str| xxh3_64(text.as_bytes());
        let mut words = [0; 4];
        let named = unit.source.rsplit(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        for bit in named.take(MOST_WORDS).map(|word| hash(word) as u8) {
            words[usize::from(bit / 64)] |= 1 << (bit % 64);
        }
        let family = unit.compiler.split(' ').next().unwrap_or_default();
        let options = unit
            .archs
            .iter()
            .fold(hash(&unit.stored_flags()) ^ unit.package().map_or(0, hash), |sum, arch| sum ^ hash(arch));
        Self {
            arrival,
            lane: 0,
            family_and_kind: hash(family) ^ unit.kind as u64,
            options,
            words,
            size: source_size.max(1) as f32,
            familiar_from: ALIKE,
        }
    }

    /// Takes note of the task that arrived just before this one. Like files sit together, so that task shows how
    /// close an example the build has to offer, whatever the project's habits of naming.
    pub fn note_neighbour(&mut self, neighbour: &Self) {
        self.familiar_from = ALIKE.max(1.0 - CLEARLY_FURTHER * (1.0 - self.similarity(neighbour)));
    }

    fn identity(&self) -> (u64, u32) {
        (self.arrival, self.lane)
    }

    /// From 0 for unrelated tasks to 1 for the same name, options and size.
    pub fn similarity(&self, other: &Self) -> f32 {
        if self.family_and_kind != other.family_and_kind {
            return 0.0;
        }
        let (mut shared, mut all) = (0, 0);
        for (ours, theirs) in self.words.iter().zip(other.words) {
            shared += (ours & theirs).count_ones();
            all += (ours | theirs).count_ones();
        }
        let names = (shared as f32 + 0.1) / (all as f32 + 0.1);
        let sizes = self.size.min(other.size) / self.size.max(other.size);
        names
            * (1.0 - SIZE_WEIGHT + SIZE_WEIGHT * sizes)
            * if self.options == other.options { 1.0 } else { 1.0 - OPTIONS_WEIGHT }
    }
}

/// The recording so far of a running or finished task, which similar tasks can take as their guide.
#[derive(Clone, Debug)]
pub struct Example {
    pub features: Features,
    pub shape: Arc<Shape>,
}

/// The best guide that a task has among the examples.
#[derive(Clone, Debug, Default)]
pub struct BestMatch {
    pub guide: Option<Guide>,
    /// The similarity of the most similar task that has started, even if that has shown nothing yet.
    pub nearest_started: f32,
    /// The identity of the example that is the guide.
    chosen: (u64, u32),
    /// How good that guide is: its similarity, less a penalty if it is unfinished, plus a bonus if it is a
    /// neighbour.
    merit: f32,
}

impl BestMatch {
    pub fn is_close(&self) -> bool {
        self.merit >= ALIKE
    }

    /// Whether a task has started that will make a good example for the task with the features `own`.
    pub fn is_familiar(&self, own: &Features) -> bool {
        self.nearest_started >= own.familiar_from
    }

    pub fn notice(&mut self, own: &Features, started: &Features) {
        self.nearest_started = self.nearest_started.max(own.similarity(started));
    }

    /// Takes `example` as the guide if it is the best so far, for a task that has worked for `worked` seconds
    /// and reached `reached` bytes. Returns `true` if the guide changed.
    pub fn consider(&mut self, own: &Features, worked: f32, reached: f32, example: &Example) -> bool {
        let Example { features, shape } = example;
        let similarity = own.similarity(features);
        if similarity == 0.0 || features.identity() == own.identity() {
            return false;
        }
        self.nearest_started = self.nearest_started.max(similarity);
        let unfinished = shape.recording.cut_short;
        if shape.peak * TOO_SMALL < reached || (unfinished && shape.length <= worked) {
            return false;
        }
        let marked_down = match (unfinished, shape.has_peaked) {
            (false, _) => 0.0,
            (true, true) => UNFINISHED,
            // An example that has already outgrown the present guide shows that guide to be too low.
            (true, false)
                if self
                    .guide
                    .as_ref()
                    .is_some_and(|guide| guide.shape.peak * CLEARLY_HIGHER < shape.peak) =>
            {
                0.0
            }
            (true, false) => STILL_RISING,
        };
        let nearness = NEIGHBOURHOOD / (NEIGHBOURHOOD + own.arrival.abs_diff(features.arrival) as f32);
        let merit = similarity - marked_down + NEIGHBOUR_BONUS * nearness;
        let same = self.chosen == features.identity();
        // An example that is still rising is only a lower bound, so a similar example that has peaked higher
        // is the better guide.
        let outranks = |peaked: &Shape, merit: f32, rising: &Shape| {
            peaked.has_peaked && merit >= ALIKE && !rising.has_peaked && rising.peak < peaked.peak
        };
        let is_better = self.guide.as_ref().is_none_or(|guide| {
            same || outranks(shape, merit, &guide.shape)
                || (merit > self.merit && !outranks(&guide.shape, self.merit, shape))
        });
        if !is_better {
            return false;
        }
        let doubt = LEAST_DOUBT + DISSIMILAR_DOUBT * (1.0 - similarity);
        self.merit = if same && self.guide.is_some() { merit.max(self.merit) } else { merit };
        (self.guide, self.chosen) = (Some(Guide { shape: shape.clone(), doubt }), features.identity());
        true
    }
}

/// The most recently finished tasks. Heavy ones are kept for longer.
#[derive(Default)]
pub struct Examples(VecDeque<Example>);

impl Examples {
    pub fn remember(&mut self, example: Example) {
        if self.0.len() >= MOST_EXAMPLES {
            // The oldest example is dropped, unless it is far heavier than the second oldest, which is then
            // dropped instead.
            let oldest = self.0.pop_front();
            let outweighs = |oldest: &Example| oldest.shape.peak > 2.0 * self.0[0].shape.peak;
            if let Some(heavy) = oldest.filter(outweighs) {
                self.0.pop_front();
                self.0.push_back(heavy);
            }
        }
        self.0.push_back(example);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Example> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Millis, Phase, Recording};

    fn features(source: &str, arrival: u64, lane: u32) -> Features {
        let unit = Unit { source: source.into(), compiler: "nvcc 13.0".into(), ..Unit::default() };
        Features { lane, ..Features::new(&unit, 100, arrival) }
    }

    fn example(features: Features, kib: &[u32], cut_short: bool) -> Example {
        let phase = Phase { tool: "cicc".into(), arch: None, length: Millis(1000), kib: kib.to_vec() };
        Example { features, shape: Shape::new(Recording { phases: vec![phase], cut_short }) }
    }

    #[test]
    fn a_lane_that_still_rises_replaces_a_close_guide_only_above_its_peak() {
        let own = features("src/flash_fwd_hdim64_fp16.cu", 9, 0);
        let finished = example(features("src/flash_fwd_hdim32_bf16.cu", 1, 0), &[100, 500, 50], false);
        for (risen_to, expected_peak) in [(120, 500.0), (600, 600.0)] {
            let sibling = example(Features { lane: 1, ..own.clone() }, &[60, risen_to], true);
            for examples in [[&finished, &sibling], [&sibling, &finished]] {
                let mut best = BestMatch::default();
                for example in examples {
                    best.consider(&own, 0.0, 0.0, example);
                }
                assert_eq!(best.guide.unwrap().shape.peak / 1024.0, expected_peak);
            }
        }
    }
}
