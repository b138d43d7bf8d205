//! The system calls that have no safe wrapper. This is the only module with `unsafe` code.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::Pid;

use crate::bytes::Bytes;

/// The same on every Linux architecture that Rust supports, but absent from `libc`.
const F_SETSIG: libc::c_int = 10;

/// A signal that [`Signals`] caught.
#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// The kernel sent it, as it does to a whole process group for a key on the terminal.
    pub from_terminal: bool,
}

/// Turns signals into bytes that `poll` can wait for. Handlers, unlike a blocked mask, do not pass
/// on to children. A process has at most one.
pub struct Signals(UnixStream);

static SIGNAL_SINK: AtomicI32 = AtomicI32::new(-1);
const FROM_TERMINAL: u8 = 0x80;
/// SIGTSTP has been caught, and since then this process has neither stopped nor caught SIGCONT.
static STOP_IS_DUE: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(number: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    if [libc::SIGTSTP, libc::SIGCONT].contains(&number) {
        STOP_IS_DUE.store(number == libc::SIGTSTP, Ordering::SeqCst);
    }
    // SAFETY: with SA_SIGINFO the kernel passes a valid `info`, and `write` is async-signal-safe.
    unsafe {
        let byte = number as u8 | if (*info).si_code == libc::SI_KERNEL { FROM_TERMINAL } else { 0 };
        libc::write(SIGNAL_SINK.load(Ordering::Relaxed), (&raw const byte).cast(), 1);
    }
    Errno::set_raw(errno);
}

fn set_action(signal: Signal, action: &SigAction) -> nix::Result<SigAction> {
    // SAFETY: the only handlers ever installed are `on_signal` and `pass_on`, which are async-signal-safe.
    unsafe { sigaction(signal, action) }
}

impl Signals {
    /// Catches SIGCHLD, even if it was blocked, and those of `signals` that were not ignored, as under `nohup`.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (source, sink) = UnixStream::pair()?;
        source.set_nonblocking(true)?;
        sink.set_nonblocking(true)?;
        SIGNAL_SINK.store(sink.into_raw_fd(), Ordering::Relaxed);
        let flags = SaFlags::SA_RESTART | SaFlags::SA_NOCLDSTOP;
        // No handler may interrupt another, or signals would be noted in the wrong order.
        let action = SigAction::new(SigHandler::SigAction(on_signal), flags, SigSet::all());
        set_action(Signal::SIGCHLD, &action)?;
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        for &signal in signals {
            let before = set_action(signal, &action)?;
            if matches!(before.handler(), SigHandler::SigIgn) {
                set_action(signal, &before)?;
            }
        }
        Ok(Self(source))
    }

    pub fn next(&self) -> Option<Caught> {
        let mut byte = [0];
        (&self.0).read_exact(&mut byte).ok()?;
        let signal = Signal::try_from(i32::from(byte[0] & !FROM_TERMINAL)).ok()?;
        Some(Caught { signal, from_terminal: byte[0] & FROM_TERMINAL != 0 })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Undoes an inherited order to ignore SIGCHLD, under which no child's exit status can be collected.
pub fn keep_exit_statuses() {
    let _ =
        set_action(Signal::SIGCHLD, &SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty()));
}

/// Lets `signal` do to this process what it does by default. Returns if the process lives on.
pub fn yield_to(signal: Signal) {
    let before = set_action(signal, &SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty()));
    let _ = SigSet::from(signal).thread_unblock();
    let _ = raise(signal);
    if let Ok(before) = before {
        let _ = set_action(signal, &before);
    }
}

pub(super) fn stop_is_due() -> bool {
    STOP_IS_DUE.load(Ordering::SeqCst)
}

/// Stops this process for a SIGTSTP that it caught, unless SIGCONT has come since: no second one would.
pub(super) fn stop_if_due() {
    // The signal is raised before the check, and held back. From then on the kernel drops it on SIGCONT.
    let stop = SigSet::from(Signal::SIGTSTP);
    let _ = stop.thread_block();
    let _ = raise(Signal::SIGTSTP);
    let is_due = STOP_IS_DUE.swap(false, Ordering::SeqCst);
    let handler = if is_due { SigHandler::SigDfl } else { SigHandler::SigIgn };
    let before = set_action(Signal::SIGTSTP, &SigAction::new(handler, SaFlags::empty(), SigSet::empty()));
    let _ = stop.thread_unblock();
    let _ = before.and_then(|before| set_action(Signal::SIGTSTP, &before));
}

static SIGNAL_HEIR: AtomicI32 = AtomicI32::new(0);

extern "C" fn pass_on(number: libc::c_int) {
    let (errno, heir) = (Errno::last_raw(), SIGNAL_HEIR.load(Ordering::SeqCst));
    if heir > 0 {
        // SAFETY: `kill` takes integers, and is async-signal-safe.
        unsafe { libc::kill(heir, number) };
    }
    Errno::set_raw(errno);
}

/// From now on, sends those of `signals` that were not ignored on to the child `heir`.
pub(super) fn pass_signals_on(signals: &[Signal], heir: Pid) {
    SIGNAL_HEIR.store(heir.as_raw(), Ordering::SeqCst);
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for &signal in signals {
        let ignored =
            set_action(signal, &action).ok().filter(|it| matches!(it.handler(), SigHandler::SigIgn));
        ignored.iter().for_each(|before| _ = set_action(signal, before));
    }
}

