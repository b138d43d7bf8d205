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
use super::wording::shown;
use crate::compilers::{Role, is_built};
use crate::console::some;
use crate::{project, settings};

const BY_HAND: &str = "give the command as `ramjob why -- COMPILER ARGS...`";

pub struct FileLookup {
    /// The list in which the commands were found.
    pub list: PathBuf,
    /// Never empty.
    pub compiles: Vec<FoundCompile>,
    /// The file that was asked for, if the commands are those of a unity file that includes it.
    pub member: Option<PathBuf>,
    /// A precompiled header that the build would make for the file, and has not yet.
    pub unbuilt_header: Option<PathBuf>,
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
    let is_the_file = |path: PathBuf| match id {
        Some(_) => path.file_name() == file.file_name() && FileId::at(path) == id,
        None => path.ends_with(file) || path::absolute(file).is_ok_and(|file| file == path),
    };
    let makes_the_file = |listed: &ListedCommand| is_built(file) && listed.output().is_some_and(is_the_file);
    let compiles_of = |is_wanted: &dyn Fn(&ListedCommand) -> bool| {
        let found =
            commands.iter().filter(|listed| is_wanted(listed)).map(|listed| command::listed(listed, scratch));
        let (found, failures): (Vec<_>, Vec<_>) =
            found.filter_map(Result::transpose).partition(Result::is_ok);
        let found: Result<Vec<_>> = if found.is_empty() { failures } else { found }.into_iter().collect();
        found.with_context(|| format!("{} in {}", file.display(), shown(list)))
    };

    let mut compiles = compiles_of(&|listed| is_the_file(listed.source()) || makes_the_file(listed))?;
    let sources: BTreeSet<_> = compiles.iter().map(|compile| shown(&compile.source)).collect();
    ensure!(sources.len() <= 1, "{} may mean {}; give more of its path", file.display(), some(sources));
    let mut member = None;
    if compiles.is_empty() {
        let included_by = |listed: &ListedCommand| {
            let source = Some(listed.source()).filter(|source| mentions(source, file))?;
            let outline = Outline::read(&source)?;
            let mut included = outline.parts.iter().filter_map(|part| part.included());
            included.find_map(|name| match outline.beside(name) {
                Some(path) => is_the_file(path.clone()).then_some(path),
                None => path::absolute(file).ok().filter(|path| id.is_some() && path.ends_with(name)),
            })
        };
        let includers: Vec<_> =
            commands.iter().filter_map(|listed| Some((listed.source(), included_by(listed)?))).collect();
        let Some((unity, included)) = includers.first() else { return Ok(None) };
        if source::is_header(file) {
            let names: BTreeSet<_> = includers.iter().map(|(source, _)| shown(source)).collect();
            bail!(
                "{} is a header, which has no command of its own; name a source that includes it: {}",
                file.display(),
                some(names)
            );
        }
        (compiles, member) = (compiles_of(&|listed| listed.source() == *unity)?, Some(included.clone()));
    }
    let Some(first) = compiles.first() else { return Ok(None) };
    let unbuilt_header = unbuilt_header(&commands, first);
    Ok(Some(FileLookup { list: list.to_owned(), compiles, member, unbuilt_header }))
}

/// For `-include a.h`, gcc takes `a.h.gch`. If that is missing, it reads `a.h` without a word, and needs more memory.
fn unbuilt_header(commands: &[ListedCommand], compile: &FoundCompile) -> Option<PathBuf> {
    let forced = compile.call.values(Role::ForcedInclude);
    let is_for_the_compile = |output: &PathBuf| {
        output.extension().is_some_and(|suffix| suffix == "gch")
            && forced.iter().any(|header| output.with_extension("").ends_with(header))
    };
    if forced.is_empty() {
        return None;
    }
    let precompiled: Vec<_> =
        commands.iter().filter_map(ListedCommand::output).filter(is_for_the_compile).collect();
    precompiled.first().filter(|_| !precompiled.iter().any(|header| header.exists())).cloned()
}

/// Whether the start of `source` has the name of `file`. This spares parsing each source of a large project.
fn mentions(source: &Path, file: &Path) -> bool {
    const SEARCHED: u64 = 256 << 10;
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    source::is_c_like(source)
        && project::read_start(source, SEARCHED)
            .is_some_and(|text| memchr::memmem::find(&text, name).is_some())
}
