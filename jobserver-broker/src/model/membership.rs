//! Which build a group of tasks belongs to, and how much that build weighs against others.

use super::quantity::BuildId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub build: BuildId,
    pub nice: Nice,
}

/// A priority as `nice` gives it, from -20 for the highest to 19 for the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Nice(pub i32);

impl Nice {
    /// As in Linux's scheduler, each level weighs 1.25 times as much as the next.
    pub fn weight(self) -> f32 {
        1.25f32.powi(-self.0.clamp(-20, 19))
    }
}
