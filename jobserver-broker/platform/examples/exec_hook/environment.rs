//! The environment of a program that the hook starts: the caller's, and one or two variables more.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;

use crate::c_library::{List, Pages, Words, value_of};
use crate::settings::HookSettings;
use crate::text::PathText;
use crate::variables::{PRELOAD, PROGRAM};

/// A longer list goes into [`Pages`], which a parent loses when its child execs after a `vfork`.
const MOST_ON_THE_STACK: usize = 512;

/// Each function calls `start` with the new environment. `None` if there is no room for that.
pub struct Environment;

impl Environment {
    /// For ramjob, in place of the program at `path`.
    pub fn for_shim(
        given: Words<'_>,
        path: &CStr,
        steps: Option<&CStr>,
        start: impl FnOnce(List) -> c_int,
    ) -> Option<c_int> {
        let mut text = PathText::new();
        let program = text.join(&[PROGRAM.as_bytes(), b"=", path.to_bytes()])?;
        with_list(given.chain([program]).chain(steps), start)
    }

    /// For a program that is to load the hook. The caller's own preloads keep their place.
    pub fn for_carrier(
        given: Words<'_>,
        settings: &HookSettings,
        start: impl FnOnce(List) -> c_int,
    ) -> Option<c_int> {
        let (mut text, others) = (PathText::new(), given.variable(PRELOAD));
        let colon: &[u8] = if others.is_some() { b":" } else { b"" };
        let library = settings.library.to_bytes();
        let preload = text.join(&[PRELOAD.as_bytes(), b"=", others.unwrap_or_default(), colon, library])?;
        let replaced = given.map(|entry| if value_of(entry, PRELOAD).is_some() { preload } else { entry });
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
