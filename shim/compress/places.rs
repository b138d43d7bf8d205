//! Guessing from a command's arguments where the command may leave what it builds.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use platform::text::OsStrExt;

/// `cwd`, and every path from there that a word of `args` may name, as in `-w DIR`, `-wDIR` or `PREFIX=DIR`. `args`
/// begins with the program. Most of the paths do not exist, which costs the caller only a look.
pub fn named_by(cwd: &Path, args: &[OsString]) -> Vec<PathBuf> {
    let mut places = vec![cwd.to_owned()];
    for arg in args.iter().skip(1).map(|arg| arg.as_bytes()) {
        let words = arg.split(|byte| b" \t\n=;&|\"'".contains(byte)).chain([arg]);
        let values =
            words.map(|word| if word.starts_with(b"-") { word.get(2..).unwrap_or_default() } else { word });
        places.extend(values.map(|value| cwd.join(OsStr::from_bytes(value))));
    }
    places
}
