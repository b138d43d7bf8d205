//! The files that a compiler writes for a Fortran or C++ module. They do not go beside the output, so a compile that
//! must leave the tree alone needs flags that send them elsewhere.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use super::call::CompilerCall;
use crate::project::read_start;

const LARGEST_FILE: u64 = 16 << 20;
/// Where gcc keeps the interfaces of modules if it has no mapper.
const GCC_CACHE: &str = "gcm.cache";

pub fn is_fortran(source: &Path) -> bool {
    let suffix = source.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ["f", "f77", "f90", "f95", "f03", "f08", "for", "ftn", "fpp", "cuf"].contains(&&*suffix)
}

/// The flags that send a Fortran source's modules to `dir`, while other modules are still found in the build's own
/// directory for them. `flag` is how the compiler names that directory.
pub fn fortran(call: &CompilerCall, source: &Path, dir: &Path, flag: &str) -> Vec<OsString> {
    if !is_fortran(source) {
        return Vec::new();
    }
    let own_dirs = call.options().filter_map(|option| match option.flag {
        "-J" | "-module" | "-module-dir" => option.value.map(OsString::from),
        joined => joined.strip_prefix("-J").map(OsString::from),
    });
    own_dirs.flat_map(|own| ["-I".into(), own]).chain([flag.into(), dir.into()]).collect()
}

/// The flag for a gcc module mapper that finds other modules where the build has them, and puts the interface of
/// `source` in `dir`. Empty if the call does not use modules.
pub fn gcc(call: &CompilerCall, source: &Path, dir: &Path) -> io::Result<Vec<OsString>> {
    if !call.options().any(|option| ["-fmodules", "-fmodules-ts", "-fmodule-header"].contains(&option.flag)) {
        return Ok(Vec::new());
    }
    let own = declared_module(&text_of(source).unwrap_or_default());
    let mut mapper = format!("$root {}\n", dir.display());
    mapper.extend(own.iter().map(|name| format!("{name} own.gcm\n")));
    let others = built_modules(call).into_iter().filter(|(name, _)| Some(name) != own.as_ref());
    mapper.extend(others.map(|(name, file)| format!("{name} {file}\n")));
    let path = dir.join("modules.map");
    fs::write(&path, mapper)?;
    Ok(vec![OsString::from_iter(["-fmodule-mapper=".as_ref(), path.as_os_str()])])
}

fn text_of(path: &Path) -> Option<String> {
    read_start(path, LARGEST_FILE).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The module or partition for which a source makes an interface.
fn declared_module(source: &str) -> Option<String> {
    source.split(['\n', ';']).find_map(|statement| {
        let words: Vec<_> = statement.trim_start_matches('\u{feff}').split_whitespace().collect();
        match &words[..] {
            ["export", "module", name @ ..] => Some(name.concat()),
            ["module", name @ ..] => {
                Some(name.concat()).filter(|name| name.find(':').is_some_and(|at| at > 0))
            }
            _ => None,
        }
    })
}

/// Each module that the build knows, with the absolute path of its interface.
fn built_modules(call: &CompilerCall) -> Vec<(String, String)> {
    let mapper = call.options().filter(|option| option.flag == "-fmodule-mapper").last();
    let Some(text) = mapper.and_then(|option| text_of(&call.absolute(option.value?))) else {
        let cached = fs::read_dir(call.absolute(GCC_CACHE)).into_iter().flatten().flatten();
        let named = |file: fs::DirEntry| {
            let name = file.file_name().to_str()?.strip_suffix(".gcm")?.replace('-', ":");
            Some((name, file.path().display().to_string()))
        };
        return cached.filter_map(named).collect();
    };
    let entries = || text.lines().filter_map(|line| line.trim().split_once(' '));
    let root = call.absolute(entries().find(|(name, _)| *name == "$root").map_or(".", |(_, root)| root));
    let modules = entries().filter(|(name, _)| *name != "$root");
    modules.map(|(name, file)| (name.to_owned(), root.join(file.trim()).display().to_string())).collect()
}
