//! Watching file accesses through seccomp, which sees static programs too, and needs no privilege.
//!
//! A filter cannot be taken off a process, and the filtered calls fail once nobody listens. So a second process,
//! the *heir*, holds the listener too. It answers for any daemon that outlives the watcher.

mod calls;
mod streams;
mod sys;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{fs, io, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::geteuid;

pub use self::streams::{input_of, outputs_of, owner_of};
use crate::access::{Access, Permission};
use crate::files;
use crate::identity::ProcessId;

/// How long the trial waits for the kernel, in milliseconds.
const TRIAL_PATIENCE: u16 = 5000;
/// The kernel numbers calls in order, but signals withdraw some. The heir tries this many after the last one noted.
const MOST_WITHDRAWN: u64 = 1024;

/// From now on, `judge` sees each access of every process that this thread starts, on a thread of its own.
/// `heir` must call [`stand_by`]. Unless the user is root, those processes gain no privilege from `sudo`.
///
/// It needs Linux 5.9, and fails where another program listens to this one's calls already. A failure leaves
/// this thread as it was, but for `sudo`.
pub fn watch(
    mut heir: Command,
    mut judge: impl FnMut(&Access<'_>) -> Permission + Send + 'static,
) -> io::Result<()> {
    try_out()?;
    let ledger = Ledger(super::sys::memory_file()?.into());
    ledger.lock()?;
    heir.stdin(ledger.0.try_clone()?).stderr(Stdio::null()).current_dir("/").process_group(0);
    let (sender, receiver) = mpsc::channel::<OwnedFd>();
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // This thread starts before the filter is there, so its own calls are not held. Neither it nor the heir
    // takes a signal. It owns `heir` to the end, since closing any copy of the ledger would drop the lock.
    let listening = thread::Builder::new().spawn(move || {
        let Ok(listener) = receiver.recv() else { return };
        let _heir = listener.try_clone().and_then(|copy| heir.stdout(copy).spawn());
        let own = ProcessId::current();
        serve(listener.as_fd(), PollTimeout::NONE, Some(&ledger), |access| {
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

/// The heir's part. It waits until the watcher has ended, and returns when all watched processes have.
///
/// In between it calls `clear_up`, while those processes are held, which returns whether the watcher was killed.
/// What is left of the build can then change no more files. A daemon may serve other builds, and is never refused.
pub fn stand_by(clear_up: impl FnOnce() -> bool) {
    let ledger = io::stdin().as_fd().try_clone_to_owned().map(|file| Ledger(file.into()));
    let Ok(ledger) = ledger.and_then(|ledger| ledger.lock().map(|()| ledger)) else { return };
    let (was_killed, listener) = (clear_up(), io::stdout());
    // A call that the watcher has received is shown to nobody else, and would wait for ever.
    for id in ledger.last().into_iter().flat_map(|id| (0..MOST_WITHDRAWN).map(move |n| id.wrapping_add(n))) {
        let _ = sys::answer(listener.as_fd(), id, was_killed.then_some(Errno::EACCES));
    }
    serve(listener.as_fd(), PollTimeout::NONE, None, |access| {
        let is_harmless = || {
            access.kind.changes_nothing()
                || access.process.is_detached()
                || (access.path)().is_some_and(|path| files::is_device(&path.spelt))
        };
        if !was_killed || is_harmless() { Permission::Granted } else { Permission::Refused }
    });
}

/// A file in memory with the id of the call that the watcher received last. The watcher locks it while it lives.
struct Ledger(File);

impl Ledger {
    /// This kind of lock stays with its process, where `flock`'s would pass to a child that is held in `exec`.
    fn lock(&self) -> io::Result<()> {
        let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        Ok(fcntl(&self.0, FcntlArg::F_SETLKW(&whole)).map(drop)?)
    }

    fn note(&self, id: u64) {
        let _ = self.0.write_all_at(&id.to_ne_bytes(), 0);
    }

    fn last(&self) -> Option<u64> {
        let mut id = [0; 8];
        self.0.read_exact_at(&mut id, 0).ok().map(|()| u64::from_ne_bytes(id))
    }
}

/// Whether `program` is set-user-ID, as `sudo` is, and does not get that user's privileges while it is watched.
pub fn loses_privileges(program: &Path) -> bool {
    let user = geteuid();
    let changes_user =
        |facts: fs::Metadata| facts.mode() & libc::S_ISUID != 0 && facts.uid() != user.as_raw();
    !user.is_root() && fs::metadata(program).is_ok_and(changes_user)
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
    // Yama never keeps a process from its own memory, so the trial would not show this.
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || scope.trim() == "2" && !geteuid().is_root() {
        return Err(io::Error::other("kernel.yama.ptrace_scope hides the paths that a process opens"));
    }
    let (sender, receiver) = mpsc::channel();
    let caller = thread::Builder::new().spawn(move || {
        let _ = sender.send(hold());
        fs::File::open("/dev/null").is_ok()
    })?;
    let listener = receiver.recv().map_err(io::Error::other)?.map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => {
            io::Error::other("another program is watching through seccomp already")
        }
        _ => io::Error::other(format!("seccomp has no listener here ({error})")),
    })?;
    let mut has_read_a_path = false;
    let has_ended = serve(listener.as_fd(), TRIAL_PATIENCE.into(), None, |access| {
        has_read_a_path |= (access.path)().is_some();
        Permission::Granted
    });
    drop(listener);
    let works = caller.join().is_ok_and(|has_opened| has_opened) && has_read_a_path && has_ended;
    works
        .then_some(())
        .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.9 or later, and /proc"))
}

/// Returns true when no watched process is left, and false if no call comes within `patience`.
fn serve(
    listener: BorrowedFd<'_>,
    patience: PollTimeout,
    ledger: Option<&Ledger>,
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
        ledger.inspect(|ledger| ledger.note(call.id));
        let is_refused = calls::files_of(&call).iter().any(|file| {
            let (process, path) = (ProcessId(call.pid as i32), &|| file.path(&call));
            file.kind(&call).is_some_and(|kind| judge(&Access { process, kind, path }) == Permission::Refused)
        });
        // Answering fails if a signal has interrupted the call.
        let _ = sys::answer(listener, call.id, is_refused.then_some(Errno::EACCES));
    }
}
