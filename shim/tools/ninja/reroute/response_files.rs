//! The text of each command's response file, which ninja hashes with the command.
//!
//! No tool of ninja's prints that text as it is. So ninja lists the commands of a copy in which it is the command.

use std::iter;
use std::path::Path;

use super::CopyFolder;
use crate::tools::ninja::NinjaArgs;
use crate::tools::ninja::manifest::NinjaManifest;

/// It stands on both sides of each text, which may have several lines.
const FENCE: char = '\x1f';

/// One text for each command that `ninja -t commands` lists. Nothing if the manifest has no response files.
pub fn texts(
    manifest: &NinjaManifest,
    folder: &CopyFolder,
    ninja: &Path,
    line: &NinjaArgs,
) -> Option<Vec<Vec<u8>>> {
    manifest.has_response_files().then_some(())?;
    let mut numbers = 0..;
    let mut name = || folder.0.join(format!("responses-{}.ninja", numbers.next().unwrap_or(0)));
    let copy = manifest.copy(&|_, _| format!("{FENCE}$rspfile_content{FENCE}"), &mut name)?;
    let listing = NinjaArgs { file: Some(copy), ..line.clone() }.ask(ninja, &["-t", "commands"])?;

    let (mut texts, mut pieces) = (Vec::new(), listing.split(|&byte| byte == FENCE as u8));
    while let Some(between) = pieces.next() {
        // A build statement with a command of its own is listed with no fences. It is not rerouted either.
        let unfenced = memchr::memchr_iter(b'\n', between).skip(usize::from(!texts.is_empty())).count();
        texts.extend(iter::repeat_n(Vec::new(), unfenced).chain(pieces.next().map(Vec::from)));
    }
    Some(texts)
}
