//! Recognising a source file's device code in another release, by the names of its functions.

use jobserver_broker::model::digest;
use memchr::memmem;

use super::arch::CodeKind;

/// A digest of each function's name in an unpacked `image`, sorted and without repeats.
pub fn digests(image: &[u8], kind: CodeKind) -> Vec<u64> {
    let ends_a_name = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_$".contains(byte);
    let after = |mark: &'static [u8]| -> Vec<_> {
        memmem::find_iter(image, mark)
            .filter_map(|at| image[at + mark.len()..].split(ends_a_name).next())
            .collect()
    };
    let names = match kind {
        CodeKind::Ptx => after(b".entry "),
        // An AMD kernel has a descriptor, whose name is the kernel's with `.kd` appended.
        CodeKind::CodeObject => {
            memmem::find_iter(image, b".kd").filter_map(|at| image[..at].rsplit(ends_a_name).next()).collect()
        }
        // A cubin has a section `.text.NAME` for each function.
        _ => after(b"\0.text."),
    };
    let mut digests: Vec<_> = names.into_iter().map(digest_of).collect();
    digests.sort_unstable();
    digests.dedup();
    digests
}

/// The digest of one name. nvcc puts hashes of the file's path and content into the name of a static or anonymous
/// function, so the hexadecimal digits of such a name are left out.
fn digest_of(name: &[u8]) -> u64 {
    if ["_GLOBAL__N_", "_INTERNAL_"].iter().any(|mark| memmem::find(name, mark.as_bytes()).is_some()) {
        digest::number([Vec::from_iter(name.iter().copied().filter(|byte| !byte.is_ascii_hexdigit()))])
    } else {
        digest::number([name])
    }
}
