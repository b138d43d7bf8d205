//! Fitting the long names of C++ into a line.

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
