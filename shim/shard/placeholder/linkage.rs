//! Reading a link's command line for its input files and its run-time search paths.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::text::{OsStrExt, OsStringExt};

use crate::compilers::{CompilerCall, Role};

/// The existing files that a link reads, in order.
pub fn inputs(link: &CompilerCall) -> Vec<PathBuf> {
    let mut inputs = Vec::new();
    rewrite(link, |input| {
        inputs.push(input.to_owned());
        None
    });
    inputs
}

/// The run-time search paths that a link is given, in order.
pub fn rpaths(call: &CompilerCall) -> Vec<OsString> {
    let mut words = Vec::new();
    for arg in call.expanded.iter().map(|arg| arg.as_bytes()).filter(|&arg| arg != b"-Xlinker") {
        match arg.strip_prefix(b"-Wl,") {
            Some(list) => words.extend(list.split(|&byte| byte == b',')),
            None => words.push(arg),
        }
    }
    let value = |(at, word): (usize, &&[u8])| {
        let rest = word.strip_prefix(b"-rpath").or(word.strip_prefix(b"--rpath"))?;
        let value = if rest.is_empty() { words.get(at + 1)? } else { rest.strip_prefix(b"=")? };
        Some(OsString::from_vec(value.to_vec()))
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// The link's arguments without its output, and with some inputs replaced. `visit` is called for each existing file
/// that the link reads, by path or through `-l`, and returns the file's replacement if it has one.
pub fn rewrite(call: &CompilerCall, mut visit: impl FnMut(&Path) -> Option<PathBuf>) -> Vec<OsString> {
    let folders: Vec<_> =
        call.values(Role::LibraryDir).into_iter().map(|folder| call.absolute(folder)).collect();
    let is_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
    let mut replace = |word: &OsStr| {
        let path = match word.as_bytes().strip_prefix(b"-l").map(String::from_utf8_lossy) {
            Some(name) => {
                let names = match name.strip_prefix(':') {
                    Some(exact) => vec![exact.to_owned()],
                    None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
                };
                folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).find(is_there)
            }
            // Microsoft's linker looks for any input in its library directories.
            None => {
                let elsewhere =
                    folders.iter().filter(|_| call.toolchain.is_for_windows).map(|folder| folder.join(word));
                [call.absolute(word)].into_iter().chain(elsewhere).find(is_there)
            }
        };
        path.and_then(|path| visit(&path)).map_or_else(|| word.to_owned(), PathBuf::into_os_string)
    };
    let mut args = call.words_without(|option| option.is(Role::Output)).into_iter();
    let mut rewritten = Vec::new();
    while let Some(mut arg) = args.next() {
        if arg == "-l" {
            arg.extend(args.next());
        }
        rewritten.push(if arg.as_bytes().starts_with(b"-Wl,") {
            let words = arg.as_bytes().split(|&byte| byte == b',');
            let words: Vec<_> = words.map(|word| replace(OsStr::from_bytes(word)).into_vec()).collect();
            OsString::from_vec(words.join(&b','))
        } else {
            replace(&arg)
        });
    }
    rewritten
}
