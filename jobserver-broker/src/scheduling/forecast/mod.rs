//! Predicts a task's memory over time.
//!
//! `recorder` turns samples into steps. The task's `guide` is its own history, or else the most similar
//! task (`similarity`). `alignment` finds where in that guide the task is, `drift` corrects for a machine
//! that differs from the history, and `drawing` makes the `curve` from there on.

mod alignment;
pub mod curve;
mod drawing;
mod drift;
mod guide;
mod recorder;
mod similarity;

pub use self::alignment::Scaling;
pub use self::curve::{Curve, Segment};
pub use self::drawing::{Drawing, Prior};
pub use self::drift::Drifts;
pub use self::guide::{Guide, Shape};
pub use self::recorder::Recorder;
pub use self::similarity::{BestMatch, Example, Examples, Features};
