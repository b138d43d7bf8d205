//! The frameworks that take most of a GPU's memory in advance, whatever they need.

use platform::gpus;
use platform::process::ProcessId;

pub struct Framework {
    pub name: &'static str,
    /// Part of the path of a library that the framework loads.
    library: &'static str,
    /// The variable that turns preallocation off, if there is one, and the values that do so.
    variable: Option<(&'static str, &'static [&'static str])>,
    pub remedy: &'static str,
}

/// A process may load several frameworks. The one that is the likeliest to have taken the memory comes first.
const FRAMEWORKS: [Framework; 3] = [
    Framework {
        name: "vLLM",
        library: "/vllm/",
        variable: None,
        remedy: "lower its --gpu-memory-utilization, or give it --kv-cache-memory-bytes",
    },
    Framework {
        name: "JAX",
        library: "/jax_plugins/",
        variable: Some(("XLA_PYTHON_CLIENT_PREALLOCATE", &["false", "0"])),
        remedy: "set XLA_PYTHON_CLIENT_PREALLOCATE=false",
    },
    Framework {
        name: "TensorFlow",
        library: "/libtensorflow_framework",
        variable: Some(("TF_FORCE_GPU_ALLOW_GROWTH", &["true"])),
        remedy: "set TF_FORCE_GPU_ALLOW_GROWTH=true",
    },
];

impl Framework {
    /// The framework that a process has loaded without turning its preallocation off.
    pub fn of(pid: ProcessId) -> Option<&'static Self> {
        let libraries = gpus::loaded_libraries(pid);
        let is_stopped = |(name, values): (&str, &[&str])| {
            pid.initial_variable(name)
                .is_some_and(|value| values.contains(&value.to_ascii_lowercase().as_str()))
        };
        FRAMEWORKS.iter().find(|framework| {
            libraries.contains(framework.library) && !framework.variable.is_some_and(is_stopped)
        })
    }
}
