//! Seeded random numbers, so that a simulation can be repeated.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Random {
    seed: u64,
    draws: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed, draws: 0 }
    }

    /// A number from `low` up to `high`, each as likely as the next.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.draws += 1;
        let bits = xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) >> 11;
        low + (high - low) * bits as f64 / (1u64 << 53) as f64
    }
}
