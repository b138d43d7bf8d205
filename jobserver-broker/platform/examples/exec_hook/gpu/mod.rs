//! The part of the hook that only `--gpu` builds have. There every program that can load the hook does.
//!
//! Nothing stands between a command and its parent, so a command that uses no GPU runs as it would without ramjob.
//! A process that is about to open a GPU's device file starts a *companion*: a ramjob in the background, which is
//! the broker's client for that process. The call of `open` returns when the broker has granted GPU memory.
//!
//! If the process then fails for lack of GPU memory, it does not exit. It calls exec on its own program, and so
//! is retried under the same process id, unknown to its parent.
//!
//! [`device`] and [`ending`] are those two moments. [`start`] keeps what a retry needs, [`orders`] obeys the
//! companion in between, and [`clock`] and [`subprocess`] stop the time limits of the test runner above a process that
//! waits. [`switches`] keeps frameworks from taking most of the GPU.

mod clock;
mod companion;
mod descriptors;
mod device;
mod ending;
mod orders;
mod python;
mod start;
mod subprocess;
mod switches;
mod system;

pub use self::switches::MissingSwitches;
use crate::c_library::List;

/// # Safety
///
/// The process must have one thread, and the hook's variables must still be in its environment.
pub unsafe fn on_load(args: List) {
    system::look_up();
    // Only glibc gives a library's constructor the arguments, and only glibc has `on_exit`.
    if ending::watch_exit() {
        // SAFETY: these are the program's arguments, and this is the only thread.
        unsafe {
            start::remember(args);
            clock::recognise(args);
        }
    }
}
