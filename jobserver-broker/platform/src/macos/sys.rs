//! macOS's own system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{mem, ptr};

/// From `sys/proc_info.h`, and absent from `libc`.
const PROC_FLAG_CONTROLT: u32 = 0x80;

// `libc` has these two only as deprecated.
unsafe extern "C" {
    safe fn mach_host_self() -> libc::mach_port_t;
    /// Writes a numerator and a denominator.
    safe fn mach_timebase_info(ratio: &mut [u32; 2]) -> c_int;
}

/// A type that the kernel can fill in.
///
/// # Safety
/// Any bytes must be a valid value of it.
pub unsafe trait PlainData: Copy {
    fn zeroed() -> Self {
        // SAFETY: the trait requires that any bytes are a valid value.
        unsafe { mem::zeroed() }
    }
}

/// What `proc_pidinfo` gives for one flavor.
pub trait ProcessFacts: PlainData {
    const FLAVOR: c_int;
}

macro_rules! plain_data {
    ($($name:ty $(: $flavor:expr)?),* $(,)?) => {$(
        // SAFETY: each of these types contains only integers, and arrays of them.
        unsafe impl PlainData for $name {}
        $(impl ProcessFacts for $name {
            const FLAVOR: c_int = $flavor;
        })?
    )*};
}

plain_data!(
    u8,
    u32,
    u64,
    libc::xsw_usage,
    libc::rusage_info_v2,
    libc::vm_statistics64,
    libc::proc_fdinfo,
    libc::proc_bsdinfo: libc::PROC_PIDTBSDINFO,
    libc::proc_bsdshortinfo: libc::PROC_PIDT_SHORTBSDINFO,
    libc::proc_taskinfo: libc::PROC_PIDTASKINFO,
    libc::proc_vnodepathinfo: libc::PROC_PIDVNODEPATHINFO,
);

/// Returns how many of `items` were filled in.
fn sysctl_into<T: PlainData>(name: &CStr, items: &mut [T]) -> Option<usize> {
    let mut size = size_of_val(items);
    // SAFETY: the name ends in a zero byte, and the kernel writes at most `size` bytes of plain data.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), items.as_mut_ptr().cast(), &mut size, ptr::null_mut(), 0)
    };
    (status == 0).then_some(size / size_of::<T>())
}

pub fn sysctl<T: PlainData>(name: &CStr) -> Option<T> {
    let mut value = [T::zeroed()];
    (sysctl_into(name, &mut value)? == 1).then_some(value[0])
}

pub fn sysctl_text(name: &CStr) -> Option<String> {
    let mut text = [0u8; 2048];
    sysctl_into(name, &mut text)?;
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
}

/// The block of `KERN_PROCARGS2`. `None` for another user's process, and in the middle of an exec.
pub fn start_strings(pid: i32) -> Option<Vec<u8>> {
    let ask = |buffer: *mut c_void, mut size: usize| {
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
        // SAFETY: the name has three parts, and `buffer` is null, or has room for `size` bytes.
        (unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer, &mut size, ptr::null_mut(), 0) } == 0)
            .then_some(size)
    };
    // If the buffer is too small, the kernel fills it with the block's end and reports no error. So the buffer gets
    // one spare byte, and a full buffer counts as a failure.
    let mut block = vec![0u8; ask(ptr::null_mut(), 0)? + 1];
    let size = ask(block.as_mut_ptr().cast(), block.len()).filter(|&size| size < block.len())?;
    block.truncate(size);
    Some(block)
}

pub fn vm_statistics() -> Option<libc::vm_statistics64> {
    // The port is fetched once, since each call of `mach_host_self` takes another reference to it.
    static HOST: LazyLock<libc::mach_port_t> = LazyLock::new(|| mach_host_self());
    let (mut pages, mut count) = (libc::vm_statistics64::zeroed(), libc::HOST_VM_INFO64_COUNT);
    // SAFETY: the kernel writes at most `count` integers, which is the size of `pages`.
    let status =
        unsafe { libc::host_statistics64(*HOST, libc::HOST_VM_INFO64, (&raw mut pages).cast(), &mut count) };
    (status == libc::KERN_SUCCESS).then_some(pages)
}

/// Returns how many of `items` were filled in, or 0 on an error. Async-signal-safe.
fn pid_info_into<T: PlainData>(pid: i32, flavor: c_int, items: &mut [T]) -> usize {
    // SAFETY: the kernel writes at most the given size of plain data.
    let size =
        unsafe { libc::proc_pidinfo(pid, flavor, 0, items.as_mut_ptr().cast(), size_of_val(items) as c_int) };
    size.max(0) as usize / size_of::<T>()
}

