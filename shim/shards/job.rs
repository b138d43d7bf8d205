//! A compile that may be sharded, with the two ways to its object: compiling, and the store.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::digest;
use jobserver_broker::unit::Unit;

use super::call::{self, Call};
use super::ccache::Store;
use super::inventory::Inventory;
use super::ledger::{Ledger, Shelf};
use super::request::Request;
use super::{depfile, preprocessed};
use crate::invocation::Invocation;

pub struct Job<'a> {
    pub invocation: &'a Invocation,
    /// Runs a compiler in the ordinary way, and gives its exit status.
    pub proceed: &'a dyn Fn(&Invocation) -> Result<ExitStatus>,
    pub call: &'a Call,
    pub source: &'a Path,
    pub project: &'a Path,
    pub unit: &'a Unit,
    pub ledger: &'a Ledger,
}

/// A finished compile. `inputs` is empty if the compiler listed none.
pub struct Compiled {
    pub status: ExitStatus,
    began: SystemTime,
    inputs: Vec<PathBuf>,
}

impl Job<'_> {
    pub fn request(&self) -> Result<Request> {
        let mut compiler = self.unit.compiler.clone();
        if self.call.is_nvcc {
            let host = self.call.host_compiler();
            compiler +=
                &format!(", host {}", self.ledger.once(Shelf::Version, &host, || Ok(version(&host)))?);
        }
        compiler += &format!(", {}", std::env::consts::ARCH);
        // Only the name tells gcc from g++, or a cross compiler from the native one.
        let driver = self.call.compiler.file_name().unwrap_or_default().to_string_lossy();
        if !self.call.is_nvcc {
            compiler += &format!(", as {driver}");
        }
        Ok(Request::new(self.call, self.source, self.project, &self.unit.source, compiler))
    }

    /// Compiles with a list of every header, system headers too, whatever list the build asked for.
    pub fn compile(&self) -> Result<Compiled> {
        let list = tempfile::Builder::new().suffix(".d").tempfile_in(self.ledger.path())?;
        let began = list.as_file().metadata()?.modified()?;
        let mut args = vec!["-MD".into(), "-MF".into(), list.path().as_os_str().to_owned()];
        if self.unit.compiler.starts_with("gcc") {
            args.push("-fpch-deps".into());
        }
        let status = (self.proceed)(
            &self.invocation.without(self.ledger.path(), call::is_about_depfile).with_more(args),
        )?;
        let listed = depfile::inputs(&fs::read(list.path()).unwrap_or_default());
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

    /// Gives the parcel's name, or else why this object cannot be handed over.
    pub fn hand_over(
        &self,
        request: &Request,
        compiled: &Compiled,
        store: &Store<'_>,
    ) -> Result<Result<String, String>> {
        if compiled.inputs.is_empty() {
            return Ok(Err("its compiler does not list its headers with -MD".into()));
        }
        let Some(preprocessed) = preprocessed::of(self)? else {
            return Ok(Err("its compiler cannot preprocess it with -E".into()));
        };
        let note = match Inventory::take(request, &compiled.inputs, compiled.began, preprocessed.digest) {
            Ok(inventory) => serde_json::to_vec(&inventory)?,
            Err(obstacle) => return Ok(Err(format!("{obstacle:#}"))),
        };
        let parcel = digest::hex([&serde_json::to_vec(&request.key)?, &note]);
        store.put(&parcel, &self.call.output, &note)?;
        Ok(Ok(parcel))
    }

    /// Puts a parcel's object in place if it is what compiling here would give. Otherwise it says why not.
    pub fn take_over(
        &self,
        request: &Request,
        parcel: &str,
        store: &Store<'_>,
    ) -> Result<Result<(), String>> {
        let found =
            store.get(parcel)?.and_then(|found| Some((serde_json::from_slice(&found.note).ok()?, found)));
        let Some((inventory, found)): Option<(Inventory, _)> = found else {
            return Ok(Err("the storage no longer holds the object".into()));
        };
        if let Some(file) = inventory.changed_file(request) {
            return Ok(Err(format!("{} is not as the shard had it", file.display())));
        }
        if let Some(cause) = self.other_headers(request, &inventory)? {
            return Ok(Err(cause));
        }
        // Half an object must never be taken for a whole one.
        let output = &self.call.output;
        let draft = output
            .with_file_name(format!(".ramjob-{}", digest::hex([output.as_os_str().as_encoded_bytes()])));
        let deliver = fs::copy(found.object(), &draft).and_then(|_| fs::rename(&draft, output));
        deliver.with_context(|| format!("cannot write {}", output.display()))?;
        self.write_depfile(&inventory.local_paths(request))?;
        Ok(Ok(()))
    }

    /// Why compiling here would not read what the shard read, although every file that it read is the same.
    fn other_headers(&self, request: &Request, inventory: &Inventory) -> Result<Option<String>> {
        let only_one_has = |file: PathBuf| {
            format!("{} is on the include path of only one of the two builds", file.display())
        };
        let Some(theirs) = &inventory.preprocessed else {
            return Ok(inventory.changed_rival(request).map(only_one_has));
        };
        let Some(ours) = preprocessed::of(self)? else {
            return Ok(Some("it cannot be preprocessed here".into()));
        };
        if ours.digest == *theirs {
            return Ok(None);
        }
        let read: HashSet<_> = inventory.local_paths(request).iter().flat_map(fs::canonicalize).collect();
        let is_new = |file: &PathBuf| fs::canonicalize(file).is_ok_and(|file| !read.contains(&file));
        let named = ours.files.into_iter().find(is_new).or_else(|| inventory.changed_rival(request));
        Ok(Some(named.map_or(
            "the preprocessor gives another text here, as with __DATE__ or __has_include".into(),
            only_one_has,
        )))
    }

    /// Writes the dependency file that the build asked for, if it did.
    pub fn write_depfile(&self, inputs: &[PathBuf]) -> Result<()> {
        let Some(wanted) = self.call.depfile() else { return Ok(()) };
        // A build tool knows its generated headers by the names that it gave, which are relative if its source's is.
        let is_relative = !self.call.args.iter().any(|arg| arg == self.source.as_os_str());
        let spelt = |input: &Path| {
            input.strip_prefix(&self.call.cwd).ok().filter(|_| is_relative).unwrap_or(input).to_owned()
        };
        let inputs: Vec<_> = inputs.iter().map(|input| spelt(input)).collect();
        wanted.write(&inputs).with_context(|| format!("cannot write {}", wanted.path.display()))
    }
}

fn version(compiler: &Path) -> String {
    let output =
        Command::new(compiler).args(["-dumpfullversion", "-dumpversion"]).stdin(Stdio::null()).output();
    output
        .map_or_else(|_| "unknown".into(), |output| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
