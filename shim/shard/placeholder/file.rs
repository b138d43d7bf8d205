//! Files that stand in for what a shard does not build, so that the build goes on to the shard's own files.
//!
//! Each holds a mark by which it, and every archive or wheel that it gets into, is found again. None
//! can pass for the real thing: its code ends any process that loads it, and its date of 1970 makes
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

use super::windows;
use crate::context::{SharedList, SharedMap, nesting};
use crate::shard::text;
use crate::toolchain::CompilerCall;

const BLANK_ID: &str = "????????????????";
const SCRIPT_START: &str = "#!/bin/sh\n# ramjob-shard-placeholder-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlaceholderKind {
    Object,
    Library,
    /// A script, or on Windows a copy of ramjob, that really builds the program if the build runs it.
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
/// By compiler and kind: a binary of which every such placeholder is a copy.
const TEMPLATE: SharedMap<RawPath> = SharedMap::new("template");
/// What this shard has written into the build tree, and removes when it ends.
pub const OUTPUTS: SharedList<RawPath> = SharedList::new("outputs");

/// The placeholders of one run. Shards that run side by side in one tree leave each other's alone.
pub struct Placeholders<'a> {
    shared: &'a Path,
    mark: String,
}

impl<'a> Placeholders<'a> {
    pub fn new(shared: &'a Path, run: &str) -> Self {
        Self { shared, mark: format!("ramjob-shard-placeholder-{run}-") }
    }

    pub fn write(&self, call: &CompilerCall, kind: PlaceholderKind, is_link: bool) -> Result<()> {
        let output = &call.product();
        let words = [output.as_os_str()].into_iter().chain(call.expanded.iter().map(OsString::as_os_str));
        let id = digest::hex(words.map(OsStrExt::as_bytes));
        let raw = |path: &Path| RawPath(path.to_owned());
        let (compiler, args) =
            (raw(&call.compiler), call.expanded.iter().map(|arg| raw(arg.as_ref())).collect());
        RECIPES.put(self.shared, &id, &Recipe { kind, is_link, compiler, args, cwd: raw(&call.cwd) })?;
        let object_for_windows = || windows::object(&format!("{}{id}", self.mark));
        if kind == PlaceholderKind::Library && call.toolchain.is_for_windows {
            self.create(&windows::import_library(call), &object_for_windows(), false)?;
        }
        let content = match kind {
            PlaceholderKind::DanglingLink => {
                OUTPUTS.add(self.shared, &raw(output))?;
                let _ = fs::remove_file(output);
                return Ok(files::symlink(nowhere(call, &format!("{}{id}", self.mark)), output)?);
            }
            PlaceholderKind::Program if HAS_COMMAND_STRINGS => {
                windows::program(&self.mark, &id, self.shared)?
            }
            _ if windows::suits(call) => object_for_windows(),
            PlaceholderKind::Program => self.script(&id)?,
            PlaceholderKind::Library => self.binary(call, "-shared", &id)?,
            PlaceholderKind::Object => self.binary(call, "-c", &id)?,
        };
        self.create(output, &content, kind != PlaceholderKind::Object)
    }

    fn create(&self, output: &Path, content: &[u8], is_program: bool) -> Result<()> {
        OUTPUTS.add(self.shared, &RawPath(output.to_owned()))?;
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
    fn binary(&self, call: &CompilerCall, mode_flag: &str, id: &str) -> Result<Vec<u8>> {
        let compiler = call.host_compiler().unwrap_or_else(|| call.compiler.clone());
        let name = compiler.join(mode_flag);
        let template: RawPath =
            TEMPLATE.once(self.shared, &name, || self.template(&compiler, mode_flag, &name))?;
        let mut bytes = fs::read(template)?;
        let at = memchr::memmem::find(&bytes, BLANK_ID.as_bytes());
        let at = at.with_context(|| format!("{} made an unusable placeholder", compiler.display()))?;
        bytes[at..at + id.len()].copy_from_slice(id.as_bytes());
        Ok(bytes)
    }

    fn template(&self, compiler: &Path, mode_flag: &str, name: &Path) -> Result<RawPath> {
        let [source, binary] =
            ["c", "bin"].map(|suffix| TEMPLATE.file(self.shared, name).with_extension(suffix));
        // A constructor survives stripping and the linker's garbage collection, and so does its message.
        let code = format!(
            r#"extern int dprintf(int, const char *, ...);
extern void _exit(int);
__attribute__((constructor)) static void refuse(void) {{
  dprintf(2, "ramjob: this code was left out by a shard (%s); build with --assemble\n", "{}{BLANK_ID}");
  _exit(70);
}}
"#,
            self.mark
        );
        fs::write(&source, code)?;
        let mut command = Command::new(compiler);
        command.args(["-x", "c", "-fPIC", "-w", mode_flag]).arg(&source).arg("-o").arg(&binary);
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

/// When every placeholder seems to have been written. To ninja, a time of zero means that the file is missing.
pub fn date() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1)
}

/// After a kill, the next build's linker follows the leftover symlink. So it points beside the objects, where
/// the linker can write and nothing is packed.
fn nowhere(link: &CompilerCall, name: &str) -> PathBuf {
    let object = link.expanded.iter().find(|arg| arg.as_bytes().ends_with(b".o"));
    object.map_or_else(|| link.cwd.join(name), |object| link.absolute(object).with_file_name(name))
}

/// The formats of file that can hold a placeholder, known by their first bytes. A log that merely quotes the
/// mark is none of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContainerFormat {
    Plain,
    Archive,
    Zip,
}

impl ContainerFormat {
    pub const START: usize = SCRIPT_START.len();

    pub fn of(start: &[u8]) -> Option<Self> {
        let kinds: [(&[u8], _); 10] = [
            (b"\x7fELF", Self::Plain),
            (SCRIPT_START.as_bytes(), Self::Plain),
            // On Windows: programs and DLLs, objects for x86-64 and Arm, large objects, and placeholders.
            (b"MZ", Self::Plain),
            (b"\x64\x86", Self::Plain),
            (b"\x64\xaa", Self::Plain),
            (b"\0\0\xff\xff", Self::Plain),
            (&windows::OBJECT_START, Self::Plain),
            (b"!<arch>\n", Self::Archive),
            (b"!<thin>\n", Self::Archive),
            (b"PK\x03\x04", Self::Zip),
        ];
        kinds.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, kind)| kind)
    }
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
