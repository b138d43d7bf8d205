//! Counting ninja's work by a dry run that is stopped before it can do harm.

use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;

use platform::terminal;

use super::args::NinjaArgs;
use crate::context::queries;

/// How many commands ninja would run.
///
/// A dry run that goes to its end makes the directory of every output, which breaks a command that was to
/// make such a directory itself. So the dry run's first status line, which has the count, is padded to be
/// longer than the pipe's buffer. ninja blocks while writing that line, and is killed there.
pub fn count_pending(ninja: &Path, args: &NinjaArgs) -> io::Result<u32> {
    let (mut reader, writer) = io::pipe()?;
    let capacity = terminal::shrink_pipe(&writer)?;
    let mut dry_run = args.query(ninja);
    dry_run
        .args(["-n", "--"])
        .args(&args.targets)
        .env("NINJA_STATUS", format!("%t{}", " ".repeat(capacity + 16)));
    let mut child = dry_run.stdout(Stdio::from(writer)).spawn()?;
    // This closes this process's copy of the pipe's writing end.
    drop(dry_run);
    let mut start = [0; 12];
    let is_read = reader.read_exact(&mut start).is_ok();
    // A ninja that went on would also delete the response files of the build.
    queries::kill_with_descendants(&mut child);
    // With nothing to do, ninja prints a sentence in place of the status line.
    Ok(if is_read { String::from_utf8_lossy(&start).trim().parse().unwrap_or(0) } else { 0 })
}
