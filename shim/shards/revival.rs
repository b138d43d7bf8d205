//! Really building a program whose placeholder the build has run, such as a code generator.
//!
//! Which programs a build runs on itself cannot be known beforehand. So every program that lacks an
//! object is a script that leads here, and only those that are run cost a shard anything.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use jobserver_broker::raw_path::RawPath;

use super::call::Call;
use super::ledger::{self, Ledger, List, Shelf};
use super::linkage;
use super::placeholder::{self, Carrier, Placeholders, Recipe, Shape};
use super::seat::Seat;
use crate::invocation::NVCC_VARIABLES;

/// Builds the program and becomes it. It returns only if that fails.
pub fn run(ledger: &Ledger, id: &str, args: &[OsString]) -> Result<()> {
    let seat = Seat::load(ledger)
        .filter(|seat| seat.run.is_alive())
        .context("this program was left out by a shard; build with --assemble")?;
    let revival = Revival { ledger, placeholders: seat.placeholders(ledger) };
    ledger.add(List::Started, &id)?;
    let program = revival.real(id)?;
    ledger.add(List::Done, &id)?;
    Err(Command::new(&program).args(args).exec()).context(program.display().to_string())
}

struct Revival<'a> {
    ledger: &'a Ledger,
    placeholders: Placeholders<'a>,
}

impl Revival<'_> {
    /// Where the real thing is, once it is built.
    fn real(&self, id: &str) -> Result<PathBuf> {
        let recipe = self.placeholders.recipe(id).context("a placeholder has lost its recipe")?;
        Ok(self.ledger.once(Shelf::Revived, id, || self.build(id, recipe).map(RawPath))?.0)
    }

    fn build(
        &self,
        id: &str,
        Recipe { shape, is_link, is_nvcc, compiler, args, cwd, output }: Recipe,
    ) -> Result<PathBuf> {
        let args = args.into_iter().map(|arg| arg.0.into_os_string()).collect();
        let call = Call { compiler: compiler.0, is_nvcc, args, cwd: cwd.0, output: output.0 };
        let args =
            if is_link { self.real_inputs(&call)? } else { call.without_depfile().without_output().args };
        // Objects are built aside, since the build may be reading theirs. What is loaded must be in its place.
        let draft = match shape {
            Shape::Object => {
                self.ledger.file(Shelf::Real, id).with_extension(call.output.extension().unwrap_or_default())
            }
            _ => call.output.with_file_name(format!(".ramjob-{id}")),
        };
        let mut command = Command::new(env::current_exe()?);
        command.arg(&call.compiler).args(args).arg("-o").arg(&draft).current_dir(&call.cwd);
        // The build may be reading the program's stdout, and has input waiting for it.
        command.stdin(std::process::Stdio::null()).stdout(std::io::stderr()).env(ledger::VARIABLE, "");
        // The recipe holds their flags already.
        command.env_remove(NVCC_VARIABLES[0]).env_remove(NVCC_VARIABLES[1]);
        ensure!(command.status()?.success(), "cannot build {}, which the build runs", call.output.display());
        if shape == Shape::Object {
            return Ok(draft);
        }
        fs::rename(draft, &call.output)?;
        Ok(call.output)
    }

    fn real_inputs(&self, link: &Call) -> Result<Vec<OsString>> {
        let mut inputs = Vec::new();
        linkage::rewrite(link, |input| {
            inputs.push(input.to_owned());
            None
        });
        let mut real = side_by_side(&inputs, |input| self.real_input(input))?.into_iter();
        Ok(linkage::rewrite(link, |_| real.next().flatten()))
    }

    /// What to link instead of `input`, if anything.
    fn real_input(&self, input: &Path) -> Result<Option<PathBuf>> {
        let bytes = fs::read(input)
            .or_else(|_| Ok::<_, std::io::Error>(fs::read_link(input)?.as_os_str().as_bytes().to_vec()))?;
        if Carrier::of(&bytes) == Some(Carrier::Archive) {
            return self.real_archive(input, &bytes);
        }
        let Some(id) = self.placeholders.id_in(&bytes) else { return Ok(None) };
        let real = self.real(&id)?;
        Ok(real.starts_with(self.ledger.path()).then_some(real))
    }

    fn real_archive(&self, archive: &Path, bytes: &[u8]) -> Result<Option<PathBuf>> {
        let members = placeholder::members(archive, bytes)?;
        if members.iter().all(|content| self.placeholders.id_in(content).is_none()) {
            return Ok(None);
        }
        let folder = tempfile::tempdir_in(self.ledger.path())?.keep();
        let numbered: Vec<_> = members.iter().enumerate().collect();
        let files = side_by_side(&numbered, |(number, content)| {
            if let Some(id) = self.placeholders.id_in(content) {
                return self.real(&id);
            }
            let file = folder.join(format!("{number}.o"));
            Ok(fs::write(&file, content).map(|()| file)?)
        })?;
        let real = folder.join("real.a");
        let ar = env::var_os("AR").filter(|ar| !ar.is_empty()).unwrap_or_else(|| "ar".into());
        let status = Command::new(ar).arg("qcs").arg(&real).args(files).status().context("cannot run ar")?;
        ensure!(status.success(), "cannot rebuild {}", archive.display());
        Ok(Some(real))
    }
}

/// The broker decides how many of the compiles really run at once.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    thread::scope(|threads| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            threads.spawn(|| {
                while let Some((item, result)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                    *result = Some(work(item));
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}
