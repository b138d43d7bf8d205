//! Building a program for real when the build runs its placeholder, as it does with a code generator.
//!
//! Nothing tells beforehand which programs a build will run. So every program that lacks an object is a placeholder
//! that leads here, and only the programs that are really run cost the shard any compiles.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::RawPath;
use platform::text::OsStrExt;

use super::file::{Placeholders, Recipe};
use super::kind::PlaceholderKind;
use super::{archive, linkage, windows};
use crate::compilers::{CompilerCall, Role};
use crate::context::shims;
use crate::shard::shared::{ShardFact, ShardVariable, SharedDir};

pub struct OnDemand<'a> {
    pub shared: &'a SharedDir,
    pub placeholders: Placeholders<'a>,
}

impl OnDemand<'_> {
    /// Builds the file that the placeholder `id` stands for, unless that has been done, and returns the file's
    /// path.
    pub fn real(&self, id: &str) -> Result<PathBuf> {
        let recipe = self.shared.get(ShardFact::Recipe(id)).context("a placeholder has lost its recipe")?;
        Ok(self.shared.once(ShardFact::Built(id), || self.build(id, recipe).map(RawPath))?.0)
    }

    fn build(&self, id: &str, Recipe { kind, is_link, compiler, args, cwd }: Recipe) -> Result<PathBuf> {
        let call =
            CompilerCall::from_expanded(compiler.0, args.into_iter().map(|arg| arg.0.into()).collect(), &cwd);
        let output = call.product();
        let args = match is_link {
            true => self.real_inputs(&call)?,
            false => call.words_without(|option| option.is_about_depfile() || option.is(Role::Output)),
        };
        // A real object goes into the shared directory, since the build may be reading its placeholder. A program
        // or a library must end up at its own path.
        let draft = match kind {
            PlaceholderKind::Object => {
                self.shared.join(format!("real-{id}")).with_extension(output.extension().unwrap_or_default())
            }
            // On Windows a binary contains its own file name, and a running program can be moved but not replaced.
            _ if windows::suits(&call) => {
                let aside = output.with_file_name(format!(".ramjob-{id}"));
                self.placeholders.note_output(&aside)?;
                fs::rename(&output, aside)?;
                output.clone()
            }
            _ => output.with_file_name(format!(".ramjob-{id}")),
        };
        let mut command = Command::new(shims::own_launcher()?);
        command.arg(&call.compiler).args(call.naming_output(&draft)).args(args).current_dir(&call.cwd);
        // The program's standard input and output belong to the build, so the compiler must not touch them.
        command.stdin(std::process::Stdio::null()).stdout(std::io::stderr());
        command.env(ShardVariable::NAME, ShardVariable::Off.value());
        // The recipe's arguments already include the flags from the toolchain's variables.
        for (variable, _) in &call.env {
            command.env_remove(variable);
        }
        ensure!(command.status()?.success(), "cannot build {}, which the build runs", output.display());
        if kind == PlaceholderKind::Object {
            return Ok(draft);
        }
        fs::rename(draft, &output)?;
        Ok(output)
    }

    /// Builds every input of `link` that is a placeholder, and returns the link's arguments with the real files.
    fn real_inputs(&self, link: &CompilerCall) -> Result<Vec<OsString>> {
        let mut real = in_parallel(&linkage::inputs(link), |input| self.real_input(input, link))?.into_iter();
        Ok(linkage::rewrite(link, |_| real.next().flatten()))
    }

    /// The file to link in place of `input`. `None` if `input` is real, or has been made real at its own path.
    fn real_input(&self, input: &Path, link: &CompilerCall) -> Result<Option<PathBuf>> {
        let bytes = fs::read(input)
            .or_else(|_| Ok::<_, std::io::Error>(fs::read_link(input)?.as_os_str().as_bytes().to_vec()))?;
        if archive::is_archive(&bytes) {
            return self.real_archive(input, &bytes, link);
        }
        let Some(id) = self.placeholders.id_in(&bytes) else { return Ok(None) };
        let real = self.real(&id)?;
        Ok(real.starts_with(self.shared).then_some(real))
    }

    /// A copy of a static `library` in which each placeholder is replaced by the real object. `None` if the library
    /// has no placeholder.
    fn real_archive(&self, library: &Path, bytes: &[u8], link: &CompilerCall) -> Result<Option<PathBuf>> {
        let members = archive::members(library, bytes)?;
        if members.iter().all(|content| self.placeholders.id_in(content).is_none()) {
            return Ok(None);
        }
        let folder = tempfile::tempdir_in(self.shared)?.keep();
        let numbered: Vec<_> = members.iter().enumerate().collect();
        let files = in_parallel(&numbered, |(number, content)| {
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
        ensure!(status.success(), "cannot rebuild {}", library.display());
        Ok(Some(real))
    }
}

/// Calls `work` on each item, on several threads. The broker decides how many of the compiles really run at once.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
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
