//! Getting in front of the compilers in a manifest that torch wrote, which names nvcc by its path.
//!
//! ninja runs a copy of the manifest. In it, ramjob is in front of the compiler that torch chose, but only
//! for outputs that are out of date anyway. So nothing is rebuilt because of ramjob, now or later.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use crate::buildtool::{NinjaArgs, ninja_log};
use crate::context::shims::real_paths;
use crate::context::{Session, Shims, search};

const FIRST_LINES: &[u8] = b"ninja_required_version = 1.3\ncxx = ";
const COMPILER_VARIABLES: [&str; 3] = ["cxx", "nvcc", "sycl"];

pub struct Rerouted {
    pub manifest: PathBuf,
    dir: PathBuf,
    /// The commands as ninja runs them, and as it would without ramjob.
    rerouted: Vec<u8>,
    plain: Vec<u8>,
}

impl Rerouted {
    /// Nothing for any other manifest, or if all of its compilers are shims already.
    pub fn make(session: &Session, ninja: &Path, line: &NinjaArgs) -> Option<Self> {
        let mut start = [0; FIRST_LINES.len()];
        fs::File::open(line.manifest()?).ok()?.read_exact(&mut start).ok()?;
        (start == FIRST_LINES).then_some(())?;
        let written = fs::read(line.manifest()?).ok()?;
        // With no CUDA_HOME, torch has taken the directory above the shims for the toolkit.
        let plain =
            String::from_utf8(real_paths::in_text(&written, &search::path()).unwrap_or(written.clone()))
                .ok()?;
        let is_bypassing = |name: &&str| {
            let command = plain.lines().find_map(|line| line.strip_prefix(*name)?.strip_prefix(" = "));
            command.and_then(|command| command.split_whitespace().next()).is_some_and(|program| {
                let path = if program.contains('/') { Some(program.into()) } else { search::first(program) };
                !path.is_some_and(|path| search::is_shim(&path))
            })
        };
        let launcher = Shims::in_path().map(|shims| shims.launcher()).or_else(|| env::current_exe().ok())?;
        let launcher = shlex::try_quote(launcher.to_str()?).ok()?.replace('$', "$$");
        let bindings: String = COMPILER_VARIABLES
            .into_iter()
            .filter(is_bypassing)
            .map(|name| format!("  {name} = {launcher} ${name}\n"))
            .collect();
        (!bindings.is_empty() || plain.as_bytes() != written).then_some(())?;

        let manifest = session.scratch.make().ok()?.join(format!("{}.ninja", process::id()));
        let copy = NinjaArgs { file: Some(manifest.clone()), ..line.clone() };
        // Writes the copy with `more(N)` under the build statement on line N.
        let write = |more: &dyn Fn(usize) -> String| {
            let add = |(at, line): (usize, &str)| {
                format!("{line}\n{}", if line.starts_with("build ") { more(at) } else { String::new() })
            };
            fs::write(&manifest, plain.lines().enumerate().map(add).collect::<String>()).ok()
        };
        write(&|at| format!("  description = {at}\n"))?;
        let pending = copy.ask(ninja, &["-n"])?;
        let pending: HashSet<usize> =
            String::from_utf8_lossy(&pending).lines().flat_map(str::parse).collect();
        let plain = copy.ask(ninja, &["-t", "commands"])?;
        write(&|at| if pending.contains(&at) { bindings.clone() } else { String::new() })?;
        let rerouted = copy.ask(ninja, &["-t", "commands"])?;
        log::debug!(
            "ninja: the manifest is torch's, so a copy runs with ramjob in front of {} commands",
            pending.len()
        );
        Some(Self { manifest, dir: line.dir.clone(), rerouted, plain })
    }

    /// Called when ninja has ended, however it did.
    pub fn restore_log(self) {
        ninja_log::respell(
            &self.dir,
            ninja_log::commands(&self.rerouted).zip(ninja_log::commands(&self.plain)),
        );
        let _ = fs::remove_file(self.manifest);
    }
}
