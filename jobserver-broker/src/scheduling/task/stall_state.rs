//! How long an attempt has made no progress, and what `policy::stall` has concluded from that.

use std::time::Duration;

use crate::model::Idleness;
use crate::tuning::stall::*;

#[derive(Clone, Copy, Default)]
pub struct StallState {
    pub idleness: Idleness,
    /// The attempt counts against no core. This stays `true` until the attempt ends. Otherwise the two ends of a
    /// pipe would take turns on one core, with a stall between any two turns.
    pub gave_up_cores: bool,
    /// The attempt has stalled for so long that it does not count as running, until it makes progress again.
    pub is_blocked: bool,
    /// `is_blocked` has been `true` at some time in this attempt.
    pub was_blocked: bool,
    /// How often the attempt has been idle for [`REST`].
    rests: u32,
}

impl StallState {
    pub fn is_idle(&self) -> bool {
        self.idleness.time >= SHORT_STALL
    }

    pub fn idle_time(&self) -> Duration {
        self.idleness.time
    }

    /// Whether the attempt shows no sign of growing: it is idle, its memory has long been steady, or it keeps
    /// stopping and going, as a process does that waits for others.
    pub fn is_at_rest(&self) -> bool {
        let Idleness { time, steady, since_peak, .. } = self.idleness;
        time >= REST || steady.max(since_peak / RESTLESS_FACTOR) >= FIRST_TURN || self.rests >= MOST_RESTS
    }

    pub fn observe(&mut self, idleness: Idleness) {
        let before = std::mem::replace(&mut self.idleness, idleness);
        self.is_blocked &= idleness.time >= before.time
            && idleness.still >= before.still
            && idleness.steady >= before.steady;
        self.rests += u32::from(idleness.time >= REST && before.time < REST);
    }
}
