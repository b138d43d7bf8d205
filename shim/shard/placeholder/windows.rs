//! Placeholders in the formats of Windows. ramjob writes them without a compiler, since linkers and loaders can be
//! made to refuse a file that has no code.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;

use crate::compilers::CompilerCall;

/// The start of the header of a COFF object that suits any machine, and has one section.
const OBJECT_START: [u8; 4] = [0, 0, 1, 0];
/// The size of the file's header and the section's header together.
const HEADERS_LENGTH: u32 = 60;
/// The flags of a section that has options for the linker, and is left out of what is linked.
const LINKER_OPTIONS: u32 = 0x0010_0A00;
/// The last line of a program's placeholder. The two lines before it are the id and the shared directory.
const PROGRAM_END: &str = "\nramjob builds this program when it is run\n";
const LONGEST_ENDING: u64 = 4096;

/// Whether the placeholder for `call` must be in a format of Windows.
pub fn suits(call: &CompilerCall) -> bool {
    HAS_COMMAND_STRINGS || call.toolchain.is_for_windows
}

/// An object that no link can use, since it demands a symbol named `mark`. It also stands in for a DLL, and cannot
/// be loaded as one.
pub fn object(mark: &str) -> Vec<u8> {
    let options = format!("/INCLUDE:{mark} ");
    let numbers = [0, 0, options.len() as u32, HEADERS_LENGTH, 0, 0, 0, LINKER_OPTIONS].map(u32::to_le_bytes);
    [&OBJECT_START[..], &[0; 16], b".drectve", numbers.as_flattened(), options.as_bytes()].concat()
}

/// The import library of the DLL that `link` makes. Other links read that library, and not the DLL.
pub fn import_library(link: &CompilerCall) -> PathBuf {
    let named =
        link.options().filter(|option| option.flag == "IMPLIB").filter_map(|option| option.value).last();
    named.map_or_else(|| link.product().with_extension("lib"), |file| link.absolute(file))
}

/// A program's placeholder. On Windows a script cannot have a program's name, so the placeholder is a copy of
/// ramjob, with the id and the shared directory appended.
pub fn program(mark: &str, id: &str, shared: &Path) -> io::Result<Vec<u8>> {
    let ending = format!("\n{mark}{id}\n{id}\n{}{PROGRAM_END}", shared.display());
    Ok([fs::read(files::own_program()?)?, ending.into()].concat())
}

/// The shared directory and the id, if this process is a placeholder that [`program`] has made.
pub fn running_program() -> Option<(PathBuf, String)> {
    if !HAS_COMMAND_STRINGS {
        return None;
    }
    // If ramjob cannot read its own file, it takes itself not to be a placeholder.
    let ending = own_ending().unwrap_or_default();
    let text = String::from_utf8_lossy(ending.strip_suffix(PROGRAM_END.as_bytes())?);
    let mut lines = text.rsplit('\n');
    Some((lines.next()?.into(), lines.next()?.into()))
}

/// The last bytes of the file that this process runs.
fn own_ending() -> io::Result<Vec<u8>> {
    let (file, mut ending) = (File::open(files::own_program()?)?, vec![0; LONGEST_ENDING as usize]);
    files::read_exact_at(&file, &mut ending, file.metadata()?.len().saturating_sub(LONGEST_ENDING))?;
    Ok(ending)
}
