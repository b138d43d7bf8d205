//! The commands in the makefiles that CMake generates. make has no way to list them without running some.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// CMake's own steps between the commands, which need next to nothing.
const CHORES: [&str; 3] = ["-E cmake_echo_color", "-E cmake_depends", "/cmake_clean"];

/// The top of the build tree that a generated makefile belongs to.
pub fn tree_of(makefile: &str) -> Option<PathBuf> {
    let written = makefile.lines().find_map(|line| line.strip_prefix("CMAKE_BINARY_DIR = "))?;
    shlex::split(written)?.pop().map(PathBuf::from)
}

/// Whether these are the arguments of a make or a cmake that stands between the top makefile and a compiler.
pub fn is_inner_step(args: &[OsString]) -> bool {
    let mut words = args.iter().map(|word| word.as_encoded_bytes());
    words.any(|it| it.ends_with(b"/build.make") || it.ends_with(b"/Makefile2") || it == b"cmake_link_script")
}

/// One shell command a line for each rule of each target, without the flags that are in variables. Nothing if
/// a rule runs another make, which would share the jobserver.
pub fn commands(tree: &Path) -> Option<String> {
    let mut commands = String::new();
    for target in read(&tree.join("CMakeFiles/TargetDirectories.txt"))?.lines().map(Path::new) {
        // The targets that every tree has, such as `edit_cache`, have no makefile.
        let Some(rules) = read(&target.join("build.make")) else { continue };
        commands += &commands_of(&rules, &read(&target.join("link.txt")).unwrap_or_default())?;
    }
    Some(commands)
}

fn read(file: &Path) -> Option<String> {
    fs::read(file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn commands_of(rules: &str, link_script: &str) -> Option<String> {
    let (lines, mut commands) = (rules.lines().collect::<Vec<_>>(), String::new());
    for rule in lines.chunk_by(|_, next| next.starts_with('\t')) {
        // The rules for `a.c.i` and `a.c.s` run only when they are asked for by name.
        if rule[0].ends_with(".i: cmake_force") || rule[0].ends_with(".s: cmake_force") {
            continue;
        }
        let mut parts = Vec::new();
        for line in rule[1..].iter().map(|line| line.trim_start_matches(['\t', '@'])) {
            if line.starts_with('+') || line.contains("$(MAKE)") {
                return None;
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
    Some(commands)
}

fn without_variables(line: &str) -> String {
    let holds_flags = |word: &&str| {
        word.starts_with("$(") && ["_DEFINES)", "_INCLUDES)", "_FLAGS)"].iter().any(|end| word.ends_with(end))
    };
    line.split(' ').filter(|word| !holds_flags(word)).collect::<Vec<_>>().join(" ")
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
        assert_eq!(commands_of("outside:\n\tcd outside && $(MAKE)\n", ""), None);
    }
}
