//! Arguments that hide in files: `@file`, and a toolchain's own form, such as `--options-file`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Range;
use std::path::Path;

use platform::text::{OsStrExt, OsStringExt};

use crate::toolchain::Toolchain;

/// A file that names itself must not be read for ever.
const MOST_FILES: u32 = 64;
const LARGEST_FILE: u64 = 64 << 20;

/// A file that cannot be read stays an argument, for the compiler to complain of.
pub fn expand<'a>(
    args: impl DoubleEndedIterator<Item = &'a OsString>,
    toolchain: &Toolchain,
    cwd: &Path,
) -> Vec<OsString> {
    let mut pending: Vec<_> = args.rev().cloned().collect();
    let (mut expanded, mut files_left) = (Vec::new(), MOST_FILES);
    while let Some(word) = pending.pop() {
        let bytes = word.as_bytes();
        let options_file = toolchain.options_file.iter().find_map(|flag| bytes.strip_prefix(flag.as_bytes()));
        let separate = options_file == Some(b"");
        // In `-Xcompiler @file` the file is the host compiler's.
        let passes_on =
            |flag: &OsString| flag.as_bytes().starts_with(b"-X") && !flag.as_bytes().contains(&b'=');
        let files: Option<Vec<&[u8]>> = match bytes.strip_prefix(b"@") {
            Some(_) if toolchain.host_compiler.is_some() && expanded.last().is_some_and(passes_on) => None,
            Some(file) => Some(vec![file]),
            None => {
                let list = if separate {
                    pending.last().map(|it| it.as_bytes())
                } else {
                    options_file.and_then(|it| it.strip_prefix(b"="))
                };
                list.map(|list| list.split(|&byte| byte == b',').collect())
            }
        };
        let texts = files.filter(|_| files_left > 0).and_then(|files| {
            files.iter().map(|file| read(&cwd.join(OsStr::from_bytes(file)))).collect::<Option<Vec<_>>>()
        });
        let Some(texts) = texts else {
            expanded.push(word);
            continue;
        };
        files_left -= 1;
        pending.truncate(pending.len() - usize::from(separate));
        pending.extend(texts.iter().flat_map(|text| split(text)).rev());
    }
    expanded
}

/// Reading a pipe would take the words from the compiler.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
    fs::read(path).ok()
}

/// Splits as gcc does: at white space, with both kinds of quote, and a backslash that works inside either.
pub fn split(text: &[u8]) -> Vec<OsString> {
    words_and_spans(text).into_iter().map(|(word, _)| word).collect()
}

/// The same words, each with the part of the text that it was written as.
pub fn words_and_spans(text: &[u8]) -> Vec<(OsString, Range<usize>)> {
    let (mut words, mut quote) = (Vec::new(), None);
    let mut bytes = text.iter().copied().enumerate().peekable();
    while let Some(&(start, _)) = bytes.peek() {
        if bytes.next_if(|(_, byte)| byte.is_ascii_whitespace()).is_some() {
            continue;
        }
        let mut word = Vec::new();
        while let Some((_, byte)) = bytes.next_if(|(_, byte)| quote.is_some() || !byte.is_ascii_whitespace())
        {
            match byte {
                b'\\' => word.extend(bytes.next().map(|(_, byte)| byte)),
                _ if quote == Some(byte) => quote = None,
                b'"' | b'\'' if quote.is_none() => quote = Some(byte),
                _ => word.push(byte),
            }
        }
        words.push((OsString::from_vec(word), start..bytes.peek().map_or(text.len(), |&(end, _)| end)));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_nest_and_a_loop_ends() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in
            [("a", "-DX='1 2' \"\"\r\n-optf b,c"), ("b", "-c"), ("c", "k\\ k.cu"), ("loop", "@loop")]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let args = split(b"@a @missing @loop");
        assert_eq!(
            expand(args.iter(), Toolchain::of("nvcc").unwrap(), dir.path()),
            ["-DX=1 2", "", "-c", "k k.cu", "@missing", "@loop"]
        );
    }
}
