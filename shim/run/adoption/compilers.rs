//! Telling compilers from a build's other processes.

use platform::conventions::HAS_SYMLINKS;
use platform::files::{FileId, name_of};
use platform::process::{Process, ProcessId, ProcessInfo};

use crate::compilers::{CompilerCache, CompilerCall, Toolchain};
use crate::context::callers::is_compiler_shim;
use crate::context::search;

/// Whether a process runs a compiler's own binary, and is not a script with a compiler's name.
pub fn is_a_driver(process: Process) -> bool {
    process.pid.program().is_some_and(|program| Toolchain::of(program).is_some())
}

/// Whether a compiler or a compiler's shim is above a process. A scan does not descend below those, but it
/// can pass a process that becomes one a moment later, and then meet that process's children.
pub fn is_inside_a_compile(info: &ProcessInfo) -> bool {
    let mut ancestors = info.parent.ancestry().take_while(|above| above.process.pid != ProcessId::current());
    ancestors.any(|above| is_compiler_shim(&above) || call_of(&above).is_some())
}

/// The compiler call that a process is running. `None` unless the process is a compiler, or a script with a
/// compiler's name.
pub fn call_of(info: &ProcessInfo) -> Option<CompilerCall> {
    let pid = info.process.pid;
    let words = pid.arguments();
    // A process's name is the first fifteen bytes of its file's name. For a script, that file is the second
    // word.
    let is_its_name = |word| name_of(word).starts_with(&info.name);
    // On Windows a program with several hard links, such as gcc and g++, may be listed under any of their names.
    let is_its_link = |word| {
        !HAS_SYMLINKS
            && search::real(word)
                .is_ok_and(|found| FileId::at(found.path) == pid.program().and_then(FileId::at))
    };
    let start = words
        .iter()
        .take(3)
        .position(|word| Toolchain::of(word).is_some() && (is_its_name(word) || is_its_link(word)))?;
    // If the process has called `exec` since `info` was read, the words belong to another program.
    pid.info().filter(|now| now.name == info.name)?;
    let cwd = pid.working_dir()?;
    let exe = pid.program()?;
    // A ccache that masquerades as a compiler starts the real compiler on a miss, and that one is adopted.
    if CompilerCache::of(&exe) == Some(CompilerCache::Ccache) {
        return None;
    }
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
