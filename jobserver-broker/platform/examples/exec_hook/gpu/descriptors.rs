//! The descriptors that a program has inherited, and giving it others in their place.

use core::ffi::{c_int, c_long, c_short};

use super::system::{Decimal, SYS_FSTAT, close, open_to_read, syscall};
use crate::text::PathText;

/// Descriptors from this number on are not looked at.
const MOST_NUMBERS: usize = 1024;
/// A program that has inherited more descriptors is not restarted.
const MOST_INHERITED: usize = 32;

const F_GETFD: c_int = 1;
const F_SETFD: c_int = 2;
const F_GETFL: c_int = 3;
const F_DUPFD_CLOEXEC: c_int = 1030;
const FD_CLOEXEC: c_int = 1;
const ACCESS_MODE: c_int = 3;
const O_APPEND: c_int = 0o2000;
const POLLIN: c_short = 1;
const POLLHUP: c_short = 0x10;
const POLLNVAL: c_short = 0x20;
const SEEK_SET: c_int = 0;
const SEEK_CUR: c_int = 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Polled {
    number: c_int,
    wanted: c_short,
    found: c_short,
}

unsafe extern "C" {
    fn poll(files: *mut Polled, count: usize, timeout: c_int) -> c_int;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    safe fn getdtablesize() -> c_int;
    safe fn lseek(file: c_int, offset: i64, from: c_int) -> i64;
    safe fn isatty(file: c_int) -> c_int;
    safe fn dup2(old: c_int, new: c_int) -> c_int;
}

fn control(number: c_int, command: c_int, value: c_int) -> c_int {
    // SAFETY: each command that is used here takes an integer or nothing.
    unsafe { fcntl(number, command, value) }
}

fn limit() -> c_int {
    getdtablesize().clamp(0, MOST_NUMBERS as c_int)
}

/// A file, and how it has been opened.
#[derive(Clone, Copy, PartialEq, Eq)]
struct OpenedFile {
    device: u64,
    inode: u64,
    mode: c_int,
}

impl OpenedFile {
    fn at(number: c_int) -> Option<Self> {
        let mut facts = [0_u64; 20];
        // SAFETY: the array is larger than a `struct stat`, which begins with the device and the inode.
        let is_open = unsafe { syscall(SYS_FSTAT, c_long::from(number), facts.as_mut_ptr()) } == 0;
        let mode = || control(number, F_GETFL, 0) & (ACCESS_MODE | O_APPEND);
        is_open.then(|| Self { device: facts[0], inode: facts[1], mode: mode() })
    }

    /// A descriptor that has the file now. `usual` is tried first, since a program may move its streams aside, as
    /// pytest does while it captures a test's output.
    fn find(self, usual: c_int) -> Option<c_int> {
        [usual].into_iter().chain(3..limit()).find(|&number| Self::at(number) == Some(self))
    }
}

#[derive(Clone, Copy)]
struct InheritedFile {
    number: c_int,
    file: OpenedFile,
    /// Negative if the file cannot seek.
    offset: i64,
    /// The file is a pipe or a socket that has not ended, so what passes through it cannot be repeated.
    is_a_channel: bool,
}

/// What replaces stdout and stderr. `None` leaves a stream as it is.
pub type NewOutput = [Option<c_int>; 2];

pub struct InheritedFiles([Option<InheritedFile>; MOST_INHERITED]);

impl InheritedFiles {
    /// `None` if there are too many.
    pub fn list() -> Option<Self> {
        let mut polled = [Polled { number: 0, wanted: POLLIN, found: 0 }; MOST_NUMBERS];
        let polled = polled.get_mut(..limit() as usize)?;
        polled.iter_mut().zip(0..).for_each(|(entry, number)| entry.number = number);
        // SAFETY: the slice has this length.
        if unsafe { poll(polled.as_mut_ptr(), polled.len(), 0) } < 0 {
            return None;
        }
        let mut files = [None; MOST_INHERITED];
        let mut places = files.iter_mut();
        for &Polled { number, found, .. } in polled.iter().filter(|entry| entry.found & POLLNVAL == 0) {
            let offset = lseek(number, 0, SEEK_CUR);
            let is_a_channel = offset < 0 && found != POLLHUP && isatty(number) == 0;
            let file = OpenedFile::at(number)?;
            *places.next()? = Some(InheritedFile { number, file, offset, is_a_channel });
        }
        Some(Self(files))
    }

