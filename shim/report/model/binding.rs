//! The things that can keep a build from running wider.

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
