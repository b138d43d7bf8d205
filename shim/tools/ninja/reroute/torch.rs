//! Rerouting a manifest that torch wrote.
//!
//! ramjob is in front of the compiler that torch chose, but only for outputs that are out of date anyway. So
//! nothing is rebuilt because of ramjob, even after a build that was killed.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::Path;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;

use super::{CopyFolder, Rerouted, bypasses, launcher};
use crate::context::Session;
use crate::tools::ninja::NinjaArgs;

const FIRST_LINE: &[u8] = b"ninja_required_version = 1.3";
const SECOND_LINE: &[u8] = b"cxx = ";
const COMPILER_VARIABLES: [&str; 3] = ["cxx", "nvcc", "sycl"];

pub fn is_torchs(line: &NinjaArgs) -> bool {
    let mut start = [0; FIRST_LINE.len() + "\r\n".len() + SECOND_LINE.len()];
    let file = line.manifest().and_then(|path| fs::File::open(path).ok());
    file.is_some_and(|mut file| file.read_exact(&mut start).is_ok())
        && start.strip_prefix(FIRST_LINE).is_some_and(|rest| rest.trim_ascii_start().starts_with(SECOND_LINE))
}

/// Nothing if all of its compilers are shims already.
pub fn reroute(session: &Session, ninja: &Path, line: &NinjaArgs) -> Option<Rerouted> {
    let written = fs::read(line.manifest()?).ok()?;
    let plain = str::from_utf8(&written).ok()?;
    let launcher = launcher()?;
    let binding = |name: &str| {
        let command = plain.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))?;
        // torch does not quote `C:\Program Files\…`, which Windows forgives only at the start of a command.
        let is_one_path = HAS_COMMAND_STRINGS && files::program_at(command.into()).is_some();
        let (program, quote) =
            if is_one_path { (command, "\"") } else { (command.split_whitespace().next()?, "") };
        bypasses(program, &line.dir).then(|| format!("  {name} = {launcher} {quote}${name}{quote}\n"))
    };
    let bindings: String = COMPILER_VARIABLES.into_iter().filter_map(binding).collect();
    (!bindings.is_empty()).then_some(())?;

    let folder = CopyFolder::make(session)?;
    let manifest = folder.0.join("torch.ninja");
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
    let pending: HashSet<usize> = String::from_utf8_lossy(&pending).lines().flat_map(str::parse).collect();
    let plain = copy.ask(ninja, &["-t", "commands"])?;
    write(&|at| if pending.contains(&at) { bindings.clone() } else { String::new() })?;
    let rerouted = copy.ask(ninja, &["-t", "commands"])?;
    log::debug!(
        "ninja: the manifest is torch's, so a copy runs with ramjob in front of {} commands",
        pending.len()
    );
    Some(Rerouted {
        manifest,
        folder,
        log_dir: line.dir.clone(),
        rerouted,
        plain,
        response_files: Vec::new(),
    })
}
