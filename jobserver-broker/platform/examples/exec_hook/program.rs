//! Whether a program can be started, and whether it can load the hook. That must be known in advance, since the
//! loader prints an error for a library that it cannot preload. ramjob itself is compiled with this file too.
//!
//! ELF is parsed by hand here, because the hook can use no crate and must not allocate.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn pread(file: c_int, buffer: *mut c_void, size: usize, offset: i64) -> isize;
    safe fn close(file: c_int) -> c_int;
}

const X_OK: c_int = 1;
const O_NONBLOCK: c_int = 0o4000;
const O_CLOEXEC: c_int = 0o2_000_000;

/// The kernel's limits on the length of a `#!` line, and on a chain of scripts that interpret each other.
const LONGEST_FIRST_LINE: usize = 256;
const MOST_SCRIPTS: u32 = 5;

/// How a 64-bit little-endian ELF file begins.
const ELF_START: &[u8] = b"\x7fELF\x02\x01";
/// `EM_AARCH64` or `EM_X86_64`.
const THIS_MACHINE: u64 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
const SEGMENT_HEADER_SIZE: usize = 56;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// The program is dynamically linked, and can load the hook.
    Dynamic,
    /// The program has no loader. It ignores `LD_PRELOAD`, and leaves it set for every program that it starts.
    Static,
    /// The program uses AddressSanitizer's library, which refuses to start after a preloaded library.
    Sanitized,
    /// The program is for another processor or word size.
    Foreign,
    /// The file is neither ELF nor a `#!` script. A shell would run it as a shell script.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Executable {
    /// For a script, this is the linkage of its interpreter.
    pub linkage: Linkage,
    pub is_script: bool,
    /// The program or its interpreter is a Python.
    #[allow(dead_code, reason = "only the hook for `--gpu` needs it")]
    pub is_python: bool,
}

impl Executable {
    /// `None` if the file, its interpreter or its loader is missing, or may not be read and run.
    pub fn at(path: &CStr) -> Option<Self> {
        Self::behind(0, path)
    }

    /// Like [`Self::at`], where `path` has been reached through the `#!` lines of this many `scripts`.
    fn behind(scripts: u32, path: &CStr) -> Option<Self> {
        if scripts > MOST_SCRIPTS || !may_run(path) {
            return None;
        }
        let (file, mut start) = (OpenFile::at(path)?, [0; LONGEST_FIRST_LINE + 1]);
        file.read(0, &mut start[..LONGEST_FIRST_LINE])?;
        let linkage = if let Some(line) = start.strip_prefix(b"#!") {
            let mut interpreter = [0; LONGEST_FIRST_LINE];
            let word = line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty())?;
            interpreter.iter_mut().zip(word).for_each(|(place, byte)| *place = *byte);
            return Self::behind(scripts + 1, CStr::from_bytes_until_nul(&interpreter).ok()?);
        } else if start.starts_with(ELF_START) && number(&start, 18, 2) == THIS_MACHINE {
            // The ELF header has `e_machine` at offset 18, `e_phoff` at 32, and `e_phnum` at 56.
            file.linkage(number(&start, 32, 8), number(&start, 56, 2))?
        } else if start.starts_with(&ELF_START[..4]) {
            Linkage::Foreign
        } else {
            Linkage::Unknown
        };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next()?;
        Some(Self { linkage, is_script: scripts > 0, is_python: name.starts_with(b"python") })
    }
}

/// Whether this user may run the file. `false` on a `noexec` mount, from which a library cannot be loaded either.
pub fn may_run(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { access(path.as_ptr(), X_OK) == 0 }
}

/// The little-endian number of `size` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes.iter().skip(offset).take(size).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

struct OpenFile(c_int);

impl OpenFile {
    fn at(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string.
        let file = unsafe { open(path.as_ptr(), O_CLOEXEC | O_NONBLOCK) };
        (file >= 0).then(|| Self(file))
    }

    /// Reads at `offset`. If the file ends early, the rest of `buffer` is left as it is.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        // SAFETY: the buffer has this size.
        (unsafe { pread(self.0, buffer.as_mut_ptr().cast(), buffer.len(), offset as i64) } >= 0).then_some(())
    }

    /// The linkage of an ELF file that has `count` program headers at `offset`. `None` if its loader cannot be run.
    fn linkage(&self, offset: u64, count: u64) -> Option<Linkage> {
        let mut table = [0; 24 * SEGMENT_HEADER_SIZE];
        self.read(offset, &mut table)?;
        let headers = table.chunks(SEGMENT_HEADER_SIZE).take(count as usize);
        // A program header has `p_type` at offset 0, `p_offset` at 8, `p_vaddr` at 16, and `p_filesz` at 32.
        let segments = |kind| headers.clone().filter(move |header| number(header, 0, 4) == kind);
        let offset_of = |header: &[u8]| number(header, 8, 8);

        let Some(loader) = segments(PT_INTERP).next() else { return Some(Linkage::Static) };
        let mut text = [0; 1024];
        self.read(offset_of(loader), &mut text)?;
        if !may_run(CStr::from_bytes_until_nul(&text).ok()?) {
            return None;
        }

        // AddressSanitizer's library is the first that a program needs, if it needs it at all.
        let mut first_library = || {
            self.read(offset_of(segments(PT_DYNAMIC).next()?), &mut text)?;
            let entry = |tag| Some(number(text.chunks(16).find(|entry| number(entry, 0, 8) == tag)?, 8, 8));
            let address = entry(DT_STRTAB)?.wrapping_add(entry(DT_NEEDED)?);
            let mut name = [0; 64];
            let offset = segments(PT_LOAD).find_map(|header| {
                let within = address.checked_sub(number(header, 16, 8))?;
                (within < number(header, 32, 8)).then(|| offset_of(header).wrapping_add(within))
            });
            self.read(offset?, &mut name).map(|()| name)
        };
        let is_asan = |name: [u8; 64]| name.starts_with(b"libasan.") || name.starts_with(b"libclang_rt.asan");
        Some(if first_library().is_some_and(is_asan) { Linkage::Sanitized } else { Linkage::Dynamic })
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        close(self.0);
    }
}
