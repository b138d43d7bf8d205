//! The numbers that the gate's rules compare with.

use jobserver_broker::model::Bytes;

use crate::settings::{DEFAULT_GATE_AVAILABLE, DEFAULT_GATE_SWAP, Settings};

/// The gate fails if swap rose above `swap` and available memory fell below `available`, even at different moments.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub swap: Bytes,
    pub available: Bytes,
    /// The gate also fails if a file's peak has grown by more than this fraction, or is above `peak`.
    pub growth: Option<f64>,
    pub peak: Option<Bytes>,
}

impl From<&Settings> for Thresholds {
    fn from(settings: &Settings) -> Self {
        Self {
            swap: settings.gate_swap.unwrap_or(DEFAULT_GATE_SWAP),
            available: settings.gate_available.unwrap_or(DEFAULT_GATE_AVAILABLE),
            growth: settings.gate_growth,
            peak: settings.gate_peak,
        }
    }
}
