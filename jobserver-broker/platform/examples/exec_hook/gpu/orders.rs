//! A thread that obeys the companion while the process uses its GPU.

use core::ffi::{CStr, c_int};
use core::{iter, ptr};

use super::companion::CompanionLine;
use super::descriptors::close_at_exec;
use super::ending::_exit;
use super::python;
use super::system::{SIG_SETMASK, sigprocmask, start_thread};
use crate::c_library::NEXT;
use crate::gpu_protocol::{EMPTY_CACHES, GIVE_UP, LISTEN, LOCK_PYTHON, UNLOCK_PYTHON};

/// The exit status of `timeout` for a command that has timed out.
const TIMED_OUT: c_int = 124;

/// Frees only what no tensor uses. It imports nothing.
const EMPTY_PYTHONS_CACHES: &CStr = c"
import sys
cuda = sys.modules.get('torch.cuda')
if cuda and cuda.is_initialized(): cuda.empty_cache()
if 'cupy' in sys.modules: sys.modules['cupy'].get_default_memory_pool().free_all_blocks()
";

/// Starts the thread. `None` if the program cannot have threads.
pub fn listen() -> Option<()> {
    start_thread(obey).map(drop)
}

extern "C" fn obey(_: usize) -> usize {
    let Some(line) = CompanionLine::open().filter(|line| line.tell(LISTEN, iter::empty()).is_some()) else {
        return 0;
    };
    while let Some(order) = line.next_order() {
        match order {
            EMPTY_CACHES => _ = python::run(EMPTY_PYTHONS_CACHES, &[]),
            LOCK_PYTHON => _ = python::with_lock(|| line.next_order()),
            // The process has no Python.
            UNLOCK_PYTHON => {}
            GIVE_UP => give_up(),
            _ => break,
        }
    }
    // The program may have closed the descriptor, and have another file under its number by now.
    core::mem::forget(line);
    0
}

/// Frees all that the process has, but keeps it alive, so that its test runner still finds it to have timed out.
fn give_up() -> ! {
    let args = [c"/bin/sleep".as_ptr(), c"86400".as_ptr(), ptr::null()];
    close_at_exec(3);
    // SAFETY: the lists end in a null pointer.
    unsafe {
        sigprocmask(SIG_SETMASK, &[0; 16], ptr::null_mut());
        NEXT.execve()(args[0], args.as_ptr(), [ptr::null()].as_ptr());
    }
    _exit(TIMED_OUT)
}
