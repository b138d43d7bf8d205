//! Short fingerprints that are the same on every machine and in every release.

use xxhash_rust::xxh3::Xxh3Default;

/// A 64-bit fingerprint of a list of byte strings. `["ab", "c"]` and `["a", "bc"]` give different ones.
pub fn number<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> u64 {
    let mut hasher = Xxh3Default::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part.as_ref());
    }
    hasher.digest()
}

/// [`number`] as sixteen hexadecimal digits.
pub fn hex<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    format!("{:016x}", number(parts))
}
