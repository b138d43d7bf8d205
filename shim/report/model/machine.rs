//! How hard a build pressed its machine: swap, available memory and memory pressure.

use jobserver_broker::model::{Bytes, Vitals};

#[derive(Clone, Debug, Default)]
pub struct MachineLoad {
    /// The most swap, the least available memory and the highest pressure. `None` without a reading.
    pub worst: Option<Vitals>,
    /// Whether swap grew at any time other than while one task ran, with one thread.
    pub swapped_while_parallel: bool,
    /// The most threads that were started while swap grew.
    pub widest_while_swapping: u32,
    swap: Bytes,
    /// What earlier brokers had seen. Each counts swap from its own start.
    swap_before: Bytes,
    widest_since_reading: u32,
}

impl MachineLoad {
    /// Notes the threads of all started tasks. Paused ones count, since they keep their memory.
    pub(super) fn carry(&mut self, threads: u32) {
        self.widest_since_reading = self.widest_since_reading.max(threads);
    }

    pub(super) fn change_brokers(&mut self) {
        self.swap_before = self.swap;
    }

    /// Takes a reading. Growth may date from any moment since the last one, so it goes to the widest.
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
