//! The one reader of the shell commands that build tools run: POSIX `sh`, and on Windows `cmd.exe`.
//!
//! Only simple commands are understood. For any other, the functions here return `None`, and their callers
//! assume nothing about what the command does.

use std::ffi::OsString;

use platform::command_line;
use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files::name_of;

/// A command that begins with one of these words can change the exit status of the whole line, or run unseen
/// code.
const CONTROL_WORDS: [&str; 6] = ["!", "{", "trap", "eval", ".", "source"];

/// The words of each part of a *plain* command, such as `cd src && gcc -c a.c`. A plain command runs only
/// these parts, and fails if any of them fails. `None` if the command has a pipe, `;`, `||`, `&`, a subshell
/// or a substitution.
pub fn plain_parts(command: &str) -> Option<Vec<Vec<String>>> {
    if HAS_COMMAND_STRINGS { windows_parts(command) } else { posix_parts(command) }
}

/// On Windows a build tool starts its command with no shell, unless the command begins with `cmd /c`.
fn windows_parts(command: &str) -> Option<Vec<Vec<String>>> {
    let words = command_line::words(command);
    match &words[..] {
        [shell, flag, ..] if is_cmd(name_of(&shell.value)) && gives_a_command(&flag.value.clone().into()) => {
            let script = command.split_once(flag.spelling)?.1.trim();
            cmd_parts(script.strip_prefix('"').and_then(|quoted| quoted.strip_suffix('"')).unwrap_or(script))
        }
        _ => Some(vec![words.into_iter().map(|word| word.value).collect()]),
    }
}

/// [`plain_parts`] for a line that cmd.exe reads.
pub fn cmd_parts(script: &str) -> Option<Vec<Vec<String>>> {
    let (mut parts, mut start, mut is_quoted) = (Vec::new(), 0, false);
    let mut letters = script.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '^' => drop(letters.next()),
            '>' => drop(letters.next_if(|&(_, next)| next == '&')),
            '&' if letters.next_if(|&(_, next)| next == '&').is_some() => {
                parts.push(&script[std::mem::replace(&mut start, at + 2)..at]);
            }
            '&' | '|' | '(' | ')' => return None,
            _ => {}
        }
    }
    parts.push(&script[start..]);
    Some(parts.into_iter().map(split_windows).collect())
}

fn posix_parts(command: &str) -> Option<Vec<Vec<String>>> {
    let bytes = command.as_bytes();
    let (mut parts, mut start, mut at, mut quote) = (Vec::new(), 0, 0, None);
    while let Some(&byte) = bytes.get(at) {
        match (quote, byte, bytes.get(at + 1)) {
            _ if quote == Some(byte) => quote = None,
            (Some(b'\''), ..) => {}
            (_, b'\\', _) | (None, b'>' | b'<', Some(b'&')) => at += 1,
            (_, b'`', _) | (_, b'$', Some(b'(')) => return None,
            (None, b'\'' | b'"', _) => quote = Some(byte),
            (None, b'&', Some(b'&')) => {
                parts.push(&command[start..at]);
                at += 1;
                start = at + 1;
            }
            (None, b'&' | b'|' | b';' | b'(' | b')' | b'\n', _) => return None,
            _ => {}
        }
        at += 1;
    }
    parts.push(&command[start..]);
    let is_plain =
        |words: &Vec<String>| words.first().is_none_or(|first| !CONTROL_WORDS.contains(&first.as_str()));
    parts.into_iter().map(|part| split_posix(part).filter(is_plain)).collect()
}

/// `text` cut at every space, quote and operator. This works on any command, however complex, but shows only
/// which programs and flags the command mentions.
pub fn loose_words(text: &str) -> Vec<&str> {
    text.split(|letter: char| letter.is_whitespace() || ";&|()`'\"".contains(letter))
        .filter(|word| !word.is_empty())
        .collect()
}

pub fn is_shell(name: &str) -> bool {
    ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"].contains(&name) || is_cmd(name)
}

pub fn is_cmd(name: &str) -> bool {
    HAS_COMMAND_STRINGS && name.eq_ignore_ascii_case("cmd")
}

/// Whether `flag` tells a shell that the next argument is a command: `-c`, or cmd's `/c`.
pub fn gives_a_command(flag: &OsString) -> bool {
    flag == "-c" || flag.eq_ignore_ascii_case("/c")
}

