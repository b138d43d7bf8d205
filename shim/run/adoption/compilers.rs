//! Telling compilers from a build's other processes.

use platform::files::name_of;
use platform::process::{Process, ProcessId, ProcessInfo};

use crate::compilers::{CompilerCache, CompilerCall, Toolchain};
use crate::context::callers::is_compiler_shim;
use crate::context::search;

/// Whether a process is a compiler's own binary, and not a script by its name.
pub fn is_a_driver(process: Process) -> bool {
    process.pid.program().is_some_and(|program| Toolchain::of(program).is_some())
}

/// Whether a compiler or a shim stands above a process. A scan stops at those, but it can pass a process that
/// becomes one a moment later, and then meet its children.
pub fn is_inside_a_compile(info: &ProcessInfo) -> bool {
    let mut above = info.parent.ancestry().take_while(|it| it.process.pid != ProcessId::current());
    above.any(|it| is_compiler_shim(&it) || call_of(&it).is_some())
}

/// The call that a process is, if it is a compiler or a script by a compiler's name.
pub fn call_of(info: &ProcessInfo) -> Option<CompilerCall> {
    let pid = info.process.pid;
    let words = pid.arguments();
    // A process's name is the first fifteen bytes of its file's, which for a script is the second word.
    let is_its_name = |word| name_of(word).starts_with(&info.name);
    let start = words.iter().take(3).position(|word| Toolchain::of(word).is_some() && is_its_name(word))?;
    // If it has been renamed since `info` was read, the words belong to another program.
    pid.info().filter(|now| now.name == info.name)?;
    let cwd = pid.working_dir()?;
    let exe = pid.program()?;
    // ccache under a compiler's name starts the real one on a miss.
    (CompilerCache::of(&exe) != Some(CompilerCache::Ccache)).then_some(())?;
    let named = &words[start];
    let path = if platform::files::is_path(named) {
        cwd.join(named)
    } else {
        search::real(named).map_or(exe, |found| found.path)
    };
    Some(CompilerCall::new(path, words[start + 1..].to_vec(), &cwd))
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_compilers_child_is_inside_a_compile_and_the_compiler_is_not() {
        let dir = tempfile::tempdir().unwrap();
        // Each shell waits for the end of its input. The inner one says its id first.
        let script = "#!/bin/sh\nsh -c 'echo $$; read end'; exit";
        fs::write(dir.path().join("script"), script).unwrap();
        let mut compiler = Command::new("sh")
            .args(["-c", "install script g++ && exec ./g++ -c a.cpp"])
            .current_dir(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(compiler.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let child = said.parse::<ProcessId>().unwrap().info().unwrap();

        assert!(is_inside_a_compile(&child));
        assert!(!is_inside_a_compile(&child.parent.info().unwrap()));
        compiler.wait().unwrap();
    }
}
