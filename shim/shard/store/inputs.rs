//! All that went into an object, named so that another machine can find its own copies.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{RawPath, digest};
use platform::files::{self, name_of};
use serde::{Deserialize, Serialize};

use super::access_log::FileUse;
use super::compile::{Compiled, ShardCompile};
use super::key::{self, PortableCompile};
use super::paths::{self, TemporaryTrees};
use super::preprocessed::Preprocessed;
use crate::context::{SharedMap, search};

/// Files are read in pieces of this size. The digest of a longer one is worked out once in a build.
const PIECE: u64 = 1 << 20;
const LARGE_FILES: SharedMap<String> = SharedMap::new("large-file");

#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectInputs {
    /// The source and its headers, in the compiler's order, each with its digest. A relative path starts with an
    /// index into the bases.
    headers: Vec<(RawPath, String)>,
    /// The digests of the compiler and of its host compiler.
    drivers: Vec<String>,
    /// The shard's `PortableCompile::bases`. The paths below are the shard's too.
    bases: Vec<RawPath>,
    /// Whatever else the compile has read or run.
    others: Vec<OtherInput>,
    /// Where it has looked for a file, and found none.
    absent: Vec<RawPath>,
    /// The names of the precompiled headers that lay where it looked for headers.
    #[serde(default)]
    precompiled: BTreeSet<String>,
    /// The digest of the preprocessor's result, which also depends on the date and on built-in macros.
    preprocessed: String,
    /// See [`Preprocessed::script_flags`].
    script_flags: String,
    /// The names of files that its code holds.
    spelt: Vec<RawPath>,
    /// The index of each base that its data names.
    held: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherInput {
    path: RawPath,
    digest: String,
    /// It is the program that PATH gives for its name.
    is_from_path: bool,
}

impl ObjectInputs {
    /// Takes stock after a compile. An error says why its object cannot be handed over.
    pub fn take(
        compile: &ShardCompile<'_>,
        portable: &PortableCompile,
        compiled: &Compiled,
        preprocessed: Preprocessed,
    ) -> Result<Self> {
        let (bases, cwd) = (Bases::new(portable), &compile.call.cwd);
        let digest = |path: &Path| {
            let digest = digest_of(path, compile.shared).with_context(|| path.display().to_string())?;
            let changed = fs::metadata(path)?.modified()?;
            let is_settled = changed <= compiled.began || changed > SystemTime::now();
            ensure!(is_settled, "{} changed during the compile", path.display());
            Ok(digest)
        };
        let headers = compiled.inputs.iter().map(|path| Ok((bases.portable(path), digest(path)?)));
        let nothing = FileUse::default();
        let FileUse { read, programs, absent, searched, .. } = compiled.used.as_ref().unwrap_or(&nothing);

        let drivers = key::drivers(compile.call);
        let known: BTreeSet<_> = compiled.inputs.iter().chain(&drivers).flat_map(files::resolve).collect();
        // gcc's precompiled headers differ from one run to the next. One that this build has made counts by the
        // headers behind it, which are listed. An older one may no longer match them.
        let is_precompiled_here = |path: &Path| {
            let is_older =
                |facts: fs::Metadata| facts.is_file() && files::changed_at(&facts) < compile.build_began;
            path.iter().any(|part| Path::new(part).extension().is_some_and(|suffix| suffix == "gch"))
                && !fs::metadata(cwd.join(path)).is_ok_and(is_older)
        };
        let is_other = |path: &&PathBuf| {
            !is_precompiled_here(path)
                && !files::resolve(cwd.join(path)).is_ok_and(|file| known.contains(&file))
        };
        let other = |path: &PathBuf| {
            let is_from_path = programs.contains(path) && in_path(path).as_ref() == Some(path);
            Ok(OtherInput { path: RawPath(path.clone()), digest: digest(&cwd.join(path))?, is_from_path })
        };
        // PATH differs between machines, and what it gives is checked by name.
        let path_dirs = search::dirs();
        let is_in_path = |path: &Path| path.parent().is_some_and(|dir| path_dirs.iter().any(|it| it == dir));
        let tried = compiled.inputs.iter().cloned().chain(absent.iter().map(|path| cwd.join(path)));
        let precompiled = precompiled_beside(tried).map(|path| name_of(&path).to_owned()).collect();
        let shadows = shadows_of(programs, searched, cwd);
        let absent = absent.union(&shadows).filter(|path| !is_in_path(path)).filter(is_other);
        let object = fs::read(compile.call.product())?;
        let mut held = paths::held_by(&object, &portable.bases);
        if preprocessed.asks_for_its_path && paths::is_for_lto(&object) {
            held.extend(paths::above(&preprocessed.full_names, &portable.bases, &compile.call.expanded));
        }
        Ok(Self {
            headers: headers.collect::<Result<_>>()?,
            drivers: drivers
                .iter()
                .map(|driver| digest_of(driver, compile.shared).unwrap_or_default())
                .collect(),
            others: read.iter().chain(programs).filter(is_other).map(other).collect::<Result<_>>()?,
            absent: absent.cloned().map(RawPath).collect(),
            precompiled,
            preprocessed: preprocessed.digest,
            script_flags: preprocessed.script_flags,
            spelt: preprocessed.spelt.into_iter().map(RawPath).collect(),
            held,
            bases: portable.bases.iter().cloned().map(RawPath).collect(),
        })
    }

