//! The flags of the gate and of `--against`.

use std::ffi::OsString;

use super::flags;
use crate::settings::value::SettingValue;
use crate::settings::{Layer, Settings};

/// The flags as `ramjob report` takes them.
#[derive(clap::Args)]
pub struct GateArgs {
    #[arg(long, value_name = "BASELINE", help = flags::help("against"))]
    against: Option<OsString>,
    /// Apply the gate, as `run --gate` does
    #[arg(long)]
    gate: bool,
    #[arg(long, value_name = "SIZE", requires = "gate", help = flags::help("gate_swap"))]
    gate_swap: Option<OsString>,
    #[arg(long, value_name = "SIZE", requires = "gate", help = flags::help("gate_available"))]
    gate_available: Option<OsString>,
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true, help = flags::help("gate_growth"))]
    gate_growth: Option<OsString>,
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, help = flags::help("gate_peak"))]
    gate_peak: Option<OsString>,
}

impl GateArgs {
    /// The settings with these flags. The gate is on only if a flag asks for it.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let gate = self.gate.then(|| "true".into());
        let flags = [
            ("against", &self.against),
            ("gate", &gate),
            ("gate_swap", &self.gate_swap),
            ("gate_available", &self.gate_available),
            ("gate_growth", &self.gate_growth),
            ("gate_peak", &self.gate_peak),
        ];
        let given = flags.into_iter().filter_map(|(name, text)| {
            Some((name, SettingValue::new(text.as_ref()?, &format!("--{}", name.replace('_', "-")))))
        });
        let flags = with_implied_gate(given.collect());
        let (is_plain, gate) = (flags.is_empty(), flags.iter().any(|(name, _)| *name == "gate"));
        match Settings::load(flags, &[]) {
            // A plain report may be wanted just because something is wrong, so it does without the settings.
            Err(error) if is_plain => {
                log::debug!("report: the settings are not used: {error:#}");
                Ok(Settings::default())
            }
            loaded => Ok(Settings { gate, ..loaded? }),
        }
    }
}

/// Adds `--gate` to `flags` if they have `--gate-growth` or `--gate-peak`, which would otherwise check nothing. In a
/// variable or a settings file those two are only thresholds, so that a project can keep them there for its CI.
pub fn with_implied_gate(mut flags: Layer) -> Layer {
    if flags.iter().any(|(name, _)| ["gate_growth", "gate_peak"].contains(name)) {
        flags.push(("gate", SettingValue::new("true", "--gate")));
    }
    flags
}
