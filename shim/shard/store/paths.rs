//! The paths that are compiled into an object, and whether it matters that the shard had other ones.
//!
//! `__FILE__`, `assert` and `std::source_location` put a file's path into the code. Where that path differs between
//! the shard and the assembly, the file is compiled again. Debug information does not count, and keeps the shard's
//! paths.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use jobserver_broker::model::RawPath;
use memchr::memmem;
use object::{Object, ObjectSection, SectionFlags, pe};
use platform::files;
use platform::text::OsStrExt;
use serde::{Deserialize, Serialize};

/// How the names of the sections with device code begin. Device code names its source only for debuggers and
/// profilers, so these sections do not count.
const DEVICE_SECTIONS: [&str; 4] = [".nv_", "__nv_", ".hip_", "__CLANG_OFFLOAD"];

/// Recognises the source trees whose paths each build chooses at random, as pip does when it unpacks an sdist. A
/// plain build would embed a random path too, so there the shard's path is as good as any.
#[derive(Serialize, Deserialize)]
pub struct TemporaryTrees {
    temp_dir: RawPath,
    /// The entries of `temp_dir` from before the build. Their names are somebody's choice, and not random.
    earlier: BTreeSet<String>,
    /// Where the build was started.
    start: RawPath,
}

impl TemporaryTrees {
    pub fn from_now_on() -> io::Result<Self> {
        let temp_dir = files::resolve(env::temp_dir()).unwrap_or_else(|_| env::temp_dir());
        let entries = fs::read_dir(&temp_dir).into_iter().flatten().flatten();
        let earlier = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        Ok(Self { temp_dir: RawPath(temp_dir), earlier, start: RawPath(env::current_dir()?) })
    }

    /// Whether `path` is in a tree that the build has made in `TMPDIR`, in uv's cache, or in a conda builder's work
    /// directory.
    pub fn contain(&self, path: &Path) -> bool {
        let Ok(path) = files::resolve(path) else { return false };
        let top = path.strip_prefix(&*self.temp_dir).ok().and_then(|rest| rest.iter().next());
        let is_made_for_the_build = top.is_some_and(|name| !self.earlier.contains(&*name.to_string_lossy()));
        // uv unpacks and builds in its cache, which has this tag. uv gives a virtual environment the same tag.
        let is_a_cache = |dir: &Path| {
            dir.join("CACHEDIR.TAG").exists()
                && !dir.join("pyvenv.cfg").exists()
                && !dir.starts_with(&*self.start)
                && !self.start.starts_with(dir)
        };
        // conda's builders put the time into the name of the directory that contains a recipe's source and
        // prefixes.
        let recipes =
            env::var_os("CONDA_BUILD").and(env::var_os("SRC_DIR")).and_then(|dir| files::resolve(dir).ok());
        is_made_for_the_build
            || path.ancestors().any(is_a_cache)
            || recipes.is_some_and(|source| source.parent().is_some_and(|work| path.starts_with(work)))
    }
}

/// The indices of the `bases` whose paths are in the data that a program loads from `object`. The preprocessor's
/// output does not show the paths that come from `std::source_location`, a sanitizer or a profiler. Only ELF and
/// COFF objects are searched.
pub fn bases_in_data(object: &[u8], bases: &[PathBuf]) -> Vec<usize> {
    let Ok(file) = object::File::parse(object) else { return Vec::new() };
    let is_loaded = |section: &object::Section<'_, '_>| {
        let is_mapped = match section.flags() {
            SectionFlags::Elf { sh_flags } => sh_flags & u64::from(object::elf::SHF_ALLOC) != 0,
            // Debug information is discardable, and the linker's options are removed.
            SectionFlags::Coff { characteristics } => {
                characteristics & (pe::IMAGE_SCN_MEM_DISCARDABLE | pe::IMAGE_SCN_LNK_REMOVE) == 0
            }
            _ => false,
        };
        is_mapped
            && !section.name().is_ok_and(|name| DEVICE_SECTIONS.iter().any(|start| name.starts_with(start)))
    };
    let loaded =
        file.sections().filter(is_loaded).filter(|section| section.kind() != object::SectionKind::Text);
    let data = loaded.filter_map(|section| section.data().ok());
    let is_for_windows = file.format() == object::BinaryFormat::Coff;
    let data: Vec<_> = data.map(|bytes| comparable(bytes, is_for_windows)).collect();
    let is_in_data = |base: &Path| {
        let start = base.join("");
        let start = comparable(start.as_os_str().as_bytes(), is_for_windows);
        base.parent().is_some() && data.iter().any(|data| memmem::find(data, &start).is_some())
    };
    (0..bases.len()).filter(|&number| is_in_data(&bases[number])).collect()
}

