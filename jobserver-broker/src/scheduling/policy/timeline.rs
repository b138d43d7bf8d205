//! Memory over the time ahead, in buckets, so that forecasts can be added and compared.

use std::array;

use crate::scheduling::forecast::Segment;
use crate::tuning::forecast::BUCKET_GROWTH;

pub const BUCKETS: usize = 64;

/// The ends of the buckets. The last bucket has no end.
pub struct Grid([f32; BUCKETS]);

impl Default for Grid {
    fn default() -> Self {
        Self([f32::INFINITY; BUCKETS])
    }
}

impl Grid {
    /// A grid that reaches at least `horizon` seconds ahead.
    pub fn reaching(horizon: f32) -> Self {
        // Rounding to a power of two keeps the buckets the same from one decision to the next.
        let horizon = horizon.max(1e-3).log2().ceil().exp2();
        let mut width = horizon * (BUCKET_GROWTH - 1.0) / (BUCKET_GROWTH.powi(BUCKETS as i32 - 1) - 1.0);
        let mut end = 0.0;
        let mut ends = array::from_fn(|_| {
            end += width;
            width *= BUCKET_GROWTH;
            end
        });
        ends[BUCKETS - 1] = f32::INFINITY;
        Self(ends)
    }

    /// How far `segments` rise above `used` in each bucket, if they begin with the bucket `first`.
    pub fn project(&self, segments: &[Segment], used: f32, first: usize) -> Timeline {
        let delay = first.checked_sub(1).map_or(0.0, |before| self.0[before]);
        let mut levels = [0.0; BUCKETS];
        let mut bucket = first;
        for segment in segments {
            levels[bucket] = segment.level.max(levels[bucket]);
            // The last bucket has no end, so this stays within the grid.
            while self.0[bucket] < segment.until + delay {
                bucket += 1;
                levels[bucket] = segment.level;
            }
        }
        levels[first..].iter_mut().for_each(|level| *level -= used);
        Timeline(levels)
    }
}

#[derive(Clone)]
pub struct Timeline([f32; BUCKETS]);

impl Default for Timeline {
    fn default() -> Self {
        Self::flat(0.0)
    }
}

impl Timeline {
    pub fn flat(level: f32) -> Self {
        Self([level; BUCKETS])
    }

    pub fn add(&mut self, other: &Self) {
        for (level, more) in self.0.iter_mut().zip(other.0) {
            *level += more;
        }
    }

    /// Whether adding `rise` keeps within `limit` in every bucket where the rise is positive. A bucket with
    /// no more than the task's own `used` memory allows any rise, since a task that is alone always runs.
    pub fn admits(&self, rise: &Self, used: f32, limit: f32) -> bool {
        let empty = used + limit * 1e-4;
        let over = |(&level, rise): (&f32, f32)| (rise > 0.0) & (level + rise > limit) & (level > empty);
        !self.0.iter().zip(rise.0).fold(false, |any, pair| any | over(pair))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPIKE: [Segment; 3] = [
        Segment { until: 10.0, level: 1.0 },
        Segment { until: 10.01, level: 8.0 },
        Segment { until: 60.0, level: 1.0 },
    ];

    #[test]
    fn two_spikes_fit_only_when_they_are_apart() {
        let grid = Grid::reaching(60.0);
        let first = grid.project(&SPIKE, 0.0, 0);
        assert!(!first.admits(&grid.project(&SPIKE, 0.0, 0), 0.0, 10.0));
        assert!(first.admits(&grid.project(&SPIKE, 0.0, 20), 0.0, 10.0));
    }

    #[test]
    fn what_lies_past_the_horizon_still_counts() {
        let rise = Grid::reaching(1.0).project(&SPIKE, 0.0, 0);
        assert!(!Timeline::flat(3.0).admits(&rise, 0.0, 10.0));
        assert!(Timeline::flat(0.0).admits(&rise, 0.0, 5.0));
    }
}
