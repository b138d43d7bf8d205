//! Writing placeholders.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::model::{RawPath, digest};
use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;
use platform::text::OsStrExt;
use serde::{Deserialize, Serialize};

use super::journal::{self, Journal};
use super::kind::PlaceholderKind;
use super::{mark, template, windows};
use crate::compilers::CompilerCall;
use crate::shard::shared::{ShardFact, ShardNote, SharedDir};
use crate::shard::text;

/// The call that a placeholder has answered, from which the real file can be built on demand.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub kind: PlaceholderKind,
    /// Whether the call is a link. A partial link makes an object, so `kind` does not tell.
    pub is_link: bool,
    pub compiler: RawPath,
    pub args: Vec<RawPath>,
    pub cwd: RawPath,
}

/// The placeholders of one shard's run.
pub struct Placeholders<'a> {
    shared: &'a SharedDir,
    mark: String,
    /// The journal in which each output's earlier content is saved. `None` where the watcher does that.
    journal: Option<Journal>,
}

impl<'a> Placeholders<'a> {
    pub fn new(shared: &'a SharedDir, run: &str, journal: Option<Journal>) -> Self {
        Self { shared, mark: mark::of_run(run), journal }
    }

    pub fn mark(&self) -> &str {
        &self.mark
    }

    /// When the run's first placeholder was written. `None` if there is none yet.
    pub fn first_written(&self) -> Option<SystemTime> {
        fs::metadata(self.shared.file_of(ShardFact::FirstPlaceholder)).and_then(|fact| fact.modified()).ok()
    }

    /// Marks `output` to be removed or put back when the shard ends. Call this before writing a placeholder, or one
    /// of the shard's own objects.
    pub fn note_output(&self, output: &Path) -> Result<()> {
        if let Some(journal) = &self.journal {
            journal.note(&journal::name_for(output))?;
        }
        self.shared.note(ShardNote::Output(RawPath(output.to_owned())))
    }

    /// Writes a placeholder in place of the output of `call`.
    pub fn write(&self, call: &CompilerCall, kind: PlaceholderKind, is_link: bool) -> Result<()> {
        let output = &call.product();
        let words = [output.as_os_str()].into_iter().chain(call.expanded.iter().map(OsString::as_os_str));
        let id = digest::hex(words.map(OsStrExt::as_bytes));
        let recipe = Recipe {
            kind,
            is_link,
            compiler: RawPath(call.compiler.clone()),
            args: call.expanded.iter().map(|arg| RawPath(arg.into())).collect(),
            cwd: RawPath(call.cwd.clone()),
        };
        self.shared.put(ShardFact::Recipe(&id), &recipe)?;
        self.shared.once(ShardFact::FirstPlaceholder, || Ok(()))?;
        let marked_id = format!("{}{id}", self.mark);
        if kind == PlaceholderKind::Library && call.toolchain.is_for_windows {
            self.create(&windows::import_library(call), &windows::object(&marked_id), false)?;
        }
        let from_template = || template::instantiate(self.shared, &self.mark, call, kind, &id);
        let content = match kind {
            PlaceholderKind::DanglingLink => {
                self.make_room(output)?;
                return Ok(files::symlink(dangling_target(call, &marked_id), output)?);
            }
            PlaceholderKind::Program if HAS_COMMAND_STRINGS => {
                windows::program(&self.mark, &id, self.shared)?
            }
            _ if windows::suits(call) => windows::object(&marked_id),
            // A binary is preferred, since `strip` refuses a script. But macOS refuses to run a patched program,
            // and some targets have no C library to link the template with.
            PlaceholderKind::Program => match from_template() {
                Ok(program) if program.starts_with(&object::elf::ELFMAG) => program,
                Ok(_) => self.script(&id)?,
                Err(error) => {
                    log::debug!("the placeholder of {} is a script: {error:#}", output.display());
                    self.script(&id)?
                }
            },
            PlaceholderKind::Library | PlaceholderKind::Object => from_template()?,
        };
        self.create(output, &content, kind != PlaceholderKind::Object)
    }

    /// The id of the first of this run's placeholders that `bytes` contain.
    pub fn id_in(&self, bytes: &[u8]) -> Option<String> {
        text::after(bytes, &self.mark).find_map(|rest| rest.get(..mark::BLANK_ID.len())).map(Into::into)
    }

    fn make_room(&self, output: &Path) -> Result<()> {
        self.note_output(output)?;
        journal::remove(output).with_context(|| format!("cannot write {}", output.display()))
    }

    fn create(&self, output: &Path, content: &[u8], is_executable: bool) -> Result<()> {
        self.make_room(output)?;
        let create = || {
            let mut file = files::create_new(output, is_executable)?;
            file.write_all(content)?;
            file.set_modified(mark::date())
        };
        create().with_context(|| format!("cannot write {}", output.display()))
    }

    /// A program's placeholder in the form of a shell script.
    fn script(&self, id: &str) -> Result<Vec<u8>> {
        let ramjob = files::own_program()?;
        let words = [
            ramjob.as_os_str().as_bytes(),
            b"shard",
            b"revive",
            self.shared.as_os_str().as_bytes(),
            id.as_bytes(),
        ];
        let start = format!("#!/bin/sh\n# {}{id}\nexec ", self.mark);
        Ok([start.as_bytes(), &shlex::bytes::try_join(words)?, b" -- \"$@\"\n"].concat())
    }
}

/// Where a dangling link points: to a file called `name` beside the objects of `link`. If the shard is killed, the
/// next build's linker writes through the leftover link. It can write beside the objects, and nothing there is packed.
fn dangling_target(link: &CompilerCall, name: &str) -> PathBuf {
    let object = link.expanded.iter().find(|arg| arg.as_bytes().ends_with(b".o"));
    object.map_or_else(|| link.cwd.join(name), |object| link.absolute(object).with_file_name(name))
}
