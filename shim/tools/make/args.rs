//! Reading make's command line, and the makefile that it names.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use platform::text::OsStrExt;

use crate::project;

/// No more of a makefile than this is read.
const LONGEST_READ: u64 = 1 << 20;

/// The one-letter flags that take a value, apart from `-j`.
const WITH_A_VALUE: &[u8] = b"CfEIoWOl";
/// The long flags with which make runs no recipe.
const QUESTIONS: [&str; 7] = ["version", "help", "question", "just-print", "dry-run", "recon", "touch"];

#[derive(Default)]
pub struct MakeArgs {
    pub dir: PathBuf,
    files: Vec<PathBuf>,
    pub goals: Vec<OsString>,
    /// make is only to print something, and runs no recipe.
    pub only_asks: bool,
}

impl MakeArgs {
    pub fn read(args: &[OsString]) -> Self {
        const LONG: [(&str, u8); 3] = [("--directory", b'C'), ("--file", b'f'), ("--makefile", b'f')];
        let (mut read, mut words) = (Self::default(), args.iter().map(|arg| arg.as_bytes()));
        while let Some(word) = words.next() {
            let option = if let Some(name) = word.strip_prefix(b"--") {
                // make accepts any unambiguous beginning of a long flag.
                read.only_asks |=
                    name.len() > 2 && QUESTIONS.iter().any(|flag| flag.as_bytes().starts_with(name));
                LONG.iter().find_map(|(name, letter)| {
                    let rest = word.strip_prefix(name.as_bytes())?;
                    Some((*letter, rest.strip_prefix(b"=").unwrap_or(rest)))
                })
            } else if word.starts_with(b"-") {
                let mut letters = word.iter().take_while(|letter| !WITH_A_VALUE.contains(letter));
                read.only_asks |= letters.any(|letter| b"hnqtv".contains(letter));
                word.iter()
                    .position(|letter| WITH_A_VALUE.contains(letter))
                    .map(|at| (word[at], &word[at + 1..]))
            } else {
                read.goals.extend((!word.contains(&b'=')).then(|| OsStr::from_bytes(word).to_owned()));
                None
            };
            // The values of `-O` and `-l` are optional, so the next word is left alone.
            let Some((letter, joined)) = option.filter(|(letter, _)| !b"Ol".contains(letter)) else {
                continue;
            };
            let value =
                OsStr::from_bytes(if joined.is_empty() { words.next().unwrap_or_default() } else { joined });
            match letter {
                b'C' => read.dir.push(value),
                b'f' => read.files.push(value.into()),
                _ => {}
            }
        }
        read
    }

    /// The start of the makefile. Empty if make is given several, or one that is no regular file.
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
        file.and_then(|file| project::read_start(&file, LONGEST_READ)).unwrap_or_default()
    }

    /// Whether a goal such as `clean` comes before another goal. A parallel `make clean all` would clean
    /// while it builds.
    pub fn cleans_first(&self) -> bool {
        self.goals
            .split_last()
            .is_some_and(|(_, before)| before.iter().any(|goal| goal.as_bytes().ends_with(b"clean")))
    }
}
