//! Listing the commands in the makefiles that CMake generates. They are read from the files, since even
//! `make -n` runs some commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::shell;

/// CMake's own bookkeeping commands, which use next to no memory.
const CHORES: [&str; 3] = ["-E cmake_echo_color", "-E cmake_depends", "/cmake_clean"];

/// Why the commands of a tree cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum UnlistedRecipes {
    #[error("its makefile names no build tree")]
    NoTree,
    #[error("its list of targets cannot be read: {0}")]
    NoTargets(#[from] io::Error),
    #[error("a rule runs another make, which would share the jobserver")]
    RunsAnotherMake,
}

/// Whether CMake has generated the makefile that has this text.
pub fn is_generated(makefile: &[u8]) -> bool {
    makefile.starts_with(b"# CMAKE generated file")
}

/// The top of the build tree that a generated makefile belongs to.
pub fn tree_of(makefile: &str) -> Result<PathBuf, UnlistedRecipes> {
    let written = makefile.lines().find_map(|line| line.strip_prefix("CMAKE_BINARY_DIR = "));
    written.and_then(|path| shell::split_posix(path)?.pop()).map(PathBuf::from).ok_or(UnlistedRecipes::NoTree)
}

/// Whether `args` belong to one of the makes or cmakes that CMake's top makefile runs on the way to a
/// compiler.
pub fn is_inner_command(args: &[OsString]) -> bool {
    let mut words = args.iter().map(|word| word.as_encoded_bytes());
    words.any(|word| {
        word.ends_with(b"/build.make") || word.ends_with(b"/Makefile2") || word == b"cmake_link_script"
    })
}

/// One line for each rule of each target, with the rule's recipe as one shell command. Compiler flags that
/// are in make's variables are left out.
pub fn commands(tree: &Path) -> Result<String, UnlistedRecipes> {
    let mut commands = String::new();
    for target in read(&tree.join("CMakeFiles/TargetDirectories.txt"))?.lines().map(Path::new) {
        // The targets that every tree has, such as `edit_cache`, have no makefile.
        let Ok(rules) = read(&target.join("build.make")) else { continue };
        commands += &commands_of(&rules, &read(&target.join("link.txt")).unwrap_or_default())?;
    }
    Ok(commands)
}

fn read(file: &Path) -> io::Result<String> {
    fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn commands_of(rules: &str, link_script: &str) -> Result<String, UnlistedRecipes> {
    let (lines, mut commands) = (rules.lines().collect::<Vec<_>>(), String::new());
    for rule in lines.chunk_by(|_, next| next.starts_with('\t')) {
        // The rules for `a.c.i` and `a.c.s` run only when they are asked for by name.
        if rule[0].ends_with(".i: cmake_force") || rule[0].ends_with(".s: cmake_force") {
            continue;
        }
        let mut parts = Vec::new();
        for line in rule[1..].iter().map(|line| line.trim_start_matches(['\t', '@'])) {
            if line.starts_with('+') || line.contains("$(MAKE)") {
                return Err(UnlistedRecipes::RunsAnotherMake);
            } else if line.contains("-E cmake_link_script") {
                parts.extend(link_script.lines().map(String::from));
            } else if !CHORES.iter().any(|chore| line.contains(chore)) {
                parts.push(without_variables(&line.replace("$(CMAKE_COMMAND)", "cmake")));
            }
        }
        if !parts.is_empty() {
            commands += &(parts.join(" && ") + "\n");
        }
    }
    Ok(commands)
}

fn without_variables(line: &str) -> String {
    let is_flags = |word: &&str| {
        word.starts_with("$(") && ["_DEFINES)", "_INCLUDES)", "_FLAGS)"].iter().any(|end| word.ends_with(end))
    };
    line.split(' ').filter(|word| !is_flags(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_is_one_command_and_a_nested_make_is_none() {
        let rules = "a.o: a.c\n\t@$(CMAKE_COMMAND) -E cmake_echo_color x\n\tcc $(C_FLAGS) -c a.c\n\n\
            a.c.i: cmake_force\n\tcc -E a.c\n\na.h:\n\t./generate\n\t$(CMAKE_COMMAND) -E touch a.h\n\n\
            a: a.o\n\t$(CMAKE_COMMAND) -E cmake_link_script link.txt\n";
        let listed = commands_of(rules, "ar qc a a.o\nranlib a\n").unwrap();
        assert_eq!(listed, "cc -c a.c\n./generate && cmake -E touch a.h\nar qc a a.o && ranlib a\n");
        let nested = commands_of("outside:\n\tcd outside && $(MAKE)\n", "");
        assert!(matches!(nested, Err(UnlistedRecipes::RunsAnotherMake)));
    }
}
