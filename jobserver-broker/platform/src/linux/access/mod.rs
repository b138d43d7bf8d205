//! Watching file accesses through seccomp, which needs no privilege, and also sees statically linked programs.
//!
//! A seccomp filter blocks each call that names a file, until the *watcher* has answered through the filter's
//! *listener* descriptor. A filter cannot be removed, and the filtered calls fail once nobody has the listener
//! open. So a second process, the *heir*, gets a copy of the listener. It answers for any daemon that outlives the
//! watcher.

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

pub use self::streams::{endpoint_at, input_of, outputs_of, owner_of};
use crate::file_access::{Access, Permission};
use crate::files;
use crate::identity::ProcessId;

/// How long [`try_out`] waits for the kernel, in milliseconds.
const TRIAL_TIMEOUT_MS: u16 = 5000;
/// How many system call ids the heir answers when it takes over, counting from the last id in the [`Ledger`].
///
/// The watcher may have died after receiving a call but before recording its id, which leaves that call blocked.
/// The id need not be the very next one: the kernel numbers calls in sequence, but a signal can withdraw a call.
const MOST_WITHDRAWN: u64 = 1024;

/// From now on, `judge` is asked about each file access of every process that this thread starts. `judge` runs on a
/// thread of its own. `heir` is started as the heir, and must call [`stand_by`].
///
/// This needs Linux 5.9, and fails if another program already listens to this one through seccomp. Unless the user
/// is root, the watched processes can no longer gain privileges, as with `sudo`. That is also the only effect that
/// a failure may leave behind.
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
    // The new thread starts before the filter is installed, so its own calls are not intercepted. It and the heir
    // have all signals blocked. It owns `heir` to the end, since `heir` has a copy of the ledger's descriptor, and
    // closing any copy would release the lock.
    let listening = thread::Builder::new().spawn(move || {
        let Ok(listener) = receiver.recv() else { return };
        if let Err(error) = listener.try_clone().and_then(|copy| heir.stdout(copy).spawn()) {
            log::debug!(
                "a daemon of this build will fail to open files later, since no heir can be started: {error}"
            );
        }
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
    sender.send(install_filter()?).map_err(io::Error::other)
}

/// The heir's main function. It waits until the watcher has ended, and returns when all watched processes have.
///
/// After the watcher's end it calls `clear_up`, while the watched processes are blocked. `clear_up` returns whether
/// the watcher was killed. If so, what is left of the build is refused any further change to a file. A daemon is
/// never refused, since it may serve other builds.
pub fn stand_by(clear_up: impl FnOnce() -> bool) {
    let ledger = io::stdin().as_fd().try_clone_to_owned().map(|file| Ledger(file.into()));
    let Ok(ledger) = ledger.and_then(|ledger| ledger.lock().map(|()| ledger)) else { return };
    let (was_killed, listener) = (clear_up(), io::stdout());
    // The kernel delivers each call once. One that the watcher has received but not answered would wait for ever.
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

/// A file in memory with the id of the last call that the watcher has received. The watcher keeps it locked, so the
/// heir learns of the watcher's end by waiting for the lock.
struct Ledger(File);

impl Ledger {
    /// Waits for an `fcntl` lock, which belongs to this process alone. A lock from `flock` would be shared with a
    /// forked child that is blocked in `exec`, and would not be released at this process's death.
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

/// Whether `program` is set-user-ID, as `sudo` is, and would not get its owner's privileges while it is watched.
pub fn loses_privileges(program: &Path) -> bool {
    let user = geteuid();
    let changes_user = |file: fs::Metadata| file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw();
    !user.is_root() && fs::metadata(program).is_ok_and(changes_user)
}

/// Whether the kernel generates a file's content, which may then differ from one process to the next.
pub fn is_kernel_file(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}

/// Whether a file is one that every program may read, whatever its job: the C library and its data files.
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

fn install_filter() -> io::Result<OwnedFd> {
    sys::intercept(&calls::CALLS.iter().map(|(number, _)| *number).collect::<Vec<_>>())
}

/// Checks that watching works here, on one call of a throwaway thread. Kernels before 5.9 can intercept a call, but
/// cannot let it continue, or cannot tell the listener when no process is left.
fn try_out() -> io::Result<()> {
    // Yama always lets a process read its own memory, so the trial below would not reveal this restriction.
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || scope.trim() == "2" && !geteuid().is_root() {
        return Err(io::Error::other("kernel.yama.ptrace_scope hides the paths that a process opens"));
    }
    let (sender, receiver) = mpsc::channel();
    let caller = thread::Builder::new().spawn(move || {
        let _ = sender.send(install_filter());
        fs::File::open("/dev/null").is_ok()
    })?;
    let listener = receiver.recv().map_err(io::Error::other)?.map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => {
            io::Error::other("another program is watching through seccomp already")
        }
        _ => io::Error::other(format!("seccomp has no listener here ({error})")),
    })?;
    let mut has_read_a_path = false;
    let has_ended = serve(listener.as_fd(), TRIAL_TIMEOUT_MS.into(), None, |access| {
        has_read_a_path |= (access.path)().is_some();
        Permission::Granted
    });
    drop(listener);
    let works = caller.join().is_ok_and(|has_opened| has_opened) && has_read_a_path && has_ended;
    if !works {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.9 or later, and /proc"));
    }
    Ok(())
}

/// Answers calls as `judge` decides. Returns `true` when no watched process is left, and `false` if no call comes
/// within `timeout`.
fn serve(
    listener: BorrowedFd<'_>,
    timeout: PollTimeout,
    ledger: Option<&Ledger>,
    mut judge: impl FnMut(&Access<'_>) -> Permission,
) -> bool {
    loop {
        let mut waited = [PollFd::new(listener, PollFlags::POLLIN)];
        let polled = poll(&mut waited, timeout);
        let events = waited[0].revents().unwrap_or(PollFlags::empty());
        if polled == Ok(0) || events.intersects(PollFlags::POLLHUP | PollFlags::POLLNVAL) {
            return events.contains(PollFlags::POLLHUP);
        }
        if !events.contains(PollFlags::POLLIN) {
            continue;
        }
        let Ok(call) = sys::receive(listener) else { continue };
        if let Some(ledger) = ledger {
            ledger.note(call.id);
        }
        let is_refused = calls::files_of(&call).iter().any(|file| {
            let (process, path) = (calls::caller(&call), &|| file.path(&call));
            file.kind(&call).is_some_and(|kind| judge(&Access { process, kind, path }) == Permission::Refused)
        });
        // Answering fails if a signal has interrupted the call.
        let _ = sys::answer(listener, call.id, is_refused.then_some(Errno::EACCES));
    }
}
