//! The variables that keep JAX and TensorFlow from taking most of a GPU's memory in advance.

use serde::{Deserialize, Serialize};

struct Switch {
    framework: &'static str,
    variable: &'static str,
    value: &'static str,
    /// A user who has set one of these has chosen how the framework allocates.
    related: &'static [&'static str],
}

const SWITCHES: [Switch; 2] = [
    Switch {
        framework: "JAX",
        variable: "XLA_PYTHON_CLIENT_PREALLOCATE",
        value: "false",
        related: &[
            "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_ALLOCATOR",
        ],
    },
    Switch {
        framework: "TensorFlow",
        variable: "TF_FORCE_GPU_ALLOW_GROWTH",
        value: "true",
        related: &["TF_GPU_ALLOCATOR"],
    },
];

/// The switches that `--gpu` sets for a command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkSwitches([bool; SWITCHES.len()]);

impl FrameworkSwitches {
    /// The switches of the frameworks for which the user has set no variable.
    pub fn left_open(is_set: impl Fn(&str) -> bool) -> Self {
        Self(
            SWITCHES
                .map(|switch| !is_set(switch.variable) && !switch.related.iter().any(|name| is_set(name))),
        )
    }

    fn chosen(&self) -> impl Iterator<Item = &'static Switch> {
        SWITCHES.iter().zip(self.0).filter_map(|(switch, is_chosen)| is_chosen.then_some(switch))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.chosen().map(|switch| (switch.variable, switch.value))
    }

    /// The switches as the exec hook takes them: `NAME=VALUE,RELATED,RELATED NAME=VALUE,RELATED`.
    pub fn for_hook(&self) -> String {
        let spell =
            |switch: &Switch| format!("{}={},{}", switch.variable, switch.value, switch.related.join(","));
        self.chosen().map(spell).collect::<Vec<_>>().join(" ")
    }

    /// What to tell the user. `None` if no switch is set.
    pub fn notice(&self) -> Option<String> {
        let describe =
            |switch: &Switch| format!("{}={} for {}", switch.variable, switch.value, switch.framework);
        let list = self.chosen().map(describe).reduce(|first, second| format!("{first} and {second}"))?;
        Some(format!("--gpu sets {list}, so that tasks can share the GPU; a value that you set is kept"))
    }
}
