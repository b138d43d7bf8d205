//! The files that went into an object, named so that another machine can find its own copies.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{RawPath, digest};
use platform::files;
use serde::{Deserialize, Serialize};

use super::key::PortableCompile;
use crate::shard::text;

#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectInputs {
    /// The source first. A relative path starts with an index into `PortableCompile::bases`.
    files: Vec<(RawPath, String)>,
    /// The names that `__has_include` asks about.
    asked: BTreeSet<String>,
    /// Files that the search could have found, but that did not go in.
    rivals: Vec<RawPath>,
    /// The digest of the preprocessor's result, which decides whether the search finds the same files.
    /// Shards of the first release have none, and are judged by their rivals.
    #[serde(default)]
    pub preprocessed: Option<String>,
}

impl ObjectInputs {
    /// Takes stock after a compile that `began` then, and read the absolute paths in `inputs`.
    pub fn take(
        portable: &PortableCompile,
        inputs: &[PathBuf],
        began: SystemTime,
        preprocessed: String,
    ) -> Result<Self> {
        let real: Vec<_> = portable.bases.iter().map(|base| files::resolve(base).ok()).collect();
        let mut object_inputs = Self {
            files: Vec::new(),
            asked: BTreeSet::new(),
            rivals: Vec::new(),
            preprocessed: Some(preprocessed),
        };
        for input in inputs {
            let name = || input.display().to_string();
            let content = fs::read(input).with_context(name)?;
            let changed = fs::metadata(input)?.modified()?;
            ensure!(changed <= began || changed > SystemTime::now(), "{} changed during the compile", name());
            // The assembler reads these files, and the preprocessor knows nothing of them.
            for directive in [".incbin", ".include \\\""] {
                ensure!(text::after(&content, directive).next().is_none(), "{} uses {directive}", name());
            }
            object_inputs.asked.extend(text::after(&content, "__has_include").filter_map(asked_name));
            object_inputs
                .files
                .push((RawPath(under_base(input, &portable.bases, &real)), digest::hex([content])));
        }
        object_inputs.rivals = object_inputs.rivals_at(portable).into_iter().map(RawPath).collect();
        Ok(object_inputs)
    }

    pub fn local_paths(&self, portable: &PortableCompile) -> Vec<PathBuf> {
        self.files.iter().map(|(path, _)| local(path, portable)).collect()
    }

    /// A file whose content here is not what the shard had.
    pub fn changed_file(&self, portable: &PortableCompile) -> Option<PathBuf> {
        let differs = |path: &Path, expected: &str| {
            !path.is_file() || !fs::read(path).is_ok_and(|content| digest::hex([content]) == expected)
        };
        self.files
            .iter()
            .map(|(path, digest)| (local(path, portable), digest))
            .find_map(|(path, digest)| differs(&path, digest).then_some(path))
    }

    /// A header that only one of the two machines has, and that could change what the search finds.
    /// Comparing the contents of the files that went in cannot show this.
    pub fn changed_rival(&self, portable: &PortableCompile) -> Option<PathBuf> {
        let theirs: BTreeSet<_> = self.rivals.iter().map(|path| path.0.clone()).collect();
        self.rivals_at(portable).symmetric_difference(&theirs).next().map(|path| local(path, portable))
    }

    /// An `#include` may have spelt any tail of a file's path, so each is tried under each base.
    fn rivals_at(&self, portable: &PortableCompile) -> BTreeSet<PathBuf> {
        let searched = &portable.bases[..portable.searched];
        let mut holders = BTreeMap::<OsString, Vec<usize>>::new();
        for (number, base) in searched.iter().enumerate() {
            for entry in fs::read_dir(base).into_iter().flatten().flatten() {
                holders.entry(entry.file_name()).or_default().push(number);
            }
        }
        let paths = self.local_paths(portable);
        let used: BTreeSet<_> = paths.iter().flat_map(files::resolve).collect();
        let tails = paths.iter().skip(1).flat_map(|path| {
            let mut parts = path.components();
            std::iter::from_fn(move || parts.next().map(|_| parts.as_path()))
        });
        let mut rivals = BTreeSet::new();
        for name in tails.chain(self.asked.iter().map(Path::new)).collect::<BTreeSet<_>>() {
            for &number in name.iter().next().and_then(|first| holders.get(first)).into_iter().flatten() {
                if files::resolve(searched[number].join(name))
                    .is_ok_and(|file| file.is_file() && !used.contains(&file))
                {
                    rivals.insert(Path::new(&number.to_string()).join(name));
                }
            }
        }
        rivals
    }
}

/// The path under the nearest base. Compilers print some paths with their links resolved.
fn under_base(path: &Path, bases: &[PathBuf], real: &[Option<PathBuf>]) -> PathBuf {
    let real = real.iter().enumerate().filter_map(|(number, base)| Some((number, base.as_ref()?)));
    let under = |path: &Path, (number, base): (usize, &PathBuf)| {
        base.parent()?;
        Some((number, path.strip_prefix(base).ok()?.to_owned()))
    };
    let as_printed = bases.iter().enumerate().filter_map(|base| under(path, base));
    let resolved = files::resolve(path).unwrap_or_default();
    let nearest = as_printed.min_by_key(|(_, rest)| rest.components().count()).or_else(|| {
        real.filter_map(|base| under(&resolved, base)).min_by_key(|(_, rest)| rest.components().count())
    });
    nearest.map_or_else(|| path.to_owned(), |(number, rest)| Path::new(&number.to_string()).join(rest))
}

fn local(stored: &Path, portable: &PortableCompile) -> PathBuf {
    let mut parts = stored.components();
    let number = parts.next().and_then(|first| match first {
        Component::Normal(number) => number.to_str()?.parse::<usize>().ok(),
        _ => None,
    });
    let base = number.and_then(|number| portable.bases.get(number));
    base.map_or_else(|| stored.to_owned(), |base| base.join(parts.as_path()))
}

/// The name in `(<name>)` or `("name")`.
fn asked_name(text: &str) -> Option<String> {
    let text = text.trim_start_matches("_next").trim_start().strip_prefix('(')?.trim_start();
    let (name, _) = text.strip_prefix(['<', '"'])?.split_once(['>', '"', '\n'])?;
    Some(name.to_owned())
}
