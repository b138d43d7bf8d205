//! Rerouting any manifest by editing the commands of its rules, for compression and sharding.

use std::path::Path;

use super::{NotRerouted, Rerouted, bypasses, launcher, new_folder, response_files};
use crate::compilers::{CompilerCache, Toolchain};
use crate::context::Session;
use crate::shell::{self, ProgramFinder};
use crate::tools::ninja::args::NinjaArgs;
use crate::tools::ninja::manifest::{self, NinjaManifest};

pub(super) fn reroute(session: &Session, ninja: &Path, args: &NinjaArgs) -> Result<Rerouted, NotRerouted> {
    let (folder, launcher) = (new_folder(session)?, launcher()?);
    let read_and_copy = || {
        let original = NinjaManifest::read(&args.dir, args.manifest_name(), u64::MAX)?;
        let mut has_changed = false;
        let copy = original.copy_with_commands(folder.path(), |scope, command| {
            let edited = with_launcher(scope, command, &launcher, &args.dir);
            has_changed |= edited != command;
            edited
        })?;
        if has_changed { Ok((original, copy)) } else { Err(NotRerouted::NothingToChange) }
    };
    let (mut original, mut manifest) = read_and_copy()?;
    // ninja brings its manifest up to date before it builds, but has no rule for the copy. So that is done
    // here.
    if args.is_generated(ninja) {
        args.regenerate(ninja)?;
        (original, manifest) = read_and_copy()?;
    }
    let plain = args.list_commands(ninja)?;
    let rerouted = args.with_manifest(manifest.clone()).list_commands(ninja)?;
    let mut response_files = Vec::new();
    if original.has_response_files() {
        match response_files::texts(&original, &plain, folder.path(), ninja, args) {
            Ok(texts) if texts.len() == memchr::memchr_iter(b'\n', &plain).count() => response_files = texts,
            Ok(_) => log::debug!(
                "ninja: its response files are unknown, since a build statement's own command has several lines"
            ),
            Err(why) => log::debug!("ninja: its response files are unknown, since {why}"),
        }
    }
    let log_dir = args.dir.join(original.variable("builddir").unwrap_or_default());
    let copy = Rerouted { manifest, folder, log_dir, rerouted, plain, response_files };
    // The outputs that are up to date for the real manifest must be so for the copy too.
    copy.respell(&copy.plain, &copy.rerouted);
    log::debug!(
        "ninja: runs a copy of its manifest, with ramjob in front of the commands that bypass the shims"
    );
    Ok(copy)
}

/// A rule's `command`, with `launcher` before each compiler that the shell would run with no shim.
fn with_launcher(scope: &NinjaManifest, command: &str, launcher: &str, dir: &Path) -> String {
    let (mut edited, mut finder) = (Vec::new(), ProgramFinder::default());
    for word in manifest::words(command) {
        // The shell never sees a variable whose value is empty. One that the scope lacks does count as a
        // word, since a build statement may set it to a program.
        let is_empty = word.is_empty() || scope.variable(word.trim_matches(['$', '{', '}'])) == Some("");
        if !is_empty && finder.is_program(word) {
            let program = shell::first_word(&scope.expand(word));
            let is_a_compiler = Toolchain::of(&program).is_some() || CompilerCache::of(&program).is_some();
            if is_a_compiler && bypasses(&program, dir) {
                edited.push(launcher);
            }
        }
        edited.push(word);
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
