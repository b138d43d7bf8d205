//! Response files, which hold more of a compiler's arguments: `@file`, or nvcc's `--options-file`.
//!
//! ramjob reads them only to understand a call. The compiler still gets the file's name, and reads the file itself.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use platform::command_line;
use platform::text::{OsStrExt, OsStringExt};

use crate::compilers::Toolchain;

/// The most response files that are read for one call, so that a file which names itself is not read for ever.
const MOST_FILES: usize = 64;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ResponseFileError {
    #[error("it is not a regular file, and reading a pipe would leave no words for the compiler")]
    NotAFile,
    #[error("it is larger than {} MiB", LARGEST_FILE >> 20)]
    TooLarge,
    #[error("the call has more than {MOST_FILES} response files")]
    TooMany,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the response files of one call.
pub struct ResponseFiles<'a> {
    pub toolchain: &'static Toolchain,
    cwd: &'a Path,
    reads_left: usize,
    /// The files that have been read.
    pub paths: Vec<PathBuf>,
    /// The files that could not be read. They are not logged here, since the call may turn out to be a probe.
    pub unread: Vec<(PathBuf, ResponseFileError)>,
}

impl<'a> ResponseFiles<'a> {
    pub fn new(toolchain: &'static Toolchain, cwd: &'a Path) -> Self {
        Self { toolchain, cwd, reads_left: MOST_FILES, paths: Vec::new(), unread: Vec::new() }
    }

    /// Reads the files that one argument names. `None` if any cannot be read: the argument then stays as it is, and
    /// the compiler reports the error.
    pub fn read<'n>(&mut self, names: impl IntoIterator<Item = &'n [u8]>) -> Option<Vec<ResponseFile>> {
        let paths: Vec<_> = names.into_iter().map(|name| self.cwd.join(OsStr::from_bytes(name))).collect();
        let mut files = Vec::new();
        for path in &paths {
            let file = match self.reads_left {
                0 => Err(ResponseFileError::TooMany),
                _ => ResponseFile::read(path, self.toolchain),
            };
            match file {
                Ok(file) => files.push(file),
                Err(reason) => {
                    self.unread.push((path.clone(), reason));
                    return None;
                }
            }
        }
        self.reads_left -= 1;
        self.paths.extend(paths);
        Some(files)
    }
}

pub struct ResponseFile {
    /// UTF-8 for a Windows toolchain. For any other, the file's bytes as they are.
    pub text: Vec<u8>,
    /// The encoding from which `text` was decoded. `None` if `text` is the same as the file's bytes.
    encoding: Option<&'static Encoding>,
}

impl ResponseFile {
    /// For a Windows toolchain the file may be UTF-16 or UTF-8 with a byte-order mark, plain UTF-8, or ANSI.
    ///
    /// ANSI is read as Windows-1252, in which every byte survives decoding and encoding. So another code page does no
    /// harm to the build, though a source whose name is not ASCII gets a wrong name in history.
    pub fn read(path: &Path, toolchain: &Toolchain) -> Result<Self, ResponseFileError> {
        let bytes = match fs::metadata(path)? {
            file if !file.is_file() => return Err(ResponseFileError::NotAFile),
            file if file.len() > LARGEST_FILE => return Err(ResponseFileError::TooLarge),
            _ => fs::read(path)?,
        };
        if !toolchain.is_for_windows {
            return Ok(Self { text: bytes, encoding: None });
        }
        // `decode` follows a byte-order mark if there is one, and removes the mark.
        let if_unmarked = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
        let (text, encoding, _) = if_unmarked.decode(&bytes);
        let text = text.into_owned().into_bytes();
        Ok(Self { encoding: (text != bytes).then_some(encoding), text })
    }

    /// Encodes `text` as this file was encoded. `encoding_rs` writes neither UTF-16 nor a byte-order mark.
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
    /// Splits the text of a response file, or of a variable of flags, into words.
    pub(super) fn split(&self, text: &[u8]) -> Vec<OsString> {
        self.words_and_spans(text).into_iter().map(|(word, _)| word).collect()
    }

    /// Like [`Self::split`], but gives each word with its range in `text`, quotes included.
    pub(super) fn words_and_spans(&self, text: &[u8]) -> Vec<(OsString, Range<usize>)> {
        if self.is_for_windows { split_as_windows(text) } else { split_as_gcc(text) }
    }
}

/// Splits each line as a Windows command line, so a quote does not reach past the end of its line.
fn split_as_windows(text: &[u8]) -> Vec<(OsString, Range<usize>)> {
    let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let with_span = |word: command_line::Word<'_>| {
        let start = word.spelling.as_ptr().addr() - text.as_ptr().addr();
        (word.value.into(), start..start + word.spelling.len())
    };
    text.split(['\r', '\n']).flat_map(command_line::words).map(with_span).collect()
}

/// Splits at white space, as gcc does. These are not a shell's rules, so `shlex` would give other words: a backslash
/// escapes inside both kinds of quote, `#` begins no comment, and a quote may be left open.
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
}
