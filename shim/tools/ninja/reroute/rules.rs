//! Rerouting any manifest, rule by rule, for compression, sharding and GPU tasks.

use std::cell::Cell;
use std::path::Path;

use super::{CopyFolder, HAS_HOOK, Rerouted, bypasses, launcher, response_files};
use crate::compilers::{CompilerCache, Toolchain};
use crate::context::Session;
use crate::shell;
use crate::tools::gpu_commands;
use crate::tools::ninja::manifest::NinjaManifest;
use crate::tools::ninja::{NinjaArgs, manifest};

/// Nothing if every compiler in the manifest is behind a shim already, and no command is to be a GPU task.
pub fn reroute(session: &Session, ninja: &Path, line: &NinjaArgs) -> Option<Rerouted> {
    let wants_gpu_tasks = session.settings.gpu_tasks;
    let (folder, launcher) = (CopyFolder::make(session)?, launcher()?);
    let copy = || {
        let manifest = NinjaManifest::read(&line.dir, line.manifest_name(), u64::MAX)?;
        let (has_changed, mut numbers) = (Cell::new(false), 0..);
        let edit = |scope: &NinjaManifest, command: &str| {
            let mut edited =
                if HAS_HOOK { command.into() } else { with_launcher(scope, command, &launcher, &line.dir) };
            if wants_gpu_tasks && !gpu_commands::only_compiles(&scope.expand(command)) {
                edited = gpu_commands::in_a_rule(&launcher, &edited);
            }
            has_changed.set(has_changed.get() || edited != command);
            edited
        };
        let path =
            manifest.copy(&edit, &mut || folder.0.join(format!("{}.ninja", numbers.next().unwrap_or(0))))?;
        has_changed.get().then_some((manifest, path))
    };
    let (mut original, mut manifest) = copy()?;
    // ninja brings a manifest up to date before it builds, but it will not know the copy for that one.
    if line.is_generated(ninja) {
        line.regenerate(ninja)?;
        (original, manifest) = copy()?;
    }
    let plain = line.ask(ninja, &["-t", "commands"])?;
    let rerouted =
        NinjaArgs { file: Some(manifest.clone()), ..line.clone() }.ask(ninja, &["-t", "commands"])?;
    // A command of several lines would put the lists out of step.
    let response_files = response_files::texts(&original, &folder, ninja, line)
        .filter(|texts| texts.len() == memchr::memchr_iter(b'\n', &plain).count())
        .unwrap_or_default();
    let log_dir = line.dir.join(original.variable("builddir").unwrap_or_default());
    let copy = Rerouted { manifest, folder, log_dir, rerouted, plain, response_files };
    // So what is up to date stays so.
    copy.respell(&copy.plain, &copy.rerouted);
    log::debug!(
        "ninja: runs a copy of its manifest, with ramjob in front of the commands that bypass the shims"
    );
    Some(copy)
}

/// A rule's `command`, with `launcher` before each compiler that the shell would run past the shims.
fn with_launcher(scope: &NinjaManifest, command: &str, launcher: &str, dir: &Path) -> String {
    let (mut edited, mut starts_a_command, mut quote) = (Vec::new(), true, None);
    for word in manifest::words(command) {
        let value = scope.expand(word);
        let program = shell::first_word(&value);
        let is_a_compiler = Toolchain::of(&program).is_some() || CompilerCache::of(&program).is_some();
        let is_assignment = shell::assignment(word).is_some();
        if starts_a_command && quote.is_none() && !is_assignment && is_a_compiler && bypasses(&program, dir) {
            edited.push(launcher);
        }
        edited.push(word);
        // A variable that the scope lacks may be set by a build statement, to a program.
        let is_nothing = word.is_empty() || scope.variable(word.trim_matches(['$', '{', '}'])) == Some("");
        let ends_a_command = word == "&&" || word == "||" || (word.ends_with(';') && !word.ends_with("\\;"));
        starts_a_command = ends_a_command || (starts_a_command && (is_nothing || is_assignment));
        for letter in word.chars().filter(|letter| "'\"".contains(*letter)) {
            quote = if quote == Some(letter) { None } else { quote.or(Some(letter)) };
        }
    }
    edited.join(" ")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_launcher_goes_only_where_the_shell_would_run_a_compiler() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(
            dir.path().join("m"),
            "home = /cuda\nnvcc = $home/bin/nvcc -w\ncxx = /usr/bin/c++\nfront =\n",
        )
        .unwrap();
        let scope = NinjaManifest::read(dir.path(), "m".as_ref(), u64::MAX).unwrap();
        for expected in [
            "@ $nvcc -ccbin $cxx -c $in",
            "$front  @ ${home}/bin/nvcc -c $in",
            "cd x && A=/b/gcc @ '/my$ cuda/nvcc' -c a.cu; @ /usr/bin/ccache $cxx -c b.cc",
            "$PRE_LINK && @ ${LAUNCHER}/usr/bin/c++ $in && $POST_BUILD",
            "echo 'built && /usr/bin/gcc did it' $cxx",
            "$unknown /usr/bin/gcc",
        ] {
            assert_eq!(with_launcher(&scope, &expected.replace("@ ", ""), "@", dir.path()), expected);
        }
    }
}
