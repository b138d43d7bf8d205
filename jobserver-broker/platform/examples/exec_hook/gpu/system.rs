//! What the GPU part of the hook needs of the C library and the kernel.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::c_library::errno;
use crate::settings;
use crate::text::PathText;

pub const EINTR: c_int = 4;
const ENOSYS: c_int = 38;
pub const WNOHANG: c_int = 1;
const CLOCK_REALTIME: c_int = 0;
pub const AT_FDCWD: c_int = -100;
pub const CLOCK_MONOTONIC: c_int = 1;
pub const O_CLOEXEC: c_int = 0o2_000_000;
pub const SIG_SETMASK: c_int = 2;
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const SYS_OPENAT: c_long = if IS_ARM { 56 } else { 257 };
pub const SYS_FSTAT: c_long = if IS_ARM { 80 } else { 5 };
pub const SYS_EXIT_GROUP: c_long = if IS_ARM { 94 } else { 231 };
pub const SYS_CLOCK_GETTIME: c_long = if IS_ARM { 113 } else { 228 };
pub const SYS_CLOCK_GETRES: c_long = if IS_ARM { 114 } else { 229 };

const RTLD_NEXT: *mut c_void = -1_isize as _;
const RTLD_LAZY_AND_NOLOAD: c_int = 5;

pub type SignalSet = [u64; 16];

#[derive(Default)]
#[repr(C)]
pub struct SignalAction {
    pub handler: usize,
    pub mask: SignalSet,
    pub flags: c_int,
    pub restorer: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Timespec(i64, i64);

impl Timespec {
    pub fn of(nanos: i64) -> Self {
        Self(nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND)
    }