/// Must be called before that child is collected, since its id may then be reused.
pub(super) fn stop_passing_signals_on() {
    SIGNAL_HEIR.store(0, Ordering::SeqCst);
}

/// A child that has ended.
pub struct Reaped {
    pub pid: Pid,
    pub status: ExitStatus,
    /// The peak of the largest single process among it and its descendants.
    pub largest: Bytes,
}

/// Collects `pid`, or any child, if it has ended.
pub fn try_reap(pid: Option<Pid>) -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and both pointers outlive the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG, &mut usage), usage)
    };
    (pid > 0).then(|| Reaped {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        largest: Bytes::kib(usage.ru_maxrss as u64),
    })
}

/// Has the kernel kill a process group, stopped or not, when this process dies in any way.
///
/// Only this process holds the pipe, and whichever end closes first signals the other's owner.
pub struct Lifeline([OwnedFd; 2]);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let line = Self([reader.into(), writer.into()]);
        set_on_both(line.ends(), F_SETSIG, libc::SIGKILL);
        set_on_both(line.ends(), libc::F_SETFL, libc::O_ASYNC);
        Ok(line)
    }

    pub fn tie(&self, group: Pid) {
        set_on_both(self.ends(), libc::F_SETOWN, -group.as_raw());
    }

    /// Starts `command` in a group of its own. The child ties that group itself, before the command runs,
    /// since this process may be killed before it gets to.
    pub(super) fn spawn_tied(&self, command: &mut Command) -> io::Result<Child> {
        let ends = self.ends();
        let tie = move || {
            set_on_both(ends, libc::F_SETOWN, -Pid::this().as_raw());
            Ok(())
        };
        // SAFETY: `fcntl` and `getpid` are async-signal-safe, and the descriptors are open during the spawn.
        unsafe { command.process_group(0).pre_exec(tie) }.spawn()
    }

    /// Lets the group outlive this process.
    pub fn untie(&self) {
        set_on_both(self.ends(), libc::F_SETOWN, 0);
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}

fn set_on_both(ends: [RawFd; 2], command: libc::c_int, value: libc::c_int) {
    for end in ends {
        // SAFETY: a lifeline's commands take an integer, and its descriptors are open.
        unsafe { libc::fcntl(end, command, value) };
    }
}

/// A handle that goes on naming one process after its pid is reused. Kernels before 5.3 have none.
pub fn pidfd_open(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes integers, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// A file that exists only in memory. The oldest glibc that the wheels serve has no function for this.
pub(super) fn memory_file() -> io::Result<OwnedFd> {
    // SAFETY: the name ends in a zero byte, and the call returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_memfd_create, c"ramjob".as_ptr(), libc::MFD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

pub fn pidfd_signal(pidfd: &OwnedFd, signal: Signal) -> bool {
    let no_info = ptr::null::<libc::siginfo_t>();
    // SAFETY: the descriptor is open, and a null `info` is allowed.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal as i32, no_info, 0) == 0 }
}

/// Has `command` asked to end when this process dies.
pub fn ending_with_us(command: &mut Command) {
    // SAFETY: `prctl` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
}

/// Lets `command` read the terminal that is its standard input, although it runs in a group of its own. It
/// gives that up as its controlling terminal, which would stop it for reading from the background.
pub fn reading_the_terminal(command: &mut Command) {
    let give_up = || {
        // SAFETY: `ioctl` is async-signal-safe, and TIOCNOTTY takes no argument.
        unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCNOTTY) };
        Ok(())
    };
    // SAFETY: see `give_up`.
    unsafe { command.pre_exec(give_up) };
}

/// Makes `command` nobody's child, in its own session, with only the standard descriptors.
/// The child that `spawn` returns exits at once.
pub fn as_daemon(command: &mut Command) {
    let detach = || {
        // SAFETY: this runs between fork and exec, and makes only async-signal-safe calls.
        unsafe {
            if Errno::result(libc::fork())? > 0 {
                libc::_exit(0);
            }
            libc::setsid();
            if libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                for fd in 3..4096 {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        Ok(())
    };
    // SAFETY: see `detach`.
    unsafe { command.pre_exec(detach) };
}

/// A copy of `fd`, numbered `lowest` or above, that children inherit.
pub fn inheritable_copy(fd: BorrowedFd<'_>, lowest: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_DUPFD returns a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD, lowest))?)) }
}

pub fn window_size(terminal: BorrowedFd<'_>) -> Option<libc::winsize> {
    // SAFETY: `winsize` is plain integers, and is what TIOCGWINSZ writes.
    unsafe {
        let mut size: libc::winsize = mem::zeroed();
        (libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) == 0).then_some(size)
    }
}

pub fn standard_stream(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: Rust opens the standard streams before `main` if they are closed, and ramjob never closes them.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

/// The jobserver that MAKEFLAGS names.
pub fn inherited_jobserver() -> Option<jobserver::Client> {
    // SAFETY: the descriptors that it names are only checked to be pipes and opened afresh, never closed.
    unsafe { jobserver::Client::from_env_ext(true) }.client.ok()
}
