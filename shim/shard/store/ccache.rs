//! Storing and fetching objects through ccache, which keeps them in a directory or in its remote storage.
//!
//! The real compile runs outside ccache, exactly as the build wrote it, because ccache's own keys contain machine
//! paths, miss some of nvcc's flags and can overlook a header. ccache is shown a made-up compile instead, in a
//! temporary directory called the *stage*:
//!
//! - its source contains only the name to store the object under;
//! - its compiler copies the finished object;
//! - its standard output, which ccache stores too, is the *note* that goes with the object.
//!
//! ccache's depend mode keeps it from running a preprocessor.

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

/// The first version of ccache that has `remote_only`.
const OLDEST: [u32; 2] = [4, 7];
const ADVICE: &str = "get it with `apt install ccache` or `conda install -c conda-forge ccache`, or from https://ccache.dev/download.html";
/// The compiler of the made-up compile. Without a note it fails, which is how a look-up reports a miss. The script
/// is passed to a shell and not executed, since the scratch directory may be on a `noexec` mount.
const COPIER: &str = "[ -e note ] && cp given unit.o && echo 'unit.o: unit.c unit.h' >unit.d && exec cat note
";
/// ccache's settings. Paths are relative to the stage, because ccache would expand a `$` in an absolute path.
const SETTINGS: [(&str, &str); 11] = [
    // On Windows, which has no `/bin/sh`, [`copy_parcel`] does the work of the copier.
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
    /// ccache's `remote_storage`, which may contain a password.
    pub remote: Option<String>,
}

/// One shard's objects.
pub struct ObjectStore<'a> {
    pub ccache: &'a Ccache,
    /// The directory that ccache keeps the objects in. It is unused with remote storage.
    pub folder: PathBuf,
    /// Where stages are made.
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
    /// Stores an object and a note under `name`. It then reads them back, since ccache does not report storage that
    /// fails.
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
            let stderr = String::from_utf8_lossy(&output.stderr);
            let cause = stderr.lines().next().or(logged.and_then(|line| Some(line.split_once("] ")?.1)));
            let setting = if self.ccache.remote.is_some() { "shard_storage" } else { "--shard-dir" };
            bail!(
                "ccache stored nothing ({}); check {setting}",
                without_credentials(cause.unwrap_or("no cause given"))
            );
        }
        Ok(())
    }

    /// The object and note that are stored under `name`, or `None` if the storage does not have them.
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
        // Without any header, ccache 4.7 would store its result and its own manifest under the same remote key.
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
        // Many variables are either settings of ccache or parts of its key, so only the necessary ones are passed
        // on.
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

/// Does what [`COPIER`] does, in the stage that is the working directory. Returns the note, for the caller to
/// print.
pub fn copy_parcel() -> std::io::Result<Vec<u8>> {
    let note = fs::read("note")?;
    fs::copy("given", "unit.o")?;
    fs::write("unit.d", "unit.o: unit.c unit.h\n").map(|()| note)
}

/// A message of ccache's, without the words that may contain the storage's credentials.
fn without_credentials(text: &str) -> String {
    let words = text.split(' ').map(|word| if word.contains(['@', '|']) { "..." } else { word });
    plain(&words.collect::<Vec<_>>().join(" "))
}