    fn all(&self) -> impl Iterator<Item = &InheritedFile> {
        self.0.iter().flatten()
    }

    fn output(&self) -> [Option<OpenedFile>; 2] {
        [1, 2].map(|stream| self.all().find(|entry| entry.number == stream).map(|entry| entry.file))
    }

    /// Whether the descriptor `number`, which has `file`, is the inherited stdout (0), or stderr (1).
    fn stream_of(&self, number: c_int, file: OpenedFile) -> Option<usize> {
        self.output().iter().position(|&stream| stream == Some(file)).filter(|_| number != 0)
    }

    /// The descriptors that have the inherited stdout and stderr now.
    pub fn find_output(&self) -> Option<[c_int; 2]> {
        let [stdout, stderr] = self.output();
        Some([stdout?.find(1)?, stderr?.find(2)?])
    }

    /// The inodes of the pipes and sockets, apart from the output.
    pub fn channels(&self) -> impl Iterator<Item = u64> {
        let channels = self.all().filter(|entry| entry.is_a_channel);
        channels
            .filter(|entry| self.stream_of(entry.number, entry.file).is_none())
            .map(|entry| entry.file.inode)
    }

    /// Whether [`Self::restore`] would find each file that is no output.
    pub fn can_be_restored(&self) -> bool {
        self.all().all(|entry| {
            self.stream_of(entry.number, entry.file).is_some() || entry.file.find(entry.number).is_some()
        })
    }

    /// Replaces every copy of the inherited output, and closes `new`.
    pub fn replace_output(&self, new: NewOutput) {
        for number in (1..limit()).filter(|&number| !new.contains(&Some(number))) {
            let stream = OpenedFile::at(number).and_then(|file| self.stream_of(number, file));
            if let Some(&Some(replacement)) = stream.and_then(|stream| new.get(stream)) {
                let flags = control(number, F_GETFD, 0);
                dup2(replacement, number);
                control(number, F_SETFD, flags);
            }
        }
        new.into_iter().flatten().for_each(|number| _ = close(number));
    }

    /// Makes the next exec leave the inherited descriptors open, as they were but for `new`, and no others.
    pub fn restore(&self, new: NewOutput) {
        let above = self.all().map(|entry| entry.number + 1).max().unwrap_or(0);
        let copy = |entry: InheritedFile| {
            let replacement = self.stream_of(entry.number, entry.file).and_then(|stream| *new.get(stream)?);
            let source =
                replacement.or_else(|| entry.file.find(entry.number).map(|now| entry.rewound(now)))?;
            Some((control(source, F_DUPFD_CLOEXEC, above), entry.number))
        };
        let copies = self.0.map(|entry| copy(entry?));
        close_at_exec(0);
        copies.into_iter().flatten().for_each(|(copy, number)| _ = dup2(copy, number));
    }
}

impl InheritedFile {
    /// A descriptor that reads the file at `present` from where the program began. The file is opened again, since
    /// other processes may share its offset.
    fn rewound(self, present: c_int) -> c_int {
        if self.file.mode & ACCESS_MODE != 0 || lseek(present, 0, SEEK_CUR) == self.offset {
            return present;
        }
        let mut path = PathText::new();
        let again = path.join(&[b"/proc/self/fd/", Decimal::of(present as u64).bytes()]).map(open_to_read);
        let number = again.filter(|&number| number >= 0).unwrap_or(present);
        lseek(number, self.offset, SEEK_SET);
        number
    }
}

/// Makes the next exec close every descriptor from `first` on.
pub fn close_at_exec(first: c_int) {
    const SYS_CLOSE_RANGE: c_long = 436;
    const CLOSE_RANGE_CLOEXEC: c_int = 4;
    // SAFETY: the call takes integers, and closes nothing yet. It came with Linux 5.11.
    if unsafe { syscall(SYS_CLOSE_RANGE, first, u32::MAX, CLOSE_RANGE_CLOEXEC) } != 0 {
        (first..getdtablesize().min(1 << 16)).for_each(|number| _ = control(number, F_SETFD, FD_CLOEXEC));
    }
}
