//! The paths that are compiled into an object, and whether it matters that a shard had other ones.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use jobserver_broker::model::RawPath;
use memchr::memmem;
use object::{Object, ObjectSection, SectionFlags};
use platform::files;
use platform::text::OsStrExt;
use serde::{Deserialize, Serialize};

/// Device code names its source for the sake of debuggers and profilers.
const DEVICE_SECTIONS: [&str; 4] = [".nv_", "__nv_", ".hip_", "__CLANG_OFFLOAD"];

/// Knows the trees whose paths are chosen at random by each build, so that one path is as good as another.
#[derive(Serialize, Deserialize)]
pub struct TemporaryTrees {
    temp_dir: RawPath,
    /// What was in it before the build. Those trees are somebody's choice.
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

    pub fn hold(&self, path: &Path) -> bool {
        let Ok(path) = files::resolve(path) else { return false };
        let top = path.strip_prefix(&*self.temp_dir).ok().and_then(|rest| rest.iter().next());
        let is_made_for_the_build = top.is_some_and(|name| !self.earlier.contains(&*name.to_string_lossy()));
        // uv unpacks and builds in its cache. It tags a virtual environment in the same way.
        let is_a_cache = |dir: &Path| {
            dir.join("CACHEDIR.TAG").exists()
                && !dir.join("pyvenv.cfg").exists()
                && !dir.starts_with(&*self.start)
                && !self.start.starts_with(dir)
        };
        // conda's builders put the time into the name of the directory that holds a recipe's source and prefixes.
        let recipes =
            env::var_os("CONDA_BUILD").and(env::var_os("SRC_DIR")).and_then(|dir| files::resolve(dir).ok());
        is_made_for_the_build
            || path.ancestors().any(is_a_cache)
            || recipes.is_some_and(|source| source.parent().is_some_and(|work| path.starts_with(work)))
    }
}

/// Which of `bases` an ELF object names in what a program loads of it. That leaves debug information out.
/// The preprocessor does not show these when they come from `std::source_location`, a sanitizer or a profiler.
pub fn held_by(object: &[u8], bases: &[PathBuf]) -> Vec<usize> {
    let Ok(file) = object::File::parse(object) else { return Vec::new() };
    let is_loaded = |section: &object::Section<'_, '_>| {
        matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(object::elf::SHF_ALLOC) != 0)
            && !section.name().is_ok_and(|name| DEVICE_SECTIONS.iter().any(|start| name.starts_with(start)))
    };
    let loaded =
        file.sections().filter(is_loaded).filter(|section| section.kind() != object::SectionKind::Text);
    let data: Vec<_> = loaded.filter_map(|section| section.data().ok()).collect();
    let is_held = |base: &Path| {
        let start = base.join("");
        base.parent().is_some()
            && data.iter().any(|data| memmem::find(data, start.as_os_str().as_bytes()).is_some())
    };
    (0..bases.len()).filter(|&number| is_held(&bases[number])).collect()
}

/// Whether an object holds the compiler's own form of the code, in which [`held_by`] cannot tell what is loaded.
pub fn is_for_lto(object: &[u8]) -> bool {
    const BITCODE: [&[u8]; 2] = [b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];
    let is_gccs = |file: object::File<'_>| {
        file.sections().any(|section| section.name().is_ok_and(|name| name.starts_with(".gnu.lto_")))
    };
    BITCODE.iter().any(|magic| object.starts_with(magic)) || object::File::parse(object).is_ok_and(is_gccs)
}

/// Which of `bases` hold one of the `files`, other than those whose paths a prefix map in `args` hides from the code.
pub fn above(files: &[PathBuf], bases: &[PathBuf], args: &[OsString]) -> Vec<usize> {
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
    let holds_one = |base: &Path| base.parent().is_some() && shown.iter().any(|file| file.starts_with(base));
    (0..bases.len()).filter(|&number| holds_one(&bases[number])).collect()
}
