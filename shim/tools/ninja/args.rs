//! Reading ninja's command line, and asking ninja about the same manifest.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::text::OsStrExt;

/// What ninja has been told.
#[derive(Clone, Default)]
pub struct NinjaArgs {
    pub dir: PathBuf,
    pub file: Option<PathBuf>,
    pub targets: Vec<OsString>,
    pub keeps_going: bool,
    /// It is to run a tool, or no command at all.
    pub only_asks: bool,
}

impl NinjaArgs {
    pub fn in_dir(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..Self::default() }
    }

    pub fn read(args: &[OsString]) -> Self {
        let (mut line, mut words) = (Self::default(), args.iter());
        while let Some(word) = words.next() {
            if word == "--" {
                line.targets.extend(words.by_ref().cloned());
            }
            let Some(letters) = word.as_bytes().strip_prefix(b"-") else {
                line.targets.push(word.clone());
                continue;
            };
            let letters = &letters[letters.iter().take_while(|&&letter| letter == b'v').count()..];
            let Some((&letter, joined)) = letters.split_first() else { continue };
            line.only_asks |= b"nth".contains(&letter) || word == "--version" || word == "--help";
            if !b"Cfjkldw".contains(&letter) {
                continue;
            }
            let value = if joined.is_empty() {
                words.next().cloned().unwrap_or_default()
            } else {
                OsStr::from_bytes(joined).into()
            };
            match letter {
                b'C' => line.dir = value.into(),
                b'f' => line.file = Some(value.into()),
                b'k' => line.keeps_going = value != "1",
                b'd' | b'w' => line.only_asks |= value == "list",
                _ => {}
            }
        }
        line
    }

    /// The manifest's name, which counts from `dir`.
    pub fn manifest_name(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new("build.ninja"))
    }

    /// The manifest, unless it is no plain file: reading a pipe would take the text from ninja.
    pub fn manifest(&self) -> Option<PathBuf> {
        Some(self.dir.join(self.manifest_name())).filter(|file| file.is_file())
    }

    pub fn mentions(&self, word: &str) -> bool {
        let text = self.manifest().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        memchr::memmem::find(&text, word.as_bytes()).is_some()
    }

    /// A `ninja` on the same manifest, which is there to be asked something and says nothing itself.
    pub fn query(&self, ninja: &Path) -> Command {
        let mut command = Command::new(ninja);
        command.current_dir(Path::new(".").join(&self.dir)).arg("-f").arg(self.manifest_name());
        command.env("NINJA_STATUS", "").env_remove("MAKEFLAGS").stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Whether the manifest has a rule that makes it again.
    pub fn is_generated(&self, ninja: &Path) -> bool {
        let answer = self.query(ninja).args(["-t", "query"]).arg(self.manifest_name()).output();
        answer.is_ok_and(|answer| memchr::memmem::find(&answer.stdout, b"\n  input: ").is_some())
    }

    /// Brings such a manifest up to date, as a build does first. Nothing if that fails.
    pub fn regenerate(&self, ninja: &Path) -> Option<()> {
        let mut command = self.query(ninja);
        command.stderr(Stdio::inherit()).arg("-j1").arg(self.manifest_name()).env("NINJA_STATUS", "[%f/%t] ");
        let output = command.output().ok().filter(|output| output.status.success())?;
        // Two lines are only the check, and "no work to do". The build itself repeats those, and any error.
        if output.stdout.iter().filter(|&&byte| byte == b'\n').count() > 2 {
            let _ = io::stdout().write_all(&output.stdout);
        }
        Some(())
    }

    /// What such a `ninja` prints for these `flags` and the targets.
    pub fn ask(&self, ninja: &Path, flags: &[&str]) -> Option<Vec<u8>> {
        // samurai refuses a `--` after a tool's name.
        let has_dashes = self.targets.iter().any(|target| target.as_bytes().starts_with(b"-"));
        let output = self
            .query(ninja)
            .args(flags)
            .args(has_dashes.then_some("--"))
            .args(&self.targets)
            .output()
            .ok()?;
        let answer = output.status.success().then_some(output.stdout)?;
        if !HAS_COMMAND_STRINGS {
            return Some(answer);
        }
        // There it ends its lines with CRLF.
        let lines = answer.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        Some(lines.collect::<Vec<_>>().join(&b'\n'))
    }
}