    /// This machine's copies of the source and its headers.
    pub fn local_paths(&self, portable: &PortableCompile) -> Vec<PathBuf> {
        self.headers.iter().map(|(path, _)| local(path, portable)).collect()
    }

    /// Says which file is not here as the shard had it, if any.
    pub fn changed_file(&self, compile: &ShardCompile<'_>, portable: &PortableCompile) -> Option<String> {
        let headers = self.headers.iter().map(|(path, digest)| (local(path, portable), digest));
        let drivers = key::drivers(compile.call).into_iter().zip(&self.drivers);
        let others = self.others.iter().flat_map(|input| {
            let found = input.is_from_path.then(|| in_path(&input.path)).flatten();
            let copies =
                found.map_or_else(|| self.counterparts(&input.path, portable), |program| vec![program]);
            copies.into_iter().map(|path| (path, &input.digest))
        });
        let mut expected = drivers.chain(headers).chain(others);
        let changed =
            expected.find(|(path, digest)| digest_of(path, compile.shared).unwrap_or_default() != **digest);
        let changed = changed.map(|(path, _)| format!("{} is not as the shard had it", path.display()));
        changed.or_else(|| {
            let read: BTreeSet<_> = self.local_paths(portable).iter().flat_map(files::resolve).collect();
            // Two bases may be one directory here, and not on the shard. The preprocessor's result covers that.
            let is_new = |path: &PathBuf| {
                path.is_file() && !files::resolve(path).is_ok_and(|file| read.contains(&file))
            };
            let absent: Vec<_> =
                self.absent.iter().flat_map(|path| self.counterparts(path, portable)).collect();
            let tried = self.local_paths(portable).into_iter().chain(absent.iter().cloned());
            let precompiled =
                precompiled_beside(tried).find(|path| !self.precompiled.contains(name_of(path)));
            precompiled.or_else(|| absent.into_iter().find(is_new)).map(only_one_has)
        })
    }

    /// The files here that may take the place of a path of the shard's. Nothing tells from which base the compiler
    /// formed that path, so each of the nearest counts, and any other that has such a file. So does the path itself,
    /// which a source may have spelt out.
    fn counterparts(&self, theirs: &Path, portable: &PortableCompile) -> Vec<PathBuf> {
        let path = self.bases.last().map_or_else(|| theirs.to_owned(), |cwd| cwd.join(theirs));
        let pairs = self.bases.iter().zip(&portable.bases).filter(|(theirs, _)| theirs.parent().is_some());
        let under: Vec<_> =
            pairs.filter_map(|(base, ours)| Some((ours, path.strip_prefix(&**base).ok()?))).collect();
        let nearest = under.iter().map(|(_, rest)| rest.iter().count()).min();
        let mut counterparts = BTreeSet::new();
        for (base, rest) in under {
            let ours = base.join(rest);
            counterparts.extend((Some(rest.iter().count()) == nearest || ours.is_file()).then_some(ours));
        }
        counterparts.extend((nearest.is_none() || theirs.is_absolute() && path.is_file()).then_some(path));
        counterparts.into_iter().collect()
    }

    /// Why compiling here would give other code, although every file that the shard read is the same.
    /// `ours` is what the preprocessor gives here.
    pub fn other_text(
        &self,
        portable: &PortableCompile,
        ours: &Preprocessed,
        temporary: &TemporaryTrees,
    ) -> Option<String> {
        if ours.digest != self.preprocessed {
            let read: BTreeSet<_> = self.local_paths(portable).iter().flat_map(files::resolve).collect();
            let is_new = |file: &&PathBuf| files::resolve(file).is_ok_and(|file| !read.contains(&file));
            let text = "the preprocessor gives another text here, as with __DATE__ or __has_include";
            return Some(ours.files.iter().find(is_new).cloned().map_or(text.into(), only_one_has));
        }
        if ours.script_flags != self.script_flags {
            return Some("the script that wraps the compiler gives it other flags here".into());
        }
        let cwd = portable.bases.last()?;
        let names = self.spelt.iter().zip(&ours.spelt);
        let bases =
            self.held.iter().filter_map(|&number| self.bases.get(number).zip(portable.bases.get(number)));
        let (theirs, ours) = names.chain(bases).find(|(theirs, ours)| {
            theirs.as_os_str() != ours.as_os_str() && !temporary.hold(&cwd.join(ours))
        })?;
        let (theirs, ours) = differing_parts(theirs, ours);
        Some(format!(
            "the paths differ, and the code holds one, as from __FILE__: the shard had {} for {}; build at one path \
             on every machine, or use -ffile-prefix-map",
            theirs.display(),
            ours.display()
        ))
    }
}

