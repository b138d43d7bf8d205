//! The POSIX calls that have no safe wrapper. Only the modules named `sys` have `unsafe` code.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::Pid;

use crate::bytes::Bytes;
use crate::os;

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
    // SAFETY: with SA_SIGINFO the kernel passes a valid `info`, and both calls are async-signal-safe.
    unsafe {
        let byte = number as u8 | if os::sys::is_from_terminal(&*info) { FROM_TERMINAL } else { 0 };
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

/// The signals whose handling this process changes in ways that its children would inherit, or would lose.
const CHANGED_SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGCHLD];
static WAS_IGNORED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
static WAS_BLOCKED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// This runs before `main`, since by then Rust's runtime has SIGPIPE ignored, and closed streams opened.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static AT_START: extern "C" fn() = at_start;

extern "C" fn at_start() {
    note_signals();
    fill_closed_streams();
}

/// Opens the null device in place of each closed standard stream, so that children find it closed again.
fn fill_closed_streams() {
    for fd in 0..=libc::STDERR_FILENO {
        // SAFETY: the path ends in a NUL. `open` gives the lowest free number, which is `fd`.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

fn is_ignored(number: libc::c_int) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn note_signals() {
    let blocked = SigSet::thread_get_mask().unwrap_or(SigSet::empty());
    for (at, number) in CHANGED_SIGNALS.into_iter().enumerate() {
        WAS_IGNORED[at].store(is_ignored(number), Ordering::Relaxed);
        WAS_BLOCKED[at]
            .store(Signal::try_from(number).is_ok_and(|it| blocked.contains(it)), Ordering::Relaxed);
    }
}

/// Has `command` ignore and block the signals that this process did when it was started.
pub(super) fn with_inherited_signals(command: &mut Command) -> &mut Command {
    let among = |flags: &[AtomicBool; 2]| -> SigSet {
        let set = CHANGED_SIGNALS.into_iter().zip(flags).filter(|(_, flag)| flag.load(Ordering::Relaxed));
        set.flat_map(|(number, _)| Signal::try_from(number)).collect()
    };
    let (ignored, blocked) = (among(&WAS_IGNORED), among(&WAS_BLOCKED));
    // Without a step between fork and exec, the command is started by a quicker call.
    if ignored.iter().chain(&blocked).next().is_none() {
        return command;
    }
    let restore = move || {
        for signal in &ignored {
            set_action(signal, &SigAction::new(SigHandler::SigIgn, SaFlags::empty(), SigSet::empty()))?;
        }
        Ok(blocked.thread_block()?)
    };
    // SAFETY: `sigaction` and `pthread_sigmask` are async-signal-safe, and nothing is allocated.
    unsafe { command.pre_exec(restore) }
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
/// A bit for each signal that has come while there was no heir.
static KEPT_SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn pass_on(number: libc::c_int) {
    let (errno, heir) = (Errno::last_raw(), SIGNAL_HEIR.load(Ordering::SeqCst));
    if heir > 0 {
        // SAFETY: `kill` takes integers, and is async-signal-safe.
        unsafe { libc::kill(heir, number) };
    } else {
        KEPT_SIGNALS.fetch_or(1 << number, Ordering::SeqCst);
    }
    Errno::set_raw(errno);
}

/// Runs `spawn`, and sends those of `signals` that were not ignored on to the child that it returns. They are caught
/// beforehand, since the child may have asked for one before this process runs again.
pub(super) fn passing_signals_on<T>(
    signals: &[Signal],
    spawn: impl FnOnce() -> io::Result<(Child, T)>,
) -> io::Result<(Pid, T)> {
    KEPT_SIGNALS.store(0, Ordering::SeqCst);
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for &signal in signals {
        let ignored =
            set_action(signal, &action).ok().filter(|it| matches!(it.handler(), SigHandler::SigIgn));
        ignored.iter().for_each(|before| _ = set_action(signal, before));
    }
    let (child, rest) = spawn()?;
    SIGNAL_HEIR.store(child.id() as i32, Ordering::SeqCst);
    let kept = KEPT_SIGNALS.swap(0, Ordering::SeqCst);
    signals
        .iter()
        .map(|&signal| signal as i32)
        .filter(|number| kept & 1 << number != 0)
        .for_each(|number| pass_on(number));
    Ok((Pid::from_raw(child.id() as i32), rest))
}

/// A bit for each signal that this process ignores, apart from sending it on.
static RELAYED_SIGNALS: AtomicU32 = AtomicU32::new(0);

/// Sends that child also those of `signals` that this process ignores. The child has inherited the order to ignore
/// them, but may catch them all the same: ninja does, when a script has started it in the background.
pub(super) fn pass_ignored_signals_on(signals: &[Signal]) {
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for &signal in signals.iter().filter(|&&signal| is_ignored(signal as i32)) {
        RELAYED_SIGNALS.fetch_or(1 << signal as i32, Ordering::SeqCst);
        let _ = set_action(signal, &action);
    }
}

/// Must be called before that child is collected, since its id may then be reused.
pub(super) fn stop_passing_signals_on() {
    SIGNAL_HEIR.store(0, Ordering::SeqCst);
    let relayed = RELAYED_SIGNALS.swap(0, Ordering::SeqCst);
    for signal in (1..32).filter(|number| relayed & 1 << number != 0).flat_map(Signal::try_from) {
        let _ = set_action(signal, &SigAction::new(SigHandler::SigIgn, SaFlags::empty(), SigSet::empty()));
    }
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
        largest: Bytes(usage.ru_maxrss as u64 * os::dialect::MAX_RSS_UNIT),
    })
}

/// Whether the child `pid` has ended. It is neither waited for nor collected.
pub(super) fn has_exited(pid: Pid) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `siginfo_t` is plain data, and stays zero unless the call fills it in for a child.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_PID, pid.as_raw() as libc::id_t, &mut info, options) != 0
            || [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
    }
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
            if !os::sys::close_others_at_exec() {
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
