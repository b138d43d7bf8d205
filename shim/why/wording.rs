//! Showing paths, the long names of C++, and a compiler's messages.

use std::path::{Component, Path};

use platform::files;

use crate::settings;

/// A path as the user would type it.
pub fn shown(path: &Path) -> String {
    let has_detour = path.is_absolute() && path.components().any(|part| part == Component::ParentDir);
    let direct = has_detour.then(|| files::resolve(path).ok()).flatten();
    let path = direct.as_deref().unwrap_or(path);
    path.strip_prefix(settings::working_dir()).unwrap_or(path).display().to_string()
}

/// [`shown`] for a path as a compiler that runs in `cwd` has spelt it.
pub fn shown_from(cwd: &Path, path: &str) -> String {
    shown(&files::resolve(cwd.join(path)).unwrap_or_else(|_| path.into()))
}

/// Removes the escape codes of `-fdiagnostics-color=always`, which Meson always passes.
pub fn without_colours(messages: &str) -> String {
    let mut pieces = messages.split("\x1b[");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_numbers = piece.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ';');
        match after_numbers.strip_prefix(['m', 'K']) {
            Some(rest) => text += rest,
            None => text.extend(["\x1b[", piece]),
        }
    }
    text
}

/// Shortens a name to `most` characters. Both ends are kept: the start names a template, and the end tells its
/// instances apart.
pub fn abridged(name: &str, most: usize) -> String {
    let letters: Vec<_> = name.chars().collect();
    if letters.len() <= most {
        return name.to_owned();
    }
    let (start, end) = (&letters[..most / 2], &letters[letters.len() + 3 + most / 2 - most..]);
    start.iter().chain(&['.'; 3]).chain(end).collect()
}

/// The first three names, as a list. `None` if there are none.
pub fn first_few(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| names[..names.len().min(3)].join(", "))
}

/// Breaks a text between words, so that its lines fit `width`. Each line but the first begins with `indent`.
pub fn wrapped(text: &str, width: usize, indent: &str) -> String {
    let (mut result, mut column) = (String::new(), 0);
    for word in text.split(' ') {
        let length = word.chars().count();
        if column > 0 {
            let is_full = column + 1 + length > width;
            result.extend(if is_full { ["\n", indent] } else { [" ", ""] });
            column = if is_full { 0 } else { column + 1 };
        }
        result += word;
        column += length;
    }
    result
}
