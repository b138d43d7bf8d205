//! Follows a room's memory, which is noisy and may fall fast.

/// What a room's last few readings show.
#[derive(Clone, Copy)]
pub struct Trend {
    /// Its memory without passing dips, such as an exiting process causes.
    pub steady: f32,
    /// What it loses within one reaction, if it is falling from reading to reading.
    pub shrinkage: f32,
}

/// Readings closer together than this are one: a burst of events says nothing new of the room.
const SPACING: f64 = 0.004;

/// The last two readings, each with its time, the newer first.
#[derive(Clone, Default)]
pub struct Gauge([(f64, f32); 2]);

impl Gauge {
    pub fn latest(&self) -> f32 {
        self.0[0].1
    }

    pub fn read(&mut self, now: f64, memory: f32, reaction: f32) -> Trend {
        let [last, before] = self.0;
        let fall = |from: (f64, f32), to: (f64, f32)| (from.1 - to.1) / (to.0 - from.0).max(SPACING) as f32;
        let rate = fall(before, last).min(fall(last, (now, memory))).max(0.0);
        if now - last.0 >= SPACING || last.1 == 0.0 {
            self.0 = [(now, memory), last];
        }
        Trend { steady: memory.max(last.1.min(before.1)), shrinkage: rate * reaction }
    }
}
