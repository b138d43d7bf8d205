//! Naming a process after the link or the script that was run. macOS's kernel names it after the binary.
//!
//! The name is worked out from the arguments alone, since the thread that samples memory must not block on a file.

use std::ffi::OsString;

use crate::identity::ProcessInfo;
use crate::paths::name_of;

const INTERPRETERS: [&str; 8] = ["sh", "bash", "dash", "ksh", "zsh", "perl", "python", "ruby"];

/// Replaces the kernel's name in `info`, unless the process's arguments cannot be read.
pub fn named(mut info: ProcessInfo) -> ProcessInfo {
    if let Some(name) = name_in(&info.process.pid.arguments()) {
        info.name = name.to_owned();
    }
    info
}

fn name_in(words: &[OsString]) -> Option<&str> {
    let (program, args) = words.split_first()?;
    // A login shell has a dash in front of its name. Apple's and python.org's Python run a file called `Python`.
    let name = match name_of(program).trim_start_matches('-') {
        "" => return None,
        "Python" => "python",
        name => name,
    };
    let is_interpreter = INTERPRETERS
        .contains(&name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.'));
    // For a `#!` line the kernel passes the interpreter's full path, the line's options, and the script.
    let may_run_a_script = is_interpreter && program.as_encoded_bytes().starts_with(b"/");
    Some(may_run_a_script.then(|| script_in(args)).flatten().unwrap_or(name))
}

fn script_in(args: &[OsString]) -> Option<&str> {
    let script = match args {
        [options, rest @ ..] if options.as_encoded_bytes().starts_with(b"-") => {
            // After `-c`, `-m` or a bare `-`, the next word is not a script's path.
            let names_no_file = options.to_str()?.ends_with(['c', 'm', '-']);
            rest.first().filter(|_| !names_no_file)?
        }
        _ => args.first()?,
    };
    // The kernel passes a script with its directory, even if it was found in PATH. A `.py` file is most often an
    // argument that somebody has given to Python, so that process stays `python`.
    let (path, name) = (script.as_encoded_bytes(), name_of(script));
    (path.contains(&b'/') && !path.starts_with(b"-") && !name.is_empty() && !name.ends_with(".py"))
        .then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_named_for_what_was_run() {
        for (line, name) in [
            ("/usr/bin/clang++ -c src/a.cpp", "clang++"),
            ("-zsh", "zsh"),
            ("/bin/sh /opt/bin/g++ -c a.cpp", "g++"),
            ("/bin/bash -eu ./configure", "configure"),
            ("/bin/sh -c /usr/bin/cc", "sh"),
            ("/bin/sh -ec /usr/bin/cc", "sh"),
            ("sh ./configure", "sh"),
            ("/venv/bin/python3.12 /venv/bin/pip wheel .", "pip"),
            ("/venv/bin/python3.12 /lib/_in_process.py build_wheel", "python3.12"),
            ("/Python.app/Contents/MacOS/Python -m pip", "python"),
        ] {
            assert_eq!(name_in(&line.split(' ').map(Into::into).collect::<Vec<_>>()), Some(name), "{line}");
        }
        assert_eq!(name_in(&[]), None);
    }
}
