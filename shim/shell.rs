//! Reading the simple shell commands that build tools run.

use std::ffi::OsString;

use platform::command_line;
use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files::name_of;

/// Words that make a command's status, or that of the commands after it, mean something else.
const CONTROL_WORDS: [&str; 6] = ["!", "{", "trap", "eval", ".", "source"];

/// The words of each part of a command such as `cd src && gcc -c a.c`. Such a command runs nothing but these
/// parts, and fails when one of them fails. Nothing for a command that does more: one with a pipe, a `;`, a
/// `||` or a substitution.
pub fn plain_parts(command: &str) -> Option<Vec<Vec<String>>> {
    if HAS_COMMAND_STRINGS { windows_parts(command) } else { posix_parts(command) }
}

/// On Windows no shell reads a command, unless it begins with `cmd /c`.
fn windows_parts(command: &str) -> Option<Vec<Vec<String>>> {
    let words = command_line::words(command);
    match &words[..] {
        [shell, flag, ..] if is_cmd(name_of(&shell.value)) && gives_a_command(&flag.value.clone().into()) => {
            let script = command.split_once(flag.spelling)?.1.trim();
            cmd_parts(script.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(script))
        }
        _ => Some(vec![words.into_iter().map(|word| word.value).collect()]),
    }
}

/// The same for a line that cmd.exe reads.
pub fn cmd_parts(script: &str) -> Option<Vec<Vec<String>>> {
    let (mut parts, mut start, mut is_quoted) = (Vec::new(), 0, false);
    let mut letters = script.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '^' => drop(letters.next()),
            '>' => drop(letters.next_if(|it| it.1 == '&')),
            '&' if letters.next_if(|it| it.1 == '&').is_some() => {
                parts.push(&script[std::mem::replace(&mut start, at + 2)..at]);
            }
            '&' | '|' | '(' | ')' => return None,
            _ => {}
        }
    }
    parts.push(&script[start..]);
    Some(
        parts
            .into_iter()
            .map(|part| command_line::words(part).into_iter().map(|it| it.value).collect())
            .collect(),
    )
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
    parts.into_iter().map(|part| shlex::split(part).filter(is_plain)).collect()
}

/// `text` cut at every space, quote and operator. It suits any command, however intricate, but shows only which
/// programs and flags the command mentions.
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

/// Whether a shell's flag says that a command follows.
pub fn gives_a_command(flag: &OsString) -> bool {
    flag == "-c" || flag.eq_ignore_ascii_case("/c")
}

/// The words of a command with no signs of the shell's.
pub fn split(command: &str) -> Option<Vec<String>> {
    match HAS_COMMAND_STRINGS {
        true => Some(command_line::words(command).into_iter().map(|word| word.value).collect()),
        false => shlex::split(command),
    }
}

pub fn first_word(command: &str) -> String {
    let first = if HAS_COMMAND_STRINGS {
        split(command).and_then(|it| it.into_iter().next())
    } else {
        shlex::Shlex::new(command).next()
    };
    first.unwrap_or_default()
}

/// A word as it must be written in a command.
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
