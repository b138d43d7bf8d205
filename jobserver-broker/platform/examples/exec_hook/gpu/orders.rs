//! A thread that obeys the companion while the process uses its GPU.

use core::ffi::{CStr, c_char, c_int};
use core::{iter, ptr};

use super::companion::CompanionLine;
use super::descriptors::close_at_exec;
use super::ending::_exit;
use super::system::{SIG_SETMASK, function, sigprocmask};
use crate::c_library::NEXT;
use crate::gpu_protocol::{EMPTY_CACHES, GIVE_UP, LISTEN};

/// The exit status of `timeout` for a command that has timed out.
const TIMED_OUT: c_int = 124;

/// Frees only what no tensor uses. It runs with names of its own, and imports nothing.
const EMPTY_PYTHONS_CACHES: &CStr = cr#"exec("""
import sys
try:
    cuda = sys.modules.get('torch.cuda')
    if cuda and cuda.is_initialized(): cuda.empty_cache()
    if 'cupy' in sys.modules: sys.modules['cupy'].get_default_memory_pool().free_all_blocks()
except Exception:
    pass
""", {})"#;

/// Starts the thread. `None` if the program cannot have threads.
pub fn listen() -> Option<()> {
    type Create = unsafe extern "C" fn(*mut usize, usize, extern "C" fn(usize) -> usize, usize) -> c_int;
    let (mut thread, mut blocked) = (0, [0; 16]);
    // SAFETY: that is the function's type. The thread begins with all signals blocked, so it takes none of the
    // program's.
    unsafe {
        let create = function::<Create>(c"pthread_create")?;
        sigprocmask(SIG_SETMASK, &[u64::MAX; 16], &mut blocked);
        create(&mut thread, 0, obey, 0);
        sigprocmask(SIG_SETMASK, &blocked, ptr::null_mut());
    }
    Some(())
}

extern "C" fn obey(_: usize) -> usize {
    let Some(line) = CompanionLine::open().filter(|line| line.tell(LISTEN, iter::empty()).is_some()) else {
        return 0;
    };
    while let Some(order) = line.next_order() {
        match order {
            EMPTY_CACHES => _ = empty_caches(),
            GIVE_UP => give_up(),
            _ => break,
        }
    }
    // The program may have closed the descriptor, and have another file under its number by now.
    core::mem::forget(line);
    0
}

fn empty_caches() -> Option<()> {
    // SAFETY: these are the types of CPython's functions, which any thread may call in this order.
    unsafe {
        let is_running = function::<extern "C" fn() -> c_int>(c"Py_IsInitialized")?;
        let lock = function::<extern "C" fn() -> c_int>(c"PyGILState_Ensure")?;
        let unlock = function::<extern "C" fn(c_int)>(c"PyGILState_Release")?;
        let run = function::<extern "C" fn(*const c_char, usize) -> c_int>(c"PyRun_SimpleStringFlags")?;
        if is_running() != 0 {
            let state = lock();
            run(EMPTY_PYTHONS_CACHES.as_ptr(), 0);
            unlock(state);
        }
    }
    Some(())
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
