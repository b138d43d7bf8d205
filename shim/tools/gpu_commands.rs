//! Telling which of a build tool's commands may use a GPU, for `ramjob run --gpu`.

use std::ffi::OsString;

use jobserver_broker::model::Unit;
use platform::files::name_of;

use super::listing;
use crate::compilers::Toolchain;
use crate::context::{BuildTool, naming, search};
use crate::{settings, shell};

/// The hidden subcommand of ramjob that is put in front of each recipe, rule and test.
pub const WRAPPER_COMMAND: &str = "gpu-command";
/// In a ninja rule, the original command follows this text, and so is a comment to the shell. ramjob reads
/// the command from the shell's arguments, which spares quoting the values that ninja puts into it.
pub const BEFORE_THE_COMMAND: &str = "; exit # ";

/// A ninja rule's `command`, rewritten to run through `launcher`.
pub fn in_a_rule(launcher: &str, command: &str) -> String {
    format!("{launcher} {WRAPPER_COMMAND}{BEFORE_THE_COMMAND}{command}")
}

/// Whether a command with these words starts another build. Such a command is no GPU task, since the commands
/// of that build become tasks themselves.
pub fn runs_a_build(tokens: &[&str]) -> bool {
    tokens.iter().any(|token| match BuildTool::of(token) {
        Some(BuildTool::Cmake) => tokens.contains(&"--build"),
        tool => tool.is_some() || name_of(token) == "ramjob",
    })
}

/// Whether a shell command names a compiler, and runs nothing that may use a GPU.
pub fn only_compiles(text: &str) -> bool {
    shell::loose_words(text).iter().any(|token| Toolchain::of(token).is_some()) && gpu_part(text).is_none()
}

/// The words of the part of a shell command that may use a GPU, or `None` if no part may. A command that is
/// too complex to take apart counts as one part.
pub fn gpu_part(text: &str) -> Option<Vec<String>> {
    let tokens = shell::loose_words(text);
    let compiles = || tokens.contains(&"-c") && tokens.iter().any(|token| Toolchain::of(token).is_some());
    if runs_a_build(&tokens) {
        return None;
    }
    match shell::plain_parts(text) {
        Some(parts) => main_part(parts),
        // The words before the first program may come from an assignment, and so may be secrets.
        None => (!compiles()).then(|| {
            let from_a_program = tokens.iter().skip_while(|token| !naming::names_a_program(token.as_ref()));
            from_a_program.map(|&token| token.to_owned()).collect()
        }),
    }
}

/// The last part of a command that is no compile and not trivial, without its assignments.
fn main_part(parts: Vec<Vec<String>>) -> Option<Vec<String>> {
    let without_assignments = |part: Vec<String>| {
        part.into_iter().skip_while(|word| shell::assignment(word).is_some()).collect::<Vec<_>>()
    };
    let is_main = |part: &Vec<String>| match part.first().map(|program| (program, BuildTool::of(program))) {
        // Of CMake's own commands, only these run a program of the user's.
        Some((_, Some(BuildTool::Cmake))) => {
            part.iter().any(|word| word == "-P" || listing::CMAKE_WRAPPERS.contains(&word.as_str()))
        }
        Some((program, _)) => !search::is_tool(program) && !listing::is_light(part),
        None => false,
    };
    parts.into_iter().map(without_assignments).rfind(is_main)
}

/// The identity of the shell command `text`. The name comes from the command's GPU `part`, and the digest
/// from the whole text.
pub fn unit_of(text: &str, part: &[String]) -> Unit {
    let (cwd, part) = (settings::working_dir(), part.iter().map(OsString::from).collect::<Vec<_>>());
    Unit { source: naming::unit(&part, &cwd).source, ..naming::unit(&["sh".into(), text.into()], &cwd) }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn builds_compiles_and_trivial_commands_are_no_gpu_tasks() {
        for text in [
            "",
            "make -C sub all",
            "for d in a b; do /usr/bin/make -C $d; done",
            "cmake --build out",
            "mkdir -p a && echo b",
            "cd a && ccache g++ -c b.cpp",
            "dep=`echo a`; gcc -c a.c && mv a b",
            "/usr/bin/cmake -E cmake_echo_color x",
            "ramjob exec -- ./a",
        ] {
            assert_eq!(gpu_part(text), None, "{text}");
        }
        let unit_of = |text| unit_of(text, &gpu_part(text).expect(text));
        for (text, name) in [
            ("python3 Cargo.toml 0.4 a", "python3 Cargo.toml"),
            ("cd run && SIZE=3 ./bench && touch done", "bench"),
            ("nvcc a.cu && ./a.out", "a.out"),
            ("KEY='a secret' sleep 1 | tee log", "sleep"),
            ("cmake -E env A=1 ./test", "cmake"),
        ] {
            assert_eq!(unit_of(text).source, name);
        }
        assert_ne!(unit_of("SIZE=3 ./bench"), unit_of("SIZE=4 ./bench"));
    }
}
