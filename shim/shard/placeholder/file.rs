//! Files that stand in for what a shard does not build, so that the build goes on to the shard's own files.
//!
//! Each holds a mark by which it, and every archive or wheel that it gets into, is found again. None
//! can pass for the real thing: its code ends any process that loads it, and its date of 1980 makes
//! every build tool replace it, should the shard be killed before it has swept up.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{RawPath, digest};
use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;
use platform::text::OsStrExt;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::{journal, linkage, windows};
use crate::compilers::CompilerCall;
use crate::context::{SharedList, SharedMap, nesting};
use crate::shard::text;

const BLANK_ID: &str = "????????????????";
pub const THIN_ARCHIVE_START: &[u8] = b"!<thin>\n";
pub const SCRIPT_START: &str = "#!/bin/sh\n# ramjob-shard-placeholder-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlaceholderKind {
    Object,
    Library,
    /// A program that really builds the program if the build runs it.
    Program,
    /// A link to nothing. setuptools goes on to its next extension, but cannot pack or install this one.
    DanglingLink,
}

/// How to make the real thing: the call that a placeholder has answered.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub kind: PlaceholderKind,
    pub is_link: bool,
    pub compiler: RawPath,
    pub args: Vec<RawPath>,
    pub cwd: RawPath,
}

/// By a placeholder's id.
pub const RECIPES: SharedMap<Recipe> = SharedMap::new("recipe");
/// By compiler, kind and run-time search path: a binary of which every such placeholder is a copy.
const TEMPLATE: SharedMap<RawPath> = SharedMap::new("template");
/// Its file's date is when the first placeholder was written.
const FIRST: SharedMap<()> = SharedMap::new("first-placeholder");
/// What this shard has written into the build tree, and removes when it ends.
pub const OUTPUTS: SharedList<RawPath> = SharedList::new("outputs");

/// The placeholders of one run. Shards that run side by side in one tree leave each other's alone.
pub struct Placeholders<'a> {
    shared: &'a Path,
    mark: String,
    /// Where an output is noted before it is written. `None` where the supervisor watches, and notes it.
    journal: Option<Journal>,
}

pub fn mark_of(run: &str) -> String {
    format!("ramjob-shard-placeholder-{run}-")
}

impl<'a> Placeholders<'a> {
    pub fn new(shared: &'a Path, run: &str, journal: Option<Journal>) -> Self {
        Self { shared, mark: mark_of(run), journal }
    }

    pub fn mark(&self) -> &str {
        &self.mark
    }

    pub fn first_written(&self) -> Option<SystemTime> {
        fs::metadata(FIRST.file(self.shared, "")).and_then(|facts| facts.modified()).ok()
    }

    /// Call it before the shard writes `output`, be that a placeholder or one of its own objects.
    pub fn claim(&self, output: &Path) -> Result<()> {
        self.journal.iter().try_for_each(|journal| journal.note(&journal::name_for(output)))?;
        OUTPUTS.add(self.shared, &RawPath(output.to_owned()))
    }

    pub fn write(&self, call: &CompilerCall, kind: PlaceholderKind, is_link: bool) -> Result<()> {
        let output = &call.product();
        let words = [output.as_os_str()].into_iter().chain(call.expanded.iter().map(OsString::as_os_str));
        let id = digest::hex(words.map(OsStrExt::as_bytes));
        let raw = |path: &Path| RawPath(path.to_owned());
        let (compiler, args) =
            (raw(&call.compiler), call.expanded.iter().map(|arg| raw(arg.as_ref())).collect());
        RECIPES.put(self.shared, &id, &Recipe { kind, is_link, compiler, args, cwd: raw(&call.cwd) })?;
        FIRST.once(self.shared, "", || Ok(()))?;
        let object_for_windows = || windows::object(&format!("{}{id}", self.mark));
        if kind == PlaceholderKind::Library && call.toolchain.is_for_windows {
            self.create(&windows::import_library(call), &object_for_windows(), false)?;
        }
        let content = match kind {
            PlaceholderKind::DanglingLink => {
                self.claim(output)?;
                let _ = fs::remove_file(output);
                return Ok(files::symlink(nowhere(call, &format!("{}{id}", self.mark)), output)?);
            }
            PlaceholderKind::Program if HAS_COMMAND_STRINGS => {
                windows::program(&self.mark, &id, self.shared)?
            }
            _ if windows::suits(call) => object_for_windows(),
            // `strip` refuses a script. But some targets have no C library, and macOS refuses a patched program.
            PlaceholderKind::Program => match self.binary(call, kind, &id) {
                Ok(program) if program.starts_with(&object::elf::ELFMAG) => program,
                _ => self.script(&id)?,
            },
            PlaceholderKind::Library | PlaceholderKind::Object => self.binary(call, kind, &id)?,
        };
        self.create(output, &content, kind != PlaceholderKind::Object)
    }

