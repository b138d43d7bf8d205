//! The module paths of the first release, so that programs written against it keep compiling and working.
//!
//! A type that has not changed is re-exported. One that has is kept here as it was released, and converted
//! where it meets the new code. Nothing in ramjob uses this module. tests/released holds it in place.

pub mod event;
pub mod protocol;
pub mod scheduler;

pub use platform::compat::{pool, process, sys};

pub use crate::model::digest;
pub use crate::store::output;

pub mod quantity {
    pub use platform::memory::BadSize;

    pub use crate::model::{BuildId, Bytes, Millis, TaskId as JobId};
}

pub mod raw_path {
    pub use crate::model::RawPath;
}

pub mod recording {
    pub use crate::model::{Phase, Record, Recording};
}

pub mod unit {
    pub use crate::model::{Unit, UnitKind as Kind};
}

pub mod simulator {
    pub use crate::simulation::{
        Estimate, Random as Dice, SimulatedBuild as Run, SimulatedMachine as Machine, SimulatedTask as Task,
        TaskResult as Fate, best_fixed, fixed, floor, reserving_peaks, simulate,
    };
}

pub mod history {
    pub use crate::store::History;
}

pub mod journal {
    pub use crate::store::event_log::{is_live, logs};
}

pub mod lock {
    pub use crate::store::lock::within;
}

pub mod profile {
    pub use crate::store::{DocumentError as Error, Profile};

    pub mod document {
        pub use crate::store::{
            DocumentError as Error, DocumentFormat as Format, DocumentLine as Line,
            DocumentProblem as Problem,
        };
    }
}

pub mod runtime {
    pub use crate::store::runtime::{RuntimeDir, machine, sweep};

    pub fn scratch_name(owner: i32, tag: u64) -> String {
        crate::store::runtime::scratch_name(owner, tag)
    }
}

pub mod state {
    pub use platform::files::make_private;

    pub use crate::store::StateDir;
}

pub mod budget {
    pub use platform::compat::memory::{Limits, Reading};
}

pub mod cgroup {
    pub use platform::compat::memory::Placement;
}

pub mod monitor {
    pub use platform::compat::memory::Monitor;
}

pub mod broker {
    use std::io;
    use std::os::unix::net::UnixListener;

    pub fn serve(listener: UnixListener, address: &super::client::Address) -> io::Result<()> {
        crate::brokering::serve(platform::compat::listener(listener)?, &address.to_new())
    }
}

pub mod client {
    use std::io;
    use std::path::PathBuf;

    use super::protocol::Wire;
    use crate::brokering as new;
    use crate::store::{RuntimeDir, StateDir};

    #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub struct Address {
        pub state: StateDir,
        pub runtime: RuntimeDir,
        name: String,
    }

    impl Address {
        pub fn new(state: StateDir) -> io::Result<Self> {
            new::Address::new(state).map(|new::Address { state, runtime, name }| Self {
                state,
                runtime,
                name,
            })
        }

        pub fn socket(&self) -> PathBuf {
            self.to_new().socket()
        }

        pub fn connect(&self) -> io::Result<Wire> {
            self.to_new().connect().map(Wire::from_new)
        }

        pub(super) fn to_new(&self) -> new::Address {
            let Self { state, runtime, name } = self.clone();
            new::Address { state, runtime, name }
        }
    }
}
