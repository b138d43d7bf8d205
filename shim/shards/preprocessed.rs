//! A fingerprint of what the preprocessor makes of a source, which is the same in any directory.
//!
//! Which headers a compile reads depends on files that are absent as much as on those that are there. No
//! list of files shows that, so each machine runs its own preprocessor, and the results are compared.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use jobserver_broker::digest;

use super::call;
use super::job::Job;
use crate::compile;
use crate::invocation::{Invocation, Work};
use crate::tool::Family;

pub struct Preprocessed {
    pub digest: String,
    /// The files that went in, in order.
    pub files: Vec<PathBuf>,
}

/// Nothing if the preprocessor fails.
pub fn of(job: &Job<'_>) -> Result<Option<Preprocessed>> {
    let dir = tempfile::tempdir_in(job.ledger.path())?;
    let compile = job.invocation.without(job.ledger.path(), call::is_about_depfile);
    let invocation = nvccs_passes(&compile, dir.path()).unwrap_or_else(|| {
        let is_in_the_way =
            |flag: &str| call::OUTPUT.contains(&flag) || call::OBJECT.contains(&flag) || flag == "-P";
        let output = dir.path().join("all.ii");
        compile
            .without(job.ledger.path(), |option| is_in_the_way(option.flag))
            .with_more(["-E", "-w", "-o"])
            .with_more([output])
    });
    if !(job.proceed)(&invocation)?.success() {
        return Ok(None);
    }
    let mut outputs: Vec<_> = fs::read_dir(dir.path())?.flatten().map(|entry| entry.path()).collect();
    outputs.retain(|output| output.extension().is_some_and(|suffix| suffix == "ii" || suffix == "i"));
    outputs.sort();
    let mut reader = Reader { cwd: &job.call.cwd, contents: HashMap::new(), files: Vec::new(), digest: 0 };
    outputs.iter().try_for_each(|output| reader.read(output))?;
    Ok((!reader.files.is_empty())
        .then(|| Preprocessed { digest: format!("{:016x}", reader.digest), files: reader.files }))
}

/// nvcc preprocesses a CUDA source once for the host and once for each architecture, while its `-E` shows
/// only one of those. This runs them all, as `--dryrun` lists them, with their results in `dir`.
fn nvccs_passes(compile: &Invocation, dir: &Path) -> Option<Invocation> {
    (compile.family == Family::Nvcc).then_some(())?;
    let dry_run =
        Invocation { wrappers: Vec::new(), ..compile.on_threads(1, dir) }.with_more(["--dryrun", "-w"]);
    let listed = compile::mark_inside(&mut dry_run.command())
        .env("TMPDIR", dir)
        .stdin(Stdio::null())
        .output()
        .ok()?
        .stderr;
    let lines = || listed.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"#$ "));
    let passes: Vec<_> = lines().filter(|line| line.windows(6).any(|part| part == b" -E -x")).collect();
    let script = passes.first().map(|_| passes.join(&b" && "[..]))?;
    let mut shell = Invocation {
        wrappers: Vec::new(),
        compiler: "/bin/sh".into(),
        family: Family::Other,
        work: Work::Preprocess,
        output: None,
        ..compile.clone()
    };
    shell.args = vec!["-c".into(), OsStr::from_bytes(&script).into()];
    // nvcc looks for the host's compiler in its own directories first.
    let path = lines().find_map(|line| line.strip_prefix(b"PATH="));
    shell.args[1] = [OsStr::new("PATH=$0;"), &shell.args[1]].join(" ".as_ref());
    shell.args.push(OsStr::from_bytes(path?).into());
    Some(shell)
}

struct Reader<'a> {
    cwd: &'a Path,
    /// The digest of each file that a line marker has named, by that name.
    contents: HashMap<Vec<u8>, [u8; 8]>,
    files: Vec<PathBuf>,
    digest: u64,
}

impl Reader<'_> {
    /// A file's name, in a line marker or from `__FILE__`, counts as that file's content.
    fn read(&mut self, output: &Path) -> Result<()> {
        for line in BufReader::new(File::open(output)?).split(b'\n') {
            let line = line?;
            let is_marker =
                line.strip_prefix(b"# ").is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit));
            let pieces = || line.split(|&byte| byte == b'"');
            if let Some(name) = pieces().nth(1).filter(|name| is_marker && !self.contents.contains_key(*name))
            {
                let file = self.cwd.join(OsStr::from_bytes(name));
                let content = fs::read(&file).inspect(|_| self.files.push(file));
                self.contents.insert(name.to_vec(), digest::number(content).to_le_bytes());
            }
            let portable = pieces().map(|piece| {
                // A name that has been made a string twice has a backslash before its closing quote.
                let name = piece.strip_suffix(b"\\").unwrap_or(piece);
                self.contents.get(name).map_or(piece, |content| &content[..])
            });
            self.digest = digest::number([&self.digest.to_le_bytes()[..]].into_iter().chain(portable));
        }
        Ok(())
    }
}
