//! Knowing a source file's device code again in another release, by the names of its functions.

use jobserver_broker::model::digest;
use memchr::memmem;

use super::inventory::CodeKind;

/// A digest of each function's name in an unpacked image, each once, in order of size.
pub fn digests(image: &[u8], kind: CodeKind) -> Vec<u64> {
    let ends_a_name = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_$".contains(byte);
    let after = |mark: &'static [u8]| -> Vec<_> {
        memmem::find_iter(image, mark)
            .filter_map(|at| image[at + mark.len()..].split(ends_a_name).next())
            .collect()
    };
    let names = match kind {
        CodeKind::Ptx => after(b".entry "),
        // An AMD kernel's descriptor is named after it.
        CodeKind::CodeObject => {
            memmem::find_iter(image, b".kd").filter_map(|at| image[..at].rsplit(ends_a_name).next()).collect()
        }
        _ => after(b"\0.text."),
    };
    let mut digests: Vec<_> = names.into_iter().map(digest_of).collect();
    digests.sort_unstable();
    digests.dedup();
    digests
}

/// nvcc names a static or anonymous function with hashes of its file's path and content, which are left out.
fn digest_of(name: &[u8]) -> u64 {
    if ["_GLOBAL__N_", "_INTERNAL_"].iter().any(|mark| memmem::find(name, mark.as_bytes()).is_some()) {
        digest::number([Vec::from_iter(name.iter().copied().filter(|byte| !byte.is_ascii_hexdigit()))])
    } else {
        digest::number([name])
    }
}
