//! Turning paths into the shim directory back into the paths that a build would have found without it.
//!
//! A build that looks a tool up in PATH finds its shim. It may then store that path, or derive others
//! from it, as torch derives CUDA_HOME from nvcc's. Neither may reach what is built.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use platform::text::{OsStrExt, OsStringExt};

use super::toolkits::TOOLKITS;
use super::{FOLDER, KEY_LENGTH};
use crate::context::search;
use crate::toolchain::CUDA_TOOLKIT;

/// `text` with real paths, or nothing if it has no path to change. `path` is the PATH that found the shims.
pub fn in_text(text: &[u8], path: &OsStr) -> Option<Vec<u8>> {
    let marker = format!("/{FOLDER}/");
    let (mut result, mut copied, mut searched) = (Vec::new(), 0, 0);
    let mut known = std::collections::HashMap::new();
    while let Some(at) = memchr::memmem::find(&text[searched..], marker.as_bytes()).map(|at| searched + at) {
        searched = at + marker.len();
        let in_word = |byte: &&u8| super::needs_no_quoting(**byte);
        let start = at - text[copied..at].iter().rev().take_while(in_word).count();
        let end = at + text[at..].iter().take_while(in_word).count();
        let word = &text[start..end];
        // A list such as PATH loses nothing if the directory is gone.
        if word.ends_with(b"/bin") && text.get(end) == Some(&b':') {
            continue;
        }
        let root_length = searched + KEY_LENGTH - start;
        if let Some(real) = known.entry(word).or_insert_with(|| in_word_with_root(word, root_length, path)) {
            result.extend(text[copied..start].iter().chain(&*real));
            (copied, searched) = (end, end);
        }
    }
    (copied > 0).then(|| [&result, &text[copied..]].concat())
}

pub fn in_argument(argument: &OsStr) -> OsString {
    let changed =
        argument.len().gt(&FOLDER.len()).then(|| in_text(argument.as_bytes(), &search::path())).flatten();
    changed.map_or_else(|| argument.to_owned(), OsString::from_vec)
}

/// `word` may begin with a flag, as in `-I/…`, and the shim directory's path ends after `root_length` bytes.
fn in_word_with_root(word: &[u8], root_length: usize, path: &OsStr) -> Option<Vec<u8>> {
    let (head, rest) = word.split_at_checked(root_length)?;
    let as_path = |bytes| Path::new(OsStr::from_bytes(bytes));
    let start = (0..head.len()).find(|&at| head[at] == b'/' && as_path(&head[at..]).join("real").is_dir())?;
    let (root, rest) = (as_path(&head[start..]), str::from_utf8(rest).ok()?);
    let remembered = |name: &str| fs::read_link(root.join("real").join(name)).ok();
    let toolkit = |compiler: PathBuf| Some(compiler.ancestors().nth(2)?.to_owned());
    let tool =
        rest.strip_prefix("/bin/").filter(|name| *name != CUDA_TOOLKIT.program && remembered(name).is_some());
    let (real, rest) = if let Some(name) = tool {
        (search::first_without_shims(name, path).or_else(|| remembered(name))?, "")
    } else if let Some(inside) =
        rest.strip_prefix('/').and_then(|rest| rest.strip_prefix(TOOLKITS)?.strip_prefix('/'))
    {
        let (name, rest) = inside.split_at(inside.find('/').unwrap_or(inside.len()));
        (toolkit(remembered(name)?.canonicalize().ok()?)?, rest)
    } else if rest == "/ramjob" || rest.ends_with(".cmake") && !rest[1..].contains('/') {
        return None;
    } else {
        (toolkit(remembered(CUDA_TOOLKIT.program)?)?, rest)
    };
    Some([&head[..start], real.as_os_str().as_bytes(), rest.as_bytes()].concat())
}
