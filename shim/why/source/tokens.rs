//! Splitting C-like text into tokens, without its comments.

use memchr::{memchr, memmem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A name or a keyword.
    Name,
    /// A number, a character or a string.
    Literal,
    /// A whole line for the preprocessor, from its `#`.
    Directive,
    /// Any other single character.
    Sign,
}

#[derive(Clone, Copy)]
pub struct SourceToken<'a> {
    pub kind: TokenKind,
    pub text: &'a [u8],
    pub start: usize,
    pub starts_a_line: bool,
}

impl SourceToken<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(&self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn to_text(self) -> String {
        String::from_utf8_lossy(self.text).into_owned()
    }
}

pub fn tokens(text: &[u8]) -> impl Iterator<Item = SourceToken<'_>> {
    let (mut at, mut starts_a_line) = (0, true);
    std::iter::from_fn(move || {
        loop {
            let rest = &text[at..];
            let (kind, length) = match rest {
                [] => return None,
                [b'\n', ..] => {
                    starts_a_line = true;
                    (None, 1)
                }
                [b' ' | b'\t' | b'\r' | b'\x0c' | b'\\', ..] => (None, 1),
                [b'/', b'/', ..] => (None, memchr(b'\n', rest).unwrap_or(rest.len())),
                [b'/', b'*', ..] => (None, comment_length(rest)),
                [b'#', ..] if starts_a_line => (Some(TokenKind::Directive), directive_length(rest)),
                [b'"' | b'\'', ..] => (Some(TokenKind::Literal), quoted_length(rest)),
                [b'0'..=b'9', ..] => {
                    let is_digit = |byte: &&u8| is_in_a_name(**byte) || b"'.".contains(byte);
                    (Some(TokenKind::Literal), rest.iter().take_while(is_digit).count())
                }
                [first, ..] if is_in_a_name(*first) => {
                    let length = rest.iter().position(|&byte| !is_in_a_name(byte)).unwrap_or(rest.len());
                    match raw_string_length(rest, length) {
                        Some(length) => (Some(TokenKind::Literal), length),
                        None => (Some(TokenKind::Name), length),
                    }
                }
                _ => (Some(TokenKind::Sign), 1),
            };
            at += length;
            if let Some(kind) = kind {
                let starts_a_line = std::mem::take(&mut starts_a_line);
                return Some(SourceToken { kind, text: &rest[..length], start: at - length, starts_a_line });
            }
        }
    })
}

fn is_in_a_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

fn comment_length(text: &[u8]) -> usize {
    memmem::find(&text[2..], b"*/").map_or(text.len(), |at| at + 4)
}

/// A quote that is left open ends with its line, as in the prose within an `#if 0`.
fn quoted_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != b'\n') {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == text[0] {
            break;
        }
    }
    at.min(text.len())
}

/// `None` unless the name of length `prefix` at the start of `text` begins a raw string, such as `R"x(...)x"`.
fn raw_string_length(text: &[u8], prefix: usize) -> Option<usize> {
    let is_raw =
        text.get(prefix) == Some(&b'"') && matches!(&text[..prefix], b"R" | b"LR" | b"uR" | b"UR" | b"u8R");
    let open = is_raw.then(|| memchr(b'(', text))??;
    let close = [b")", &text[prefix + 1..open], b"\""].concat();
    Some(open + memmem::find(&text[open..], &close)? + close.len())
}

fn directive_length(text: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &text[at..] {
            [] | [b'\n', ..] => return at,
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', b'\n', ..] => 2,
            rest @ [b'/', b'/', ..] => memchr(b'\n', rest).unwrap_or(rest.len()),
            rest @ [b'/', b'*', ..] => comment_length(rest),
            rest @ [b'"', ..] => quoted_length(rest),
            _ => 1,
        };
    }
}
