//! Naming a task that is no compile, for history, messages and reports. Arguments may contain secrets, so a
//! name has only the names of programs, files, packages and tests.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::{Path, is_separator};

use jobserver_broker::model::{Unit, digest};
use platform::files::{self, name_of};
use platform::process::ProcessInfo;

use super::search;

/// Names are cut to this many characters, since a name goes into history and into every message about its
/// task.
pub const LONGEST_NAME: usize = 200;

/// Modules that may appear in the name of a `python -m` command, although they are no files of the project.
const PYTHON_TOOLS: [&str; 8] =
    ["pytest", "unittest", "pip", "build", "compileall", "mypy", "sphinx", "cython"];

/// `go` sets this variable for each of its tools, to the import path of the tool's package.
const GO_PACKAGE_VARIABLE: &str = "TOOLEXEC_IMPORTPATH";

/// The identity of the command `words`, run in `cwd`. The name is the program's, followed by the first
/// operand if that is a file or a Python module that exists, or by the name of a Rust test. Of the other words only a
/// digest is kept.
pub fn unit(words: &[OsString], cwd: &Path) -> Unit {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let [program, args @ ..] = &words[..] else { return Unit::command("command".into(), String::new()) };
    let is_a_module = |module: &&str| {
        let path = cwd.join(module.replace('.', "/"));
        PYTHON_TOOLS.contains(module)
            || path.with_extension("py").is_file()
            || path.join("__main__.py").is_file()
    };
    let subject = match args {
        [flag, module, ..] if flag == "-m" && name_of(&&**program).starts_with("python") => {
            Some(&**module).filter(is_a_module)
        }
        _ => args
            .iter()
            .find(|word| !word.starts_with('-'))
            .filter(|word| cwd.join(&***word).is_file())
            .and_then(|word| word.rsplit(is_separator).next()),
    };
    let file = program.rsplit(is_separator).next().unwrap_or_default();
    let program = name_of(&file);
    // The working directory and its parent differ from one checkout to the next, so the digest leaves them
    // out.
    let near: Vec<_> = cwd.ancestors().take(2).filter_map(Path::to_str).filter(|dir| dir.len() > 1).collect();
    let portable =
        args.iter().map(|word| near.iter().fold(word.to_string(), |word, dir| word.replace(dir, "")));
    let portable = portable.map(|word| files::with_slashes(&word).into_owned());
    let name = [program].into_iter().chain(subject).collect::<Vec<_>>().join(" ");
    let name = with_detail(&name, &rust_test(program, args).unwrap_or_default());
    Unit::command(name, digest::hex(portable)[..8].to_owned())
}

/// `compile [net/http]`, if `program` is in Go's `pkg/tool/OS_ARCH`. The arguments are no part of the identity, since
/// they name another temporary directory in every build.
fn go_tool(program: &Path, package: impl FnOnce() -> Option<String>) -> Option<Unit> {
    let package =
        program.ancestors().nth(2).filter(|dir| dir.ends_with("pkg/tool")).and_then(|_| package())?;
    // A package that is compiled for a test is given as `net/http [net/http.test]`.
    let detail =
        package.split_once(" [").map_or_else(|| package.clone(), |(path, _)| format!("{path}, test"));
    Some(Unit::command(with_detail(name_of(&program), &detail), String::new()))
}

