//! Placeholders in the formats of Windows. ramjob writes them itself, since they need no code to be refused.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;

use crate::compilers::CompilerCall;

/// An object for any machine, with one section.
const OBJECT_START: [u8; 4] = [0, 0, 1, 0];
const HEADERS_LENGTH: u32 = 60;
/// The section holds options for the linker, and is left out of what is linked.
const LINKER_OPTIONS: u32 = 0x0010_0A00;
/// The end of a program's placeholder: its id, the shared directory, and this.
const PROGRAM_END: &str = "\nramjob builds this program when it is run\n";
const LONGEST_ENDING: u64 = 4096;

pub fn suits(call: &CompilerCall) -> bool {
    HAS_COMMAND_STRINGS || call.toolchain.is_for_windows
}

/// An object that no link can use, since it demands a symbol named `mark`. As a DLL it cannot be loaded.
pub fn object(mark: &str) -> Vec<u8> {
    let options = format!("/INCLUDE:{mark} ");
    let numbers = [0, 0, options.len() as u32, HEADERS_LENGTH, 0, 0, 0, LINKER_OPTIONS].map(u32::to_le_bytes);
    [&OBJECT_START[..], &[0; 16], b".drectve", numbers.as_flattened(), options.as_bytes()].concat()
}

/// The file beside a DLL that other links read in its place.
pub fn import_library(link: &CompilerCall) -> PathBuf {
    let named =
        link.options().filter(|option| option.flag == "IMPLIB").filter_map(|option| option.value).last();
    named.map_or_else(|| link.product().with_extension("lib"), |file| link.absolute(file))
}

/// No script can have a program's name, so this is ramjob itself, with what it is to build at its end.
pub fn program(mark: &str, id: &str, shared: &Path) -> io::Result<Vec<u8>> {
    let ending = format!("\n{mark}{id}\n{id}\n{}{PROGRAM_END}", shared.display());
    Ok([fs::read(files::own_program()?)?, ending.into()].concat())
}

/// The shared directory and the id, if this process is such a program.
pub fn running_program() -> Option<(PathBuf, String)> {
    let own = HAS_COMMAND_STRINGS.then(files::own_program)?.ok()?;
    let (file, mut ending) = (File::open(own).ok()?, [0; LONGEST_ENDING as usize]);
    files::read_exact_at(&file, &mut ending, file.metadata().ok()?.len().checked_sub(LONGEST_ENDING)?)
        .ok()?;
    let text = String::from_utf8_lossy(ending.strip_suffix(PROGRAM_END.as_bytes())?).into_owned();
    let mut lines = text.rsplit('\n');
    Some((lines.next()?.into(), lines.next()?.into()))
}
