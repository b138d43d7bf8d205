//! Reading make's command line, and the makefile that it names.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use platform::text::OsStrExt;

/// No more of a makefile than this is read.
const LONGEST_READ: u64 = 1 << 20;

#[derive(Default)]
pub struct MakeArgs {
    dir: PathBuf,
    files: Vec<PathBuf>,
    pub goals: Vec<OsString>,
}

impl MakeArgs {
    pub fn in_dir(dir: &Path, goals: Vec<OsString>) -> Self {
        Self { dir: dir.to_owned(), files: Vec::new(), goals }
    }

    pub fn read(args: &[OsString]) -> Self {
        const LONG: [(&str, u8); 3] = [("--directory", b'C'), ("--file", b'f'), ("--makefile", b'f')];
        let (mut line, mut words) = (Self::default(), args.iter().map(|arg| arg.as_bytes()));
        while let Some(word) = words.next() {
            let option = if word.starts_with(b"--") {
                LONG.iter().find_map(|(name, letter)| {
                    let rest = word.strip_prefix(name.as_bytes())?;
                    Some((*letter, rest.strip_prefix(b"=").unwrap_or(rest)))
                })
            } else if word.starts_with(b"-") {
                word.iter()
                    .position(|letter| b"CfEIoWOl".contains(letter))
                    .map(|at| (word[at], &word[at + 1..]))
            } else {
                line.goals.extend((!word.contains(&b'=')).then(|| OsStr::from_bytes(word).to_owned()));
                None
            };
            let Some((letter, joined)) = option.filter(|(letter, _)| !b"Ol".contains(letter)) else {
                continue;
            };
            let value =
                OsStr::from_bytes(if joined.is_empty() { words.next().unwrap_or_default() } else { joined });
            match letter {
                b'C' => line.dir.push(value),
                b'f' => line.files.push(value.into()),
                _ => {}
            }
        }
        line
    }

    /// Empty where it is not one plain file: reading a pipe would take the text from make.
    pub fn makefile_text(&self) -> Vec<u8> {
        let usual = || {
            ["GNUmakefile", "makefile", "Makefile"]
                .iter()
                .map(|name| self.dir.join(name))
                .find(|file| file.exists())
        };
        let file = match &self.files[..] {
            [] => usual(),
            [file] => Some(self.dir.join(file)),
            _ => None,
        };
        let mut text = Vec::new();
        if let Some(file) = file.filter(|file| file.is_file()).and_then(|file| File::open(file).ok()) {
            let _ = file.take(LONGEST_READ).read_to_end(&mut text);
        }
        text
    }

    /// In parallel, `make clean all` would clean while it builds.
    pub fn cleans_first(&self) -> bool {
        self.goals
            .split_last()
            .is_some_and(|(_, before)| before.iter().any(|goal| goal.as_bytes().ends_with(b"clean")))
    }
}
