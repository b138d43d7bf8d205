//! `.ninja_log`, in which ninja keeps a hash of the command that made each output.
//!
//! ninja rebuilds an output whose command has changed. Where ramjob has had ninja run another spelling
//! of a command, it corrects the log afterwards, so that the output is up to date without ramjob too.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use platform::files;

pub const FILE: &str = ".ninja_log";

/// The seed of ninja's MurmurHash64A, which it used up to 1.12. Later ones use rapidhash.
const MURMUR_SEED: u64 = 0xDECA_FBAD_DECA_FBAD;

/// Makes the log in `dir` say, of each pair, that the second command ran where the first did. One that has a
/// response file must be given [`with_response_file`]. A log whose hashes are of an unknown kind matches nothing, and
/// stays as it is.
pub fn respell<C: AsRef<[u8]>>(dir: &Path, commands: impl Iterator<Item = (C, C)>) {
    let hashes = |command: C| {
        [murmur2::murmur64a(command.as_ref(), MURMUR_SEED), rapidhash::rapidhash(command.as_ref())]
            .map(|hash| format!("{hash:x}").into_bytes())
    };
    let changed = commands.filter(|(ran, meant)| ran.as_ref() != meant.as_ref());
    let corrections: HashMap<_, _> =
        changed.flat_map(|(ran, meant)| hashes(ran).into_iter().zip(hashes(meant))).collect();
    let path = dir.join(FILE);
    let Ok(log) = fs::read(&path) else { return };
    let correct = |line: &[u8]| {
        // The hash is the last of a line's fields.
        let (fields, hash) =
            line.split_at(line.iter().rposition(|&byte| byte == b'\t').map_or(0, |tab| tab + 1));
        [fields, corrections.get(hash).map_or(hash, Vec::as_slice)].concat()
    };
    let corrected = log.split(|&byte| byte == b'\n').map(correct).collect::<Vec<_>>().join(&b'\n');
    if corrected != log {
        let _ = files::replace(&path, |draft| fs::write(draft, corrected));
    }
}

/// What ninja hashes for a command whose response file has this `text`, which is empty if it has none.
pub fn with_response_file<'a>(command: &'a [u8], text: &[u8]) -> Cow<'a, [u8]> {
    if text.is_empty() { command.into() } else { [command, b";rspfile=", text].concat().into() }
}

/// How long each command in a log took.
pub fn lengths(log: &[u8]) -> impl Iterator<Item = Duration> {
    memchr::memchr_iter(b'\n', log).filter_map(|end_of_last| {
        // After the header, each line begins with a command's start and end in milliseconds.
        let mut fields = log[end_of_last + 1..].split(|&byte| byte == b'\t');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
        let (start, end) = (number()?, number()?);
        Some(Duration::from_millis(end.saturating_sub(start)))
    })
}

/// The lines that `ninja -t commands` printed.
pub fn commands(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|&byte| byte == b'\n')
}
