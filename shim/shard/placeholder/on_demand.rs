//! Really building a program whose placeholder the build has run, such as a code generator.
//!
//! Which programs a build runs on itself cannot be known beforehand. So every program that lacks an
//! object is a placeholder that leads here, and only those that are run cost a shard anything.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::RawPath;
use platform::text::OsStrExt;

use super::file::{PlaceholderKind, Placeholders, RECIPES, Recipe};
use super::{file, linkage, windows};
use crate::compilers::{CompilerCall, Role};
use crate::context::{SharedMap, shims};
use crate::shard::SHARED_VARIABLE;

/// By a placeholder's id: where the real thing is.
const BUILT: SharedMap<RawPath> = SharedMap::new("built");

pub struct OnDemand<'a> {
    pub shared: &'a Path,
    pub placeholders: Placeholders<'a>,
}

impl OnDemand<'_> {
    /// Builds what the placeholder `id` stands for, once, and returns where that is.
    pub fn real(&self, id: &str) -> Result<PathBuf> {
        let recipe = RECIPES.get(self.shared, id).context("a placeholder has lost its recipe")?;
        Ok(BUILT.once(self.shared, id, || self.build(id, recipe).map(RawPath))?.0)
    }

    fn build(&self, id: &str, Recipe { kind, is_link, compiler, args, cwd }: Recipe) -> Result<PathBuf> {
        let call =
            CompilerCall::from_expanded(compiler.0, args.into_iter().map(|arg| arg.0.into()).collect(), &cwd);
        let output = call.product();
        let args = match is_link {
            true => self.real_inputs(&call)?,
            false => call.words_without(|option| option.is_about_depfile() || option.is(Role::Output)),
        };
        // Objects are built elsewhere, since the build may be reading the placeholder. Programs and libraries
        // must end up at their real paths.
        let draft = match kind {
            PlaceholderKind::Object => {
                self.shared.join(format!("real-{id}")).with_extension(output.extension().unwrap_or_default())
            }
            // There a file holds its own name, and a running program's can only be moved aside.
            _ if windows::suits(&call) => {
                fs::rename(&output, output.with_file_name(format!(".ramjob-{id}")))?;
                output.clone()
            }
            _ => output.with_file_name(format!(".ramjob-{id}")),
        };
        let mut command = Command::new(shims::own_launcher()?);
        command.arg(&call.compiler).args(call.naming_output(&draft)).args(args).current_dir(&call.cwd);
        // The build may be reading the program's stdout, and has input waiting for it.
        command.stdin(std::process::Stdio::null()).stdout(std::io::stderr()).env(SHARED_VARIABLE, "");
        // The recipe holds the flags from the toolchain's variables already.
        call.env.iter().for_each(|(variable, _)| _ = command.env_remove(variable));
        ensure!(command.status()?.success(), "cannot build {}, which the build runs", output.display());
        if kind == PlaceholderKind::Object {
            return Ok(draft);
        }
        fs::rename(draft, &output)?;
        Ok(output)
    }

    fn real_inputs(&self, link: &CompilerCall) -> Result<Vec<OsString>> {
        let mut inputs = Vec::new();
        linkage::rewrite(link, |input| {
            inputs.push(input.to_owned());
            None
        });
        let mut real = side_by_side(&inputs, |input| self.real_input(input, link))?.into_iter();
        Ok(linkage::rewrite(link, |_| real.next().flatten()))
    }

    /// What to link instead of `input`, if anything.
    fn real_input(&self, input: &Path, link: &CompilerCall) -> Result<Option<PathBuf>> {
        let bytes = fs::read(input)
            .or_else(|_| Ok::<_, std::io::Error>(fs::read_link(input)?.as_os_str().as_bytes().to_vec()))?;
        if file::is_archive(&bytes) {
            return self.real_archive(input, &bytes, link);
        }
        let Some(id) = self.placeholders.id_in(&bytes) else { return Ok(None) };
        let real = self.real(&id)?;
        Ok(real.starts_with(self.shared).then_some(real))
    }

    fn real_archive(&self, archive: &Path, bytes: &[u8], link: &CompilerCall) -> Result<Option<PathBuf>> {
        let members = file::members(archive, bytes)?;
        if members.iter().all(|content| self.placeholders.id_in(content).is_none()) {
            return Ok(None);
        }
        let folder = tempfile::tempdir_in(self.shared)?.keep();
        let numbered: Vec<_> = members.iter().enumerate().collect();
        let files = side_by_side(&numbered, |(number, content)| {
            if let Some(id) = self.placeholders.id_in(content) {
                return self.real(&id);
            }
            let file = folder.join(format!("{number}.o"));
            Ok(fs::write(&file, content).map(|()| file)?)
        })?;
        let real = folder.join(if link.toolchain.is_for_windows { "real.lib" } else { "real.a" });
        let mut archiver = Command::new(env::var_os("AR").filter(|ar| !ar.is_empty()).unwrap_or("ar".into()));
        if link.toolchain.is_linker() {
            archiver = Command::new(&link.compiler);
            archiver.args(["/lib", "/nologo"]).args(link.naming_output(&real));
        } else {
            archiver.arg("qcs").arg(&real);
        }
        let status = archiver
            .args(files)
            .status()
            .with_context(|| format!("cannot run {:?}", archiver.get_program()))?;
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
