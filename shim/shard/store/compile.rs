//! A compile that may be sharded, and running it so that all of its inputs are known.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::model::Unit;
use platform::files::name_of;

use super::access_log::{AccessLog, FileUse};
use super::key::PortableCompile;
use crate::compilers::{CompilerCache, CompilerCall, version_in};
use crate::context::{Session, queries};
use crate::shard::shared::SharedDir;
use crate::task;

/// A call that makes one object from one source, in a shard or an assembly.
pub struct ShardCompile<'a> {
    pub session: &'a Session,
    pub call: &'a CompilerCall,
    /// The source's absolute path.
    pub source: &'a Path,
    /// The top directory of the source's project.
    pub project: &'a Path,
    pub unit: &'a Unit,
    pub shared: &'a SharedDir,
    pub build_began: SystemTime,
}

/// A compile that has ended.
pub struct Compiled {
    pub status: ExitStatus,
    /// When the compile began, by the clock that dates files.
    pub(super) began: SystemTime,
    /// The source and its headers, as the compiler lists them. Empty if the compiler has listed nothing.
    pub(super) inputs: Vec<PathBuf>,
    /// The files that the watcher saw the compile use. `None` if the compile was not watched, or if a compiler
    /// cache has answered it.
    pub(super) used: Option<FileUse>,
}

impl ShardCompile<'_> {
    /// The compile, described without this machine's paths.
    pub fn portable(&self) -> PortableCompile {
        // `self.unit` has no version where the compiler is a wrapper script. The key needs the version of the
        // compiler behind the script, so the script is asked here.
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

    /// Runs the compile, and has the compiler list every header, system headers too, whichever list the build asked
    /// for. If the build `is_watched`, the compile's file accesses are logged as well.
    pub fn run(&self, is_watched: bool) -> Result<Compiled> {
        let list = tempfile::Builder::new().suffix(".d").tempfile_in(self.shared)?;
        let began = list.as_file().metadata()?.modified()?;
        let flags =
            self.call.listing_headers(list.path(), &queries::about(self.session, &self.call.compiler));
        let mut call = self.call.without(self.shared, |option| option.is_about_depfile()).with_more(flags);
        // sccache compiles in its daemon, whose accesses would all be charged to the compile that started the
        // daemon.
        let is_watched = is_watched && call.cache() != Some(CompilerCache::Sccache);
        let log = is_watched.then(|| AccessLog::attach(self.shared, &mut call)).transpose()?;
        let status = task::run(self.session, &call)?;
        let used = log.map(|log| log.read(self.call)).transpose().unwrap_or_else(|reason| {
            log::debug!("{}: only its listed headers count as inputs, since {reason}", self.unit.source);
            None
        });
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

    /// Writes a dependency file that lists `inputs`, if the build has asked for one.
    pub fn write_depfile(&self, inputs: &[PathBuf]) -> Result<()> {
        let Some(wanted) = self.call.depfile() else { return Ok(()) };
        // A build tool knows its generated headers only by the names that it gave them. Those names are taken to be
        // relative if the source's name is.
        let is_relative = !self.call.expanded.iter().any(|arg| arg == self.source.as_os_str());
        let as_the_build_names = |input: &Path| {
            input.strip_prefix(&self.call.cwd).ok().filter(|_| is_relative).unwrap_or(input).to_owned()
        };
        let inputs: Vec<_> = inputs.iter().map(|input| as_the_build_names(input)).collect();
        wanted.write(&inputs).with_context(|| format!("cannot write {}", wanted.path.display()))
    }
}
