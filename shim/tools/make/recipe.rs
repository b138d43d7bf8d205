//! Telling which recipes make runs without a shell. Under `--gpu` every recipe is given to a shell, and
//! ramjob undoes that for these, since a shell's built-in `echo` may print something else than the program.

use std::ffi::OsString;

use crate::context::search;
use crate::shell;

/// make uses its shell for a line that has one of these characters, or that begins with one of these words.
const SHELL_SIGNS: &str = "#;\"*?[]&|<>(){}$`^~!\n";
const SHELL_WORDS: [&str; 4] = ["test", "command", "cd", "wait"];

/// The words of a recipe's line, if make would have run them itself as a program from PATH.
pub fn simple_words(text: &str) -> Option<Vec<OsString>> {
    if text.contains(|letter| SHELL_SIGNS.contains(letter)) {
        return None;
    }
    let words = shell::split_posix(text)?;
    let program = words.first()?;
    let is_in_path = !program.contains(['/', '='])
        && !SHELL_WORDS.contains(&program.as_str())
        && search::first(program).is_some();
    is_in_path.then(|| words.iter().map(OsString::from).collect())
}