/// Calls `proc_pidinfo` for the flavor of `T`. `None` if the process has exited. For another user's process, only
/// `proc_bsdshortinfo` is available.
pub fn facts<T: ProcessFacts>(pid: i32) -> Option<T> {
    let mut facts = [T::zeroed()];
    (pid_info_into(pid, T::FLAVOR, &mut facts) == 1).then_some(facts[0])
}

pub fn descriptors(pid: i32) -> Vec<libc::proc_fdinfo> {
    whole_list(|items| pid_info_into(pid, libc::PROC_PIDLISTFDS, items))
}

/// Which processes to list. The numbers are those of `sys/proc_info.h`.
#[derive(Clone, Copy)]
pub enum PidFilter {
    All = 1,
    RealUser = 5,
    Parent = 6,
}

/// The ids of the processes whose field that `filter` selects is `value`. Zombies are included.
pub fn pids(filter: PidFilter, value: u32) -> Vec<u32> {
    whole_list(|items: &mut [u32]| {
        // SAFETY: the kernel writes at most the given size of integers.
        let size = unsafe {
            libc::proc_listpids(filter as u32, value, items.as_mut_ptr().cast(), size_of_val(items) as c_int)
        };
        size.max(0) as usize / size_of::<u32>()
    })
}

/// Calls `fill` with ever larger buffers until one has room to spare, since the kernel truncates a list silently.
fn whole_list<T: PlainData>(fill: impl Fn(&mut [T]) -> usize) -> Vec<T> {
    let mut items = vec![T::zeroed(); 1024];
    loop {
        let count = fill(&mut items);
        if count < items.len() {
            items.truncate(count);
            return items;
        }
        items.resize(4 * count, T::zeroed());
    }
}

pub fn resource_usage(pid: i32) -> Option<libc::rusage_info_v2> {
    let mut usage = libc::rusage_info_v2::zeroed();
    // SAFETY: in spite of its declared type, the argument is the address of the flavor's structure.
    (unsafe { libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V2, (&raw mut usage).cast()) } == 0)
        .then_some(usage)
}

/// Converts a time from [`resource_usage`]. Those are in ticks, which are nanoseconds only on Intel's processors.
pub fn ticks_as_time(ticks: u64) -> Duration {
    let mut ratio = [1, 1];
    mach_timebase_info(&mut ratio);
    Duration::from_nanos(ticks) * ratio[0] / ratio[1].max(1)
}

/// The binary that a process runs, with its links resolved.
pub fn program(pid: i32) -> Option<PathBuf> {
    let mut path = [0u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the kernel writes at most the given size.
    let length = unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), path.len() as u32) };
    (length > 0).then(|| OsStr::from_bytes(&path[..length as usize]).into())
}

pub fn set_thread_name(name: &CStr) {
    // SAFETY: the name ends in a zero byte, and is copied.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// Whether a signal comes from a key on the terminal. Async-signal-safe.
///
/// macOS has no flag for that, so this is a guess. It names as the sender the program that wrote the key: the
/// terminal emulator, tmux or sshd. Unlike a shell or its `kill`, such a program has no controlling terminal. A key
/// also reaches only the foreground group. Under `script` the guess is wrong, and the build tool gets Ctrl-C twice.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    let is_in_foreground =
        |own: libc::proc_bsdinfo| own.pbi_flags & PROC_FLAG_CONTROLT != 0 && own.e_tpgid == own.pbi_pgid;
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&signal.si_signo)
        && facts(std::process::id() as i32).is_some_and(is_in_foreground)
        && facts(signal.si_pid)
            .is_some_and(|sender: libc::proc_bsdshortinfo| sender.pbsi_flags & PROC_FLAG_CONTROLT == 0)
}

/// Marks all descriptors but the standard three close-on-exec. Returns `false` if there are too many to list
/// without allocating. Async-signal-safe.
pub fn close_others_at_exec() -> bool {
    let mut open = [libc::proc_fdinfo::zeroed(); 256];
    let count = pid_info_into(std::process::id() as i32, libc::PROC_PIDLISTFDS, &mut open);
    for file in open[..count].iter().filter(|file| file.proc_fd > libc::STDERR_FILENO) {
        // SAFETY: the call takes integers, and closes nothing yet.
        unsafe { libc::fcntl(file.proc_fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    (1..open.len()).contains(&count)
}
