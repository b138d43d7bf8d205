//! Signals: catching them for `poll`, restoring the inherited ones for children, and forwarding them to a child.

use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::Pid;

use crate::os;

/// A signal that [`Signals`] caught.
#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// The terminal has sent the signal, to the whole foreground group.
    pub from_terminal: bool,
}

/// Turns signals into bytes on a socket, which `poll` can wait for. It uses handlers rather than a blocked mask,
/// since children would inherit a mask. A process may have only one `Signals`.
pub struct Signals(UnixStream);

/// The descriptor to which [`on_signal`] writes one byte for each signal.
static SIGNAL_SINK: AtomicI32 = AtomicI32::new(-1);
/// Added to the signal's number in that byte, for [`Caught::from_terminal`].
const FROM_TERMINAL: u8 = 0x80;
/// `true` if SIGTSTP has been caught, and since then this process has neither stopped nor caught SIGCONT.
static STOP_IS_DUE: AtomicBool = AtomicBool::new(false);
/// A bit for each signal that [`on_signal`] has caught.
static CAUGHT_SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn on_signal(number: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    CAUGHT_SIGNALS.fetch_or(1 << number, Ordering::SeqCst);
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

/// Whether [`Signals`] has ever caught the signal with this number.
pub fn has_caught(number: libc::c_int) -> bool {
    CAUGHT_SIGNALS.load(Ordering::SeqCst).checked_shr(number as u32).is_some_and(|bits| bits & 1 != 0)
}

fn set_action(signal: Signal, action: &SigAction) -> nix::Result<SigAction> {
    // SAFETY: the only handlers ever installed are `on_signal` and `pass_on`, which are async-signal-safe.
    unsafe { sigaction(signal, action) }
}

/// Sets a handler with no flags and no mask, and returns the earlier action.
fn set_handler(signal: Signal, handler: SigHandler) -> nix::Result<SigAction> {
    set_action(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty()))
}

impl Signals {
    /// Catches SIGCHLD, even if it was blocked, and each of `signals` that is not ignored. An ignored one stays
    /// ignored, as `nohup` intends for SIGHUP.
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
            if !is_ignored(signal) {
                set_action(signal, &action)?;
            }
        }
        Ok(Self(source))
    }

    /// The next signal that has been caught, or `None` if none is waiting.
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

/// The signals whose inherited state ramjob changes: Rust's runtime ignores SIGPIPE, and ramjob catches and
/// unblocks SIGCHLD. A child must get the state that this process started with, which the next two arrays record.
const CHANGED_SIGNALS: [Signal; 2] = [Signal::SIGPIPE, Signal::SIGCHLD];
static WAS_IGNORED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
static WAS_BLOCKED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn note_signals() {
    let blocked = SigSet::thread_get_mask().unwrap_or(SigSet::empty());
    for (at, signal) in CHANGED_SIGNALS.into_iter().enumerate() {
        WAS_IGNORED[at].store(is_ignored(signal), Ordering::Relaxed);
        WAS_BLOCKED[at].store(blocked.contains(signal), Ordering::Relaxed);
    }
}

/// Makes `command` ignore and block the [`CHANGED_SIGNALS`] that this process did when it started.
pub fn with_inherited_signals(command: &mut Command) -> &mut Command {
    let among = |flags: &[AtomicBool; 2]| -> SigSet {
        let set = CHANGED_SIGNALS.into_iter().zip(flags).filter(|(_, flag)| flag.load(Ordering::Relaxed));
        set.map(|(signal, _)| signal).collect()
    };
    let (ignored, blocked) = (among(&WAS_IGNORED), among(&WAS_BLOCKED));
    // With no `pre_exec` closure, the standard library can use `posix_spawn`, which is faster than `fork`.
    if ignored.iter().chain(&blocked).next().is_none() {
        return command;
    }
    let restore = move || {
        for signal in &ignored {
            set_handler(signal, SigHandler::SigIgn)?;
        }
        Ok(blocked.thread_block()?)
    };
    // SAFETY: `sigaction` and `pthread_sigmask` are async-signal-safe, and nothing is allocated.
    unsafe { command.pre_exec(restore) }
}

/// Stops ignoring SIGCHLD, if that was inherited. While SIGCHLD is ignored, the kernel discards children's exit
/// statuses.
pub fn keep_exit_statuses() {
    let _ = set_handler(Signal::SIGCHLD, SigHandler::SigDfl);
}

