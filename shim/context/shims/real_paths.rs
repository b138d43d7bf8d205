//! Turning paths in the shim directory back into the paths that a build would have found without ramjob.
//!
//! A build that looks a tool up in PATH finds the tool's shim. The build may store that path, or derive
//! others from it, as torch derives `CUDA_HOME` from nvcc's path. No such path may reach a compiler or CMake.

use std::env::consts::EXE_SUFFIX;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use platform::conventions::PATH_LIST_SEPARATOR;
use platform::files;
use platform::text::{OsStrExt, OsStringExt};

use super::layout::{self, FOLDER, KEY_LENGTH};
use crate::compilers::CUDA_TOOLKIT;

/// `text` with real paths. `None` if it has no path to change.
fn in_text(text: &[u8]) -> Option<Vec<u8>> {
    let (mut result, mut copied, mut searched) = (Vec::new(), 0, 0);
    let mut known = std::collections::HashMap::new();
    while let Some(at) = memchr::memmem::find(&text[searched..], FOLDER.as_bytes()).map(|at| searched + at) {
        searched = at + FOLDER.len();
        let start =
            at - text[copied..at].iter().rev().take_while(|&&byte| layout::may_be_in_path(byte)).count();
        let end = at + text[at..].iter().take_while(|&&byte| layout::needs_no_quoting(byte)).count();
        let word = &text[start..end];
        // An entry in a list such as PATH stays, since the list still works after the shim directory has
        // gone.
        if layout::is_bin(as_path(word)) && text.get(end) == Some(&PATH_LIST_SEPARATOR) {
            continue;
        }
        let root_length = searched + "/".len() + KEY_LENGTH - start;
        if let Some(real) = known.entry(word).or_insert_with(|| in_word_with_root(word, root_length)) {
            result.extend(text[copied..start].iter().chain(&*real));
            (copied, searched) = (end, end);
        }
    }
    (copied > 0).then(|| [&result, &text[copied..]].concat())
}

/// An argument or a variable's value, with real paths in place of any in the shim directory.
pub fn in_argument(argument: &OsStr) -> OsString {
    let changed = argument.len().gt(&FOLDER.len()).then(|| in_text(argument.as_bytes())).flatten();
    changed.map_or_else(|| argument.to_owned(), OsString::from_vec)
}

/// `word` with its real path, or `None` if it is to stay. The word may begin with a flag, as in `-I/…`, and
/// the path of the shim directory ends after `root_length` bytes.
fn in_word_with_root(word: &[u8], root_length: usize) -> Option<Vec<u8>> {
    let (head, rest) = word.split_at_checked(root_length)?;
    let is_root = |dir: &Path| {
        dir.is_absolute()
            && dir.parent().is_some_and(|parent| parent.ends_with(FOLDER))
            && dir.join("real").is_dir()
    };
    let start = (0..head.len()).find(|&at| is_root(as_path(&head[at..])))?;
    let (root, rest) = (as_path(&head[start..]), &*files::with_slashes(str::from_utf8(rest).ok()?));
    let remembered = |name: &str| files::read_pointer(root.join("real").join(name)).ok();
    let tool = rest.strip_prefix("/bin/").map(|file| file.trim_end_matches(EXE_SUFFIX));
    let tool = tool.filter(|name| *name != CUDA_TOOLKIT.program && remembered(name).is_some());
    let (real, rest) = if let Some(name) = tool {
        (remembered(name)?, "")
    } else if rest.trim_end_matches(EXE_SUFFIX) == "/ramjob"
        || rest.ends_with(".cmake") && !rest[1..].contains('/')
    {
        // The launcher and the CMake files are ramjob's own, and have no other path.
        return None;
    } else {
        (remembered(CUDA_TOOLKIT.program)?.ancestors().nth(2)?.to_owned(), rest)
    };
    Some([&head[..start], &spelt_like(&real, &head[start..])?, rest.as_bytes()].concat())
}

/// `real`, spelt so that it can stand where the path `shims` stood. The result has forward slashes if `shims`
/// has them. It has a space only if `shims` has one, since otherwise the place is not quoted.
fn spelt_like(real: &Path, shims: &[u8]) -> Option<Vec<u8>> {
    let real = if shims.contains(&b' ') { real.to_owned() } else { files::without_spaces(real)? };
    let slash = |&byte: &u8| if files::is_separator(byte) && shims.contains(&b'/') { b'/' } else { byte };
    Some(real.as_os_str().as_bytes().iter().map(slash).collect())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