/// `bytes` in one spelling. A compiler for Windows may write a path in any letter case, and with either slash.
fn comparable(bytes: &[u8], is_for_windows: bool) -> Cow<'_, [u8]> {
    let plain = |&byte: &u8| if byte == b'\\' { b'/' } else { byte.to_ascii_lowercase() };
    if is_for_windows { bytes.iter().map(plain).collect() } else { bytes.into() }
}

/// Whether `object` contains a compiler's intermediate code, in which [`bases_in_data`] cannot tell what a program
/// will load.
pub fn is_for_lto(object: &[u8]) -> bool {
    const BITCODE: [&[u8]; 2] = [b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];
    let has_gcc_lto_section = |file: object::File<'_>| {
        file.sections().any(|section| section.name().is_ok_and(|name| name.starts_with(".gnu.lto_")))
    };
    // cl's `/GL` makes an anonymous object, as `/bigobj` does, but one that has no sections.
    let is_of_cl = object.starts_with(b"\0\0\xff\xff") && object::File::parse(object).is_err();
    BITCODE.iter().any(|magic| object.starts_with(magic))
        || is_of_cl
        || object::File::parse(object).is_ok_and(has_gcc_lto_section)
}

/// The indices of the `bases` that contain one of the `files`. A file does not count if a prefix map in `args`
/// keeps its path out of the code.
pub fn bases_above(files: &[PathBuf], bases: &[PathBuf], args: &[OsString]) -> Vec<usize> {
    let maps = args.iter().filter_map(|arg| arg.to_str()).filter_map(|arg| {
        Some(
            arg.strip_prefix("-ffile-prefix-map=")
                .or(arg.strip_prefix("-fmacro-prefix-map="))?
                .rsplit_once('=')?
                .0,
        )
    });
    let shown: Vec<_> =
        files.iter().filter(|file| !maps.clone().any(|from| file.starts_with(from))).collect();
    let contains_one =
        |base: &Path| base.parent().is_some() && shown.iter().any(|file| file.starts_with(base));
    (0..bases.len()).filter(|&number| contains_one(&bases[number])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A COFF object for x86-64 with one section.
    fn coff(name: &[u8; 8], flags: u32, data: &str) -> Vec<u8> {
        let numbers = [0, 0, data.len() as u32, 60, 0, 0, 0, flags].map(u32::to_le_bytes);
        [&[0x64, 0x86, 1, 0][..], &[0; 16], name, numbers.as_flattened(), data.as_bytes()].concat()
    }

    #[test]
    fn a_path_in_a_windows_objects_data_counts_in_any_spelling() {
        let (bases, text) = (["C:/Other", "C:/Work/src"].map(PathBuf::from), r"c:\work\src\a.cpp");
        let data = pe::IMAGE_SCN_CNT_INITIALIZED_DATA | pe::IMAGE_SCN_MEM_READ;
        assert_eq!(bases_in_data(&coff(b".rdata\0\0", data, text), &bases), [1]);
        let debug_information = coff(b".debug$S", data | pe::IMAGE_SCN_MEM_DISCARDABLE, text);
        assert!(bases_in_data(&debug_information, &bases).is_empty());
        assert!(!is_for_lto(&debug_information));
        assert!(is_for_lto(&[&b"\0\0\xff\xff\x01\0\x64\x86"[..], &[0; 64]].concat()));
    }
}
