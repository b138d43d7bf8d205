//! Reading the simple shell commands that build tools run.

/// Words that make a command's status, or that of the commands after it, mean something else.
const CONTROL_WORDS: [&str; 6] = ["!", "{", "trap", "eval", ".", "source"];

/// The words of each part of a command such as `cd src && gcc -c a.c`. Such a command runs nothing but these
/// parts, and fails when one of them fails. Nothing for a command that does more: one with a pipe, a `;`, a
/// `||` or a substitution.
pub fn plain_parts(command: &str) -> Option<Vec<Vec<String>>> {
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

pub fn is_shell(name: &str) -> bool {
    ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"].contains(&name)
}

/// The name and the value in `NAME=VALUE`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chain_of_ands_is_plain() {
        let parts = plain_parts(r#"cd 'a;b'&&gcc -DX="f(1)|2" \; 2>&1"#).unwrap();
        assert_eq!(parts, [vec!["cd", "a;b"], vec!["gcc", "-DX=f(1)|2", ";", "2>&1"]]);
        for command in [
            "! gcc a.c", "cd a && ! gcc a.c", "gcc a.c;true", "gcc a.c||true", "gcc a.c|cat", "gcc a.c &",
            "(gcc a.c)", "echo \"`gcc a.c`\"", "echo \"$(gcc a.c)\"", "trap 'exit 0' EXIT && gcc a.c",
            "gcc 'a.c",
        ] {
            assert_eq!(plain_parts(command), None, "{command}");
        }
    }
}
