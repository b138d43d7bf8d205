//! The broker, which is one background process that schedules all builds of a user, and the way to talk to
//! the broker.

mod activity;
mod channel;
mod client;
mod protocol;
mod server;
mod wire;

pub use self::activity::Activity;
pub use self::channel::{WakingChannel, WakingSender};
pub use self::client::Address;
pub use self::protocol::{
    AttemptExit, BuildSpec, CommandLimits, GRANT_VARIABLE, GpuShortage, GpuSpec, Moment, RELEASE,
    StoppingTool, TaskSpec, ToBroker, ToClient, TreeSpec,
};
pub use self::server::serve;
pub use self::wire::Wire;
