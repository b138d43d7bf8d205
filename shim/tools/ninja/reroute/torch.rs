//! Rerouting a manifest that torch's `cpp_extension` has written.
//!
//! ramjob is put in front of torch's compiler only for the outputs that are out of date anyway. So nothing is
//! rebuilt because of ramjob, even after a build that was killed before its log was corrected.

use std::collections::HashSet;
use std::path::Path;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;

use super::{NotRerouted, Rerouted, bypasses, launcher, new_folder};
use crate::context::Session;
use crate::project;
use crate::tools::ninja::args::NinjaArgs;
use crate::tools::ninja::manifest::NinjaManifest;

/// torch's manifests begin with exactly these bytes, with a line end between them.
const FIRST_LINE: &[u8] = b"ninja_required_version = 1.3";
const SECOND_LINE: &[u8] = b"cxx = ";
/// The variables through which torch's rules name their compilers.
const COMPILER_VARIABLES: [&str; 3] = ["cxx", "nvcc", "sycl"];

/// Every build asks this, so only the first bytes of the manifest are read.
pub fn is_torchs(args: &NinjaArgs) -> bool {
    let length = FIRST_LINE.len() + "\r\n".len() + SECOND_LINE.len();
    let start = project::read_start(&args.dir.join(args.manifest_name()), length as u64).unwrap_or_default();
    start.strip_prefix(FIRST_LINE).is_some_and(|rest| rest.trim_ascii_start().starts_with(SECOND_LINE))
}

pub(super) fn reroute(session: &Session, ninja: &Path, args: &NinjaArgs) -> Result<Rerouted, NotRerouted> {
    let (original, launcher) = (NinjaManifest::read(&args.dir, args.manifest_name(), u64::MAX)?, launcher()?);
    let binding = |name: &str| {
        let command = original.variable(name)?;
        // torch does not quote `C:\Program Files\…`, which Windows forgives only at the start of a command.
        let is_one_path = HAS_COMMAND_STRINGS && files::program_at(command.into()).is_some();
        let (program, quote) =
            if is_one_path { (command, "\"") } else { (command.split_whitespace().next()?, "") };
        bypasses(program, &args.dir).then(|| format!("  {name} = {launcher} {quote}${name}{quote}\n"))
    };
    let bindings: String = COMPILER_VARIABLES.into_iter().filter_map(binding).collect();
    if bindings.is_empty() {
        return Err(NotRerouted::NothingToChange);
    }

    // With each build statement's number as its description, a dry run prints the numbers of those that are
    // out of date.
    let folder = new_folder(session)?;
    let numbered = original.copy_with_bindings(folder.path(), |edge| format!("  description = {edge}\n"))?;
    let numbered = args.with_manifest(numbered);
    let dry_run = numbered.ask(ninja, &["-n"])?;
    let pending: HashSet<usize> = String::from_utf8_lossy(&dry_run).lines().flat_map(str::parse).collect();
    let plain = numbered.list_commands(ninja)?;

    let if_pending = |edge| if pending.contains(&edge) { bindings.clone() } else { String::new() };
    let manifest = original.copy_with_bindings(folder.path(), if_pending)?;
    let rerouted = args.with_manifest(manifest.clone()).list_commands(ninja)?;
    log::debug!(
        "ninja: the manifest is torch's, so a copy runs with ramjob in front of {} commands",
        pending.len()
    );
    Ok(Rerouted { manifest, folder, log_dir: args.dir.clone(), rerouted, plain, response_files: Vec::new() })
}