/// gcc looks for a precompiled header wherever it looks for a header. It uses `stat`, which is not watched, since
/// holding that call would slow every build tool down.
fn precompiled_beside(headers: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let beside = |header: PathBuf| {
        let mut path = header.into_os_string();
        path.push(".gch");
        PathBuf::from(path)
    };
    headers.map(beside).filter(|path| path.exists())
}

/// Where another file could take the place of one of the `programs` that a compile has run. A driver finds its
/// steps with `stat` too, in the directories that it has `searched` for its other files.
fn shadows_of(programs: &BTreeSet<PathBuf>, searched: &BTreeSet<PathBuf>, cwd: &Path) -> BTreeSet<PathBuf> {
    let real: Vec<_> = programs.iter().flat_map(|program| files::resolve(cwd.join(program))).collect();
    let names = || programs.iter().chain(&real).filter_map(|program| program.file_name());
    let places = searched.iter().flat_map(|dir| names().map(move |name| dir.join(name)));
    places.filter(|path| !cwd.join(path).exists()).collect()
}

fn only_one_has(file: PathBuf) -> String {
    format!("{} is on the include path of only one of the two builds", file.display())
}

/// The two paths without the end that they share, so that all files of one tree give one message.
fn differing_parts<'a>(mut one: &'a Path, mut other: &'a Path) -> (&'a Path, &'a Path) {
    while one.file_name() == other.file_name()
        && let Some(parents) = one.parent().zip(other.parent())
        && [parents.0, parents.1].iter().all(|parent| parent.file_name().is_some())
    {
        (one, other) = parents;
    }
    (one, other)
}

fn in_path(program: &Path) -> Option<PathBuf> {
    search::first_without_shims(name_of(&program), &search::path())
}

fn digest_of(path: &Path, shared: &Path) -> Result<String> {
    let facts = fs::metadata(path)?;
    ensure!(facts.is_file(), "it is not a regular file");
    let work_out = || {
        let (file, mut piece, mut pieces) = (File::open(path)?, Vec::new(), Vec::new());
        while (&file).take(PIECE).read_to_end(&mut piece)? > 0 {
            pieces.push(digest::number([&piece]).to_le_bytes());
            piece.clear();
        }
        Ok(digest::hex(pieces))
    };
    if facts.len() <= PIECE {
        return work_out();
    }
    let edition = format!("{path:?} {:?} {} {:?}", facts.modified(), facts.len(), files::changed_at(&facts));
    LARGE_FILES.once(shared, edition, work_out)
}

struct Bases<'a> {
    spelt: &'a [PathBuf],
    /// Compilers print some paths with their links resolved.
    real: Vec<Option<PathBuf>>,
}

impl<'a> Bases<'a> {
    fn new(portable: &'a PortableCompile) -> Self {
        Self {
            spelt: &portable.bases,
            real: portable.bases.iter().map(|base| files::resolve(base).ok()).collect(),
        }
    }

    /// The path under the nearest base.
    fn portable(&self, path: &Path) -> RawPath {
        let under = |path: &Path, (number, base): (usize, &PathBuf)| {
            base.parent()?;
            Some((number, path.strip_prefix(base).ok()?.to_owned()))
        };
        let depth = |(_, rest): &(usize, PathBuf)| rest.components().count();
        let as_spelt =
            || self.spelt.iter().enumerate().filter_map(|base| under(path, base)).min_by_key(depth);
        let as_resolved = || {
            let real =
                self.real.iter().enumerate().filter_map(|(number, base)| Some((number, base.as_ref()?)));
            let resolved = files::resolve(path).ok()?;
            real.filter_map(|base| under(&resolved, base)).min_by_key(depth)
        };
        let nearest = as_spelt().or_else(as_resolved);
        RawPath(
            nearest
                .map_or_else(|| path.to_owned(), |(number, rest)| Path::new(&number.to_string()).join(rest)),
        )
    }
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
