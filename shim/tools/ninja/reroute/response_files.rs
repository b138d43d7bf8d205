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

/// One text for each line of `listing`, the output of `ninja -t commands`. The further lines of a command that has
/// several get an empty text. Copies are written in `folder`.
pub(super) fn texts(
    manifest: &NinjaManifest,
    listing: &[u8],
    folder: &Path,
    ninja: &Path,
    args: &NinjaArgs,
) -> Result<Vec<Vec<u8>>, NotRerouted> {
    let count_lines = |text: &[u8]| memchr::memchr_iter(b'\n', text).count();
    let texts = evaluate(manifest, Some("$rspfile_content"), folder, ninja, args)?;
    if texts.len() == count_lines(listing) {
        return Ok(texts);
    }
    let commands = evaluate(manifest, None, folder, ninja, args)?;
    let for_each_line = |(text, command): (_, Vec<u8>)| {
        iter::once(text).chain(iter::repeat_n(Vec::new(), count_lines(&command)))
    };
    Ok(texts.into_iter().zip(commands).flat_map(for_each_line).collect())
}

/// The value of `expression` for each command, or with `None` the command itself.
fn evaluate(
    manifest: &NinjaManifest,
    expression: Option<&str>,
    folder: &Path,
    ninja: &Path,
    args: &NinjaArgs,
) -> Result<Vec<Vec<u8>>, NotRerouted> {
    let fenced =
        |_: &NinjaManifest, command: &str| format!("{FENCE}{}{FENCE}", expression.unwrap_or(command));
    let listing = args.with_manifest(manifest.copy_with_commands(folder, fenced)?).list_commands(ninja)?;

    let (mut texts, mut pieces) = (Vec::new(), listing.split(|&byte| byte == FENCE as u8));
    while let Some(between) = pieces.next() {
        // A build statement that sets its own command is listed with no fences. Such a command is not
        // rerouted, so its text does not matter.
        let unfenced = memchr::memchr_iter(b'\n', between).skip(usize::from(!texts.is_empty())).count();
        texts.extend(iter::repeat_n(Vec::new(), unfenced).chain(pieces.next().map(Vec::from)));
    }
    Ok(texts)
}
