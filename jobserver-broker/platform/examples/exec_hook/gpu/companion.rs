//! Starting this process's companion, and asking it questions. [`crate::gpu_protocol`] has the words.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;

use super::descriptors::NewOutput;
use super::system::{Decimal, EINTR, O_CLOEXEC, close, getpid, own_file, read, waitpid};
use crate::c_library::{NEXT, errno, own_variables};
use crate::gpu_protocol::{COMMAND, HAS_STDERR, HAS_STDOUT};
use crate::settings;
use crate::text::{self, PathText};

const AF_UNIX: u16 = 1;
const SOCK_STREAM: c_int = 1;
const MSG_NOSIGNAL: c_int = 0x4000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const O_WRONLY: c_int = 1;

#[repr(C)]
struct SocketAddress(u16, [u8; 108]);

/// A `msghdr`.
#[repr(C)]
struct MessageHeader {
    name: [usize; 2],
    /// Each part is an address and a length.
    parts: *mut [usize; 2],
    part_count: usize,
    files: *mut PassedFiles,
    files_size: usize,
    flags: c_int,
}

/// A `cmsghdr` with up to two descriptors.
#[repr(C)]
struct PassedFiles {
    header: [usize; 2],
    numbers: [c_int; 2],
}

/// Room for a `posix_spawn_file_actions_t`.
type FileActions = [u64; 16];

unsafe extern "C" {
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn connect(socket: c_int, address: *const SocketAddress, size: u32) -> c_int;
    fn send(socket: c_int, bytes: *const u8, size: usize, flags: c_int) -> isize;
    fn recvmsg(socket: c_int, message: *mut MessageHeader, flags: c_int) -> isize;
    fn posix_spawn_file_actions_init(actions: *mut FileActions) -> c_int;
    fn posix_spawn_file_actions_destroy(actions: *mut FileActions) -> c_int;
    fn posix_spawn_file_actions_adddup2(actions: *mut FileActions, old: c_int, new: c_int) -> c_int;
    fn posix_spawn_file_actions_addopen(
        actions: *mut FileActions,
        number: c_int,
        path: *const c_char,
        flags: c_int,
        mode: u32,
    ) -> c_int;
}

/// Calls `call` again for as long as a signal interrupts it.
fn uninterrupted(mut call: impl FnMut() -> isize) -> isize {
    loop {
        let result = call();
        if result >= 0 || errno().get() != EINTR {
            return result;
        }
    }
}

/// Runs the ramjob that leaves a companion in the background, if this process is to have one. The companion writes
/// to the descriptors `output`, or else nowhere.
pub fn start(output: Option<[c_int; 2]>) -> Option<()> {
    let (ramjob, mut command, mut own_id) = (settings::current()?.ramjob, [0; 32], [0; 32]);
    let command = text::join(&mut command, COMMAND.bytes())?;
    let own_id = text::join(&mut own_id, Decimal::of(getpid() as u64).bytes().iter().copied())?;
    let args = [c"ramjob".as_ptr(), command.as_ptr(), own_id.as_ptr(), ptr::null()];
    let (mut actions, mut child) = ([0; 16], 0);
    // SAFETY: the actions are set up before they are used, and the lists end in a null pointer.
    unsafe {
        posix_spawn_file_actions_init(&mut actions);
        for (index, stream) in [1, 2].into_iter().enumerate() {
            match output.and_then(|output| output.get(index).copied()) {
                Some(number) => posix_spawn_file_actions_adddup2(&mut actions, number, stream),
                None => {
                    posix_spawn_file_actions_addopen(&mut actions, stream, c"/dev/null".as_ptr(), O_WRONLY, 0)
                }
            };
        }
        let (listed, path) = ((&raw const actions).cast::<c_void>(), ramjob.as_ptr());
        let error = NEXT.posix_spawn()(&mut child, path, listed, ptr::null(), args.as_ptr(), own_variables());
        posix_spawn_file_actions_destroy(&mut actions);
        (error == 0).then(|| _ = uninterrupted(|| waitpid(child, ptr::null_mut(), 0) as isize))
    }
}

pub struct CompanionAnswer {
    bytes: [u8; 2048],
    pub output: NewOutput,
}

impl CompanionAnswer {
    pub fn verdict(&self) -> u8 {
        self.bytes[0]
    }

    pub fn has(&self, flag: u8) -> bool {
        self.bytes[1] & flag != 0
    }

    /// A `NAME=VALUE` to set.
    pub fn variable(&self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(&self.bytes[2..]).ok().filter(|entry| !entry.is_empty())
    }
}

/// A connection to the companion. Each method gives `None` if the companion has gone.
pub struct CompanionLine(c_int);

impl CompanionLine {
    pub fn open() -> Option<Self> {
        let mut address = SocketAddress(AF_UNIX, [0; 108]);
        text::join(&mut address.1, own_file("", &mut PathText::new())?.to_bytes().iter().copied())?;
        let line = Self(socket(AF_UNIX.into(), SOCK_STREAM | O_CLOEXEC, 0));
        // SAFETY: the address has this size.
        let result =
            uninterrupted(|| unsafe { connect(line.0, &address, size_of_val(&address) as u32) } as isize);
        (result == 0).then_some(line)
    }

    pub fn tell(&self, request: &str, numbers: impl Iterator<Item = u64>) -> Option<()> {
        let mut room = [0; 1024];
        let words = numbers.map(Decimal::of).flat_map(|number| {
            let digits = (0..).map_while(move |place| number.bytes().get(place).copied());
            [b' '].into_iter().chain(digits)
        });
        let line = text::join(&mut room, request.bytes().chain(words).chain([b'\n']))?.to_bytes();
        // SAFETY: the line has this length.
        (uninterrupted(|| unsafe { send(self.0, line.as_ptr(), line.len(), MSG_NOSIGNAL) }) > 0).then_some(())
    }

    pub fn ask(self, request: &str, numbers: impl Iterator<Item = u64>) -> Option<CompanionAnswer> {
        self.tell(request, numbers)?;
        let mut answer = CompanionAnswer { bytes: [0; 2048], output: [None; 2] };
        let mut files = PassedFiles { header: [0; 2], numbers: [-1; 2] };
        let mut part = [answer.bytes.as_mut_ptr() as usize, answer.bytes.len() - 1];
        let mut message = MessageHeader {
            name: [0; 2],
            parts: &raw mut part,
            part_count: 1,
            files: &raw mut files,
            files_size: size_of::<PassedFiles>(),
            flags: 0,
        };
        // SAFETY: the header describes buffers that outlive the call.
        if uninterrupted(|| unsafe { recvmsg(self.0, &mut message, MSG_CMSG_CLOEXEC) }) <= 0 {
            return None;
        }
        let mut numbers = files.numbers.into_iter().filter(|&number| number >= 0);
        answer.output =
            [HAS_STDOUT, HAS_STDERR].map(|flag| answer.has(flag).then(|| numbers.next()).flatten());
        Some(answer)
    }

    pub fn next_order(&self) -> Option<u8> {
        let mut order = 0_u8;
        // SAFETY: there is room for one byte.
        (uninterrupted(|| unsafe { read(self.0, (&raw mut order).cast(), 1) }) == 1).then_some(order)
    }
}

impl Drop for CompanionLine {
    fn drop(&mut self) {
        close(self.0);
    }
}
