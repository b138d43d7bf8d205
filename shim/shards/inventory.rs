//! The files that went into an object, named so that another machine can find its own copies.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jobserver_broker::digest;
use jobserver_broker::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use super::request::Request;
use super::text;

#[derive(Debug, Serialize, Deserialize)]
pub struct Inventory {
    /// The source first. A relative path starts with the number of an anchor.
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

impl Inventory {
    /// Takes stock after a compile that `began` then, and read the absolute paths in `inputs`.
    pub fn take(
        request: &Request,
        inputs: &[PathBuf],
        began: SystemTime,
        preprocessed: String,
    ) -> Result<Self> {
        let real: Vec<_> = request.anchors.iter().map(|anchor| fs::canonicalize(anchor).ok()).collect();
        let mut inventory = Self {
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
            inventory.asked.extend(text::after(&content, "__has_include").filter_map(asked_name));
            inventory.files.push((RawPath(portable(input, &request.anchors, &real)), digest::hex([content])));
        }
        inventory.rivals = inventory.rivals_at(request).into_iter().map(RawPath).collect();
        Ok(inventory)
    }

    pub fn local_paths(&self, request: &Request) -> Vec<PathBuf> {
        self.files.iter().map(|(path, _)| local(path, request)).collect()
    }

    /// A file whose content here is not what the shard had.
    pub fn changed_file(&self, request: &Request) -> Option<PathBuf> {
        let differs = |path: &Path, expected: &str| {
            !path.is_file() || !fs::read(path).is_ok_and(|content| digest::hex([content]) == expected)
        };
        self.files
            .iter()
            .map(|(path, digest)| (local(path, request), digest))
            .find_map(|(path, digest)| differs(&path, digest).then_some(path))
    }

    /// A header that only one of the two machines has, and that could change what the search finds.
    /// Comparing the contents of the files that went in cannot show this.
    pub fn changed_rival(&self, request: &Request) -> Option<PathBuf> {
        let theirs: BTreeSet<_> = self.rivals.iter().map(|path| path.0.clone()).collect();
        self.rivals_at(request).symmetric_difference(&theirs).next().map(|path| local(path, request))
    }

    /// An `#include` may have spelt any tail of a file's path, so each is tried under each anchor.
    fn rivals_at(&self, request: &Request) -> BTreeSet<PathBuf> {
        let searched = &request.anchors[..request.searched];
        let mut holders = BTreeMap::<OsString, Vec<usize>>::new();
        for (number, anchor) in searched.iter().enumerate() {
            for entry in fs::read_dir(anchor).into_iter().flatten().flatten() {
                holders.entry(entry.file_name()).or_default().push(number);
            }
        }
        let paths = self.local_paths(request);
        let used: BTreeSet<_> = paths.iter().flat_map(fs::canonicalize).collect();
        let tails = paths.iter().skip(1).flat_map(|path| {
            let mut parts = path.components();
            std::iter::from_fn(move || parts.next().map(|_| parts.as_path()))
        });
        let mut rivals = BTreeSet::new();
        for name in tails.chain(self.asked.iter().map(Path::new)).collect::<BTreeSet<_>>() {
            for &number in name.iter().next().and_then(|first| holders.get(first)).into_iter().flatten() {
                if fs::canonicalize(searched[number].join(name))
                    .is_ok_and(|file| file.is_file() && !used.contains(&file))
                {
                    rivals.insert(Path::new(&number.to_string()).join(name));
                }
            }
        }
        rivals
    }
}

/// The path under the nearest anchor. Compilers print some paths with their links resolved.
fn portable(path: &Path, anchors: &[PathBuf], real: &[Option<PathBuf>]) -> PathBuf {
    let real = real.iter().enumerate().filter_map(|(number, anchor)| Some((number, anchor.as_ref()?)));
    let under = |path: &Path, (number, anchor): (usize, &PathBuf)| {
        anchor.parent()?;
        Some((number, path.strip_prefix(anchor).ok()?.to_owned()))
    };
    let as_printed = anchors.iter().enumerate().filter_map(|anchor| under(path, anchor));
    let resolved = fs::canonicalize(path).unwrap_or_default();
    let nearest = as_printed.min_by_key(|(_, rest)| rest.components().count()).or_else(|| {
        real.filter_map(|anchor| under(&resolved, anchor)).min_by_key(|(_, rest)| rest.components().count())
    });
    nearest.map_or_else(|| path.to_owned(), |(number, rest)| Path::new(&number.to_string()).join(rest))
}

fn local(portable: &Path, request: &Request) -> PathBuf {
    let mut parts = portable.components();
    let number = parts.next().and_then(|first| match first {
        Component::Normal(number) => number.to_str()?.parse::<usize>().ok(),
        _ => None,
    });
    let anchor = number.and_then(|number| request.anchors.get(number));
    anchor.map_or_else(|| portable.to_owned(), |anchor| anchor.join(parts.as_path()))
}

/// The name in `(<name>)` or `("name")`.
fn asked_name(text: &str) -> Option<String> {
    let text = text.trim_start_matches("_next").trim_start().strip_prefix('(')?.trim_start();
    let (name, _) = text.strip_prefix(['<', '"'])?.split_once(['>', '"', '\n'])?;
    Some(name.to_owned())
}
