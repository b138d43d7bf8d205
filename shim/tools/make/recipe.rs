//! Which recipes make runs without a shell.

use std::ffi::OsString;

use crate::context::search;
use crate::shell;

/// make runs a recipe without its shell, unless it has one of these.
const SHELL_SIGNS: &str = "#;\"*?[]&|<>(){}$`^~!\n";
const SHELL_WORDS: [&str; 4] = ["test", "command", "cd", "wait"];

/// The words of a line that make would have run itself. A shell's own `echo` may print something else.
pub fn simple_words(text: &str) -> Option<Vec<OsString>> {
    let words = shell::split(text).filter(|_| !text.contains(|it| SHELL_SIGNS.contains(it)))?;
    let program =
        words.first().filter(|it| !it.contains(['/', '=']) && !SHELL_WORDS.contains(&it.as_str()))?;
    search::first(program).map(|_| words.iter().map(OsString::from).collect())
}
