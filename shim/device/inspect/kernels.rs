//! Knowing a source file's device code again in another release, by the names of its functions.

use jobserver_broker::model::digest;
use memchr::memmem;

use super::inventory::CodeKind;

/// A digest of each function's name in an unpacked image, each once, in order of size.
pub fn digests(image: &[u8], kind: CodeKind) -> Vec<u64> {
    let before_a_name: &[u8] = if kind == CodeKind::Ptx { b".entry " } else { b"\0.text." };
    let name = |at: usize| {
        let rest = &image[at + before_a_name.len()..];
        rest.split(|byte| !byte.is_ascii_alphanumeric() && !b"_$".contains(byte)).next()
    };
    let names = memmem::find_iter(image, before_a_name).filter_map(name);
    let mut digests: Vec<_> = names.map(|name| digest::number([name])).collect();
    digests.sort_unstable();
    digests.dedup();
    digests
}
