//! Naming a compile, so that its history is found again in another build directory, checkout or machine.
//!
//! A source has the same name on every system, so a profile from Linux gives a first forecast on Windows.

use std::ffi::OsStr;
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use jobserver_broker::model::{Unit, UnitKind, digest};
use platform::conventions::IGNORES_CASE;
use platform::files::name_of;

use super::CompilerCall;
use super::option::{CallOption, Syntax};
use super::work::Work;
use crate::compilers::{TOOLCHAINS, Toolchain};
use crate::project;

impl CompilerCall {
    /// The toolchain of the compiler, even if it is called `cc`. `about` is the output of its `--version`.
    pub fn identify(&self, about: &str) -> &'static Toolchain {
        if !self.toolchain.is_generic() {
            return self.toolchain;
        }
        let is_signed = |toolchain: &&Toolchain| toolchain.signature.is_some_and(|text| about.contains(text));
        TOOLCHAINS.iter().copied().find(is_signed).unwrap_or(self.toolchain)
    }

    /// What the call is known as in history. `about` is the output of the compiler's `--version`.
    pub fn unit(&self, about: &str) -> Unit {
        let toolchain = self.identify(about);
        let family = if toolchain.is_generic() { name_of(&self.compiler) } else { toolchain.name };
        Unit {
            source: self.source_name(),
            kind: match self.work {
                Work::Link => UnitKind::Link,
                Work::Command => UnitKind::Command,
                Work::Preprocess => UnitKind::Preprocess,
                Work::Compile | Work::Probe => UnitKind::Compile,
            },
            compiler: format!("{family} {}", version_in(about)).trim_end().to_owned(),
            archs: self.archs(),
            flags: self.memory_flags(),
            ..Unit::default()
        }
        .side_by_side(self.sources_at_once())
    }

    /// The absolute path of the first source, with each `..` resolved. Links are not followed.
    pub fn source_path(&self) -> Option<PathBuf> {
        let mut path = PathBuf::new();
        for part in self.cwd.join(self.sources.first()?).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        Some(path)
    }

    /// The size of the first source in bytes, or 0 if there is no such file.
    pub fn source_size(&self) -> u64 {
        self.sources
            .first()
            .and_then(|source| fs::metadata(self.cwd.join(source)).ok())
            .map_or(0, |file| file.len())
    }

    /// The directory to which the source's name is relative.
    pub fn project_root(&self) -> Option<PathBuf> {
        project::root_of(&self.source_path()?, &self.cwd).map(Path::to_owned)
    }

    /// The first source's path within its project, with forward slashes. A link, or a compile of standard input, is
    /// named for its output.
    pub fn source_name(&self) -> String {
        if let Some(name) = (self.toolchain.unit_name)(self) {
            return name;
        }
        let within = self.source_path().zip(self.project_root());
        let name = within.and_then(|(source, root)| {
            let name = source.strip_prefix(&root).ok()?;
            Some(if IGNORES_CASE { as_on_disk(&root, name) } else { name.to_owned() })
        });
        let output = || self.output.as_deref().and_then(Path::file_name).map(PathBuf::from);
        name.filter(|name| !name.ends_with("-"))
            .or_else(output)
            .unwrap_or_else(|| "a.out".into())
            .to_string_lossy()
            .replace(path::MAIN_SEPARATOR, "/")
    }

    /// A digest of the flags that change how much memory the compile needs.
    fn memory_flags(&self) -> String {
        let relevant = self.options().filter(|option| {
            let is_in = |list| option.syntax.lists(option.flag, list);
            is_in(|toolchain| toolchain.affects_memory) && !is_in(|toolchain| toolchain.spares_memory)
        });
        // A flag that contains a path is left out, since the path differs from one checkout to the next.
        let is_separator =
            |&byte: &u8| path::is_separator(byte.into()) || (byte == b'\\' && self.toolchain.is_for_windows);
        let portable = relevant.filter(|option| !option.spelling().flatten().any(is_separator));
        digest::hex(portable.flat_map(|option| option.spelling()))[..8].to_owned()
    }
}

