//! Finding the text of each command's response file, which ninja hashes together with the command.
//!
//! No `-t` tool of ninja's prints that text unchanged. So ramjob writes a copy of the manifest in which each
//! rule's command is that text, and has ninja list the copy's commands.

use std::iter;
use std::path::Path;

use super::NotRerouted;
use crate::tools::ninja::args::NinjaArgs;
use crate::tools::ninja::manifest::NinjaManifest;

/// This character stands on both sides of each text, since a text may have several lines.
const FENCE: char = '\x1f';

/// One text for each command that `ninja -t commands` lists. Copies are written in `folder`.
pub(super) fn texts(
    manifest: &NinjaManifest,
    folder: &Path,
    ninja: &Path,
    args: &NinjaArgs,
) -> Result<Vec<Vec<u8>>, NotRerouted> {
    let copy = manifest.copy_with_commands(folder, |_, _| format!("{FENCE}$rspfile_content{FENCE}"))?;
    let listing = args.with_manifest(copy).list_commands(ninja)?;

    let (mut texts, mut pieces) = (Vec::new(), listing.split(|&byte| byte == FENCE as u8));
    while let Some(between) = pieces.next() {
        // A build statement that sets its own command is listed with no fences. Such a command is not
        // rerouted, so its text does not matter.
        let unfenced = memchr::memchr_iter(b'\n', between).skip(usize::from(!texts.is_empty())).count();
        texts.extend(iter::repeat_n(Vec::new(), unfenced).chain(pieces.next().map(Vec::from)));
    }
    Ok(texts)
}
