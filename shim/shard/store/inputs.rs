//! The record of all that went into an object, in a form that lets another machine check its own copies.
//!
//! A *base* is a directory that the compile names or works in: see `key.rs`.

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
use super::reasons::ReuseMismatch;
use crate::context::search;
use crate::shard::shared::{ShardFact, SharedDir};

/// Files are read in pieces of this size. The digest of a longer file, such as a compiler's own program, is worked
/// out only once in a build.
const PIECE: u64 = 1 << 20;

/// It is stored as JSON with each object, so a change to its meaning needs a new `manifest::PROOF`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectInputs {
    /// The source and its headers, in the compiler's order, each with its digest. The first component of a relative
    /// path is an index into `bases`.
    headers: Vec<(RawPath, String)>,
    /// The digests of the compiler and of its host compiler.
    drivers: Vec<String>,
    /// The shard's `PortableCompile::bases`. All paths in the fields below are the shard's own too.
    bases: Vec<RawPath>,
    /// The other files that the compile has read or run: the assembler's includes, files of flags, plug-ins, and
    /// the compiler's own programs and libraries. Empty if the compile was not watched.
    others: Vec<OtherInput>,
    /// The paths at which the compile has looked for a file, and found none.
    absent: Vec<RawPath>,
    /// The file names of the precompiled headers that lay where the compile looked for headers.
    #[serde(default)]
    precompiled: BTreeSet<String>,
    /// The digest of the preprocessor's result, which also depends on the date and on built-in macros.
    preprocessed: String,
    /// See [`Preprocessed::script_flags`].
    script_flags: String,
    /// See [`Preprocessed::embedded_names`].
    #[serde(rename = "spelt")]
    embedded_names: Vec<RawPath>,
    /// The index of each base whose path is in the object's data.
    #[serde(rename = "held")]
    embedded_bases: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherInput {
    path: RawPath,
    digest: String,
    /// Whether the input is the program that PATH gives for its name. The assembly then looks in its own PATH.
    is_from_path: bool,
}

impl ObjectInputs {
    /// Records the inputs of a compile that has just ended. It fails if an input cannot be read, or has changed
    /// since the compile began.
    pub fn record(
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
        let unwatched = FileUse::default();
        let FileUse { read, programs, absent, searched, .. } = compiled.used.as_ref().unwrap_or(&unwatched);

        let drivers = key::drivers(compile.call);
        let known: BTreeSet<_> = compiled.inputs.iter().chain(&drivers).flat_map(files::resolve).collect();
        // gcc's precompiled headers differ from one run to the next. So one that this build has made counts by the
        // headers behind it, which the compiler lists. An older one may no longer match those headers, and counts
        // by its own content.
        let is_precompiled_here = |path: &Path| {
            let is_older = |metadata: fs::Metadata| {
                metadata.is_file() && files::changed_at(&metadata) < compile.build_began
            };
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
        // PATH differs between machines, so a program's absence from one of its directories means nothing.
        let path_dirs = search::dirs();
        let is_in_path =
            |path: &Path| path.parent().is_some_and(|dir| path_dirs.iter().any(|entry| entry == dir));
        let tried = compiled.inputs.iter().cloned().chain(absent.iter().map(|path| cwd.join(path)));
        let precompiled = precompiled_beside(tried).map(|path| name_of(&path).to_owned()).collect();
        let shadows = shadows_of(programs, searched, cwd);
        let absent = absent.union(&shadows).filter(|path| !is_in_path(path)).filter(is_other);
        let object = fs::read(compile.call.product())?;
        let mut embedded_bases = paths::bases_in_data(&object, &portable.bases);
        if preprocessed.asks_for_its_path && paths::is_for_lto(&object) {
            embedded_bases.extend(paths::bases_above(
                &preprocessed.full_names, &portable.bases, &compile.call.expanded,
            ));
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
            embedded_names: preprocessed.embedded_names.into_iter().map(RawPath).collect(),
            embedded_bases,
            bases: portable.bases.iter().cloned().map(RawPath).collect(),
        })
    }

    /// Where this machine has the source and its headers.
    pub fn local_paths(&self, portable: &PortableCompile) -> Vec<PathBuf> {
        self.headers.iter().map(|(path, _)| local(path, portable)).collect()
    }

    /// Checks that every file that the shard read is the same here, and that every file that it missed is absent.
    pub fn compare_files(
        &self,
        compile: &ShardCompile<'_>,
        portable: &PortableCompile,
    ) -> Result<(), ReuseMismatch> {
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
        if let Some((path, _)) = changed {
            return Err(ReuseMismatch::ChangedFile(path));
        }
        let absent: Vec<_> = self.absent.iter().flat_map(|path| self.counterparts(path, portable)).collect();
        let tried = self.local_paths(portable).into_iter().chain(absent.iter().cloned());
        let new_precompiled =
            precompiled_beside(tried).find(|path| !self.precompiled.contains(name_of(path)));
        // Two bases may be one directory here and two on the shard. A header that the shard read under one base is
        // then present under the other too, which is harmless as long as the preprocessor's result is the same.
        let read = self.resolved_local_paths(portable);
        let is_new =
            |path: &PathBuf| path.is_file() && !files::resolve(path).is_ok_and(|file| read.contains(&file));
        match new_precompiled.or_else(|| absent.into_iter().find(is_new)) {
            Some(path) => Err(ReuseMismatch::NewFile(path)),
            None => Ok(()),
        }
    }

