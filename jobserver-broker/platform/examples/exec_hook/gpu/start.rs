//! How this program was started, and starting it in that way again.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_ulong};
use core::{mem, ptr};

use super::descriptors::{InheritedFiles, NewOutput};
use super::system::{SIG_SETMASK, SignalSet, WNOHANG, getpid, now, set_alarm, sigprocmask, waitpid};
use crate::c_library::{List, NEXT, Pages, Words, own_variables};

const LONGEST_PATH: usize = 4096;
/// The key of the loader's address, which is zero if the loader was run as a program.
const AT_BASE: c_ulong = 7;
const WEXITED: c_int = 4;
const WNOWAIT: c_int = 0x100_0000;

unsafe extern "C" {
    safe fn getauxval(key: c_ulong) -> c_ulong;
    fn getcwd(buffer: *mut u8, size: usize) -> *mut u8;
    fn chdir(path: *const u8) -> c_int;
    fn readlink(path: *const c_char, buffer: *mut u8, size: usize) -> isize;
    fn waitid(kind: c_int, id: u32, facts: *mut [u64; 16], options: c_int) -> c_int;
}

pub struct ProgramStart {
    pid: c_int,
    /// When the program began, on the monotonic clock.
    pub at: i64,
    pub files: InheritedFiles,
    /// Copies, since a program may write over the originals.
    args: List,
    variables: List,
    dir: [u8; LONGEST_PATH],
    blocked: SignalSet,
}

struct Remembered(UnsafeCell<Option<ProgramStart>>);

// SAFETY: it is written only as the hook loads, while the process has one thread.
unsafe impl Sync for Remembered {}

static START: Remembered = Remembered(UnsafeCell::new(None));

/// # Safety
///
/// `args` must be the program's arguments, and no other thread may be running.
pub unsafe fn remember(args: List) -> Option<()> {
    // SAFETY: each buffer has the size that its function writes, and the lists are the program's own.
    unsafe {
        // Children from before the exec, as in `server & exec job`, could not be told from an attempt's own.
        let has_children = waitid(0, 0, &mut [0; 16], WEXITED | WNOHANG | WNOWAIT) == 0;
        let (mut dir, mut blocked) = ([0; LONGEST_PATH], [0; 16]);
        if has_children || getauxval(AT_BASE) == 0 || getcwd(dir.as_mut_ptr(), dir.len()).is_null() {
            return None;
        }
        sigprocmask(SIG_SETMASK, ptr::null(), &mut blocked);
        let (args, variables) = (kept_copy(Words::new(args))?, kept_copy(Words::new(own_variables()))?);
        let files = InheritedFiles::list()?;
        *START.0.get() =
            Some(ProgramStart { pid: getpid(), at: now(), files, args, variables, dir, blocked });
    }
    Some(())
}

/// A copy of `words` that is never freed.
pub fn kept_copy<'a>(words: impl Iterator<Item = &'a CStr> + Clone) -> Option<List> {
    let list_size = (words.clone().count() + 1) * size_of::<usize>();
    let text_size: usize = words.clone().map(|word| word.count_bytes() + 1).sum();
    let mut pages = Pages::new(list_size + text_size)?;
    let (list, mut text) = pages.bytes().split_at_mut_checked(list_size)?;
    for (word, pointer) in words.zip(list.chunks_exact_mut(size_of::<usize>())) {
        let place;
        (place, text) = text.split_at_mut_checked(word.count_bytes() + 1)?;
        place.copy_from_slice(word.to_bytes_with_nul());
        pointer.copy_from_slice(&(place.as_mut_ptr() as usize).to_ne_bytes());
    }
    let list = list.as_mut_ptr().cast_const().cast();
    mem::forget(pages);
    Some(list)
}

impl ProgramStart {
    /// `None` if the program cannot be started again. A fork cannot, since it began in the middle of its parent's work.
    pub fn of_this_process() -> Option<&'static Self> {
        // SAFETY: see `Remembered`.
        unsafe { &*START.0.get() }.as_ref().filter(|start| start.pid == getpid())
    }

    pub fn can_be_repeated(&self) -> bool {
        self.files.can_be_restored() && own_program(&mut [0; LONGEST_PATH]).is_some()
    }

    /// Replaces this process with a new run of its program. Returns only on an error.
    pub fn repeat(&self, output: NewOutput) {
        let mut path = [0; LONGEST_PATH];
        let Some(program) = own_program(&mut path) else { return };
        set_alarm(0);
        self.files.restore(output);
        // SAFETY: the paths end in a zero byte, and the lists in a null pointer.
        unsafe {
            // The companion has killed the children of the failed attempt.
            while waitpid(-1, ptr::null_mut(), WNOHANG) > 0 {}
            sigprocmask(SIG_SETMASK, &self.blocked, ptr::null_mut());
            if chdir(self.dir.as_ptr()) == 0 {
                NEXT.execve()(program.as_ptr(), self.args, self.variables);
            }
        }
    }
}

/// The binary that this process runs. `None` if the file has been removed or replaced.
fn own_program(room: &mut [u8; LONGEST_PATH]) -> Option<&CStr> {
    // SAFETY: the last byte of the buffer stays zero.
    unsafe { readlink(c"/proc/self/exe".as_ptr(), room.as_mut_ptr(), LONGEST_PATH - 1) };
    CStr::from_bytes_until_nul(room).ok().filter(|path| crate::program::may_run(path))
}