/// The words of one command that has no shell operators, by this system's rules for quoting. `None` if a
/// quote is left open.
pub fn split(command: &str) -> Option<Vec<String>> {
    if HAS_COMMAND_STRINGS { Some(split_windows(command)) } else { split_posix(command) }
}

/// [`split`] by the rules of `sh`, on any system.
pub fn split_posix(command: &str) -> Option<Vec<String>> {
    shlex::split(command)
}

fn split_windows(command: &str) -> Vec<String> {
    command_line::words(command).into_iter().map(|word| word.value).collect()
}

/// The first word of `command`, without its quotes. The rest of the command need not be well formed.
pub fn first_word(command: &str) -> String {
    let first = if HAS_COMMAND_STRINGS {
        split_windows(command).into_iter().next()
    } else {
        shlex::Shlex::new(command).next()
    };
    first.unwrap_or_default()
}

/// Follows a command word by word, to find the words that the shell would run as programs. The words keep
/// their quotes, so a caller can insert one and leave the rest of the text exactly as it was.
#[derive(Default)]
pub struct ProgramFinder {
    is_among_arguments: bool,
    open_quote: Option<char>,
}

impl ProgramFinder {
    /// Takes the next piece of the command, up to a space, and returns whether the shell would run that piece
    /// as a program.
    pub fn is_program(&mut self, word: &str) -> bool {
        let is_assignment = assignment(word).is_some();
        let is_program = !self.is_among_arguments && self.open_quote.is_none() && !is_assignment;
        let ends_a_command = word == "&&" || word == "||" || (word.ends_with(';') && !word.ends_with("\\;"));
        self.is_among_arguments = !ends_a_command && (self.is_among_arguments || !is_assignment);
        for quote in word.chars().filter(|letter| "'\"".contains(*letter)) {
            self.open_quote =
                if self.open_quote == Some(quote) { None } else { self.open_quote.or(Some(quote)) };
        }
        is_program
    }
}

/// `word`, quoted for a command if it needs that. `None` if it has a NUL byte, which no shell can pass on.
pub fn quote(word: &str) -> Option<String> {
    if HAS_COMMAND_STRINGS {
        Some(command_line::quote(word))
    } else {
        shlex::try_quote(word).ok().map(Into::into)
    }
}

/// The name and the value in `NAME=VALUE`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

/// The programs that a POSIX shell `script` is certain to run, in order, unless one of them fails. Reading stops at
/// the first construct that could make a later command optional, or turn it into mere text.
pub fn unconditional_programs(script: &str) -> Vec<String> {
    const BRANCHES: [&str; 8] = ["if", "case", "for", "while", "until", "function", "exit", "exec"];
    let script = script.replace("\\\n", " ");
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines.flat_map(|line| line.split("&&")).flat_map(|part| part.split(';'));
    commands
        .take_while(|command| ["||", "()", "<<", " #"].iter().all(|sign| !command.contains(sign)))
        // A cut inside quotes leaves an unbalanced quote, which shlex refuses.
        .map_while(shlex::split)
        .take_while(|words| words.first().is_none_or(|first| !BRANCHES.contains(&first.as_str())))
        .filter_map(|words| words.into_iter().find(|word| assignment(word).is_none()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cmd_has_quotes_and_escapes_of_its_own() {
        let parts = cmd_parts(r#"cd /D "C:\a (b)"&&cl x^&y.c 2>&1"#).unwrap();
        assert_eq!(parts, [vec!["cd", "/D", r"C:\a (b)"], vec!["cl", "x^&y.c", "2>&1"]]);
        for script in ["cl a.c & echo", "cl a.c || echo", "cl a.c | more", "(cl a.c)"] {
            assert_eq!(cmd_parts(script), None, "{script}");
        }
    }

    #[test]
    fn only_a_chain_of_ands_is_plain() {
        let parts = posix_parts(r#"cd 'a;b'&&gcc -DX="f(1)|2" \; 2>&1"#).unwrap();
        assert_eq!(parts, [vec!["cd", "a;b"], vec!["gcc", "-DX=f(1)|2", ";", "2>&1"]]);
        for command in [
            "! gcc a.c", "cd a && ! gcc a.c", "gcc a.c;true", "gcc a.c||true", "gcc a.c|cat", "gcc a.c &",
            "(gcc a.c)", "echo \"`gcc a.c`\"", "echo \"$(gcc a.c)\"", "trap 'exit 0' EXIT && gcc a.c",
            "gcc 'a.c",
        ] {
            assert_eq!(posix_parts(command), None, "{command}");
        }
    }
}
