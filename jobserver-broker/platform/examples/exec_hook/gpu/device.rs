//! Holding a process as it opens a GPU's device file.
//!
//! NVIDIA's libcuda opens `/dev/nvidiactl` through the C library, and reads `CUDA_VISIBLE_DEVICES` only afterwards.
//! So a GPU can still be chosen here.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicI32, Ordering};
use core::{iter, ptr};

use super::companion::{self, CompanionLine};
use super::start::{self, ProgramStart};
use super::switches::MissingSwitches;
use super::system::{self, AT_FDCWD, NextFunction, SYS_OPENAT, exists, getpid, now, syscall};
use super::{ending, orders};
use crate::c_library::{Words, errno, own_variables, set_own_variables};
use crate::gpu_protocol::{MUST_LISTEN, OPEN};

const NVIDIA: &CStr = c"/dev/nvidiactl";

unsafe extern "C" {
    /// A `Dl_info` begins with the library's path.
    fn dladdr(address: *const c_void, facts: *mut [*const c_char; 4]) -> c_int;
    safe fn usleep(microseconds: u32) -> c_int;
}

/// The ids of the last processes that have begun to wait and have finished waiting. A fork finds its parent's here.
static WAITING: AtomicI32 = AtomicI32::new(0);
static ADMITTED: AtomicI32 = AtomicI32::new(0);

/// `/dev/kfd` is AMD's, and `/dev/dxg` is WSL's. Beside an NVIDIA GPU, a render node is only the desktop's.
fn is_a_gpu(path: &CStr) -> bool {
    let Some(name) = path.to_bytes().strip_prefix(b"/dev/") else { return false };
    let is_a_render_node = || name.starts_with(b"dri/renderD") && !exists(NVIDIA);
    (name.starts_with(b"nvidia") || name == b"kfd" || name == b"dxg" || is_a_render_node()) && exists(path)
}

/// Whether the code at `caller` is in a library that only asks about GPUs, as `nvidia-smi` does.
fn only_asks(caller: *const c_void) -> bool {
    let mut facts = [ptr::null(); 4];
    // SAFETY: the array has the size of a `Dl_info`, whose path is null or a C string.
    let library = unsafe {
        (dladdr(caller, &mut facts) != 0 && !facts[0].is_null()).then(|| CStr::from_ptr(facts[0]).to_bytes())
    };
    let name = library.and_then(|path| path.rsplit(|&byte| byte == b'/').next()).unwrap_or_default();
    [&b"libnvidia-ml."[..], b"librocm_smi", b"libamd_smi"].iter().any(|start| name.starts_with(start))
}

/// Returns when this process may open `path`, which is at once unless that is its first use of a GPU.
unsafe fn wait_to_open(path: *const c_char, caller: *const c_void) {
    // SAFETY: the caller of `open` has passed a C string.
    let Some(path) = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }) else { return };
    let error = errno().get();
    if is_a_gpu(path) && ADMITTED.load(Ordering::Acquire) != getpid() && !only_asks(caller) {
        if WAITING.swap(getpid(), Ordering::AcqRel) != getpid() {
            ask_companion(path.to_bytes().starts_with(b"/dev/nvidia"));
            ADMITTED.store(getpid(), Ordering::Release);
        }
        // Another thread may be the one that asks.
        while ADMITTED.load(Ordering::Acquire) != getpid() {
            usleep(10_000);
        }
    }
    errno().set(error);
}

