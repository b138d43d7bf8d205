//! Reading ninja's command line, and running ninja to ask about the same manifest.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;
use platform::text::OsStrExt;

/// Why ninja has not answered a question.
#[derive(Debug, thiserror::Error)]
pub enum NoNinjaAnswer {
    #[error("ninja cannot be run: {0}")]
    CannotRun(#[from] io::Error),
    #[error("`ninja {0}` has failed")]
    Failed(String),
    #[error("generating the manifest again has failed")]
    CannotRegenerate,
}

/// The parts of ninja's command line that matter to ramjob.
#[derive(Clone, Default)]
pub struct NinjaArgs {
    /// The value of `-C`. Empty for the working directory.
    pub dir: PathBuf,
    /// The value of `-f`.
    pub file: Option<PathBuf>,
    pub targets: Vec<OsString>,
    /// `-k` lets ninja go on after a failure.
    pub keeps_going: bool,
    /// ninja builds nothing: it is to run a `-t` tool, make a dry run, or print its help or version.
    pub only_asks: bool,
}

impl NinjaArgs {
    pub fn in_dir(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..Self::default() }
    }

    pub fn read(args: &[OsString]) -> Self {
        let (mut read, mut words) = (Self::default(), args.iter());
        while let Some(word) = words.next() {
            if word == "--" {
                read.targets.extend(words.by_ref().cloned());
            }
            let Some(letters) = word.as_bytes().strip_prefix(b"-") else {
                read.targets.push(word.clone());
                continue;
            };
            let letters = &letters[letters.iter().take_while(|&&letter| letter == b'v').count()..];
            let Some((&letter, joined)) = letters.split_first() else { continue };
            read.only_asks |= b"nth".contains(&letter) || word == "--version" || word == "--help";
            if !b"Cfjkldw".contains(&letter) {
                continue;
            }
            let value = if joined.is_empty() {
                words.next().cloned().unwrap_or_default()
            } else {
                OsStr::from_bytes(joined).into()
            };
            match letter {
                b'C' => read.dir = value.into(),
                b'f' => read.file = Some(value.into()),
                b'k' => read.keeps_going = value != "1",
                b'd' | b'w' => read.only_asks |= value == "list",
                _ => {}
            }
        }
        read
    }

    /// The same arguments, for another manifest.
    pub fn with_manifest(&self, file: PathBuf) -> Self {
        Self { file: Some(file), ..self.clone() }
    }

    /// The directory that ninja works in, as its commands see it.
    pub fn tree(&self) -> PathBuf {
        files::resolve(Path::new(".").join(&self.dir)).unwrap_or_else(|_| self.dir.clone())
    }

    /// The manifest's path, relative to `dir`.
    pub fn manifest_name(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new("build.ninja"))
    }

    /// The manifest's path. `None` if that is no regular file, since reading a pipe would take the text from
    /// ninja.
    pub fn manifest(&self) -> Option<PathBuf> {
        Some(self.dir.join(self.manifest_name())).filter(|file| file.is_file())
    }

    /// A command that runs `ninja` on the same manifest, with no jobserver, status lines or error output. The
    /// caller adds the question.
    pub fn query(&self, ninja: &Path) -> Command {
        let mut command = Command::new(ninja);
        command.current_dir(Path::new(".").join(&self.dir)).arg("-f").arg(self.manifest_name());
        command.env("NINJA_STATUS", "").env_remove("MAKEFLAGS").stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Whether the manifest has a rule that generates the manifest itself.
    pub fn is_generated(&self, ninja: &Path) -> bool {
        let answer = self.query(ninja).args(["-t", "query"]).arg(self.manifest_name()).output();
        answer.is_ok_and(|answer| memchr::memmem::find(&answer.stdout, b"\n  input: ").is_some())
    }

    /// Brings a generated manifest up to date, as ninja does at the start of a build.
    pub fn regenerate(&self, ninja: &Path) -> Result<(), NoNinjaAnswer> {
        let mut command = self.query(ninja);
        command.stderr(Stdio::inherit()).arg("-j1").arg(self.manifest_name()).env("NINJA_STATUS", "[%f/%t] ");
        let output = command.output()?;
        if !output.status.success() {
            return Err(NoNinjaAnswer::CannotRegenerate);
        }
        // Up to two lines are only the check and "no work to do", which the build itself prints again.
        if output.stdout.iter().filter(|&&byte| byte == b'\n').count() > 2 {
            let _ = io::stdout().write_all(&output.stdout);
        }
        Ok(())
    }

    /// What `ninja` prints for `flags` and the targets, with LF at the end of each line.
    pub fn ask(&self, ninja: &Path, flags: &[&str]) -> Result<Vec<u8>, NoNinjaAnswer> {
        // samurai refuses a `--` after the name of a `-t` tool, so that is passed only where a target needs
        // it.
        let has_dashes = self.targets.iter().any(|target| target.as_bytes().starts_with(b"-"));
        let output =
            self.query(ninja).args(flags).args(has_dashes.then_some("--")).args(&self.targets).output()?;
        if !output.status.success() {
            return Err(NoNinjaAnswer::Failed(flags.join(" ")));
        } else if !HAS_COMMAND_STRINGS {
            return Ok(output.stdout);
        }
        // On Windows ninja ends its lines with CRLF.
        let lines =
            output.stdout.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        Ok(lines.collect::<Vec<_>>().join(&b'\n'))
    }

    /// Every command that the targets need, one on each line, whether or not it is up to date.
    pub fn list_commands(&self, ninja: &Path) -> Result<Vec<u8>, NoNinjaAnswer> {
        self.ask(ninja, &["-t", "commands"])
    }
}