/// Raises `signal` with its default action. Returns if that does not end this process.
pub fn raise_with_default_action(signal: Signal) {
    let before = set_handler(signal, SigHandler::SigDfl);
    let _ = SigSet::from(signal).thread_unblock();
    let _ = raise(signal);
    if let Ok(before) = before {
        let _ = set_action(signal, &before);
    }
}

pub fn stop_is_due() -> bool {
    STOP_IS_DUE.load(Ordering::SeqCst)
}

/// Stops this process for a SIGTSTP that it has caught, unless SIGCONT has come since. No second SIGCONT would
/// come, so the process would then stay stopped.
pub fn stop_if_due() {
    // SIGTSTP is raised, blocked, before the check. A SIGCONT that comes after the check then makes the kernel
    // discard the pending SIGTSTP, so there is no race.
    let stop = SigSet::from(Signal::SIGTSTP);
    let _ = stop.thread_block();
    let _ = raise(Signal::SIGTSTP);
    let is_due = STOP_IS_DUE.swap(false, Ordering::SeqCst);
    let handler = if is_due { SigHandler::SigDfl } else { SigHandler::SigIgn };
    let before = set_handler(Signal::SIGTSTP, handler);
    let _ = stop.thread_unblock();
    if let Ok(before) = before {
        let _ = set_action(Signal::SIGTSTP, &before);
    }
}

/// The child to which [`pass_on`] forwards signals, or 0 if there is none.
static SIGNAL_TARGET: AtomicI32 = AtomicI32::new(0);
/// A bit for each signal that has come before the child's id was known.
static EARLY_SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn pass_on(number: libc::c_int) {
    let (errno, target) = (Errno::last_raw(), SIGNAL_TARGET.load(Ordering::SeqCst));
    if target > 0 {
        // SAFETY: `kill` takes integers, and is async-signal-safe.
        unsafe { libc::kill(target, number) };
    } else {
        EARLY_SIGNALS.fetch_or(1 << number, Ordering::SeqCst);
    }
    Errno::set_raw(errno);
}

/// Runs `spawn`, and from then on forwards each of `signals` that is not ignored to the child that `spawn` returns.
/// The handlers are installed first, since the child may cause such a signal before `spawn` has returned.
pub fn passing_signals_on<T>(
    signals: &[Signal],
    spawn: impl FnOnce() -> io::Result<(Child, T)>,
) -> io::Result<(Pid, T)> {
    EARLY_SIGNALS.store(0, Ordering::SeqCst);
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for &signal in signals {
        if !is_ignored(signal) {
            let _ = set_action(signal, &action);
        }
    }
    let (child, rest) = spawn()?;
    SIGNAL_TARGET.store(child.id() as i32, Ordering::SeqCst);
    let early = EARLY_SIGNALS.swap(0, Ordering::SeqCst);
    for number in signals.iter().map(|&signal| signal as i32).filter(|number| early & 1 << number != 0) {
        pass_on(number);
    }
    Ok((Pid::from_raw(child.id() as i32), rest))
}

/// A bit for each signal that was ignored until [`pass_ignored_signals_on`] installed a handler.
static RELAYED_SIGNALS: AtomicU32 = AtomicU32::new(0);

/// Also forwards those of `signals` that this process ignores to the child of [`passing_signals_on`]. The child
/// starts with them ignored too, but may install a handler anyway. ninja does so when a script has started it in
/// the background.
pub fn pass_ignored_signals_on(signals: &[Signal]) {
    let action = SigAction::new(SigHandler::Handler(pass_on), SaFlags::SA_RESTART, SigSet::empty());
    for &signal in signals.iter().filter(|&&signal| is_ignored(signal)) {
        RELAYED_SIGNALS.fetch_or(1 << signal as i32, Ordering::SeqCst);
        let _ = set_action(signal, &action);
    }
}

/// Stops forwarding signals. Call this before the child is reaped, since its id may then be reused.
pub fn stop_passing_signals_on() {
    SIGNAL_TARGET.store(0, Ordering::SeqCst);
    let relayed = RELAYED_SIGNALS.swap(0, Ordering::SeqCst);
    for signal in (1..32).filter(|number| relayed & 1 << number != 0).flat_map(Signal::try_from) {
        let _ = set_handler(signal, SigHandler::SigIgn);
    }
}
