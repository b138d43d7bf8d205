//! Memory over the time ahead, in buckets, so that forecasts can be added and compared.

use crate::scheduling::forecast::Segment;
use crate::tuning::forecast::BUCKET_GROWTH;

pub const BUCKETS: usize = 64;

pub struct Grid {
    /// The last bucket has no end.
    ends: [f32; BUCKETS],
    /// The moment that stands for each bucket: its middle, or the beginning of the last.
    middles: [f32; BUCKETS],
}

impl Default for Grid {
    fn default() -> Self {
        Self { ends: [f32::INFINITY; BUCKETS], middles: [0.0; BUCKETS] }
    }
}

impl Grid {
    /// A grid that reaches at least `horizon` seconds ahead.
    pub fn reaching(horizon: f32) -> Self {
        // Rounding to a power of two keeps the buckets the same from one decision to the next.
        let horizon = horizon.max(1e-3).log2().ceil().exp2();
        let mut width = horizon * (BUCKET_GROWTH - 1.0) / (BUCKET_GROWTH.powi(BUCKETS as i32 - 1) - 1.0);
        let (mut grid, mut start) = (Self::default(), 0.0);
        for bucket in 0..BUCKETS - 1 {
            (grid.middles[bucket], grid.ends[bucket]) = (start + width / 2.0, start + width);
            (start, width) = (start + width, width * BUCKET_GROWTH);
        }
        grid.middles[BUCKETS - 1] = start;
        grid
    }

    /// How far `segments` rise above `used` in each bucket, if they begin with the bucket `first`.
    ///
    /// A bucket has the level at its middle. Its highest level would overstate every rise and fall, and those
    /// errors add up to idle memory. But a summit counts in its bucket, however brief it is.
    pub fn project(&self, segments: &[Segment], used: f32, first: usize) -> Timeline {
        let delay = first.checked_sub(1).map_or(0.0, |before| self.ends[before]);
        let mut levels = [0.0; BUCKETS];
        // `bucket` is the first whose middle the segments have not reached.
        let mut bucket = first;
        let (mut previous, mut is_rising) = (Segment { until: 0.0, level: 0.0 }, false);
        for &segment in segments {
            let falls = segment.level < previous.level;
            if is_rising & falls {
                self.mark_summit(&mut levels, previous, first, bucket);
            }
            (previous, is_rising) = (Segment { until: segment.until + delay, ..segment }, !falls);
            while bucket < BUCKETS && self.middles[bucket] <= previous.until {
                if levels[bucket] < segment.level {
                    levels[bucket] = segment.level;
                }
                bucket += 1;
            }
        }
        if is_rising {
            self.mark_summit(&mut levels, previous, first, bucket);
        }
        levels[first..].iter_mut().for_each(|level| *level -= used);
        Timeline(levels)
    }

    /// Raises the bucket in which `summit` ends. That is `next`, the first whose middle lies after the summit, or
    /// the one before.
    fn mark_summit(&self, levels: &mut [f32; BUCKETS], summit: Segment, first: usize, next: usize) {
        let own = next - usize::from(next > first && summit.until <= self.ends[next - 1]);
        levels[own] = summit.level.max(levels[own]);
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
    fn a_rise_fits_beside_a_fall_that_makes_room_for_it() {
        let slope = |level: fn(f32) -> f32| -> Vec<_> {
            (1..=1000)
                .map(|step| step as f32 / 10.0)
                .map(|until| Segment { until, level: level(until) })
                .collect()
        };
        let (mut rise, fall) = (slope(|time| time), slope(|time| 100.0 - time));
        rise.push(Segment { until: f32::INFINITY, level: 100.0 });
        let grid = Grid::reaching(100.0);
        let (rise, fall) = (grid.project(&rise, 0.0, 0), grid.project(&fall, 0.0, 0));
        assert!(fall.admits(&rise, 0.0, 101.0));
        assert!(!fall.admits(&rise, 0.0, 99.0));
    }

    #[test]
    fn what_lies_past_the_horizon_still_counts() {
        let rise = Grid::reaching(1.0).project(&SPIKE, 0.0, 0);
        assert!(!Timeline::flat(3.0).admits(&rise, 0.0, 10.0));
        assert!(Timeline::flat(0.0).admits(&rise, 0.0, 5.0));
    }
}
