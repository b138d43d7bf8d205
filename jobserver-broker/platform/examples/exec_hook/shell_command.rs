//! Passing the hook on through `system` and `popen`. The C library starts their shell by an internal call, which
//! the hook cannot override. So the command is rewritten, to make that shell exec a second shell that loads the
//! hook.

use core::ffi::{CStr, c_char};
use core::ptr;

use crate::c_library::{Pages, Words, own_variables};
use crate::route::{self, Lookup, Route, SHELL};
use crate::variables::HOOK;
use crate::{settings, text};

/// The kernel's limit on one argument.
const LONGEST_COMMAND: usize = 128 << 10;

/// Calls `run` with `command` rewritten to load the hook, or with `command` itself if that cannot be done.
///
/// # Safety
///
/// `command` must be null or a C string.
pub unsafe fn with_hook<T>(command: *const c_char, run: impl FnOnce(*const c_char) -> T) -> T {
    let mut pages = Pages::new(LONGEST_COMMAND);
    // SAFETY: `command` is not null, so it is a C string.
    let given = (!command.is_null()).then(|| unsafe { CStr::from_ptr(command) });
    let wrapped = given.zip(pages.as_mut()).and_then(|(given, pages)| wrap(given, pages.bytes()));
    run(wrapped.map_or(command, CStr::as_ptr))
}

/// Writes `LD_PRELOAD=… HOOK=… exec /bin/sh -c -- 'COMMAND' sh` into `room`. `None` if the shell cannot load the
/// hook, or the line does not fit.
fn wrap<'a>(command: &CStr, room: &'a mut [u8]) -> Option<&'a CStr> {
    let settings = settings::current()?;
    // SAFETY: `system` and `popen` read the environment too, so no thread may be changing it.
    let (no_args, variables) = unsafe { (Words::new(ptr::null()), Words::new(own_variables())) };
    if route::choose(&settings, SHELL, Lookup::AsGiven, no_args, variables) != Route::Carrier {
        return None;
    }
    let value = settings.variable.to_bytes().get(HOOK.len() + "=".len()..)?;
    let plain = |text: &'static str| text.bytes();
    let line = plain("LD_PRELOAD=${LD_PRELOAD+$LD_PRELOAD:}")
        .chain(quoted(settings.library.to_bytes()))
        .chain(plain(" ").chain(plain(HOOK)).chain(plain("=")))
        .chain(quoted(value))
        .chain(plain(" exec /bin/sh -c -- "))
        .chain(quoted(command.to_bytes()))
        .chain(plain(" sh"));
    text::join(room, line)
}

/// `text` in single quotes, for a shell.
fn quoted(text: &[u8]) -> impl Iterator<Item = u8> {
    let escaped =
        text.iter().flat_map(|byte| if *byte == b'\'' { b"'\\''" } else { core::slice::from_ref(byte) });
    b"'".iter().chain(escaped).chain(b"'").copied()
}
