//! `.ninja_log`, in which ninja records how long each output took, and a hash of the command that made it.
//!
//! ninja rebuilds an output whose command has changed. So when ramjob has had ninja run a command with ramjob
//! in front, it corrects the hash afterwards, and the output is up to date without ramjob too.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use platform::files;

pub const FILE: &str = ".ninja_log";

/// The seed of MurmurHash64A, which ninja uses up to 1.12. Later versions use rapidhash.
const MURMUR_SEED: u64 = 0xDECA_FBAD_DECA_FBAD;

/// For each pair of commands, replaces the hash of the first with the hash of the second in the log in `dir`.
/// A command that has a response file must come from [`with_response_file`]. A log with an unknown kind of
/// hash matches no command, and stays as it is.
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
    if corrected != log
        && let Err(error) = files::replace(&path, |draft| fs::write(draft, corrected))
    {
        log::debug!("ninja: some outputs will be built again, since its log cannot be corrected: {error}");
    }
}

/// The bytes that ninja hashes for a command whose response file has this `text`. The text is empty for a
/// command with no such file.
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
