//! *Twins* are tasks of one build that have the same unit and write different outputs. One source may be built in two
//! targets that differ only in their include directories, or two directories may each have a `util.cpp`.
//!
//! History has one record for each unit. That of the heaviest twin is kept, whichever ends last, so that no forecast,
//! plan or baseline takes the unit for lighter than it is.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::model::{Bytes, Record};

#[derive(Default)]
pub struct HeaviestTwins {
    /// The output and the peak of each unit's saved record. The key is a hash of the unit, which takes less memory.
    saved: HashMap<u64, (Option<u64>, Bytes)>,
}

impl HeaviestTwins {
    /// Whether `record` is to be saved. It is not if this build has saved a heavier twin.
    pub fn admit(&mut self, record: &Record) -> bool {
        // History keeps a lower bound beside the whole recording.
        if record.recording.cut_short {
            return true;
        }
        let peak = record.cost.map_or(record.recording.peak(), |cost| cost.largest);
        let unit = self.saved.hasher().hash_one(&record.unit);
        let has_heavier_twin =
            self.saved.get(&unit).is_some_and(|&(output, most)| output != record.output && most > peak);
        if !has_heavier_twin {
            self.saved.insert(unit, (record.output, peak));
        }
        !has_heavier_twin
    }
}
