//! Running a whole build: `ramjob run`, the supervisor at the top of every build, and the executor of build tools' plans.

mod adoption;
mod command;
mod executor;
mod link;
mod out_of_reach;
mod saving;
mod supervisor;

pub use self::command::run;
pub use self::executor::execute;
pub use self::saving::await_saved_logs;
pub use self::supervisor::Supervisor;
