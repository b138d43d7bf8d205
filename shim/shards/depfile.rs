//! Dependency files in make's syntax.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The dependency file that a compile was asked to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub path: PathBuf,
    /// Already in make's syntax.
    pub targets: Vec<Vec<u8>>,
    /// `-MP`: an empty rule for each header.
    pub phony: bool,
}

impl Wanted {
    /// The source comes first in `inputs`.
    pub fn write(&self, inputs: &[PathBuf]) -> io::Result<()> {
        let mut text = rule(&self.targets.join(&b' '), inputs);
        for header in inputs.iter().skip(1).filter(|_| self.phony) {
            text.extend(escape(header).into_iter().chain(*b":\n"));
        }
        fs::write(&self.path, text)
    }
}

fn rule(target: &[u8], inputs: &[PathBuf]) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| b" \\\n ".iter().copied().chain(escape(input)));
    target.iter().copied().chain(*b":").chain(inputs).chain(*b"\n").collect()
}

pub fn escape(path: &Path) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        if byte == b'$' {
            text.push(b'$');
        } else if b" \t#".contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text
}

/// The prerequisites of every rule, in order.
pub fn inputs(text: &[u8]) -> Vec<PathBuf> {
    let (mut inputs, mut word, mut past_colon) = (Vec::new(), Vec::new(), false);
    let mut bytes = text.iter().copied().chain(*b"\n").peekable();
    while let Some(byte) = bytes.next() {
        match (byte, bytes.peek()) {
            (b'\\', Some(b' ' | b'\t' | b'#')) | (b'$', Some(b'$')) => word.extend(bytes.next()),
            (b':', Some(b' ' | b'\n')) if !past_colon => {
                word.clear();
                past_colon = true;
            }
            (b' ' | b'\t' | b'\n', _) | (b'\\', Some(b'\n')) => {
                let word = std::mem::take(&mut word);
                if past_colon && !word.is_empty() {
                    inputs.push(OsString::from_vec(word).into());
                }
                match byte {
                    b'\\' => drop(bytes.next()),
                    b'\n' => past_colon = false,
                    _ => {}
                }
            }
            _ => word.push(byte),
        }
    }
    inputs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_survive_a_round_trip() {
        let paths = ["a b.cu", "/x/#1/$v.h", "c:d.h"].map(PathBuf::from);
        assert_eq!(inputs(&rule(b"o\\ ut.o", &paths)), paths);
    }

    #[test]
    fn the_spellings_of_nvcc_and_gcc_are_read() {
        let expected = ["k.cu", "k.h"].map(PathBuf::from);
        assert_eq!(inputs(b"k.o : k.cu \\\n    k.h\n"), expected);
        assert_eq!(inputs(b"k.o k.d: \\\n k.cu k.h\nk.h:\n"), expected);
    }
}
