//! Finding a file's command.

use harness::{Project, project};
use serde_json::json;

use crate::assert_tells;

const QUICK: &str = "ramjob why --time-limit 0s";

/// `src/a.c` compiles only if `WANTED` is defined, so a success shows that the right flags were found.
fn with_a_source() -> Project {
    let project = project!();
    project
        .write("setup.py", "")
        .write("src/a.h", "")
        .write("src/a.c", "#include \"a.h\"\nint a = WANTED;\n");
    project
}

#[test]
fn torchs_manifest_is_found_from_any_directory_and_by_the_name_in_a_report() {
    let project = with_a_source();
    let manifest =
        "cc = gcc\nflags = -DWANTED=1\nrule compile\n  command = $cc -MMD -MF $out.d $flags -c $in -o $out\n";
    let source = project.path("src/a.c");
    project.write(
        "build/temp.linux-x86_64-cpython-311/build.ninja",
        format!("{manifest}build a.o: compile {}\n", source.display()),
    );
    for place in [
        "$WHY src/a.c",
        "cd src; $WHY a.c",
        "cd build; $WHY src/a.c",
        "cd ..; $WHY work/src/a.c -p work/build",
    ] {
        project.sh(&place.replace("$WHY", QUICK)).ok().says("a.c needs").says("cpython-311/build.ninja");
    }
}

#[test]
fn launchers_are_left_out_and_a_database_may_be_saved_in_any_way() {
    let project = with_a_source();
    project.script("../bin/sccache", "exit 1").write("build/flags", "-DWANTED=1");
    let command = "cd .. && cmake -E env CPATH=src ramjob sccache gcc @build/flags -include a.h -o build/a.o -c src/a.c 2>&1";
    let text =
        json!([{"directory": project.path("build"), "file": "../src/a.c", "command": command}]).to_string();
    let utf_16: Vec<_> = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.clone().into_bytes(), utf_16, text.replace("}]", "},{\"direc").into_bytes()] {
        project
            .write("build/compile_commands.json", saved)
            .sh(&format!("{QUICK} src/a.c"))
            .ok()
            .says("src/a.c needs");
    }
}

#[test]
fn of_several_commands_the_heaviest_is_explained_and_an_object_chooses_another() {
    let project = project!();
    project.write("a.cpp", "#ifdef HEAVY\n#include <map>\n#include <string>\n#endif\n");
    let entry = |flag: &str, object: &str| {
        let words = ["g++", flag, "-c", "a.cpp", "-o", object];
        json!({"directory": project.path(""), "file": "a.cpp", "arguments": words})
    };
    let entries = [entry("-DLIGHT", "light.o"), entry("-DHEAVY", "heavy.o"), entry("-DLIGHT", "same.o")];
    project.write("compile_commands.json", json!(entries).to_string());
    let run = project.sh(&format!("{QUICK} a.cpp"));
    assert_tells(run.ok(), "has 2 commands, and this is the heaviest that was run, for heavy.o");
    project.sh(&format!("{QUICK} light.o")).ok().says("a.cpp needs").never_says("heavy.o");
}

#[test]
fn each_mistake_gets_an_error_that_says_what_to_do() {
    let project = with_a_source();
    project.sh("ramjob why src/a.c").refuses("-DCMAKE_EXPORT_COMPILE_COMMANDS=ON");
    project.write("src/b.c", "").write("lib/a.c", "").write("bad/compile_commands.json", "[{\"file\": 1}]");
    project.write(
        "build.ninja",
        "rule cc\n  command = gcc -c $in -o $out\nbuild a.o: cc src/a.c\nbuild l.o: cc lib/a.c\n\
         rule zip\n  command = gzip -c $in > $out\nbuild b.gz: zip src/b.c\n",
    );
    for (args, error) in [
        ("src/a.h", "name a source that includes it: src/a.c"),
        ("src/b.c -p build.ninja", "no command in build.ninja compiles src/b.c"),
        ("a.c", "may mean lib/a.c, src/a.c"),
        ("src/a.c -p bad", "entry 1 is damaged"),
        ("src/a.c -p nowhere", "nowhere does not exist"),
        ("src/a.c --budget lots", "--budget"),
        ("-- gcc src/a.c src/b.c", "give it only one"),
        ("-- gcc a.o -o app", "only links"),
        ("-- no-such-cc -c src/a.c", "was not found"),
    ] {
        project.sh(&format!("ramjob why {args}")).refuses(error);
    }
    project.sh("ramjob why src/a.c").exits(2).says("WANTED").says("src/a.c does not compile");
}

#[test]
fn a_compilers_colours_are_left_out_of_its_errors() {
    let run = with_a_source().sh("ramjob why -- gcc -fdiagnostics-color=always -c src/a.c");
    run.exits(2).says("a.c:2:9: error:").never_says("1b}");
}

#[test]
fn a_name_stays_text() {
    let project = project!();
    project.write("a\u{1b}[2J.c", "int a;\n");
    project.sh("ramjob why -- gcc -c a*.c").ok().says("a\\u{1b}[2J.c needs").never_says("\u{1b}");
}
