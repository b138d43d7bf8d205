//! Rerouting a manifest that torch's `cpp_extension` has written.
//!
//! ramjob is put in front of torch's compiler only for the outputs that are out of date anyway. So nothing is
//! rebuilt because of ramjob, even after a build that was killed before its log was corrected.
//!
//! On Windows the rule for C++ says plain `cl`. That is no shim either, once torch has run vcvars.

use std::collections::HashSet;
use std::path::Path;

use platform::conventions::HAS_COMMAND_STRINGS;
use platform::files;

use super::{NotRerouted, Rerouted, bypasses, launcher, new_folder};
use crate::compilers::Toolchain;
use crate::context::Session;
use crate::tools::ninja::args::NinjaArgs;
use crate::tools::ninja::manifest::NinjaManifest;
use crate::tools::python::torch;
use crate::{project, shell};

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
    // The variable `ramjob` is empty but for the build statements that set it.
    let (folder, mut has_changed) = (new_folder(session)?, false);
    let prepared = original.copy_with_commands(folder.path(), |scope, command| {
        let real = with_real_linker(scope, command).unwrap_or_else(|| command.to_owned());
        let expanded = scope.expand(&real);
        let program = unquoted_path(&expanded).map_or_else(|| shell::first_word(&expanded), String::from);
        let names_a_compiler = Toolchain::of(&program).is_some()
            || COMPILER_VARIABLES.iter().any(|name| command.starts_with(&format!("${name} ")));
        let needs_ramjob = names_a_compiler && bypasses(&program, &args.dir);
        let edited = if needs_ramjob { format!("${{ramjob}}{real}") } else { real };
        has_changed |= edited != command;
        edited
    })?;
    if !has_changed {
        return Err(NotRerouted::NothingToChange);
    }
    let prepared = NinjaManifest::read(&args.dir, &prepared, u64::MAX)?;
    let with_quotes = |name: &str| {
        let command = original.variable(name)?;
        let (program, flags) = command.split_at(unquoted_path(command)?.len());
        Some(format!("  {name} = \"{}\"{}\n", program.replace('$', "$$"), flags.replace('$', "$$")))
    };
    let quoted: String = COMPILER_VARIABLES.into_iter().filter_map(with_quotes).collect();
    let bindings = format!("  ramjob = {launcher}$ \n{quoted}");

    // With each build statement's number as its description, a dry run prints the numbers of those that are
    // out of date.
    let numbered = prepared.copy_with_bindings(folder.path(), |edge| format!("  description = {edge}\n"))?;
    let numbered = args.with_manifest(numbered);
    let dry_run = numbered.ask(ninja, &["-n"])?;
    let pending: HashSet<usize> = String::from_utf8_lossy(&dry_run).lines().flat_map(str::parse).collect();
    let plain = numbered.list_commands(ninja)?;

    let if_pending = |edge| if pending.contains(&edge) { bindings.clone() } else { String::new() };
    let manifest = prepared.copy_with_bindings(folder.path(), if_pending)?;
    let rerouted = args.with_manifest(manifest.clone()).list_commands(ninja)?;
    log::debug!(
        "ninja: the manifest is torch's, so a copy runs with ramjob in front of {} commands",
        pending.len()
    );
    Ok(Rerouted { manifest, folder, log_dir: args.dir.clone(), rerouted, plain, response_files: Vec::new() })
}

/// The path with a space at the start of `command`, if there is one. torch does not quote `C:\Program Files\…`,
/// which Windows forgives only at the start of a command: it tries each space as the path's end.
fn unquoted_path(command: &str) -> Option<&str> {
    let ends = command.match_indices(' ').map(|(at, _)| at).chain([command.len()]);
    let mut starts = ends.map(|end| &command[..end]).filter(|_| HAS_COMMAND_STRINGS);
    starts.find(|start| files::program_at(start.into()).is_some()).filter(|program| program.contains(' '))
}

/// A rule's `command` as torch would have written it without ramjob. `None` unless it names link's shim.
fn with_real_linker(scope: &NinjaManifest, command: &str) -> Option<String> {
    let (program, rest) = command.strip_prefix('"')?.split_once('"')?;
    Some(format!("\"{}\"{rest}", torch::real_linker(&scope.expand(program))?.replace('$', "$$")))
}
