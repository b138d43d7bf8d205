//! Which builds are watched, so that they can be resumed. That takes their output through ramjob, so it is done
//! only where the tree calls its compilers past the shims.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use platform::files::{is_path, name_of};

use crate::buildtool::NinjaArgs;
use crate::context::search;
use crate::toolchain::Toolchain;

/// Rules and variables come first in a manifest, so no more of it than this is read.
const MANIFEST_HEAD: u64 = 64 << 10;

/// Whether a CMake tree calls its compilers past the shims. Nothing for any other directory.
pub fn is_plain_cmake_tree(tree: &Path) -> Option<bool> {
    let cache = fs::read(tree.join("CMakeCache.txt")).ok()?;
    let cache = String::from_utf8_lossy(&cache);
    let names_ramjob = |value: &str| value.split(';').any(|word| name_of(&word) == "ramjob");
    let mut values = cache.lines().filter_map(|line| Some(line.split_once('=')?.1));
    Some(
        !values
            .any(|value| names_ramjob(value) || (is_compiler_path(value) && search::is_shim(value.as_ref()))),
    )
}

/// The same for any ninja manifest that runs in `dir`.
pub fn is_plain_manifest(manifest: &Path, dir: &Path) -> bool {
    is_plain_cmake_tree(dir).unwrap_or_else(|| {
        let mut head = head_of(manifest);
        // One that only gathers others is taken to be like the first of them.
        if let Some(first) = head.lines().find_map(|line| line.strip_prefix("subninja ")) {
            head += &head_of(&dir.join(first));
        }
        let values = head.lines().filter_map(|line| Some(line.split_once('=')?.1));
        let words =
            values.flat_map(|value| value.split_whitespace().take_while(|it| name_of(it) != "ramjob"));
        words
            .map(|word| word.trim_matches(['\'', '"']))
            .any(|it| is_compiler_path(it) && !search::is_shim(&dir.join(it)))
    })
}

/// Whether ninja will run nvcc with no shim in front.
pub fn names_nvcc_by_its_path(line: &NinjaArgs) -> bool {
    let Some(manifest) = line.manifest() else { return false };
    let text = head_of(&manifest) + &head_of(&line.dir.join("CMakeCache.txt"));
    ["/nvcc", "\\nvcc"].iter().any(|end| text.contains(end)) && is_plain_manifest(&manifest, &line.dir)
}

/// Whether the tool's output may pass through ramjob while it builds these `targets`, if they are known. On a
/// terminal, a target such as `edit_cache` may need the real one.
pub fn suits_targets(targets: Option<&[OsString]>) -> bool {
    let only_builds =
        |targets: &[OsString]| targets.iter().all(|target| target == "all" || target == "install");
    !io::stdout().is_terminal() || targets.is_some_and(only_builds)
}

fn head_of(manifest: &Path) -> String {
    let mut head = Vec::new();
    let _ = File::open(manifest).and_then(|file| file.take(MANIFEST_HEAD).read_to_end(&mut head));
    String::from_utf8_lossy(&head).into_owned() + "\n"
}

fn is_compiler_path(word: &str) -> bool {
    is_path(word) && Toolchain::of(word).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_that_gathers_others_is_watched_if_they_name_a_compiler_by_its_path() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("build.ninja"), "subninja module.ninja").unwrap();
        for (compiler, is_watched) in [("$cuda_home/bin/nvcc", true), ("nvcc", false)] {
            fs::write(dir.path().join("module.ninja"), format!("nvcc = {compiler}")).unwrap();
            assert_eq!(is_plain_manifest(&dir.path().join("build.ninja"), dir.path()), is_watched);
        }
    }
}
