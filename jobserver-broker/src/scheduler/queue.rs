//! The order in which waiting jobs are tried.

use super::job::Job;
use super::kinship::ALIKE;
use crate::event::Route;
use crate::unit::Kind;

/// What a job's length counts in its weight, beside its memory times its length.
const LENGTH_WEIGHT: f32 = 2.0;
/// What a job weighs more for each share of doubt in its guide: a surprise is best met early.
const DOUBT_WEIGHT: f32 = 4.0;
/// What a job weighs more while its guide is unfinished, as only a part of that is known.
const UNFINISHED_WEIGHT: f32 = 3.0;

/// Why a job comes early, from first to last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// It holds memory while it waits.
    Adopted,
    /// No job may pass it.
    Overdue,
    /// It is quick, and may find that there is nothing to compile.
    Preprocess,
    /// Nothing like it has run yet, and its kind may be the longest. The strangest comes first.
    Scout,
    /// The longest and heaviest comes first, so that the build does not end on it.
    Known,
    /// Its scout has not shown its peak yet.
    Follower,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub class: Class,
    order: u32,
    arrival: u64,
}

impl Rank {
    /// `share` is one core's share of the budget.
    pub fn of(job: &Job, overdue: bool, share: f32) -> Self {
        let first_time = job.history.is_none() && job.kills == 0;
        let (class, order) = match job.guide() {
            _ if job.route == Route::Adopted => (Class::Adopted, 0),
            _ if overdue || job.solitary => (Class::Overdue, 0),
            _ if job.unit.kind == Kind::Preprocess => (Class::Preprocess, 0),
            _ if first_time && job.kin.familiarity < ALIKE => (Class::Scout, job.kin.familiarity.to_bits()),
            Some(guide) if guide.shape.crested || job.has_lower_bound() => {
                let shape = &guide.shape;
                let weight = (shape.area / share.max(1.0) + LENGTH_WEIGHT * shape.length)
                    * (1.0 + DOUBT_WEIGHT * guide.doubt)
                    * if shape.recording.cut_short { UNFINISHED_WEIGHT } else { 1.0 };
                // The bits of positive numbers are in the order of the numbers.
                (Class::Known, !weight.to_bits())
            }
            _ => (Class::Follower, 0),
        };
        Self { class, order, arrival: job.traits.arrival }
    }
}
