//! Reading the members of a static library, which may be placeholders.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::Result;
use object::archive::{MAGIC, THIN_MAGIC};
use object::read::archive::ArchiveFile;
use platform::text::OsStrExt;

/// Whether the file that begins with `head` is a static library, thin or not.
pub fn is_archive(head: &[u8]) -> bool {
    head.starts_with(&MAGIC) || is_thin(head)
}

/// Whether the file that begins with `head` is a thin archive, which has only the paths of its members.
pub fn is_thin(head: &[u8]) -> bool {
    head.starts_with(&THIN_MAGIC)
}

/// The content of each member of the static library at `path`, whose own content is `bytes`.
pub fn members(path: &Path, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for member in ArchiveFile::parse(bytes)?.members() {
        let member = member?;
        contents.push(if member.is_thin() {
            fs::read(path.with_file_name("").join(OsStr::from_bytes(member.name())))?
        } else {
            member.data(bytes)?.to_vec()
        });
    }
    Ok(contents)
}
