//! Stopping the time limits of Python's `subprocess` while a child waits for GPU memory.
//!
//! `subprocess` waits in `poll` or in `waitpid` with `WNOHANG`, having let go of the interpreter's lock, and then
//! looks at its clock. Between the two, the hook replaces that clock by the one in `subprocess_clock.py`. It does so
//! only once a companion has marked this Python as the runner of a GPU task.

use core::ffi::{CStr, c_int, c_ulong, c_void};
use core::mem;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicUsize};

use super::python;
use super::system::{self, NANOS_PER_SECOND, WNOHANG, exists, function, missing, now, own_file};
use crate::c_library::errno;
use crate::gpu_protocol::{CLOCK_PREFIX, RUNNER_PREFIX};
use crate::settings;
use crate::text::PathText;

const CLOCK: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("subprocess_clock.py"), "\0").as_bytes()) {
        Ok(code) => code,
        Err(_) => panic!("the file has a zero byte"),
    };
/// For how many nanoseconds the waiting thread lets the change take. The interpreter's lock may be with a thread that
/// needs something of the waiting one.
const PATIENCE: i64 = 5 * NANOS_PER_SECOND;

/// The address of `PyGILState_GetThisThreadState`, in a Python whose clock has yet to be replaced. Otherwise zero.
static THREAD_STATE: AtomicUsize = AtomicUsize::new(0);
/// A try fails if `subprocess` has not been imported. The next one is a second later, which is in time for any limit
/// that is no mere poll.
static NEXT_TRY: AtomicI64 = AtomicI64::new(0);

/// Call this as the hook loads into a Python.
pub fn watch() {
    // SAFETY: an address is a number.
    THREAD_STATE.store(unsafe { function(c"PyGILState_GetThisThreadState") }.unwrap_or(0), Relaxed);
}

#[inline(never)]
fn after_a_wait(result: c_int) -> c_int {
    let error = errno().get();
    replace_clock_if_due();
    errno().set(error);
    result
}

fn replace_clock_if_due() -> Option<()> {
    let address = Some(THREAD_STATE.load(Relaxed)).filter(|&address| address != 0)?;
    // SAFETY: these are the types of CPython's functions, which need no lock.
    let is_due = unsafe {
        mem::transmute::<usize, extern "C" fn() -> usize>(address)() != 0
            // The child of a fork has another id, and so has no mark.
            && exists(own_file(RUNNER_PREFIX, &mut PathText::new())?)
            && now() >= NEXT_TRY.load(Relaxed)
            && function::<extern "C" fn() -> c_int>(c"PyGILState_Check")?() == 0
    };
    is_due.then(|| {
        system::start_thread(replace_clock).map(|thread| system::join_within(thread, PATIENCE));
        NEXT_TRY.store(now() + NANOS_PER_SECOND, Relaxed);
    })
}

extern "C" fn replace_clock(_: usize) -> usize {
    let mut room = PathText::new();
    let clocks = settings::current()
        .and_then(|settings| room.join(&[settings.gpu_dir, b"/", CLOCK_PREFIX.as_bytes()]));
    if clocks.and_then(|clocks| python::run(CLOCK, clocks.to_bytes())).is_some() {
        THREAD_STATE.store(0, Relaxed);
    }
    0
}

// SAFETY, for both functions below: each passes its caller's arguments on to a function with the same contract.

#[unsafe(no_mangle)]
pub unsafe extern "C" fn poll(files: *mut c_void, count: c_ulong, milliseconds: c_int) -> c_int {
    type Poll = unsafe extern "C" fn(*mut c_void, c_ulong, c_int) -> c_int;
    unsafe {
        let Some(next) = system::POLL.find::<Poll>() else { return missing() };
        if THREAD_STATE.load(Relaxed) == 0 || milliseconds < 0 {
            return next(files, count, milliseconds);
        }
        after_a_wait(next(files, count, milliseconds))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int {
    type Wait = unsafe extern "C" fn(c_int, *mut c_int, c_int) -> c_int;
    unsafe {
        let Some(next) = system::WAITPID.find::<Wait>() else { return missing() };
        // A handler for SIGCHLD asks about any child, and must start no thread.
        if THREAD_STATE.load(Relaxed) == 0 || options != WNOHANG || pid <= 0 {
            return next(pid, status, options);
        }
        after_a_wait(next(pid, status, options))
    }
}
