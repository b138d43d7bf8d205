//! Whether a build that has stopped at a placeholder had more files to compile.
//!
//! A build that loads its own library before its last compile cannot be sharded. Where this module cannot tell that
//! compiles were left, the assembly reports later that no shard met them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use platform::files::{self, name_of};

use crate::compilers::Toolchain;
use crate::compress::products;
use crate::context::BuildTool;
use crate::shard::plan::listing;
use crate::shell;

const LONGEST_SCRIPT: u64 = 1 << 20;

/// The build tools and compilers that `command` is certain to run unless something fails, if it is a shell script.
pub fn builders_in(command: &[OsString]) -> Vec<String> {
    let is_a_shell = |word: &str| shell::is_shell(name_of(&word));
    let has_a_shell_shebang = |text: &String| {
        let line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        line.is_some_and(|line| shell::loose_words(line).into_iter().any(is_a_shell))
    };
    let words: Vec<_> = command.iter().map_while(|word| word.to_str()).collect();
    let script = match words[..] {
        [program, flags, text, ..]
            if is_a_shell(program) && flags.starts_with('-') && flags.ends_with('c') =>
        {
            Some(text.to_owned())
        }
        [program, .., file] if is_a_shell(program) => read_script(file),
        [file, ..] if files::is_path(file) => read_script(file).filter(has_a_shell_shebang),
        _ => None,
    };
    builders_in_script(&script.unwrap_or_default())
}

/// `None` if `file` is not a text file of a script's size.
fn read_script(file: &str) -> Option<String> {
    let may_be_a_script = fs::metadata(file).is_ok_and(|file| file.is_file() && file.len() <= LONGEST_SCRIPT);
    if may_be_a_script { fs::read_to_string(file).ok() } else { None }
}

fn builders_in_script(script: &str) -> Vec<String> {
    let compiles = |program: &&String| {
        matches!(BuildTool::of(program), Some(BuildTool::Make | BuildTool::Ninja))
            || Toolchain::of(program).is_some()
    };
    shell::unconditional_programs(script)
        .iter()
        .filter(compiles)
        .map(|program| name_of(&program).to_owned())
        .collect()
}

/// Whether the sources that a build has `met` are all the sources under `start`, so that no compile can be left.
pub fn has_met_all(start: &Path, met: &BTreeSet<PathBuf>) -> bool {
    let met: BTreeSet<_> = met.iter().flat_map(files::resolve).collect();
    let Ok(start) = files::resolve(start) else { return false };
    !met.is_empty()
        && met.iter().all(|source| source.starts_with(&start))
        && products::under([start]).all(|(file, _)| !listing::is_shardable(&file) || met.contains(&file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_are_certain_to_run_count() {
        for (script, builders) in [
            ("cmake -B $PWD/b && ninja install && V=1 /usr/bin/make -C app", "ninja make"),
            ("# make\nninja; gcc \\\n -c a.c", "ninja gcc"),
            ("ninja\nif false; then\nmake\nfi", "ninja"),
            ("echo 'then; make it'", ""),
        ] {
            assert_eq!(builders_in_script(script).join(" "), builders, "{script}");
        }
    }
}
