//! A compile that may be sharded, with the two ways to its object: compiling, and the store.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result};
use jobserver_broker::digest;
use jobserver_broker::unit::Unit;

use super::call::Call;
use super::ccache::Store;
use super::depfile;
use super::inventory::Inventory;
use super::ledger::{Ledger, Shelf};
use super::request::Request;

/// Runs the compiler in the ordinary way, with other arguments if some are given, and gives its exit status.
pub type Proceed<'a> = &'a dyn Fn(Option<Vec<OsString>>) -> Result<ExitStatus>;

pub struct Job<'a> {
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
    pub fn compile(&self, proceed: Proceed<'_>) -> Result<Compiled> {
        let mut args = self.call.without_depfile().args;
        let list = tempfile::Builder::new().suffix(".d").tempfile_in(self.ledger.path())?;
        let began = list.as_file().metadata()?.modified()?;
        args.extend(["-MD".into(), "-MF".into(), list.path().into()]);
        if self.unit.compiler.starts_with("gcc") {
            args.push("-fpch-deps".into());
        }
        let status = proceed(Some(args))?;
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
        let note = match Inventory::take(request, &compiled.inputs, compiled.began) {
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
        if let Some(file) = inventory.changed_rival(request) {
            return Ok(Err(format!(
                "{} is on the include path of only one of the two builds",
                file.display()
            )));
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
