//! Which other job is most like this one, for a job that has no history.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::guide::{Guide, Shape};
use crate::unit::Unit;

/// How many finished jobs are kept as guides.
const REMEMBERED: usize = 192;
/// A name's later words say the most, so a longer one loses its first.
const MOST_WORDS: usize = 24;
/// Below this likeness a job is a stranger, and scouts for its kind.
pub const ALIKE: f32 = 0.5;
/// What an unfinished sibling is marked down by: after it has shown its peak, and before.
const UNFINISHED: f32 = 0.04;
const UNCRESTED: f32 = 0.3;
/// Like files sit together in a build, so a neighbour wins a tie.
const NEIGHBOURLY: f32 = 0.03;
/// The doubt of a guide that has the same name, and what each share of difference adds to it.
const LEAST_DOUBT: f32 = 0.02;
const DOUBT_PER_UNLIKENESS: f32 = 0.12;
/// A sibling whose peak the job has passed by this ratio is no guide to it.
pub const OUTGROWN: f32 = 1.35;

/// What can be told of a job before it runs.
#[derive(Clone, Debug)]
pub struct Traits {
    /// Its place in the order of arrival.
    pub arrival: u64,
    /// The kind and the compiler's family. Jobs of different lines tell nothing of each other.
    line: u64,
    /// The flags and the architectures.
    options: u64,
    /// The words of its path, as a set of 256 bits.
    words: [u64; 4],
    size: f32,
}

impl Traits {
    pub fn new(unit: &Unit, source_size: u64, arrival: u64) -> Self {
        let hash = |text: &str| xxh3_64(text.as_bytes());
        let mut words = [0; 4];
        let named = unit.source.rsplit(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        for bit in named.take(MOST_WORDS).map(|word| hash(word) as u8) {
            words[usize::from(bit / 64)] |= 1 << (bit % 64);
        }
        let family = unit.compiler.split(' ').next().unwrap_or_default();
        let options = unit.archs.iter().fold(hash(&unit.flags), |sum, arch| sum ^ hash(arch));
        Self {
            arrival,
            line: hash(family) ^ unit.kind as u64,
            options,
            words,
            size: source_size.max(1) as f32,
        }
    }

    /// From 0 for unrelated jobs to 1 for the same name, options and size.
    pub fn likeness(&self, other: &Self) -> f32 {
        if self.line != other.line {
            return 0.0;
        }
        let (mut shared, mut all) = (0, 0);
        for (ours, theirs) in self.words.iter().zip(other.words) {
            shared += (ours & theirs).count_ones();
            all += (ours | theirs).count_ones();
        }
        let names = (shared as f32 + 0.1) / (all as f32 + 0.1);
        let sizes = self.size.min(other.size) / self.size.max(other.size);
        names * (0.9 + 0.1 * sizes) * if self.options == other.options { 1.0 } else { 0.85 }
    }
}

/// What a job, finished or not, has shown so far.
#[derive(Clone, Debug)]
pub struct Sibling {
    pub traits: Traits,
    pub shape: Arc<Shape>,
}

/// The best guide that a job has among its siblings.
#[derive(Clone, Debug, Default)]
pub struct Kin {
    pub guide: Option<Guide>,
    /// The likeness of the most alike job that has started, whether or not it guides yet.
    pub familiarity: f32,
    chosen: u64,
    merit: f32,
}

impl Kin {
    pub fn is_close(&self) -> bool {
        self.merit >= ALIKE
    }

    pub fn notice(&mut self, own: &Traits, started: &Traits) {
        self.familiarity = self.familiarity.max(own.likeness(started));
    }

    /// Takes `sibling` as the guide if it is the best so far, for a job that has worked for `worked`
    /// seconds and reached `reached` bytes. Returns whether the guide changed.
    pub fn consider(&mut self, own: &Traits, worked: f32, reached: f32, sibling: &Sibling) -> bool {
        let Sibling { traits, shape } = sibling;
        let likeness = own.likeness(traits);
        if likeness == 0.0 || traits.arrival == own.arrival {
            return false;
        }
        self.familiarity = self.familiarity.max(likeness);
        let unfinished = shape.recording.cut_short;
        if shape.peak * OUTGROWN < reached || (unfinished && shape.length <= worked) {
            return false;
        }
        let marked_down = match (unfinished, shape.crested) {
            (false, _) => 0.0,
            (true, true) => UNFINISHED,
            // A close sibling that is already past the guide's peak refutes the guide.
            (true, false)
                if self.guide.as_ref().is_some_and(|guide| guide.shape.peak * OUTGROWN < shape.peak) =>
            {
                0.0
            }
            (true, false) => UNCRESTED,
        };
        let nearness = 8.0 / (8.0 + own.arrival.abs_diff(traits.arrival) as f32);
        let merit = likeness - marked_down + NEIGHBOURLY * nearness;
        let same = self.chosen == traits.arrival;
        if self.guide.is_some() && !same && merit <= self.merit {
            return false;
        }
        let doubt = LEAST_DOUBT + DOUBT_PER_UNLIKENESS * (1.0 - likeness);
        self.merit = if same && self.guide.is_some() { merit.max(self.merit) } else { merit };
        (self.guide, self.chosen) = (Some(Guide { shape: shape.clone(), doubt }), traits.arrival);
        true
    }
}

/// The most recent finished jobs, and heavy ones for longer.
#[derive(Default)]
pub struct Elders(VecDeque<Sibling>);

impl Elders {
    pub fn remember(&mut self, sibling: Sibling) {
        if self.0.len() >= REMEMBERED {
            // The oldest makes way, unless it outweighs the next by far: then it goes round again.
            let oldest = self.0.pop_front();
            let outweighs = |oldest: &Sibling| oldest.shape.peak > 2.0 * self.0[0].shape.peak;
            if let Some(heavy) = oldest.filter(outweighs) {
                self.0.pop_front();
                self.0.push_back(heavy);
            }
        }
        self.0.push_back(sibling);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sibling> {
        self.0.iter()
    }
}