/// Waits for the companion's permission to open the device. On any error, the process goes on without it.
// If this were inlined, its buffers would be on the stack of every call of `open`.
#[inline(never)]
fn ask_companion(is_nvidia: bool) -> Option<()> {
    // SAFETY: the environment is a list of C strings.
    let switches = MissingSwitches::of(unsafe { Words::new(own_variables()) });
    switches.entries().for_each(|entry| _ = set_variable(entry));
    let start = ProgramStart::of_this_process();
    let output = start.filter(|start| start.can_be_repeated()).and_then(|start| start.files.find_output());
    // A process that is being retried has its companion already.
    let line =
        CompanionLine::open().or_else(|| companion::start(output).and_then(|()| CompanionLine::open()))?;
    let age_in_ms = start.map_or(0, |start| (now() - start.at) / 1_000_000);
    let facts = [is_nvidia.into(), age_in_ms as u64, output.is_some().into()];
    let channels = start.into_iter().flat_map(|start| start.files.channels());
    let answer = line.ask(OPEN, facts.into_iter().chain(channels))?;
    if let Some(start) = start.filter(|_| answer.output != [None; 2]) {
        start.files.replace_output(answer.output);
    }
    ending::report_to_companion(output.is_some());
    if answer.has(MUST_LISTEN) {
        orders::listen();
    }
    set_variable(answer.variable()?)
}

/// Unlike `setenv`, this frees nothing that another thread may be reading.
fn set_variable(entry: &CStr) -> Option<()> {
    let name = entry.to_bytes().split_inclusive(|&byte| byte == b'=').next()?;
    // SAFETY: the environment is a list of C strings, and the copy lasts for ever.
    unsafe {
        let others = Words::new(own_variables()).filter(|other| !other.to_bytes().starts_with(name));
        set_own_variables(start::kept_copy(others.chain(iter::once(entry)))?);
    }
    Some(())
}

/// Defines `$name`, which jumps to `$with_caller` with its return address as the fifth argument.
macro_rules! with_caller {
    ($($name:ident => $with_caller:ident,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("mov r8, [rsp]", "jmp {}", sym $with_caller);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("mov x4, x30", "b {}", sym $with_caller);
        }
    )*};
}

with_caller! {
    open => open_from,
    open64 => open64_from,
    openat => openat_from,
    openat64 => openat64_from,
    fopen => fopen_from,
    fopen64 => fopen64_from,
}

type Address = *const c_void;

// SAFETY, for all of the functions below: each passes its caller's arguments on to a function with the same contract.

/// Defines the three kinds of function for one size of file offset.
macro_rules! openers {
    ($open:ident: $next_open:ident, $openat:ident: $next_openat:ident, $fopen:ident: $next_fopen:ident) => {
        unsafe extern "C" fn $open(
            path: *const c_char,
            flags: c_int,
            mode: u32,
            _: usize,
            from: Address,
        ) -> c_int {
            unsafe {
                wait_to_open(path, from);
                match system::$next_open.get::<unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int>() {
                    Some(next) => next(path, flags, mode),
                    None => syscall(SYS_OPENAT, AT_FDCWD, path, flags, mode) as c_int,
                }
            }
        }

        unsafe extern "C" fn $openat(
            dir: c_int,
            path: *const c_char,
            flags: c_int,
            mode: u32,
            from: Address,
        ) -> c_int {
            unsafe {
                wait_to_open(path, from);
                match system::$next_openat
                    .get::<unsafe extern "C" fn(c_int, *const c_char, c_int, ...) -> c_int>()
                {
                    Some(next) => next(dir, path, flags, mode),
                    None => syscall(SYS_OPENAT, dir, path, flags, mode) as c_int,
                }
            }
        }

        unsafe extern "C" fn $fopen(
            path: *const c_char,
            mode: Address,
            _: usize,
            _: usize,
            from: Address,
        ) -> Address {
            unsafe { open_stream(&system::$next_fopen, path, mode, from) }
        }
    };
}

openers!(open_from: OPEN, openat_from: OPENAT, fopen_from: FOPEN);
openers!(open64_from: OPEN64, openat64_from: OPENAT64, fopen64_from: FOPEN64);

unsafe fn open_stream(next: &NextFunction, path: *const c_char, mode: Address, from: Address) -> Address {
    type Fopen = unsafe extern "C" fn(*const c_char, Address) -> Address;
    unsafe {
        wait_to_open(path, from);
        // musl has no `fopen64`.
        next.find::<Fopen>().or_else(|| system::FOPEN.find()).map_or(ptr::null(), |next| next(path, mode))
    }
}
