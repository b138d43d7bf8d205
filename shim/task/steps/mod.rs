//! Holding, killing and retrying single steps of a compile, while the compiler stays in charge.
//!
//! The compiler is started with an exec hook that knows only the names of its steps. So ramjob starts in place of each
//! cicc and ptxas, with no change to a path, an argument or a variable that could reach the object.
//!
//! ```text
//! nvcc's shim ◀── socket ──▶ the broker
//!   │   ▲
//!   │   └──── socket ────┐
//!   └ the real nvcc      ▼
//!       └ sh ── the step's shim
//!                 └ the real cicc
//! ```
//!
//! A step's [`shim`] talks only to its compiler's shim, which has the other end in a [`StepRelay`]. So the steps need
//! not know whether there is a broker. A step that the hook does not reach is only sampled and paused, and its kill
//! costs the whole compile.

mod relay;
pub mod shim;

pub use self::relay::StepRelay;
