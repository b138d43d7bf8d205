//! Handing objects over through ccache, in a directory or in its remote storage.
//!
//! The real compile runs outside ccache, exactly as the build spelt it, because ccache's own keys
//! hold machine paths, miss some of nvcc's flags and can overlook a header. ccache is shown a made-up
//! compile instead: its source is the name to file under, its compiler copies the finished object, and
//! its output is a note. Depend mode keeps ccache from running a preprocessor.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::RawPath;
use platform::conventions::HAS_SYMLINKS;
use platform::files;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::console::plain;
use crate::context::search;

/// The first with `remote_only`.
const OLDEST: [u32; 2] = [4, 7];
const ADVICE: &str = "get it with `apt install ccache` or `conda install -c conda-forge ccache`, or from https://ccache.dev/download.html";
/// It is given to a shell, and not run itself, since the scratch directory may be on a `noexec` mount.
const COPIER: &str = "[ -e note ] && cp given unit.o && echo 'unit.o: unit.c unit.h' >unit.d && exec cat note
";
/// Paths are relative to the stage, because ccache would expand a `$` in a real one.
const SETTINGS: [(&str, &str); 11] = [
    // Where there is no such shell, ramjob does the same in [`copy_parcel`].
    ("CCACHE_PREFIX", if HAS_SYMLINKS { "/bin/sh" } else { "../ramjob.exe shard copy --" }),
    ("CCACHE_TEMPDIR", "."),
    ("CCACHE_CONFIGPATH", files::NULL_DEVICE),
    ("CCACHE_DEPEND", "1"),
    ("CCACHE_COMPILERCHECK", "none"),
    ("CCACHE_COMPILERTYPE", "other"),
    ("CCACHE_MAXSIZE", "0"),
    ("CCACHE_NOSTATS", "1"),
    ("CCACHE_NOINODECACHE", "1"),
    ("CCACHE_LOGFILE", "log"),
    ("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime"),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ccache {
    program: RawPath,
    pub version: String,
    /// ccache's `remote_storage`, which may hold a password.
    pub remote: Option<String>,
}

/// One shard's objects.
pub struct ObjectStore<'a> {
    pub ccache: &'a Ccache,
    /// Unused with remote storage.
    pub folder: PathBuf,
    pub scratch: &'a Path,
}

pub struct StoredObject {
    stage: TempDir,
    pub note: Vec<u8>,
}

impl StoredObject {
    pub fn object(&self) -> PathBuf {
        self.stage.path().join("unit.o")
    }
}

impl Ccache {
    pub fn find(remote: Option<String>) -> Result<Self> {
        let Some(program) = search::first_without_shims("ccache", &search::path()) else {
            bail!("sharding needs ccache 4.7 or later, and there is none in PATH; {ADVICE}");
        };
        let output = Command::new(&program)
            .arg("--version")
            .output()
            .with_context(|| program.display().to_string())?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text.split_whitespace().nth(2).unwrap_or("of no known version");
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        ensure!(
            numbers[..] >= OLDEST[..],
            "sharding needs ccache 4.7 or later, and {} is {version}; {ADVICE}",
            program.display()
        );
        Ok(Self { program: RawPath(program), version: version.to_owned(), remote })
    }
}

impl ObjectStore<'_> {
    /// Files an object and a note under a name, and reads them back, since ccache keeps quiet about storage that fails.
    pub fn put(&self, name: &str, object: &Path, note: &[u8]) -> Result<()> {
        let stage = self.stage(name)?;
        let file = |file| stage.path().join(file);
        files::alias(object, &file("given"))?;
        fs::write(file("note"), note)?;
        let output = self.command(stage.path()).output().context("cannot run ccache")?;
        if self.get(name)?.is_none_or(|found| found.note != note) {
            let log = fs::read_to_string(file("log")).unwrap_or_default();
            let is_complaint =
                |line: &&str| ["rror", "ailed", "imed out"].iter().any(|word| line.contains(word));
            let logged = log.lines().filter(|line| !line.contains("] Config: ")).rfind(is_complaint);
            let said = String::from_utf8_lossy(&output.stderr);
            let cause = said.lines().next().or(logged.and_then(|line| Some(line.split_once("] ")?.1)));
            let setting = if self.ccache.remote.is_some() { "shard_storage" } else { "--shard-dir" };
            bail!("ccache stored nothing ({}); check {setting}", discreet(cause.unwrap_or("no cause given")));
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<Option<StoredObject>> {
        let stage = self.stage(name)?;
        let mut command = self.command(stage.path());
        command.env("CCACHE_READONLY_DIRECT", "1").env("CCACHE_READONLY", "1");
        let output = command.output().context("cannot run ccache")?;
        Ok(output.status.success().then_some(StoredObject { stage, note: output.stdout }))
    }

    fn stage(&self, name: &str) -> Result<TempDir> {
        let stage = TempDir::with_prefix_in("stage-", self.scratch)?;
        fs::write(stage.path().join("unit.c"), format!("ramjob parcel {name}\n"))?;
        // With no header at all, ccache 4.7 files its result and its own index under one remote key.
        fs::write(stage.path().join("unit.h"), "\n")?;
        files::write_private(&stage.path().join(files::program_file("copy")), COPIER, false)?;
        let ramjob = self.scratch.join(files::program_file("ramjob"));
        if HAS_SYMLINKS {
            files::symlink(&self.folder, stage.path().join("store"))?;
        } else if !ramjob.exists() {
            files::replace(&ramjob, |draft| files::alias(&files::own_program()?, draft))?;
        }
        Ok(stage)
    }

    fn command(&self, stage: &Path) -> Command {
        let mut command = Command::new(&*self.ccache.program);
        command
            .arg(files::program_file("./copy"))
            .args(["-MD", "-MF", "unit.d", "-c", "unit.c", "-o", "unit.o"]);
        // Much of the environment is either a setting of ccache's or a part of its key.
        let needed = ["PATH", "HOME", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "SystemRoot", "USERPROFILE"];
        command.env_clear().envs(needed.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(SETTINGS).current_dir(stage).stdin(Stdio::null());
        match &self.ccache.remote {
            Some(url) => command
                .env("CCACHE_DIR", "unused")
                .env("CCACHE_REMOTE_ONLY", "1")
                .env("CCACHE_REMOTE_STORAGE", url),
            None if HAS_SYMLINKS => command.env("CCACHE_DIR", "store"),
            None => command.env("CCACHE_DIR", &self.folder),
        };
        command
    }
}

/// The made-up compile, in the stage that is the working directory. It returns the note.
pub fn copy_parcel() -> std::io::Result<Vec<u8>> {
    let note = fs::read("note")?;
    fs::copy("given", "unit.o")?;
    fs::write("unit.d", "unit.o: unit.c unit.h\n").map(|()| note)
}

/// ccache's words, without the storage's credentials.
fn discreet(text: &str) -> String {
    let words = text.split(' ').map(|word| if word.contains(['@', '|']) { "..." } else { word });
    plain(&words.collect::<Vec<_>>().join(" "))
}
