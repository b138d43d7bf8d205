//! Finding the commands that compile a file.

mod command;
mod database;

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use platform::files::FileId;

pub use self::command::{FoundCompile, typed};
use self::database::{COMPILE_COMMANDS, ListedCommand, MANIFEST};
use super::source::{self, Outline};
use crate::compilers::is_built;
use crate::console::some;
use crate::{project, settings, shell};

const BY_HAND: &str = "give the command as `ramjob why -- COMPILER ARGS...`";

pub struct FileLookup {
    /// The list in which the commands were found.
    pub list: PathBuf,
    /// Never empty.
    pub compiles: Vec<FoundCompile>,
    /// The file that was asked for, if the commands are those of a unity file that includes it.
    pub member: Option<PathBuf>,
}

/// `file` is a path, or the end of one, as ramjob's reports name a source.
pub fn find(file: &Path, build_dir: Option<&Path>, scratch: &Path) -> Result<FileLookup> {
    let (lists, mut failure) = (lists_for(file, build_dir)?, None);
    for list in &lists {
        match find_in(list, file, scratch) {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let (name, lists) = (file.display(), some(lists.iter().map(|list| shown(list))));
    Err(failure.unwrap_or_else(|| match file.exists() {
        _ if source::is_header(file) => {
            anyhow!("{name} is a header, which has no command of its own; name a source that includes it")
        }
        true => anyhow!("no command in {lists} compiles {name}; name another build with -p, or {BY_HAND}"),
        false => anyhow!("{name} does not exist here, and is no source in {lists}"),
    }))
}

/// A path as the user would type it.
pub fn shown(path: &Path) -> String {
    path.strip_prefix(settings::working_dir()).unwrap_or(path).display().to_string()
}

/// [`shown`] for a path as a compiler that runs in `cwd` has spelt it.
pub fn shown_from(cwd: &Path, path: &str) -> String {
    shown(&platform::files::resolve(cwd.join(path)).unwrap_or_else(|_| path.into()))
}

fn lists_for(file: &Path, build_dir: Option<&Path>) -> Result<Vec<PathBuf>> {
    let advice = format!("configure CMake with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, or {BY_HAND}");
    if let Some(given) = build_dir {
        let dir = path::absolute(given).ok().filter(|dir| dir.exists());
        let dir = dir.with_context(|| format!("-p: {} does not exist", given.display()))?;
        let lists = if dir.is_dir() { database::lists_in(&dir) } else { vec![dir] };
        ensure!(
            !lists.is_empty(),
            "-p: {} has no {COMPILE_COMMANDS} or {MANIFEST}; {advice}",
            given.display()
        );
        return Ok(lists);
    }
    let cwd = settings::working_dir();
    let source = platform::files::resolve(file).unwrap_or_else(|_| cwd.join(file));
    let root = project::root_of(&source, &cwd).unwrap_or(&cwd);
    let dirs = [&*cwd].into_iter().chain(source.ancestors().skip(1).take_while(|dir| dir.starts_with(root)));
    let mut seen = BTreeSet::new();
    let lists: Vec<_> = dirs.flat_map(database::lists_in).filter(|list| seen.insert(list.clone())).collect();
    ensure!(
        !lists.is_empty(),
        "no {COMPILE_COMMANDS} or {MANIFEST} was found for {}; name the build's directory with -p, {advice}",
        file.display()
    );
    Ok(lists)
}

fn find_in(list: &Path, file: &Path, scratch: &Path) -> Result<Option<FileLookup>> {
    let (commands, id) = (database::read(list)?, FileId::at(file));
    let source_of = |listed: &ListedCommand| listed.entry.directory.join(&listed.entry.file);
    let is_the_file = |path: PathBuf| match id {
        Some(_) => path.file_name() == file.file_name() && FileId::at(path) == id,
        None => path.ends_with(file) || path::absolute(file).is_ok_and(|file| file == path),
    };
    let makes_the_file = |listed: &ListedCommand| {
        let named = || {
            let words =
                listed.entry.arguments.clone().or_else(|| shell::split(listed.entry.command.as_ref()?))?;
            words.into_iter().skip_while(|word| word != "-o").nth(1).map(PathBuf::from)
        };
        let output = || listed.entry.output.clone().or_else(named);
        is_built(file) && output().is_some_and(|output| is_the_file(listed.entry.directory.join(output)))
    };
    let compiles_of = |is_wanted: &dyn Fn(&ListedCommand) -> bool| {
        let found =
            commands.iter().filter(|listed| is_wanted(listed)).map(|listed| command::listed(listed, scratch));
        let (found, failures): (Vec<_>, Vec<_>) =
            found.filter_map(Result::transpose).partition(Result::is_ok);
        let found: Result<Vec<_>> = if found.is_empty() { failures } else { found }.into_iter().collect();
        found.with_context(|| format!("{} in {}", file.display(), shown(list)))
    };

    let mut compiles = compiles_of(&|listed| is_the_file(source_of(listed)) || makes_the_file(listed))?;
    let sources: BTreeSet<_> = compiles.iter().map(|compile| shown(&compile.source)).collect();
    ensure!(sources.len() <= 1, "{} may mean {}; give more of its path", file.display(), some(sources));
    let mut member = None;
    if compiles.is_empty() {
        let included_by = |listed: &ListedCommand| {
            let source = Some(source_of(listed)).filter(|source| mentions(source, file))?;
            let outline = Outline::read(&source)?;
            let mut included = outline.parts.iter().filter_map(|part| part.included());
            included.find_map(|name| match outline.beside(name) {
                Some(path) => is_the_file(path.clone()).then_some(path),
                None => path::absolute(file).ok().filter(|path| id.is_some() && path.ends_with(name)),
            })
        };
        let includers: Vec<_> =
            commands.iter().filter_map(|listed| Some((source_of(listed), included_by(listed)?))).collect();
        let Some((unity, included)) = includers.first() else { return Ok(None) };
        if source::is_header(file) {
            let names: BTreeSet<_> = includers.iter().map(|(source, _)| shown(source)).collect();
            bail!(
                "{} is a header, which has no command of its own; name a source that includes it: {}",
                file.display(),
                some(names)
            );
        }
        (compiles, member) = (compiles_of(&|listed| source_of(listed) == *unity)?, Some(included.clone()));
    }
    Ok((!compiles.is_empty()).then(|| FileLookup { list: list.to_owned(), compiles, member }))
}

/// Whether the start of `source` has the name of `file`. This spares parsing each source of a large project.
fn mentions(source: &Path, file: &Path) -> bool {
    const SEARCHED: u64 = 256 << 10;
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    source::is_c_like(source)
        && project::read_start(source, SEARCHED)
            .is_some_and(|text| memchr::memmem::find(&text, name).is_some())
}
