//! Finding text in files that may be binary.

/// The text that follows each occurrence of `needle` in `bytes`, up to the next byte that is not UTF-8.
pub fn after<'a>(bytes: &'a [u8], needle: &'a str) -> impl Iterator<Item = &'a str> {
    bytes
        .utf8_chunks()
        .map(|chunk| chunk.valid())
        .filter(move |text| text.contains(needle))
        .flat_map(move |text| text.match_indices(needle).map(move |(at, _)| &text[at + needle.len()..]))
}
