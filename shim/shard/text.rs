//! Finding text in files of any kind.

/// What follows each `needle` in bytes that need not be text.
pub fn after<'a>(bytes: &'a [u8], needle: &'a str) -> impl Iterator<Item = &'a str> {
    bytes
        .utf8_chunks()
        .map(|chunk| chunk.valid())
        .filter(move |text| text.contains(needle))
        .flat_map(move |text| text.match_indices(needle).map(move |(at, _)| &text[at + needle.len()..]))
}
