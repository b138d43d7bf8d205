//! Formatting counts, names, dates and tables for messages.

/// Makes text, such as a file's name, safe to print on one line of a terminal or a CI log.
///
/// Control and text-direction characters are escaped, as in `\n`. So are `##[` and `##vso[`, which CI runners take
/// for a command anywhere in a line.
pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(letter.escape_default());
        } else {
            if letter == '[' && (safe.ends_with("##") || safe.ends_with("##vso")) {
                safe.push('\\');
            }
            safe.push(letter);
        }
    }
    safe
}

/// A number with its noun: `1 pause`, `2 pauses`, `3 retries`.
pub fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

/// Shortens a path to `most` characters. The end is kept, since it tells files apart better than the start does.
pub fn shortened(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    "...".chars().chain(text.chars().skip(length + 3 - most.max(3))).collect()
}

/// A list for a message, cut off if it is long: `a, b, c, d and 5 more`.
pub fn some<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let names: Vec<_> = names.into_iter().map(|name| plain(&name.to_string())).collect();
    match names.len().checked_sub(SHOWN) {
        Some(more @ 2..) => format!("{} and {more} more", names[..SHOWN].join(", ")),
        _ => names.join(", "),
    }
}

/// Seconds since 1970 as a date: `2026-03-01 14:05 UTC`.
pub fn date(unix_time: u64) -> String {
    // The formatter stops at the year 9999, and a damaged log may give any time.
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(unix_time.min(253_402_300_799));
    format!("{:.16} UTC", humantime::format_rfc3339_seconds(time).to_string().replace('T', " "))
}

/// Rows in aligned columns, indented by two spaces. The columns in `numeric` align right.
pub fn table<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if numeric.contains(&column) { format!("  {cell:>width$}") } else { format!("  {cell:width$}") }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_has_a_date() {
        assert_eq!(date(951_868_799), "2000-02-29 23:59 UTC");
        assert_eq!(date(u64::MAX), "9999-12-31 23:59 UTC");
    }

    #[test]
    fn a_long_path_keeps_its_end() {
        assert_eq!(shortened("src/größe.cu", 12), "src/größe.cu");
        assert_eq!(shortened("src/größe.cu", 11), "...größe.cu");
    }
}
