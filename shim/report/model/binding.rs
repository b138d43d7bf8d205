//! The names of the four things that can keep more tasks from running. Reports divide a build's time among them.
//!
//! | name | meaning |
//! |---|---|
//! | memory | A task was held or paused because it did not fit, on the host or on a GPU. |
//! | cores | Every core had a task. |
//! | ceiling | The user's `-j` or `MAX_JOBS`, lower than the cores, was reached. |
//! | dependencies | The build tool had no more commands ready. Configuring and packaging count here. |

use jobserver_broker::model::Binding;

pub const BINDINGS: [Binding; 4] = [Binding::Memory, Binding::Cores, Binding::Ceiling, Binding::Dependencies];

pub fn binding_name(binding: Binding) -> &'static str {
    match binding {
        Binding::Memory => "memory",
        Binding::Cores => "cores",
        Binding::Ceiling => "ceiling",
        Binding::Dependencies => "dependencies",
    }
}
