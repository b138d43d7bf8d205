//! A compile that may be sharded, with the two ways to its object: compiling, and the store.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::model::{Unit, digest};
use platform::files::{self, name_of};

use super::ccache::ObjectStore;
use super::inputs::ObjectInputs;
use super::key::PortableCompile;
use super::preprocessed;
use crate::context::{Session, queries};
use crate::exec;
use crate::toolchain::{CompilerCall, version_in};

pub struct ShardCompile<'a> {
    pub session: &'a Session,
    pub call: &'a CompilerCall,
    pub source: &'a Path,
    pub project: &'a Path,
    pub unit: &'a Unit,
    pub shared: &'a Path,
}

/// A finished compile. `inputs` is empty if the compiler listed none.
pub struct Compiled {
    pub status: ExitStatus,
    began: SystemTime,
    inputs: Vec<PathBuf>,
}

impl ShardCompile<'_> {
    pub fn portable(&self) -> PortableCompile {
        let mut compiler = self.unit.compiler.clone();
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
    pub fn run(&self) -> Result<Compiled> {
        let list = tempfile::Builder::new().suffix(".d").tempfile_in(self.shared)?;
        let began = list.as_file().metadata()?.modified()?;
        let flags =
            self.call.listing_headers(list.path(), &queries::about(self.session, &self.call.compiler));
        let status = exec::run(
            self.session,
            &self.call.without(self.shared, |it| it.is_about_depfile()).with_more(flags),
        )?;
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
        Ok(Compiled { status, began, inputs })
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
        let Some(preprocessed) = preprocessed::of(self)? else {
            return Ok(Err("its compiler cannot preprocess it with -E".into()));
        };
        let note = match ObjectInputs::take(portable, &compiled.inputs, compiled.began, preprocessed.digest) {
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
    ) -> Result<Result<(), String>> {
        let found =
            store.get(parcel)?.and_then(|found| Some((serde_json::from_slice(&found.note).ok()?, found)));
        let Some((object_inputs, found)): Option<(ObjectInputs, _)> = found else {
            return Ok(Err("the storage no longer holds the object".into()));
        };
        if let Some(file) = object_inputs.changed_file(portable) {
            return Ok(Err(format!("{} is not as the shard had it", file.display())));
        }
        if let Some(cause) = self.other_headers(portable, &object_inputs)? {
            return Ok(Err(cause));
        }
        // Half an object must never be taken for a whole one.
        let output = &self.call.product();
        let deliver = files::replace(output, |draft| fs::copy(found.object(), draft).map(drop));
        deliver.with_context(|| format!("cannot write {}", output.display()))?;
        self.write_depfile(&object_inputs.local_paths(portable))?;
        Ok(Ok(()))
    }

    /// Why compiling here would not read what the shard read, although every file that it read is the same.
    fn other_headers(
        &self,
        portable: &PortableCompile,
        object_inputs: &ObjectInputs,
    ) -> Result<Option<String>> {
        let only_one_has = |file: PathBuf| {
            format!("{} is on the include path of only one of the two builds", file.display())
        };
        let Some(theirs) = &object_inputs.preprocessed else {
            return Ok(object_inputs.changed_rival(portable).map(only_one_has));
        };
        let Some(ours) = preprocessed::of(self)? else {
            return Ok(Some("it cannot be preprocessed here".into()));
        };
        if ours.digest == *theirs {
            return Ok(None);
        }
        let read: HashSet<_> = object_inputs.local_paths(portable).iter().flat_map(files::resolve).collect();
        let is_new = |file: &PathBuf| files::resolve(file).is_ok_and(|file| !read.contains(&file));
        let named = ours.files.into_iter().find(is_new).or_else(|| object_inputs.changed_rival(portable));
        Ok(Some(named.map_or(
            "the preprocessor gives another text here, as with __DATE__ or __has_include".into(),
            only_one_has,
        )))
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
