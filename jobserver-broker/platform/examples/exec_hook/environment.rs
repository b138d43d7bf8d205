//! The environment for a program that the hook starts: the one that the caller has given, plus the hook's
//! variables.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;

use crate::c_library::{List, Pages, Words, value_of};
use crate::settings::HookSettings;
use crate::text::PathText;
use crate::variables::{PRELOAD, PROGRAM};

/// The most variables that fit on the stack. A longer list goes into [`Pages`]. Those are avoided where possible,
/// because they leak in the parent when a child calls exec after a `vfork`.
const MOST_ON_THE_STACK: usize = 512;

/// Each function builds an environment, calls `start` with it, and returns the result. It returns `None` without
/// calling `start` if there is no room to build the environment.
pub struct Environment;

impl Environment {
    /// The environment for ramjob, when it starts in place of the program at `path`. `note` is one more `NAME=VALUE`.
    pub fn for_shim(
        given: Words<'_>,
        path: &CStr,
        note: Option<&CStr>,
        start: impl FnOnce(List) -> c_int,
    ) -> Option<c_int> {
        let mut text = PathText::new();
        let program = text.join(&[PROGRAM.as_bytes(), b"=", path.to_bytes()])?;
        with_list(given.chain([program]).chain(note), start)
    }

    /// The environment for the carrier at `_path`. The hook is added after any libraries that the caller preloads.
    pub fn for_carrier(
        given: Words<'_>,
        _path: &CStr,
        settings: &HookSettings,
        start: impl FnOnce(List) -> c_int,
    ) -> Option<c_int> {
        let (mut text, others) = (PathText::new(), given.variable(PRELOAD));
        let colon: &[u8] = if others.is_some() { b":" } else { b"" };
        let library = settings.library.to_bytes();
        let preload = text.join(&[PRELOAD.as_bytes(), b"=", others.unwrap_or_default(), colon, library])?;
        let replaced = given.map(|entry| if value_of(entry, PRELOAD).is_some() { preload } else { entry });
        #[cfg(any(gpu_hook, clippy))]
        let switches = crate::gpu::MissingSwitches::for_program(_path, given);
        #[cfg(any(gpu_hook, clippy))]
        let replaced = replaced.chain(switches.entries());
        with_list(replaced.chain(others.is_none().then_some(preload)).chain([settings.variable]), start)
    }
}

fn with_list<'a>(
    entries: impl Iterator<Item = &'a CStr> + Clone,
    start: impl FnOnce(List) -> c_int,
) -> Option<c_int> {
    let length = entries.clone().count() + 1;
    let (mut on_the_stack, mut pages) = ([ptr::null::<c_char>(); MOST_ON_THE_STACK], None);
    let list = match length {
        ..=MOST_ON_THE_STACK => &mut on_the_stack[..],
        _ => pages.insert(Pages::new(length * size_of::<usize>())?).pointers(),
    };
    list.iter_mut().take(length - 1).zip(entries).for_each(|(place, entry)| *place = entry.as_ptr());
    Some(start(list.as_ptr()))
}
