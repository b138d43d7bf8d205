//! Splitting and quoting Windows command lines. There a process gets one string, and splits it into words itself.

/// One word of a command line.
#[derive(Debug, PartialEq, Eq)]
pub struct Word<'a> {
    /// The word as it is written, with its quotes and backslashes.
    pub spelling: &'a str,
    /// The word as the program receives it.
    pub value: String,
    /// The word ends inside quotes, so any word appended to `spelling` would become part of it.
    pub is_unclosed: bool,
}

/// Splits arguments as Microsoft's C library does. A backslash is an escape only in front of a quote.
pub fn words(line: &str) -> Vec<Word<'_>> {
    let (mut words, mut rest) = (Vec::new(), line);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        if rest.is_empty() {
            return words;
        }
        let word = first_word(rest);
        rest = &rest[word.spelling.len()..];
        words.push(word);
    }
}

fn first_word(text: &str) -> Word<'_> {
    let (mut value, mut is_quoted, mut backslashes) = (String::new(), false, 0);
    let mut letters = text.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        match letter {
            ' ' | '\t' if !is_quoted => return Word { spelling: &text[..at], value, is_unclosed: false },
            '"' => {
                // Before a quote, each pair of backslashes stands for one. An odd one left over escapes the quote.
                value.truncate(value.len() - backslashes + backslashes / 2);
                if backslashes % 2 == 1 || (is_quoted && letters.next_if(|next| next.1 == '"').is_some()) {
                    value.push('"');
                } else {
                    is_quoted = !is_quoted;
                }
            }
            _ => value.push(letter),
        }
        backslashes = if letter == '\\' { backslashes + 1 } else { 0 };
    }
    Word { spelling: text, value, is_unclosed: is_quoted }
}

/// Quotes `value` so that [`words`] reads it back as one word. A value with one of cmd.exe's special characters is
/// quoted too, so that cmd.exe takes it literally.
pub fn quote(value: &str) -> String {
    if !value.is_empty() && !value.contains([' ', '\t', '"', '&', '|', '<', '>', '^', '(', ')']) {
        return value.to_owned();
    }
    let doubled = |part: &str| part.to_owned() + &part[part.trim_end_matches('\\').len()..];
    format!("\"{}\"", value.split('"').map(doubled).collect::<Vec<_>>().join("\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(line: &str) -> Vec<String> {
        words(line).into_iter().map(|word| word.value).collect()
    }

    #[test]
    fn backslashes_count_only_before_a_quote() {
        assert_eq!(
            values(r#" /FoC:\out\  "/IC:\a b\\" -DV=\"1\" "" "#),
            [r"/FoC:\out\", r"/IC:\a b\", r#"-DV="1""#, ""]
        );
        assert_eq!(values(r#"x\\\"y "one ""two"" three" é"ü ß""#), [r#"x\"y"#, r#"one "two" three"#, "éü ß"]);
        assert_eq!(
            words(r#"a "b c"#)[1],
            Word { spelling: r#""b c"#, value: "b c".into(), is_unclosed: true }
        );
    }

    #[test]
    fn every_short_word_survives_quoting() {
        let letters = ['a', ' ', '"', '\\'];
        for number in 0..4usize.pow(6) {
            let word: String = (0..number % 7).map(|at| letters[number >> (2 * at) & 3]).collect();
            assert_eq!(values(&format!("{} next", quote(&word))), [&word, "next"]);
        }
    }
}
