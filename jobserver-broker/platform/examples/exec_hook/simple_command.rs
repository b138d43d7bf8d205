//! Starting a compile's shim in place of `sh -c COMMAND`, where the shell would only split COMMAND into words.
//!
//! ninja runs every command through a shell, and starting that shell costs half as much as the whole shim does. GNU
//! make leaves the shell out in the same way. The hook does so only for a plain compile, and only if it is sure what
//! any shell would do. The shim takes over the shell's two other jobs: see `SkippedShell` in ramjob.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;

use crate::c_library::{List, Words};
use crate::environment::Environment;
use crate::route::{self, Lookup, Route, SHELL};
use crate::settings::HookSettings;
use crate::text::PathText;
use crate::variables::SKIPPED_SHELL_ENTRY;

/// The words are kept on the stack, so a larger command is left to the shell.
const LONGEST_COMMAND: usize = 8 << 10;
const MOST_WORDS: usize = 512;

/// Apart from letters and digits, these are the only characters that are taken to mean nothing to a shell.
const PLAIN_PUNCTUATION: &[u8] = b"%+,-./:=@_";
/// bash takes its options from the first two of these variables, and a shell gives the others new values.
const SHELL_VARIABLES: [&[u8]; 5] = [b"SHELLOPTS", b"BASHOPTS", b"IFS", b"OPTIND", b"PPID"];

/// COMMAND, if the program at `path` with these `args` is `sh -c COMMAND` for a plain compile.
pub fn compile_in<'a>(settings: &HookSettings, path: &CStr, args: Words<'a>) -> Option<&'a [u8]> {
    let mut words = args;
    let (name, flag, command) = (words.next()?, words.next()?, words.next()?);
    let is_a_shell = path == SHELL && [SHELL, c"sh"].contains(&name) && flag == c"-c";
    (is_a_shell && words.next().is_none() && route::is_a_plain_compile(settings, args))
        .then_some(command.to_bytes())
}

/// Calls `start_shim` with the arguments and the environment for the shim of `command`, and returns the result.
/// `None` if the shell has to run the command.
// The buffers must not be on the stack while any other program is started.
#[inline(never)]
pub fn start(
    settings: &HookSettings,
    command: &[u8],
    variables: Words<'_>,
    start_shim: impl FnOnce(List, List) -> c_int,
) -> Option<c_int> {
    if !{ variables }.all(means_nothing_to_a_shell) {
        return None;
    }
    let (mut text, mut list) = ([0; LONGEST_COMMAND], [ptr::null::<c_char>(); MOST_WORDS + 1]);
    let length = split(command, &mut text)?;
    let mut places = list.iter_mut().take(MOST_WORDS);
    for word in text.get(..length)?.split_inclusive(|&byte| byte == 0) {
        *places.next()? = word.as_ptr().cast();
    }
    // SAFETY: each word ends in a zero byte, and the list in a null pointer.
    let words = unsafe { Words::new(list.as_ptr()) };
    let (name, mut found) = ({ words }.next()?, PathText::new());
    let program = match name.to_bytes().contains(&b'/') {
        true => name,
        false => route::search(name, leading_absolute_dirs(variables.variable("PATH")?), &mut found)?,
    };
    // The caller may have asked for the shell to start in another directory, where a relative path is another file.
    if !program.to_bytes().starts_with(b"/")
        || route::choose(settings, program, Lookup::AsGiven, words, variables) != Route::Shim
    {
        return None;
    }
    let start_shim = |variables| start_shim(list.as_ptr(), variables);
    Environment::for_shim(variables, program, Some(SKIPPED_SHELL_ENTRY), start_shim)
}

/// The list `path`, up to its first relative directory. Only the shell can tell which programs that directory has,
/// since the shell may start in another working directory than its caller's.
fn leading_absolute_dirs(path: &[u8]) -> &[u8] {
    let dirs = path.split(|&byte| byte == b':').take_while(|dir| dir.starts_with(b"/"));
    let length: usize = dirs.map(|dir| dir.len() + ":".len()).sum();
    path.get(..length.saturating_sub(":".len())).unwrap_or_default()
}

/// Whether a shell would only pass this `NAME=VALUE` on. dash drops a variable whose name is no identifier, and bash
/// takes some of those for functions, which may have a compiler's name.
fn means_nothing_to_a_shell(entry: &CStr) -> bool {
    let name = entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !SHELL_VARIABLES.contains(&name)
}

/// Writes the words of `command` into `room`, without their quotes and each with a zero byte at its end, and returns
/// the number of bytes written. `None` if they do not fit, or if a shell might do more than remove quotes.
fn split(command: &[u8], room: &mut [u8]) -> Option<usize> {
    let (mut bytes, mut length) = (command.iter().copied(), 0);
    let mut write = |byte| room.get_mut(length).map(|place| (*place, length) = (byte, length + 1));
    let (mut open_quote, mut is_in_a_word) = (None, false);
    while let Some(byte) = bytes.next() {
        match (open_quote, byte) {
            (None, b' ') if is_in_a_word => write(0)?,
            (None, b' ') => {}
            // In some encodings the second byte of a character looks like a backslash.
            _ if !is_printable(byte) => return None,
            (None, b'\'' | b'"') => open_quote = Some(byte),
            (Some(quote), _) if byte == quote => open_quote = None,
            (None, b'\\') => write(bytes.next().filter(|&next| is_printable(next))?)?,
            (Some(b'"'), b'\\') => write(bytes.next().filter(|next| b"\"\\".contains(next))?)?,
            (Some(b'"'), b'$' | b'`') => return None,
            (None, _) if !byte.is_ascii_alphanumeric() && !PLAIN_PUNCTUATION.contains(&byte) => return None,
            _ => write(byte)?,
        }
        is_in_a_word = open_quote.is_some() || byte != b' ';
    }
    if is_in_a_word {
        write(0)?;
    }
    open_quote.is_none().then_some(length)
}

fn is_printable(byte: u8) -> bool {
    byte == b' ' || byte.is_ascii_graphic()
}
