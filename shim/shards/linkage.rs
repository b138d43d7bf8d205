//! What a link reads and what it makes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::call::{self, Call};
use super::placeholder::Shape;

pub fn shape(call: &Call) -> Shape {
    if call.has(&["-r", "-Wl,-r", "-dlink", "--device-link", "-lib", "--lib"]) {
        Shape::Object
    } else if call.has(&["-shared", "--shared"]) {
        Shape::Library
    } else {
        Shape::Program
    }
}

/// The link's arguments without its output. Each file that it reads is shown to `visit`, and is
/// replaced if that gives another.
pub fn rewrite(call: &Call, mut visit: impl FnMut(&Path) -> Option<PathBuf>) -> Vec<OsString> {
    let folders: Vec<_> = call.values(&["-L"]).into_iter().map(|folder| call.absolute(folder)).collect();
    let is_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|facts| !facts.is_dir());
    let mut replace = |word: &OsStr| {
        let path = match call::strip(word, "-l").map(OsStr::to_string_lossy) {
            Some(name) => {
                let names = match name.strip_prefix(':') {
                    Some(exact) => vec![exact.to_owned()],
                    None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
                };
                folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).find(is_there)
            }
            None => Some(call.absolute(word)).filter(is_there),
        };
        path.and_then(|path| visit(&path)).map_or_else(|| word.to_owned(), PathBuf::into_os_string)
    };
    let mut args = call.without_output().args.into_iter();
    let mut rewritten = Vec::new();
    while let Some(mut arg) = args.next() {
        if arg == "-l" {
            arg.extend(args.next());
        }
        rewritten.push(if call::strip(&arg, "-Wl,").is_some() {
            let words = arg.as_bytes().split(|&byte| byte == b',');
            let words: Vec<_> = words.map(|word| replace(OsStr::from_bytes(word)).into_vec()).collect();
            OsString::from_vec(words.join(&b','))
        } else {
            replace(&arg)
        });
    }
    rewritten
}
