//! Watching file accesses through seccomp, which sees static programs too, and needs no privilege.
//!
//! A filter cannot be taken off a process, and its calls fail once nobody listens. So a second process, the
//! *heir*, holds the listener too. It lets the calls of any daemon through after the watcher has ended.

mod calls;
mod sys;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{fs, io, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::access::{Access, Permission};
use crate::identity::ProcessId;

/// How long the trial waits for the kernel, in milliseconds.
const TRIAL_PATIENCE: u16 = 5000;

/// From now on, `judge` sees each access of every process that this thread starts, on a thread of its own.
/// `heir` must call [`stand_by`]. Unless the user is root, those processes can no longer use `sudo`.
///
/// It needs Linux 5.9, and fails where another program listens to this one's calls already.
pub fn watch(
    mut heir: Command,
    mut judge: impl FnMut(&Access<'_>) -> Permission + Send + 'static,
) -> io::Result<()> {
    try_out()?;
    let (sender, receiver) = mpsc::channel::<OwnedFd>();
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // It starts before the filter is there, and so its own calls are not held. It takes no signal.
    let listening = thread::Builder::new().spawn(move || {
        let Ok(listener) = receiver.recv() else { return };
        heir.stdin(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        // The pipe stays open for as long as this process lives.
        let _heir = listener.try_clone().and_then(|copy| heir.stdout(copy).spawn());
        let own = ProcessId::current();
        serve(listener.as_fd(), |access| {
            if access.process == own {
                return Permission::Granted;
            }
            // Every watched process would wait for ever if this thread ended.
            panic::catch_unwind(AssertUnwindSafe(|| judge(access))).unwrap_or(Permission::Refused)
        });
    });
    signals.thread_set_mask()?;
    listening?;
    sender.send(hold()?).map_err(io::Error::other)
}

/// The heir's part. It waits until the watcher has ended, and then asks `goes_on` whether the processes that are
/// left may go on. If so, it returns when they have all ended. If not, they can open no more files.
pub fn stand_by(goes_on: impl FnOnce() -> bool) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    if goes_on() {
        serve(io::stdout().as_fd(), |_| Permission::Granted);
    }
    let _ = fs::File::open("/dev/null").map(nix::unistd::dup2_stdout);
}

/// Whether the kernel makes a file up, so that it may differ from one process to the next.
pub fn is_kernel_file(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}

/// Whether a file is one that programs read whatever their job is: the C library, and its tables.
pub fn is_system_file(path: &Path) -> bool {
    const PLACES: [&str; 10] = [
        "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/localtime", "/etc/nsswitch.conf", "/etc/passwd",
        "/etc/group", "/etc/locale.alias", "/usr/lib/locale", "/usr/share/locale", "/usr/share/zoneinfo",
    ];
    const C_LIBRARY: [&str; 7] =
        ["libc.so.", "libm.so.", "libdl.so.", "libpthread.so.", "librt.so.", "libutil.so.", "libnss_"];
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    PLACES.iter().any(|place| path.starts_with(place))
        || C_LIBRARY.iter().any(|start| name.starts_with(start))
        || path.iter().any(|part| part == "gconv" || part == "LC_MESSAGES")
}

fn hold() -> io::Result<OwnedFd> {
    sys::hold(&calls::CALLS.iter().map(|(number, _)| *number).collect::<Vec<_>>())
}

/// Watches one call of a spare thread. Older kernels can hold a call, but cannot let it go on, or tell the
/// listener when no process is left.
fn try_out() -> io::Result<()> {
    let (sender, receiver) = mpsc::channel();
    let caller = thread::Builder::new().spawn(move || {
        let _ = sender.send(hold());
        fs::File::open("/dev/null").is_ok()
    })?;
    let listener = receiver.recv().map_err(io::Error::other)??;
    let mut has_read_a_path = false;
    let has_ended = serve_until(listener.as_fd(), TRIAL_PATIENCE.into(), |access| {
        has_read_a_path |= (access.path)().is_some();
        Permission::Granted
    });
    drop(listener);
    let works = caller.join().is_ok_and(|has_opened| has_opened) && has_read_a_path && has_ended;
    works
        .then_some(())
        .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.9 or later"))
}

fn serve(listener: BorrowedFd<'_>, judge: impl FnMut(&Access<'_>) -> Permission) {
    serve_until(listener, PollTimeout::NONE, judge);
}

/// Returns true when no watched process is left, and false if no call comes within `patience`.
fn serve_until(
    listener: BorrowedFd<'_>,
    patience: PollTimeout,
    mut judge: impl FnMut(&Access<'_>) -> Permission,
) -> bool {
    loop {
        let mut waited = [PollFd::new(listener, PollFlags::POLLIN)];
        let polled = poll(&mut waited, patience);
        let events = waited[0].revents().unwrap_or(PollFlags::empty());
        if polled == Ok(0) || events.intersects(PollFlags::POLLHUP | PollFlags::POLLNVAL) {
            return events.contains(PollFlags::POLLHUP);
        }
        if !events.contains(PollFlags::POLLIN) {
            continue;
        }
        let Ok(call) = sys::receive(listener) else { continue };
        let is_refused = calls::files_of(&call).iter().any(|file| {
            let (process, path) = (ProcessId(call.pid as i32), &|| file.path(&call));
            file.kind(&call).is_some_and(|kind| judge(&Access { process, kind, path }) == Permission::Refused)
        });
        // This fails if a signal has interrupted the call, which is then made again.
        let _ = sys::answer(listener, call.id, is_refused.then_some(Errno::EACCES));
    }
}