impl<'a> CallOption<'a> {
    /// The bytes that stand for the option in a digest. In Microsoft's syntax they are the same for `/O2` and `-O2`.
    fn spelling(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (words, parts) = match self.syntax {
            Syntax::Gcc => (self.words, [None; 2]),
            Syntax::Cl | Syntax::Link => (&[][..], [Some(OsStr::new(self.flag)), self.value]),
        };
        words.iter().map(AsRef::as_ref).chain(parts.into_iter().flatten()).map(OsStr::as_encoded_bytes)
    }
}

fn lowercase(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}

/// `name`, a path within `root`, in the letter case that it has on disk. A build may spell a path in any case where
/// the file system ignores case, but the checkout's own spelling is the same on every system.
fn as_on_disk(root: &Path, name: &Path) -> PathBuf {
    name.iter().fold(PathBuf::new(), |known, part| {
        let (listed, wanted) =
            (fs::read_dir(root.join(&known)).into_iter().flatten().flatten(), lowercase(part));
        let alike = listed.map(|entry| entry.file_name()).filter(|name| lowercase(name) == wanted);
        known.join(alike.max_by_key(|name| name == part).as_deref().unwrap_or(part))
    })
}

/// The version in the output of `--version`: the first number with three parts, or else with two. Empty if there is
/// none.
pub fn version_in(answer: &str) -> &str {
    let runs = || answer.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let with_dots =
        |dots| runs().map(|run| run.trim_matches('.')).find(|run| run.matches('.').count() >= dots);
    with_dots(2).or_else(|| with_dots(1)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compilers::call::tests::parse;

    fn name(marks: &[&str], cwd: &str, source: &str) -> String {
        let root = tempfile::tempdir().unwrap();
        for mark in marks {
            fs::create_dir_all(root.path().join(mark)).unwrap();
        }
        let top = root.path().to_str().unwrap().replace('\\', "/");
        let mut call = parse("g++", &format!("-c '{}'", source.replace('~', &top)));
        call.cwd = root.path().join(cwd);
        call.source_name()
    }

    #[test]
    fn a_source_is_named_from_the_top_of_its_project() {
        assert_eq!(name(&["pkg/setup.py"], "tmp/build-x7", "~/pkg/csrc/a.cu"), "csrc/a.cu");
        assert_eq!(name(&["p/CMakeLists.txt", "p/lib/CMakeLists.txt"], "b", "../p/lib/a.cu"), "lib/a.cu");
        assert_eq!(name(&["p/setup.py", "p/b9/CMakeCache.txt"], "p/b9", "gen/a.cu"), "gen/a.cu");
        assert_eq!(name(&[".git", "copy/CMakeLists.txt"], "b", "../copy/src/a.cu"), "src/a.cu");
        assert_eq!(name(&["setup.py", "p/.git"], "p/src", "a.cu"), "src/a.cu");
        assert_eq!(name(&[], "p", "./src/a.cu"), "src/a.cu");
        assert_eq!(name(&[], "p/build", "../src/a.cu"), "src/a.cu");
    }

    #[test]
    fn a_name_takes_the_letter_case_that_it_has_on_disk() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("csrc/Größe/Kernel.cu")).unwrap();
        let spelt = |name: &str| as_on_disk(root.path(), name.as_ref());
        assert_eq!(spelt("CSRC/GRÖßE/kernel.CU"), Path::new("csrc/Größe/Kernel.cu"));
        assert_eq!(spelt("Csrc/Missing/A.cu"), Path::new("csrc/Missing/A.cu"));
    }

    #[test]
    fn listing_the_headers_as_a_shard_does_makes_no_other_unit() {
        let (call, about) = (parse("g++", "-O2 -c a.cpp"), "g++ 12.2.0");
        let unit = call.unit(about);
        let flags = call.listing_headers("a.d".as_ref(), about);
        assert_eq!(call.with_more(flags).unit(about), unit);
    }

    #[test]
    fn only_flags_that_change_memory_count() {
        let flags = |line| parse("nvcc", line).memory_flags();
        let plain = flags("-O3 -DN=4 -c a.cu");
        assert_eq!(
            plain,
            flags(
                "-O3 -I/x -DN=4 -DROOT=/x -Wall --threads 4 -gencode=arch=compute_80,code=sm_80 -c a.cu -o b.o"
            )
        );
        assert_ne!(plain, flags("-O0 -DN=4 -c a.cu"));
        assert_ne!(plain, flags("-O3 -DN=8 -c a.cu"));
    }
}
