//! Arguments that hide in files: `@file`, and a toolchain's own form, such as `--options-file`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use platform::command_line;
use platform::text::{OsStrExt, OsStringExt};

use crate::compilers::Toolchain;

/// A file that names itself must not be read for ever.
pub const MOST_FILES: u32 = 64;
const LARGEST_FILE: u64 = 64 << 20;

/// A file that cannot be read stays an argument, for the compiler to complain of.
pub fn expand<'a>(
    args: impl DoubleEndedIterator<Item = &'a OsString>,
    toolchain: &Toolchain,
    cwd: &Path,
) -> Vec<OsString> {
    expand_and_list(args, toolchain, cwd).0
}

/// The same words, and the files that they were read from.
pub fn expand_and_list<'a>(
    args: impl DoubleEndedIterator<Item = &'a OsString>,
    toolchain: &Toolchain,
    cwd: &Path,
) -> (Vec<OsString>, Vec<PathBuf>) {
    let mut listed = Vec::new();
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
        let texts = files.as_ref().filter(|_| files_left > 0).and_then(|files| {
            let read = |file: &&[u8]| ResponseFile::read(&cwd.join(OsStr::from_bytes(file)), toolchain);
            files.iter().map(read).collect::<Option<Vec<_>>>()
        });
        let Some(texts) = texts else {
            expanded.push(word);
            continue;
        };
        files_left -= 1;
        listed.extend(files.into_iter().flatten().map(|file| cwd.join(OsStr::from_bytes(file))));
        pending.truncate(pending.len() - usize::from(separate));
        pending.extend(texts.iter().flat_map(|file| toolchain.split(&file.text)).rev());
    }
    (expanded, listed)
}

pub struct ResponseFile {
    pub text: Vec<u8>,
    /// What `text` was decoded from, if it is not the file's own bytes.
    encoding: Option<&'static Encoding>,
}

impl ResponseFile {
    pub fn read(path: &Path, toolchain: &Toolchain) -> Option<Self> {
        // Reading a pipe would take the words from the compiler.
        fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
        let bytes = fs::read(path).ok()?;
        // Windows-1252 stands for any ANSI code page, since every byte survives the way there and back.
        let ansi = || str::from_utf8(&bytes).is_err().then_some(WINDOWS_1252);
        let found = || Encoding::for_bom(&bytes).map(|(encoding, _)| encoding).or_else(ansi);
        let encoding = toolchain.is_for_windows.then(found).flatten();
        let decoded = encoding.map(|encoding| encoding.decode(&bytes).0.into_owned().into_bytes());
        Some(Self { text: decoded.unwrap_or(bytes), encoding })
    }

    /// The bytes of a file like this one that holds `text`.
    pub fn encode(&self, text: Vec<u8>) -> Vec<u8> {
        let Some(encoding) = self.encoding else { return text };
        let text = String::from_utf8_lossy(&text);
        let marked = format!("\u{feff}{text}");
        match encoding {
            _ if encoding == UTF_16LE => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ if encoding == UTF_16BE => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ if encoding == UTF_8 => marked.into_bytes(),
            _ => encoding.encode(&text).0.into_owned(),
        }
    }
}

impl Toolchain {
    /// The words of a response file or a variable.
    pub(super) fn split(&self, text: &[u8]) -> Vec<OsString> {
        self.words_and_spans(text).into_iter().map(|(word, _)| word).collect()
    }

    /// The same words, each with the part of the text that it was written as.
    pub(super) fn words_and_spans(&self, text: &[u8]) -> Vec<(OsString, Range<usize>)> {
        if self.is_for_windows { split_as_windows(text) } else { split_as_gcc(text) }
    }
}

/// Each line is a command line of Windows, so quotes do not reach past its end.
fn split_as_windows(text: &[u8]) -> Vec<(OsString, Range<usize>)> {
    let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let with_span = |word: command_line::Word<'_>| {
        let start = word.spelling.as_ptr().addr() - text.as_ptr().addr();
        (word.value.into(), start..start + word.spelling.len())
    };
    text.split(['\r', '\n']).flat_map(command_line::words).map(with_span).collect()
}

/// At white space, with both kinds of quote, and a backslash that works inside either.
fn split_as_gcc(text: &[u8]) -> Vec<(OsString, Range<usize>)> {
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
    use crate::compilers::GENERIC;
    use crate::compilers::msvc::CL;

    #[test]
    fn on_windows_a_backslash_is_special_only_before_a_quote() {
        for (text, words) in [
            (r#""a b c" d 'e f'"#, &["a b c", "d", "'e", "f'"][..]),
            (r#"a\\\b d"e f"g \\host\share\"#, &[r"a\\\b", "de fg", r"\\host\share\"]),
            (r#"a\\\"b /DV=\"1\" """#, &[r#"a\"b"#, r#"/DV="1""#, ""]),
            (r#"/Fo"x y\Release\\" "a""b c""#, &[r"/Fox y\Release\", r#"a"b c"#]),
            ("\"open quote\r\nnext", &["open quote", "next"]),
        ] {
            assert_eq!(CL.split(text.as_bytes()), words, "{text}");
        }
    }

    #[test]
    fn gcc_takes_single_quotes_and_backslashes() {
        assert_eq!(GENERIC.split(br"-DX='1 2' k\ k.cu"), ["-DX=1 2", "k k.cu"]);
    }

    #[test]
    fn files_nest_and_a_loop_ends() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in
            [("a", "-DX=\"1 2\" \"\"\r\n-optf b,c"), ("b", "-c"), ("c", "\"k k.cu\""), ("loop", "@loop")]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let args = GENERIC.split(b"@a @missing @loop");
        assert_eq!(
            expand(args.iter(), Toolchain::of("nvcc").unwrap(), dir.path()),
            ["-DX=1 2", "", "-c", "k k.cu", "@missing", "@loop"]
        );
    }
}
