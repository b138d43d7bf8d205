//! Putting names from other machines' files into words.

/// Text that cannot break a line or drive a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The first few of some names, and how many more there are.
pub fn some<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let names: Vec<_> = names.into_iter().map(|name| printable(&name.to_string())).collect();
    match names.len().checked_sub(SHOWN) {
        Some(more @ 2..) => format!("{} and {more} more", names[..SHOWN].join(", ")),
        _ => names.join(", "),
    }
}

/// What follows each `needle` in bytes that need not be text.
pub fn after<'a>(bytes: &'a [u8], needle: &'a str) -> impl Iterator<Item = &'a str> {
    bytes
        .utf8_chunks()
        .map(|chunk| chunk.valid())
        .filter(move |text| text.contains(needle))
        .flat_map(move |text| text.match_indices(needle).map(move |(at, _)| &text[at + needle.len()..]))
}
