//! Whether a build that has stopped at a placeholder had more to compile.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use platform::files::{self, name_of};

use crate::compilers::Toolchain;
use crate::compress::products;
use crate::context::BuildTool;
use crate::shard::plan::listing;

const LONGEST_SCRIPT: u64 = 1 << 20;

/// The programs that compile, among those that a shell's `command` is certain to run if nothing fails.
pub fn builders_in(command: &[OsString]) -> Vec<String> {
    let is_a_shell = |word: &str| ["sh", "bash", "dash", "zsh"].contains(&name_of(&word));
    let read = |file: &str| {
        fs::metadata(file).ok().filter(|facts| facts.is_file() && facts.len() <= LONGEST_SCRIPT)?;
        fs::read_to_string(file).ok()
    };
    let names_a_shell = |text: &String| {
        let line = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        line.is_some_and(|line| line.split_whitespace().any(is_a_shell))
    };
    let words: Vec<_> = command.iter().map_while(|word| word.to_str()).collect();
    let script = match words[..] {
        [shell, flags, text, ..] if is_a_shell(shell) && flags.starts_with('-') && flags.ends_with('c') => {
            Some(text.to_owned())
        }
        [shell, .., file] if is_a_shell(shell) => read(file),
        [file, ..] if files::is_path(file) => read(file).filter(names_a_shell),
        _ => None,
    };
    builders_in_script(&script.unwrap_or_default())
}

/// Reads up to the first thing that could make a later command optional, or no command at all.
fn builders_in_script(script: &str) -> Vec<String> {
    const BRANCHES: [&str; 8] = ["if", "case", "for", "while", "until", "function", "exit", "exec"];
    let script = script.replace("\\\n", " ");
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines.flat_map(|line| line.split("&&")).flat_map(|part| part.split(';'));
    let is_plain = |command: &&str| {
        ["||", "()", "<<", " #"].iter().all(|sign| !command.contains(sign))
            && ['"', '\''].iter().all(|&quote| command.matches(quote).count().is_multiple_of(2))
            && command.split_whitespace().next().is_none_or(|first| !BRANCHES.contains(&first))
    };
    let programs = commands
        .take_while(is_plain)
        .filter_map(|command| command.split_whitespace().find(|word| !word.contains('=')));
    let compiles = |program: &&str| {
        matches!(BuildTool::of(program), Some(BuildTool::Make | BuildTool::Ninja))
            || Toolchain::of(program).is_some()
    };
    programs.filter(compiles).map(|program| name_of(&program).to_owned()).collect()
}

/// Whether the sources that a build has `met` are all that there are under `start`, so that no other can be left.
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
