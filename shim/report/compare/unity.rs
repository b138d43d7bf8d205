//! Unity files whose members have moved.
//!
//! CMake and Meson fill a target's unity files in order. So one added source moves others on to the next unity file,
//! which then grows while the one before it shrinks, although no source has changed.

use jobserver_broker::model::{Bytes, Unit};

use super::pair::{FilePair, Shift};

/// A unity file's growth is put down to regrouping if its target's other unity files have lost this share of it.
const LEAST_MOVED: f64 = 0.5;

/// Sets [`FilePair::is_regrouped`].
pub fn mark_regrouped(pairs: &mut [FilePair]) {
    let shrunk = pairs.iter().filter(|pair| pair.peak_shift() == Shift::Down);
    let shrunk: Vec<_> = shrunk
        .filter_map(|pair| Some((unity_target(&pair.now.unit)?, pair.before.peak() - pair.now.peak())))
        .collect();
    for pair in pairs.iter_mut().filter(|pair| pair.peak_shift() == Shift::Up) {
        let Some(own) = unity_target(&pair.now.unit) else { continue };
        let lost: Bytes = shrunk.iter().filter(|(target, _)| *target == own).map(|&(_, lost)| lost).sum();
        pair.is_regrouped = lost >= (pair.now.peak() - pair.before.peak()).scaled(LEAST_MOVED);
    }
}

/// The name of a unity file up to its number, as in `unity_0_cxx.cxx` or `app-unity0.cpp`. `None` for any other file.
fn unity_target(unit: &Unit) -> Option<String> {
    let (target, rest) = unit.source.rsplit_once("unity")?;
    let is_numbered = rest.trim_start_matches('_').starts_with(|letter: char| letter.is_ascii_digit());
    (is_numbered && !rest.contains('/')).then(|| target.to_owned())
}
