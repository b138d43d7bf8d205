//! The load that a build put on its machine: swap, available memory and memory pressure.

use jobserver_broker::model::{Bytes, Vitals};

#[derive(Clone, Debug, Default)]
pub struct MachineLoad {
    /// The most swap, the least available memory and the highest pressure, each from any reading. `None` if the log
    /// has no readings.
    pub worst: Option<Vitals>,
    /// `false` if swap has grown only while exactly one task had started, on one thread.
    pub swapped_while_parallel: bool,
    /// The most threads that running and paused tasks had while swap grew.
    pub widest_while_swapping: u32,
    /// The swap at the latest reading.
    swap: Bytes,
    /// The swap that earlier brokers of this build had counted. Each broker counts from zero.
    swap_before: Bytes,
    /// The most threads at any moment since the latest reading.
    widest_since_reading: u32,
}

impl MachineLoad {
    /// Notes how many threads all tasks have now. Paused tasks count, since they keep their memory.
    pub(super) fn note_threads(&mut self, threads: u32) {
        self.widest_since_reading = self.widest_since_reading.max(threads);
    }

    pub(super) fn change_brokers(&mut self) {
        self.swap_before = self.swap;
    }

    /// Adds a reading. Swap may have grown at any moment since the previous reading, so the growth is put down to the
    /// moment with the most threads.
    pub(super) fn read(&mut self, mut vitals: Vitals, threads: u32) {
        vitals.swap += self.swap_before;
        if vitals.swap > self.swap {
            self.swapped_while_parallel |= self.widest_since_reading != 1;
            self.widest_while_swapping = self.widest_while_swapping.max(self.widest_since_reading);
        }
        self.swap = vitals.swap;
        self.widest_since_reading = threads;
        let worst = self.worst.get_or_insert(vitals);
        worst.swap = worst.swap.max(vitals.swap);
        worst.available = worst.available.min(vitals.available);
        worst.pressure = worst.pressure.into_iter().chain(vitals.pressure).reduce(f32::max);
    }
}
