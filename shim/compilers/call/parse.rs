//! Parsing a command line in whichever syntax its toolchain has. `gcc` and `microsoft` do the work.

use std::ffi::OsString;
use std::iter;
use std::path::Path;

use super::option::{CallOption, Syntax};
use super::response::ResponseFiles;
use super::work::{Work, WorkAndFiles};
use super::{gcc, microsoft};
use crate::compilers::Toolchain;

/// Groups arguments into options.
pub fn options<'a>(
    mut args: &'a [OsString],
    toolchain: &'static Toolchain,
) -> impl Iterator<Item = CallOption<'a>> {
    let mut microsoft_reader = microsoft::OptionReader::new(toolchain);
    iter::from_fn(move || {
        if args.is_empty() {
            return None;
        }
        let option = match toolchain.syntax {
            Syntax::Gcc => gcc::first_option(args, toolchain),
            Syntax::Cl | Syntax::Link => microsoft_reader.first_option(args),
        };
        args = &args[option.words.len()..];
        Some(option)
    })
}

/// Joins `lines` into one list of words, and replaces each response file with its words.
pub fn expand(lines: [&[OsString]; 3], files: &mut ResponseFiles<'_>) -> Vec<OsString> {
    match files.toolchain.syntax {
        Syntax::Gcc => gcc::expand(lines.concat(), files),
        Syntax::Cl | Syntax::Link => microsoft::expand(lines, files),
    }
}

impl Work {
    /// What `args` ask for, and with which files. Response files must have been expanded.
    pub fn read(args: &[OsString], toolchain: &'static Toolchain, cwd: &Path) -> WorkAndFiles {
        let options = options(args, toolchain);
        match toolchain.syntax {
            Syntax::Gcc => gcc::read_work(options, toolchain, cwd),
            Syntax::Cl | Syntax::Link => microsoft::read_work(&options.collect::<Vec<_>>(), toolchain, cwd),
        }
    }
}
