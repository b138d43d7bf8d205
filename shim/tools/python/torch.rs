//! The linker of torch's `load()` on Windows. torch takes the first cl that `where` finds, and writes
//! `DIRECTORY/link.exe` into its manifest. Beside cl's shim is link's shim, which by itself stands for the first
//! link in PATH. That may be another program, such as the one from coreutils that Git brings.

use std::path::Path;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files::program_file;

use crate::context::search;

/// What torch appends to a directory that Windows has spelt, with backslashes.
const LINKER: &str = "/link.exe";

/// If `program` is how torch names the link beside cl's shim: what torch would have written without ramjob.
pub fn real_linker(program: &str) -> Option<String> {
    let dir = program.strip_suffix(LINKER).filter(|dir| HAS_COMMAND_STRINGS && dir.contains('\\'))?;
    let shim = Some(Path::new(dir).join(program_file("cl"))).filter(|cl| search::is_shim(cl))?;
    let cl = search::behind_shim(shim.as_os_str()).ok()?.path;
    Some(format!("{}{LINKER}", cl.parent()?.to_str()?))
}