    pub fn nanos(self) -> i64 {
        self.0.saturating_mul(NANOS_PER_SECOND).saturating_add(self.1)
    }
}

unsafe extern "C" {
    pub safe fn getpid() -> c_int;
    pub safe fn close(file: c_int) -> c_int;
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn read(file: c_int, buffer: *mut c_void, size: usize) -> isize;
    pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    pub fn sigaction(signal: c_int, new: *const SignalAction, old: *mut SignalAction) -> c_int;
    pub fn sigprocmask(how: c_int, new: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

/// The next definition of a function that the hook overrides.
pub struct NextFunction(&'static CStr, AtomicPtr<c_void>);

impl NextFunction {
    /// `None` until the hook's constructor has run. An allocator may call the function earlier, when `dlsym` is not
    /// safe to use, and the caller then makes the system call itself.
    ///
    /// # Safety
    ///
    /// `F` must be the function's type.
    pub unsafe fn get<F>(&self) -> Option<F> {
        unsafe { function_at(self.1.load(Ordering::Relaxed)) }
    }

    /// [`Self::get`] for a function that no allocator calls.
    pub unsafe fn find<F>(&self) -> Option<F> {
        if self.1.load(Ordering::Relaxed).is_null() {
            self.1.store(address_in(RTLD_NEXT, self.0), Ordering::Relaxed);
        }
        unsafe { self.get() }
    }
}

macro_rules! next {
    ($($name:ident = $symbol:literal,)*) => {
        $(pub static $name: NextFunction = NextFunction($symbol, AtomicPtr::new(ptr::null_mut()));)*
    };
}

next! {
    OPEN = c"open",
    OPEN64 = c"open64",
    OPENAT = c"openat",
    OPENAT64 = c"openat64",
    FOPEN = c"fopen",
    FOPEN64 = c"fopen64",
    EXIT = c"_exit",
    CLOCK_GETTIME = c"clock_gettime",
    CLOCK_GETRES = c"clock_getres",
    SIGSUSPEND = c"sigsuspend",
    POLL = c"poll",
    WAITPID = c"waitpid",
    SEM_TIMEDWAIT = c"sem_timedwait",
    SEM_CLOCKWAIT = c"sem_clockwait",
}

/// Finds the functions that an allocator or a signal handler may call.
pub fn look_up() {
    let openers = [&OPEN, &OPEN64, &OPENAT, &OPENAT64];
    for function in
        openers.into_iter().chain([&EXIT, &CLOCK_GETTIME, &CLOCK_GETRES, &SIGSUSPEND, &POLL, &WAITPID])
    {
        // SAFETY: the name is a C string.
        function.1.store(unsafe { dlsym(RTLD_NEXT, function.0.as_ptr()) }, Ordering::Relaxed);
    }
}

/// The function `name`, if the program has it.
///
/// # Safety
///
/// `F` must be the function's type.
pub unsafe fn function<F>(name: &CStr) -> Option<F> {
    unsafe { function_at(address_in(ptr::null_mut(), name)) }
}

/// Before glibc 2.34, threads are in a library of their own, which only a plugin may have loaded.
fn address_in(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings, and no library is loaded by this.
    unsafe {
        let found = dlsym(scope, name.as_ptr());
        if !found.is_null() {
            return found;
        }
        let threads = dlopen(c"libpthread.so.0".as_ptr(), RTLD_LAZY_AND_NOLOAD);
        if threads.is_null() { found } else { dlsym(threads, name.as_ptr()) }
    }
}

unsafe fn function_at<F>(address: *mut c_void) -> Option<F> {
    (!address.is_null()).then(|| unsafe { core::mem::transmute_copy(&address) })
}

/// The result of a function that has no next definition.
pub fn missing() -> c_int {
    errno().set(ENOSYS);
    -1
}

/// The monotonic clock in nanoseconds, as the kernel has it.
pub fn now() -> i64 {
    time_of(CLOCK_MONOTONIC)
}

fn time_of(clock: c_int) -> i64 {
    let mut time = Timespec::default();
    // SAFETY: the kernel writes one `Timespec`.
    unsafe { syscall(SYS_CLOCK_GETTIME, clock, &raw mut time) };
    time.nanos()
}

/// Starts a thread with all signals blocked, so that it takes none of the program's. `None` if the program cannot
/// have one.
pub fn start_thread(work: extern "C" fn(usize) -> usize) -> Option<usize> {
    type Create = unsafe extern "C" fn(*mut usize, usize, extern "C" fn(usize) -> usize, usize) -> c_int;
    let (mut thread, mut blocked) = (0, [0; 16]);
    // SAFETY: that is the function's type.
    unsafe {
        let create = function::<Create>(c"pthread_create")?;
        sigprocmask(SIG_SETMASK, &[u64::MAX; 16], &mut blocked);
        let error = create(&mut thread, 0, work, 0);
        sigprocmask(SIG_SETMASK, &blocked, ptr::null_mut());
        (error == 0).then_some(thread)
    }
}

/// Waits for the end of a thread of [`start_thread`]. `None` if it runs on after this many nanoseconds.
pub fn join_within(thread: usize, nanos: i64) -> Option<()> {
    type Join = unsafe extern "C" fn(usize, usize, *const Timespec) -> c_int;
    let deadline = Timespec::of(time_of(CLOCK_REALTIME) + nanos);
    // SAFETY: that is the function's type, and nobody else joins the thread.
    unsafe { (function::<Join>(c"pthread_timedjoin_np")?(thread, 0, &deadline) == 0).then_some(()) }
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { access(path.as_ptr(), 0) == 0 }
}

/// Opens a file for reading, past every override of `open`. Negative on an error.
pub fn open_to_read(path: &CStr) -> c_int {
    // SAFETY: the path is a C string.
    unsafe { syscall(SYS_OPENAT, AT_FDCWD, path.as_ptr(), O_CLOEXEC) as c_int }
}

/// Sends this process SIGALRM after this many nanoseconds. Zero cancels that.
pub fn set_alarm(nanos: i64) {
    unsafe extern "C" {
        fn setitimer(which: c_int, new: *const [i64; 4], old: *mut c_void) -> c_int;
    }
    let Timespec(seconds, rest) = Timespec::of(nanos);
    // SAFETY: the array is an `itimerval`: no interval, and then seconds and microseconds.
    unsafe { setitimer(0, &[0, 0, seconds, rest / 1000], ptr::null_mut()) };
}

/// A number in decimal digits.
pub struct Decimal([u8; 20], usize);

impl Decimal {
    pub fn of(mut number: u64) -> Self {
        let mut text = Self([0; 20], 20);
        for place in text.0.iter_mut().rev() {
            (*place, number, text.1) = (b'0' + (number % 10) as u8, number / 10, text.1 - 1);
            if number == 0 {
                break;
            }
        }
        text
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.get(self.1..).unwrap_or_default()
    }
}

/// The path of this process's file with `prefix` in the build's GPU directory.
pub fn own_file<'a>(prefix: &str, room: &'a mut PathText) -> Option<&'a CStr> {
    room.join(&[settings::current()?.gpu_dir, b"/", prefix.as_bytes(), Decimal::of(getpid() as u64).bytes()])
}
