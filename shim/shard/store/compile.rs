//! A compile that may be sharded, with the two ways to its object: compiling, and the store.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::model::{Unit, digest};
use platform::files::{self, name_of};

use super::access_log::{AccessLog, FileUse};
use super::ccache::ObjectStore;
use super::inputs::ObjectInputs;
use super::key::PortableCompile;
use super::paths::TemporaryTrees;
use super::preprocessed;
use crate::compilers::{CompilerCache, CompilerCall, version_in};
use crate::context::{Session, queries};
use crate::task;

pub struct ShardCompile<'a> {
    pub session: &'a Session,
    pub call: &'a CompilerCall,
    pub source: &'a Path,
    pub project: &'a Path,
    pub unit: &'a Unit,
    pub shared: &'a Path,
    pub build_began: SystemTime,
}

/// A finished compile. `inputs` is empty if the compiler listed none.
pub struct Compiled {
    pub status: ExitStatus,
    pub(super) began: SystemTime,
    pub(super) inputs: Vec<PathBuf>,
    /// `None` if the compiler was not seen at work: nothing was watching, or a cache has answered for it.
    pub(super) used: Option<FileUse>,
}

impl ShardCompile<'_> {
    pub fn portable(&self) -> PortableCompile {
        // The unit has no version for a wrapper script, but the compiler behind one decides the object.
        let mut compiler = self.call.unit(&queries::about(self.session, &self.call.compiler)).compiler;
        let arch = std::env::consts::ARCH;
        compiler += &match self.call.host_compiler() {
            Some(host) => {
                let version = if self.call.toolchain.host().has_only_a_banner {
                    version_in(&queries::about(self.session, &host)).to_owned()
                } else {
                    queries::ask(self.session, &host, &["-dumpfullversion", "-dumpversion"])
                };
                format!(", host {}, {arch}", version.trim())
            }
            // Only the name tells gcc from g++, or a cross compiler from the native one.
            None => format!(", {arch}, as {}", name_of(&self.call.compiler)),
        };
        PortableCompile::new(self.call, self.source, self.project, &self.unit.source, compiler)
    }

    /// Compiles with a list of every header, system headers too, whatever list the build asked for.
    pub fn run(&self, is_watched: bool) -> Result<Compiled> {
        let list = tempfile::Builder::new().suffix(".d").tempfile_in(self.shared)?;
        let began = list.as_file().metadata()?.modified()?;
        let flags =
            self.call.listing_headers(list.path(), &queries::about(self.session, &self.call.compiler));
        let mut call = self.call.without(self.shared, |it| it.is_about_depfile()).with_more(flags);
        // sccache compiles in its daemon, which would pass for a part of the compile that has started it.
        let is_watched = is_watched && call.cache() != Some(CompilerCache::Sccache);
        let log = is_watched.then(|| AccessLog::attach(self.shared, &mut call)).transpose()?;
        let status = task::run(self.session, &call)?;
        let used = log.and_then(|log| log.read(self.call));
        let listed = self.call.listed_headers(&fs::read(list.path()).unwrap_or_default());
        let mut seen = HashSet::new();
        let mut inputs: Vec<_> = listed.first().map(|_| self.source.to_owned()).into_iter().collect();
        inputs.extend(listed.iter().map(|input| self.call.absolute(input)));
        inputs.retain(|input| {
            input.extension().is_none_or(|extension| extension != "gch") && seen.insert(input.clone())
        });
        if status.success() {
            self.write_depfile(&inputs)?;
        }
        Ok(Compiled { status, began, inputs, used })
    }

    /// Files the object in the store. Returns the name that it is filed under, or else
    /// why this object cannot be handed over.
    pub fn hand_over(
        &self,
        portable: &PortableCompile,
        compiled: &Compiled,
        store: &ObjectStore<'_>,
    ) -> Result<Result<String, String>> {
        if compiled.inputs.is_empty() {
            return Ok(Err("its compiler does not list its headers with -MD".into()));
        }
        if let Some(file) = compiled.used.as_ref().and_then(|used| used.other_outputs.first()) {
            return Ok(Err(format!("its compile also writes {}", name_of(file))));
        }
        if let Some(obstacle) = portable.obstacle(compiled.used.is_some()) {
            return Ok(Err(obstacle));
        }
        let Some(preprocessed) = preprocessed::of(self)? else {
            return Ok(Err("its compiler cannot preprocess it with -E".into()));
        };
        if compiled.used.is_none() && preprocessed.has_assembler_input {
            return Ok(Err(
                "it uses .incbin or .include, and ramjob could not see which file that reads".into()
            ));
        }
        let note = match ObjectInputs::take(self, portable, compiled, preprocessed) {
            Ok(object_inputs) => serde_json::to_vec(&object_inputs)?,
            Err(obstacle) => return Ok(Err(format!("{obstacle:#}"))),
        };
        let parcel = digest::hex([&serde_json::to_vec(&portable.key)?, &note]);
        store.put(&parcel, &self.call.product(), &note)?;
        Ok(Ok(parcel))
    }

    /// Puts the object filed as `parcel` in place if it is what compiling here would give. Otherwise it says why not.
    pub fn take_over(
        &self,
        portable: &PortableCompile,
        parcel: &str,
        store: &ObjectStore<'_>,
        temporary: &TemporaryTrees,
    ) -> Result<Result<(), String>> {
        let found =
            store.get(parcel)?.and_then(|found| Some((serde_json::from_slice(&found.note).ok()?, found)));
        let Some((object_inputs, found)): Option<(ObjectInputs, _)> = found else {
            return Ok(Err("the storage no longer holds the object".into()));
        };
        if let Some(cause) = object_inputs.changed_file(self, portable) {
            return Ok(Err(cause));
        }
        let Some(ours) = preprocessed::of(self)? else {
            return Ok(Err("it cannot be preprocessed here".into()));
        };
        if let Some(cause) = object_inputs.other_text(portable, &ours, temporary) {
            return Ok(Err(cause));
        }
        // Half an object must never be taken for a whole one.
        let output = &self.call.product();
        let deliver = files::replace(output, |draft| fs::copy(found.object(), draft).map(drop));
        deliver.with_context(|| format!("cannot write {}", output.display()))?;
        self.write_depfile(&object_inputs.local_paths(portable))?;
        Ok(Ok(()))
    }

    /// Writes the dependency file that the build asked for, if it did.
    pub fn write_depfile(&self, inputs: &[PathBuf]) -> Result<()> {
        let Some(wanted) = self.call.depfile() else { return Ok(()) };
        // A build tool knows its generated headers by the names that it gave, which are relative if its source's is.
        let is_relative = !self.call.expanded.iter().any(|arg| arg == self.source.as_os_str());
        let spelt = |input: &Path| {
            input.strip_prefix(&self.call.cwd).ok().filter(|_| is_relative).unwrap_or(input).to_owned()
        };
        let inputs: Vec<_> = inputs.iter().map(|input| spelt(input)).collect();
        wanted.write(&inputs).with_context(|| format!("cannot write {}", wanted.path.display()))
    }
}
