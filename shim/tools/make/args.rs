//! Reading make's command line, and the makefile that it names.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use platform::text::OsStrExt;

/// No more of a makefile than this is read.
const LONGEST_READ: u64 = 1 << 20;

const WITH_A_VALUE: &[u8] = b"CfEIoWOl";
const QUESTIONS: [&str; 7] = ["version", "help", "question", "just-print", "dry-run", "recon", "touch"];

#[derive(Default)]
pub struct MakeArgs {
    dir: PathBuf,
    files: Vec<PathBuf>,
    pub goals: Vec<OsString>,
    /// It is to print something, or to run no recipe.
    pub only_asks: bool,
}

impl MakeArgs {
    pub fn read(args: &[OsString]) -> Self {
        const LONG: [(&str, u8); 3] = [("--directory", b'C'), ("--file", b'f'), ("--makefile", b'f')];
        let (mut line, mut words) = (Self::default(), args.iter().map(|arg| arg.as_bytes()));
        while let Some(word) = words.next() {
            let option = if let Some(name) = word.strip_prefix(b"--") {
                // make accepts any beginning of a long option that fits no other.
                line.only_asks |=
                    name.len() > 2 && QUESTIONS.iter().any(|it| it.as_bytes().starts_with(name));
                LONG.iter().find_map(|(name, letter)| {
                    let rest = word.strip_prefix(name.as_bytes())?;
                    Some((*letter, rest.strip_prefix(b"=").unwrap_or(rest)))
                })
            } else if word.starts_with(b"-") {
                let mut letters = word.iter().take_while(|letter| !WITH_A_VALUE.contains(letter));
                line.only_asks |= letters.any(|letter| b"hnqtv".contains(letter));
                word.iter()
                    .position(|letter| WITH_A_VALUE.contains(letter))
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
