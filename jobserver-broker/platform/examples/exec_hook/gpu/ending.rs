//! The end of a process that has a companion. Before it exits or aborts, the process waits until the companion has
//! passed its output on, and learns whether it is to run again.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicI32, Ordering};

use super::companion::CompanionLine;
use super::start::ProgramStart;
use super::system::{self, SYS_EXIT_GROUP, SignalAction, getpid, sigaction, syscall};
use crate::gpu_protocol::{END, RESTART};

const SIGABRT: c_int = 6;
const SA_NODEFER_AND_RESETHAND: c_int = 0xC000_0000_u32 as c_int;

unsafe extern "C" {
    static stdout: *mut c_void;
    static stderr: *mut c_void;
    fn fflush(stream: *mut c_void) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
}

/// The id of the process that has yet to report its end. A fork finds its parent's here.
static REPORTER: AtomicI32 = AtomicI32::new(0);

/// Registers the handler for `exit`, and returns whether that is possible. Being the first, the handler runs last.
pub fn watch_exit() -> bool {
    type OnExit = unsafe extern "C" fn(extern "C" fn(c_int, usize), usize) -> c_int;
    // SAFETY: that is the function's type. A failed look-up would leave an error for the program's `dlerror`.
    crate::c_library::is_glibc()
        && unsafe { system::function::<OnExit>(c"on_exit").is_some_and(|on_exit| on_exit(at_exit, 0) == 0) }
}

/// From now on the end of this process is reported. With `catches_abort` an abort is too, as after an uncaught C++
/// exception, unless the program handles that signal itself.
pub fn report_to_companion(catches_abort: bool) {
    REPORTER.store(getpid(), Ordering::Relaxed);
    let mut action = SignalAction::default();
    // SAFETY: the structure has the C library's layout, and the handler makes only async-signal-safe calls.
    unsafe {
        if catches_abort && sigaction(SIGABRT, ptr::null(), &mut action) == 0 && action.handler == 0 {
            (action.handler, action.flags) = (at_abort as *const () as usize, SA_NODEFER_AND_RESETHAND);
            sigaction(SIGABRT, &action, ptr::null_mut());
        }
    }
}

/// `true` only once in a process.
fn must_report() -> bool {
    REPORTER.load(Ordering::Relaxed) != 0
        && REPORTER.compare_exchange(getpid(), 0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
}

/// Tells the companion that the process is about to end. Does not return if the companion has the program run again.
#[inline(never)]
fn report(status: c_int) -> Option<()> {
    let start = ProgramStart::of_this_process().filter(|start| status != 0 && start.can_be_repeated());
    let answer = CompanionLine::open()?.ask(END, [status as u64, start.is_some().into()].into_iter())?;
    start.filter(|_| answer.verdict() == RESTART).map(|start| start.repeat(answer.output))
}

extern "C" fn at_exit(status: c_int, _: usize) {
    if must_report() {
        // SAFETY: the C library defines both streams, and would flush them next.
        unsafe { [stdout, stderr].into_iter().for_each(|stream| _ = fflush(stream)) };
        report(status & 0xff);
    }
}

extern "C" fn at_abort(signal: c_int) {
    if must_report() {
        report(128 + signal);
    }
    raise(signal);
}

#[unsafe(no_mangle)]
pub extern "C" fn _exit(status: c_int) -> ! {
    if must_report() {
        report(status & 0xff);
    }
    // SAFETY: that is the function's type, and the system call takes an integer.
    unsafe {
        if let Some(next) = system::EXIT.get::<extern "C" fn(c_int) -> !>() {
            next(status);
        }
        loop {
            syscall(SYS_EXIT_GROUP, status);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