/// The test that a test binary of cargo's is to run, if it is called as nextest calls it:
/// `CRATE-HASH --exact TEST --nocapture`.
fn rust_test(program: &str, args: &[Cow<'_, str>]) -> Option<String> {
    let (_, hash) = program.rsplit_once('-')?;
    let is_cargos = hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    match args {
        [exact, test, rest @ ..]
            if is_cargos && exact == "--exact" && rest.contains(&"--nocapture".into()) =>
        {
            Some(test_name(test)).filter(|name| !name.starts_with('-'))
        }
        _ => None,
    }
}

fn with_detail(name: &str, detail: &str) -> String {
    let name: String = name.chars().take(LONGEST_NAME).collect();
    let room = LONGEST_NAME.saturating_sub(name.chars().count() + " []".len());
    Unit::detailed_name(&name, &detail.chars().take(room).collect::<String>())
}

/// The identity of a running process, or `None` if the process has gone. A process may have written a title
/// over its arguments, so its first word counts only if that names a program.
pub fn unit_of_process(info: &ProcessInfo) -> Option<Unit> {
    let pid = info.process.pid;
    let mut words = pid.arguments();
    // A fork has its parent's arguments, but uses memory differently, so it needs a history of its own.
    let is_a_fork = words == info.parent.arguments();
    if !words.first().is_some_and(|word| pid.names_a_program(word)) {
        words.insert(0, pid.program()?.into());
    }
    let cwd = pid.working_dir()?;
    let package = || pid.initial_variable(GO_PACKAGE_VARIABLE);
    let mut unit = go_tool(words[0].as_ref(), package).unwrap_or_else(|| unit(&words, &cwd));
    unit.source += if is_a_fork { " (fork)" } else { "" };
    Some(unit)
}

/// Whether `word` names a program, in PATH or by its path.
pub fn names_a_program(word: &OsStr) -> bool {
    match word.to_str().filter(|_| !files::is_path(word)) {
        Some(name) if search::first(name).is_some() => true,
        _ => files::program_at(word.into()).is_some(),
    }
}

/// What a test is called in history and reports. The test's parameters are left out: pytest puts them in
/// brackets, and GoogleTest after `Suite.Test/`.
pub fn test_name(full: &str) -> String {
    let name = full.split(['[', '(', '<', '#', '=', '"']).next().unwrap_or_default();
    let parameter = name.rfind("::").or(name.find('.')).and_then(|at| Some(at + name[at..].find('/')?));
    name[..parameter.unwrap_or(name.len())].trim_end().chars().take(LONGEST_NAME).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit_of(line: &str, cwd: &str) -> Unit {
        unit(&line.split(' ').map(OsString::from).collect::<Vec<_>>(), cwd.as_ref())
    }

    #[test]
    fn a_command_is_named_for_its_program_and_its_first_file_and_for_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("gen")).unwrap();
        std::fs::write(dir.path().join("gen/tables.py"), "").unwrap();
        for (line, name) in [
            ("/usr/bin/python3 -u gen/tables.py out.h", "python3 tables.py"),
            ("python -m pytest -k x", "python pytest"),
            ("python -m gen.tables", "python gen.tables"),
            ("python -m s3cr3t", "python"),
            ("./hog 240 1.5", "hog"),
            ("upload --password Winter2031.Xk7 gen/tables.py", "upload"),
            (
                "deps/parser-006359b369d662d2 --exact lex::big --nocapture",
                "parser-006359b369d662d2 [lex::big]",
            ),
            (
                "deps/parser-006359b369d662d2 --exact login[s3cr3t] --nocapture",
                "parser-006359b369d662d2 [login]",
            ),
            ("deps/parser-006359b369d662d2 --token s3cr3t --nocapture", "parser-006359b369d662d2"),
            ("my-search --exact s3cr3t --nocapture", "my-search"),
            ("curl https://user:pass.word@example.org", "curl"),
        ] {
            assert_eq!(unit_of(line, dir.path().to_str().unwrap()).source, name);
        }
    }

    #[test]
    fn a_tool_of_go_is_named_for_its_package() {
        let name =
            |program: &str, package: &str| Some(go_tool(program.as_ref(), || Some(package.into()))?.source);
        assert_eq!(name("/go/pkg/tool/linux_amd64/compile", "net/http").unwrap(), "compile [net/http]");
        assert_eq!(name("/go/pkg/tool/linux_amd64/vet", "a/b [a/b.test]").unwrap(), "vet [a/b, test]");
        assert_eq!(name("/usr/bin/compile", "net/http"), None);
    }

    #[test]
    fn a_test_is_named_without_its_parameters() {
        for (full, name) in [
            ("v1.2/test_a.py::TestB::test_c[key/a::b]", "v1.2/test_a.py::TestB::test_c"),
            ("Keys/Login.Works/hunter2", "Keys/Login.Works"),
            ("Login.Works  # GetParam() = hunter2", "Login.Works"),
            ("vectors can be resized", "vectors can be resized"),
        ] {
            assert_eq!(test_name(full), name);
        }
    }

    #[test]
    fn its_identity_survives_another_checkout_but_not_other_arguments() {
        let first = unit_of("gen /a/p/x.in -o /a/p/build/x.h", "/a/p/build");
        assert_eq!(first, unit_of("gen /b/q/x.in -o /b/q/out/x.h", "/b/q/out"));
        assert_ne!(first, unit_of("gen /a/p/x.in -o /a/p/build/y.h", "/a/p/build"));
    }
}
