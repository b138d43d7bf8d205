//! Placeholders that are real objects, libraries and programs, so that `ar`, `strip` and `objcopy` accept them.
//!
//! The build's own compiler makes one *template* of each kind, which therefore suits the build's target. Every
//! placeholder of that kind is a copy of the template, with its own id patched in.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::RawPath;
use platform::files;
use platform::text::OsStrExt;

use super::kind::PlaceholderKind;
use super::linkage;
use super::mark::BLANK_ID;
use crate::compilers::CompilerCall;
use crate::context::nesting;
use crate::shard::shared::{ShardFact, SharedDir};

/// The content of the placeholder `id`, which answers `call`.
pub fn instantiate(
    shared: &SharedDir,
    mark: &str,
    call: &CompilerCall,
    kind: PlaceholderKind,
    id: &str,
) -> Result<Vec<u8>> {
    let compiler = call.host_compiler().unwrap_or_else(|| call.compiler.clone());
    // An installer may edit a file's run-time search path in place, and fails unless it finds the path that it has
    // asked the linker for.
    let rpaths = if kind == PlaceholderKind::Object { Vec::new() } else { linkage::rpaths(call) };
    let description = format!("{compiler:?} {kind:?} {rpaths:?}");
    let fact = ShardFact::Template(&description);
    let template = shared.once(fact, || {
        let [source, binary] = ["c", "bin"].map(|extension| shared.file_of(fact).with_extension(extension));
        fs::write(&source, c_source(shared, mark, kind)?)?;
        build(&compiler, kind, &rpaths, &source, &binary)?;
        Ok(RawPath(binary))
    })?;
    let mut bytes = fs::read(template)?;
    let at = memchr::memmem::find(&bytes, format!("{mark}{BLANK_ID}").as_bytes());
    let at = at.with_context(|| format!("{} made an unusable placeholder", compiler.display()))?;
    bytes[at + mark.len()..][..id.len()].copy_from_slice(id.as_bytes());
    Ok(bytes)
}

/// A template's code. A program runs `ramjob shard revive`, and an object or a library ends the process that loads it.
fn c_source(shared: &Path, mark: &str, kind: PlaceholderKind) -> Result<String> {
    let escaped = |path: &Path| -> String {
        path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect()
    };
    let (ramjob, shared, id_at) = (escaped(&files::own_program()?), escaped(shared), mark.len());
    let body = if kind == PlaceholderKind::Program {
        format!(
            r#"int main(int count, char **given) {{
  char *words[count + 6];
  int at;
  words[0] = "{ramjob}", words[1] = "shard", words[2] = "revive";
  words[3] = "{shared}", words[4] = mark + {id_at}, words[5] = "--";
  for (at = 1; at <= count; at++) words[at + 5] = given[at];
  execv(words[0], words);
  refuse();
}}"#
        )
    } else {
        // A constructor survives stripping and the linker's garbage collection, and so does its message.
        "__attribute__((constructor)) static void on_load(void) { refuse(); }".to_owned()
    };
    Ok(format!(
        r#"extern int dprintf(int, const char *, ...);
extern int execv(const char *, char *const *);
extern void _exit(int);
static char mark[] = "{mark}{BLANK_ID}";
static void refuse(void) {{
  dprintf(2, "ramjob: this code was left out by a shard (%s); build with --assemble\n", mark);
  _exit(70);
}}
{body}
"#
    ))
}

fn build(
    compiler: &Path,
    kind: PlaceholderKind,
    rpaths: &[OsString],
    source: &Path,
    binary: &Path,
) -> Result<()> {
    let mode = match kind {
        PlaceholderKind::Object => Some("-c"),
        PlaceholderKind::Library => Some("-shared"),
        _ => None,
    };
    let mut command = Command::new(compiler);
    command.args(["-x", "c", "-fPIC", "-w"]).args(mode).arg(source).arg("-o").arg(binary);
    for rpath in rpaths {
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(rpath);
    }
    // This compile is no part of the build, so it is neither counted nor held behind real compiles.
    let output = nesting::mark_inside(&mut command).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {}", compiler.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "cannot make a placeholder: {}",
        stderr.lines().next().unwrap_or_default()
    );
    Ok(())
}
