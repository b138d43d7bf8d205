//! The settings that ramjob has given the hook. They are kept in memory, so they outlast `env -i` and the like.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};

use crate::c_library::{Words, own_variables, value_of};
use crate::text::PathText;
use crate::variables::{COMMANDS, HOOK, PRELOAD, SEPARATOR};

pub struct HookSettings {
    /// The whole `NAME=VALUE` of [`HOOK`], to pass on to carriers.
    pub variable: &'static CStr,
    pub library: &'static CStr,
    pub tools: &'static [u8],
    pub carriers: &'static [u8],
    pub static_carriers: &'static [u8],
    /// Empty without `--gpu`.
    pub gpu_dir: &'static [u8],
    #[cfg_attr(not(gpu_hook), allow(dead_code, reason = "only the hook for `--gpu` needs it"))]
    pub gpu_switches: &'static [u8],
    pub ramjob: &'static CStr,
    /// The whole `NAME=VALUE` of [`COMMANDS`], if this process is a ninja that runs ahead.
    pub commands: Option<&'static CStr>,
}

/// The variables are copied, since a program that sets its title writes over the originals.
struct Copies {
    hook: PathText,
    commands: PathText,
    library: PathText,
}

struct WrittenOnce(UnsafeCell<Copies>);

// SAFETY: the copies are written only as the hook loads, while the process has one thread.
unsafe impl Sync for WrittenOnce {}

static COPIES: WrittenOnce = WrittenOnce(UnsafeCell::new(Copies {
    hook: PathText::new(),
    commands: PathText::new(),
    library: PathText::new(),
}));

/// The settings. `None` if the library was loaded without [`HOOK`], and the hook then changes nothing.
pub fn current() -> Option<HookSettings> {
    // SAFETY: see `WrittenOnce`.
    let copies = unsafe { &*COPIES.0.get() };
    let variable = copies.hook.get()?;
    let mut fields = variable.to_bytes_with_nul().splitn(7, |&byte| byte == SEPARATOR).skip(1);
    Some(HookSettings {
        variable,
        library: copies.library.get()?,
        tools: fields.next()?,
        carriers: fields.next()?,
        static_carriers: fields.next()?,
        gpu_dir: fields.next()?,
        gpu_switches: fields.next()?,
        ramjob: CStr::from_bytes_until_nul(fields.next()?).ok()?,
        commands: copies.commands.get().filter(|commands| !commands.is_empty()),
    })
}

/// Copies the hook's variables, and edits `environ` in place to be what it would have been without the hook.
/// Returns `None` if [`HOOK`] is not set.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn take_from_environment() -> Option<()> {
    let list = own_variables().cast_mut();
    // SAFETY: this is the only thread.
    let (copies, variables) = unsafe { (&mut *COPIES.0.get(), Words::new(list)) };
    let library = variables.variable(HOOK)?.split(|&byte| byte == SEPARATOR).next()?;
    let mut kept = 0;
    for entry in variables {
        if value_of(entry, HOOK).is_some() {
            copies.hook.join(&[entry.to_bytes()]);
            copies.library.join(&[library]);
        } else if value_of(entry, COMMANDS).is_some() {
            copies.commands.join(&[entry.to_bytes()]);
        } else if value_of(entry, PRELOAD) != Some(library) {
            // If the user preloads other libraries, the hook's path is cut off the end of the value.
            let others =
                value_of(entry, PRELOAD).and_then(|all| all.strip_suffix(library)?.strip_suffix(b":"));
            let (start, others): (*const c_char, _) = (entry.as_ptr(), others.map(<[u8]>::len));
            // SAFETY: the list and its strings are writable, and both places lie within them.
            unsafe {
                if let Some(length) = others {
                    start.cast_mut().add(PRELOAD.len() + "=".len() + length).write(0);
                }
                list.add(kept).write(start);
            }
            kept += 1;
        }
    }
    // SAFETY: the list has not grown.
    unsafe { list.add(kept).write(core::ptr::null()) };
    Some(())
}
