//! Looking for flags among the arguments of a tool whose other flags do not matter.

use std::ffi::OsString;

/// Whether any argument is one of `flags`.
pub fn has_any(args: &[OsString], flags: &[&str]) -> bool {
    args.iter().any(|arg| flags.iter().any(|flag| arg == flag))
}

/// Whether any argument begins with one of `starts`.
pub fn has_any_prefix(args: &[OsString], starts: &[&str]) -> bool {
    args.iter().any(|arg| starts.iter().any(|start| arg.as_encoded_bytes().starts_with(start.as_bytes())))
}

/// The number that follows the last `flag`, in the same word or the next.
pub fn number_after(flag: &str, words: &[String]) -> Option<f64> {
    words.iter().enumerate().rev().find_map(|(at, word)| match word.strip_prefix(flag)? {
        "" => words.get(at + 1)?.parse().ok(),
        joined => joined.trim_start_matches('=').parse().ok(),
    })
}
