//! Stopping a test runner's time limits while one of its tests waits for GPU memory.
//!
//! The test's companion writes to a file for how long the limits have *stood still*. Each runner keeps time in its
//! own way, and each way is extended by that much. No other program's time is touched.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU8, AtomicUsize};

use super::subprocess;
use super::system::{
    self, CLOCK_MONOTONIC, SYS_CLOCK_GETRES, SYS_CLOCK_GETTIME, SignalAction, SignalSet, Timespec,
};
use super::system::{close, missing, open_to_read, own_file, read, set_alarm, sigaction, syscall};
use crate::c_library::{List, Words, errno};
use crate::gpu_protocol::{CLOCK_PREFIX, LimitKeeper};
use crate::text::PathText;

const CLOCK_MONOTONIC_COARSE: c_int = 6;
const SIGALRM: c_int = 14;
const ETIMEDOUT: c_int = 110;
/// A smaller extension, in nanoseconds, is not worth another wait.
const LEAST_EXTENSION: i64 = 1_000_000;

/// This program's [`LimitKeeper`], or zero.
static KEEPER: AtomicU8 = AtomicU8::new(0);

/// # Safety
///
/// `args` must be the program's arguments.
pub unsafe fn recognise(args: List) {
    let keeper = LimitKeeper::of(unsafe { Words::new(args) }.map(|word| word.to_bytes()));
    KEEPER.store(keeper.map_or(0, |keeper| keeper as u8), Relaxed);
    if is(LimitKeeper::Python) {
        subprocess::watch();
    }
}

fn is(keeper: LimitKeeper) -> bool {
    KEEPER.load(Relaxed) == keeper as u8
}

type ClockCall = unsafe extern "C" fn(c_int, *mut Timespec) -> c_int;

fn is_ctests_timer(clock: c_int) -> bool {
    is(LimitKeeper::Ctest) && clock == CLOCK_MONOTONIC_COARSE
}

/// For how many nanoseconds this process's limits have stood still.
#[inline(never)]
fn standstill() -> i64 {
    let (error, mut nanos) = (errno().get(), [0; 8]);
    if let Some(file) =
        own_file(CLOCK_PREFIX, &mut PathText::new()).map(open_to_read).filter(|&file| file >= 0)
    {
        // SAFETY: the buffer has this size.
        unsafe { read(file, nanos.as_mut_ptr().cast(), nanos.len()) };
        close(file);
    }
    errno().set(error);
    i64::from_le_bytes(nanos)
}

// SAFETY, for all of the functions below: each passes its caller's arguments on to a function with the same contract.

/// The clock that ctest or Meson compares with its deadlines stands still, but never goes back. Both measure a test's
/// time with another clock, which runs on: ctest with the precise monotonic one, and Meson with the time of day.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Timespec) -> c_int {
    static LATEST: AtomicI64 = AtomicI64::new(0);
    let stands_still = is_ctests_timer(clock) || (is(LimitKeeper::Meson) && clock == CLOCK_MONOTONIC);
    let clock = if stands_still { CLOCK_MONOTONIC } else { clock };
    unsafe {
        let result = match system::CLOCK_GETTIME.get::<ClockCall>() {
            Some(next) => next(clock, time),
            None => syscall(SYS_CLOCK_GETTIME, clock, time) as c_int,
        };
        if stands_still && result == 0 {
            let shown = (*time).nanos() - standstill();
            *time = Timespec::of(LATEST.fetch_max(shown, Relaxed).max(shown));
        }
        result
    }
}

/// ctest's deadlines are libuv's timers, which use the coarse clock if that is precise enough. So in ctest it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_getres(clock: c_int, resolution: *mut Timespec) -> c_int {
    unsafe {
        if is_ctests_timer(clock) && !resolution.is_null() {
            *resolution = Timespec::of(1);
            return 0;
        }
        match system::CLOCK_GETRES.get::<ClockCall>() {
            Some(next) => next(clock, resolution),
            None => syscall(SYS_CLOCK_GETRES, clock, resolution) as c_int,
        }
    }
}

/// lit has a `threading.Timer` for each test, which waits for a semaphore. `wait` does so until a deadline.
unsafe fn wait_extended(deadline: *const Timespec, wait: impl Fn(*const Timespec) -> c_int) -> c_int {
    if !is(LimitKeeper::Lit) || deadline.is_null() {
        return wait(deadline);
    }
    let (mut deadline, mut counted) = (unsafe { *deadline }, standstill());
    loop {
        let result = wait(&deadline);
        let more = standstill() - counted;
        if result == 0 || errno().get() != ETIMEDOUT || more < LEAST_EXTENSION {
            return result;
        }
        (deadline, counted) = (Timespec::of(deadline.nanos().saturating_add(more)), counted + more);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sem_timedwait(semaphore: *mut c_void, deadline: *const Timespec) -> c_int {
    type Wait = unsafe extern "C" fn(*mut c_void, *const Timespec) -> c_int;
    unsafe {
        let Some(next) = system::SEM_TIMEDWAIT.find::<Wait>() else { return missing() };
        wait_extended(deadline, |deadline| next(semaphore, deadline))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sem_clockwait(
    semaphore: *mut c_void,
    clock: c_int,
    deadline: *const Timespec,
) -> c_int {
    type Wait = unsafe extern "C" fn(*mut c_void, c_int, *const Timespec) -> c_int;
    unsafe {
        let Some(next) = system::SEM_CLOCKWAIT.find::<Wait>() else { return missing() };
        wait_extended(deadline, |deadline| next(semaphore, clock, deadline))
    }
}

/// The handler that `timeout` has set for its alarm.
static TIMEOUTS_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// `timeout` sets an alarm, and then waits here. The hook puts its own handler in front of `timeout`'s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigsuspend(mask: *const SignalSet) -> c_int {
    let mut action = SignalAction::default();
    unsafe {
        // The two lowest values are no handlers, but mean the default and to ignore the signal.
        if is(LimitKeeper::Timeout)
            && TIMEOUTS_HANDLER.load(Relaxed) == 0
            && sigaction(SIGALRM, ptr::null(), &mut action) == 0
            && action.handler > 1
        {
            TIMEOUTS_HANDLER.store(action.handler, Relaxed);
            action.handler = at_alarm as *const () as usize;
            sigaction(SIGALRM, &action, ptr::null_mut());
        }
        let next = system::SIGSUSPEND.find::<unsafe extern "C" fn(*const SignalSet) -> c_int>();
        next.map_or_else(missing, |next| next(mask))
    }
}

/// Sets the alarm again for as long as the limit has stood still since it was set, or else lets `timeout` act.
extern "C" fn at_alarm(signal: c_int, facts: usize, context: usize) {
    static COUNTED: AtomicI64 = AtomicI64::new(0);
    let total = standstill();
    match total - COUNTED.swap(total, Relaxed) {
        more @ LEAST_EXTENSION.. => set_alarm(more),
        _ => {
            // SAFETY: this was the signal's handler.
            let handler: extern "C" fn(c_int, usize, usize) =
                unsafe { core::mem::transmute(TIMEOUTS_HANDLER.load(Relaxed)) };
            handler(signal, facts, context);
        }
    }
}