    fn resolved_local_paths(&self, portable: &PortableCompile) -> BTreeSet<PathBuf> {
        self.local_paths(portable).iter().flat_map(files::resolve).collect()
    }

    /// The paths on this machine that may correspond to `theirs`, a path on the shard.
    ///
    /// Nothing tells from which base the compiler formed the path. So the result has the path under each of the
    /// nearest bases, and under any other base where such a file exists. It also has the path itself, if a source
    /// may have written it out in full.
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

    /// Checks that compiling here would give the same code, once [`Self::compare_files`] has passed. `ours` is what
    /// the preprocessor gives here.
    pub fn compare_preprocessed(
        &self,
        portable: &PortableCompile,
        ours: &Preprocessed,
        temporary: &TemporaryTrees,
    ) -> Result<(), ReuseMismatch> {
        if ours.digest != self.preprocessed {
            let read = self.resolved_local_paths(portable);
            let is_new = |file: &&PathBuf| files::resolve(file).is_ok_and(|file| !read.contains(&file));
            let new_file = ours.files.iter().find(is_new).cloned();
            return Err(new_file.map_or(ReuseMismatch::PreprocessedText, ReuseMismatch::NewFile));
        }
        if ours.script_flags != self.script_flags {
            return Err(ReuseMismatch::WrapperFlags);
        }
        let Some(cwd) = portable.bases.last() else { return Ok(()) };
        let names = self.embedded_names.iter().zip(&ours.embedded_names);
        let bases = self
            .embedded_bases
            .iter()
            .filter_map(|&number| self.bases.get(number).zip(portable.bases.get(number)));
        for (theirs, ours) in names.chain(bases) {
            if theirs.as_os_str() != ours.as_os_str() && !temporary.contain(&cwd.join(ours)) {
                let (theirs, ours) = differing_parts(theirs, ours);
                return Err(ReuseMismatch::EmbeddedPath { theirs: theirs.into(), ours: ours.into() });
            }
        }
        Ok(())
    }
}

/// The precompiled headers that exist beside the `headers`. gcc looks for one wherever it looks for a header, but
/// it does so with `stat`. That call is not watched, since intercepting it would slow every build tool down.
fn precompiled_beside(headers: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let beside = |header: PathBuf| {
        let mut path = header.into_os_string();
        path.push(".gch");
        PathBuf::from(path)
    };
    headers.map(beside).filter(|path| path.exists())
}

/// The paths at which a new file could take the place of one of the `programs` that a compile has run. A compiler
/// driver finds its steps with the unwatched `stat`, in the same directories that it has `searched` for its other
/// files.
fn shadows_of(programs: &BTreeSet<PathBuf>, searched: &BTreeSet<PathBuf>, cwd: &Path) -> BTreeSet<PathBuf> {
    let real: Vec<_> = programs.iter().flat_map(|program| files::resolve(cwd.join(program))).collect();
    let names = || programs.iter().chain(&real).filter_map(|program| program.file_name());
    let places = searched.iter().flat_map(|dir| names().map(move |name| dir.join(name)));
    places.filter(|path| !cwd.join(path).exists()).collect()
}

/// The two paths without their common ending, so that all the files of one tree give the same message.
fn differing_parts<'a>(mut one: &'a Path, mut other: &'a Path) -> (&'a Path, &'a Path) {
    while one.file_name() == other.file_name()
        && let Some(parents) = one.parent().zip(other.parent())
        && [parents.0, parents.1].iter().all(|parent| parent.file_name().is_some())
    {
        (one, other) = parents;
    }
    (one, other)
}

/// The program of the same name that PATH gives on this machine.
fn in_path(program: &Path) -> Option<PathBuf> {
    search::first_without_shims(name_of(&program), &search::path())
}

fn digest_of(path: &Path, shared: &SharedDir) -> Result<String> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let work_out = || {
        let (file, mut piece, mut pieces) = (File::open(path)?, Vec::new(), Vec::new());
        while (&file).take(PIECE).read_to_end(&mut piece)? > 0 {
            pieces.push(digest::number([&piece]).to_le_bytes());
            piece.clear();
        }
        Ok(digest::hex(pieces))
    };
    if metadata.len() <= PIECE {
        return work_out();
    }
    let edition =
        format!("{path:?} {:?} {} {:?}", metadata.modified(), metadata.len(), files::changed_at(&metadata));
    shared.once(ShardFact::Digest(&edition), work_out)
}

/// A compile's bases, as the call names them and with symbolic links resolved.
struct Bases<'a> {
    spelt: &'a [PathBuf],
    /// Compilers print some paths with their links resolved. `None` for a base that does not exist.
    real: Vec<Option<PathBuf>>,
}

impl<'a> Bases<'a> {
    fn new(portable: &'a PortableCompile) -> Self {
        Self {
            spelt: &portable.bases,
            real: portable.bases.iter().map(|base| files::resolve(base).ok()).collect(),
        }
    }

    /// `path` as the index of the nearest base above it, and the rest. A path under no base stays as it is.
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

/// The reverse of [`Bases::portable`], with this machine's bases.
fn local(stored: &Path, portable: &PortableCompile) -> PathBuf {
    let mut parts = stored.components();
    let number = parts.next().and_then(|first| match first {
        Component::Normal(number) => number.to_str()?.parse::<usize>().ok(),
        _ => None,
    });
    let base = number.and_then(|number| portable.bases.get(number));
    base.map_or_else(|| stored.to_owned(), |base| base.join(parts.as_path()))
}
