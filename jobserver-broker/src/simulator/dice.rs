//! Seeded random numbers, so that a simulation can be repeated.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Dice {
    seed: u64,
    throws: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { seed, throws: 0 }
    }

    /// A number from `low` up to `high`, each as likely as the next.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.throws += 1;
        let bits = xxh3_64_with_seed(&self.throws.to_le_bytes(), self.seed) >> 11;
        low + (high - low) * bits as f64 / (1u64 << 53) as f64
    }
}