    fn create(&self, output: &Path, content: &[u8], is_program: bool) -> Result<()> {
        self.claim(output)?;
        let _ = fs::remove_file(output);
        let create = || {
            let mut file = files::create_new(output, is_program)?;
            file.write_all(content)?;
            file.set_modified(date())
        };
        create().with_context(|| format!("cannot write {}", output.display()))
    }

    /// The id of the first placeholder that these bytes hold.
    pub fn id_in(&self, bytes: &[u8]) -> Option<String> {
        text::after(bytes, &self.mark).find_map(|rest| rest.get(..BLANK_ID.len())).map(Into::into)
    }

    fn script(&self, id: &str) -> Result<Vec<u8>> {
        let (ramjob, shared) = (files::own_program()?, self.shared);
        let words = [
            ramjob.as_os_str().as_bytes(),
            b"shard",
            b"revive",
            shared.as_os_str().as_bytes(),
            id.as_bytes(),
        ];
        let start = format!("#!/bin/sh\n# {}{id}\nexec ", self.mark);
        Ok([start.as_bytes(), &shlex::bytes::try_join(words)?, b" -- \"$@\"\n"].concat())
    }

    /// The build's own compiler makes the first of each kind, so it suits the build's target.
    fn binary(&self, call: &CompilerCall, kind: PlaceholderKind, id: &str) -> Result<Vec<u8>> {
        let compiler = call.host_compiler().unwrap_or_else(|| call.compiler.clone());
        // An installer may edit the search path in place, and fails if that is not the one that it asked for.
        let rpaths = if kind == PlaceholderKind::Object { Vec::new() } else { linkage::rpaths(call) };
        let name = compiler.join(format!("{kind:?} {rpaths:?}"));
        let template: RawPath =
            TEMPLATE.once(self.shared, &name, || self.template(&compiler, kind, &rpaths, &name))?;
        let mut bytes = fs::read(template)?;
        let at = memchr::memmem::find(&bytes, format!("{}{BLANK_ID}", self.mark).as_bytes());
        let at = at.with_context(|| format!("{} made an unusable placeholder", compiler.display()))?;
        bytes[at + self.mark.len()..][..id.len()].copy_from_slice(id.as_bytes());
        Ok(bytes)
    }

    fn code(&self, kind: PlaceholderKind) -> Result<String> {
        let escaped = |path: &Path| -> String {
            path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect()
        };
        let (ramjob, shared, id_at) =
            (escaped(&files::own_program()?), escaped(self.shared), self.mark.len());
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
static char mark[] = "{}{BLANK_ID}";
static void refuse(void) {{
  dprintf(2, "ramjob: this code was left out by a shard (%s); build with --assemble\n", mark);
  _exit(70);
}}
{body}
"#,
            self.mark
        ))
    }

    fn template(
        &self,
        compiler: &Path,
        kind: PlaceholderKind,
        rpaths: &[OsString],
        name: &Path,
    ) -> Result<RawPath> {
        let [source, binary] =
            ["c", "bin"].map(|suffix| TEMPLATE.file(self.shared, name).with_extension(suffix));
        fs::write(&source, self.code(kind)?)?;
        let mode = match kind {
            PlaceholderKind::Object => Some("-c"),
            PlaceholderKind::Library => Some("-shared"),
            _ => None,
        };
        let mut command = Command::new(compiler);
        command.args(["-x", "c", "-fPIC", "-w"]).args(mode).arg(&source).arg("-o").arg(&binary);
        for rpath in rpaths {
            command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(rpath);
        }
        // It is no part of the build, so it is neither counted nor made to wait behind real compiles.
        let output = nesting::mark_inside(&mut command).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {}", compiler.display()))?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "cannot make a placeholder: {}",
            said.lines().next().unwrap_or_default()
        );
        Ok(RawPath(binary))
    }
}

/// When every placeholder seems to have been written: 2 January 1980. Python refuses to zip an older file.
pub fn date() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(315_619_200)
}

/// After a kill, the next build's linker follows the leftover symlink. So it points beside the objects, where
/// the linker can write and nothing is packed.
fn nowhere(link: &CompilerCall, name: &str) -> PathBuf {
    let object = link.expanded.iter().find(|arg| arg.as_bytes().ends_with(b".o"));
    object.map_or_else(|| link.cwd.join(name), |object| link.absolute(object).with_file_name(name))
}

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(b"!<arch>\n") || start.starts_with(THIN_ARCHIVE_START)
}

/// The content of each member of a static library.
pub fn members(path: &Path, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let archive = object::read::archive::ArchiveFile::parse(bytes)?;
    let member = |member: object::Result<object::read::archive::ArchiveMember<'_>>| {
        let member = member?;
        let name = Path::new(std::ffi::OsStr::from_bytes(member.name()));
        Ok(if member.is_thin() {
            fs::read(path.with_file_name("").join(name))?
        } else {
            member.data(bytes)?.to_vec()
        })
    };
    archive.members().map(member).collect()
}
