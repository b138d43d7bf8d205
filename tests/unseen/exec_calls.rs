//! Each way in which a program starts another, under glibc and musl.

use harness::{Project, project, tools};

use crate::{routes, same_output};

const BY_PATH: [&str; 5] = ["execve", "execv", "execl", "execle", "posix_spawn"];
const BY_NAME: [&str; 6] = ["execvp", "execvpe", "execlp", "posix_spawnp", "system", "popen"];

/// A project in which `./perl` is starter.c, under the name of an interpreter, so that it loads the hook.
fn with_starter(compiler: &str) -> Project {
    let project = project!();
    let compiler = tools::system(compiler);
    project.sh(&format!("{} -w -pthread -o perl $CHECKOUT/tests/unseen/starter.c", compiler.display())).ok();
    project
}

#[test]
#[ignore = "needs tests/run"]
fn every_call_of_the_c_library_leads_to_a_shim() {
    for compiler in ["gcc", "musl-gcc"] {
        let project = with_starter(compiler);
        let calls =
            BY_PATH.map(|call| (call, "/usr/bin/gcc")).into_iter().chain(BY_NAME.map(|call| (call, "gcc")));
        let (mut script, mut expected) = (String::from("set -e\n"), Vec::new());
        for (call, program) in calls {
            project.write(&format!("{call}.c"), "_Static_assert(LAST == '8', \"\");");
            script += &format!("./perl {call} {program} {call}.c\n");
            expected.push(format!("{call}.c shim"));
        }
        project.script("build", &script).sh("ramjob run --report-json r.json -- ./build").ok();
        expected.sort();
        assert_eq!(routes(&project), expected, "{compiler}");
    }
}

#[test]
fn a_program_that_cannot_start_fails_as_it_would_have() {
    let project = with_starter("gcc");
    project
        .write("a.c", "")
        .write("unrunnable/gcc", "")
        .write("no-line/gcc", "echo run by the shell; exit 3");
    project
        .write("lost/gcc", "#!/no/such/shell\n")
        .sh("chmod +x no-line/gcc lost/gcc; mkdir -p folder/gcc")
        .ok();
    let dirs = "absent unrunnable no-line lost folder";
    let calls = [&BY_PATH[..], &BY_NAME[..]].concat().join(" ");
    let said = same_output(
        &project,
        &format!("for d in {dirs}; do for c in {calls}; do ./perl $c $d/gcc a.c; echo $?; done; done"),
    );
    assert!(
        ["error 2\n", "error 8\n", "error 13\n", "run by the shell"].iter().all(|text| said.contains(text)),
        "{said}"
    );
}

#[test]
fn a_huge_command_needs_no_more_stack() {
    let project = with_starter("gcc");
    project.write("a.c", "").script(
        "kit/gcc",
        r#"[ "$1" = --version ] || echo "$# words, $(env | grep -c '^V[0-9]') variables""#,
    );
    let run = project.sh("MANY=1 ramjob run --report-json r.json -- sh -c './perl execve kit/gcc a.c; ./perl posix_spawn kit/gcc a.c'");
    assert_eq!(run.ok().stdout, "100010 words, 2000 variables\n".repeat(2));
    assert_eq!(routes(&project), ["a.c shim", "a.c shim"]);
}

#[test]
fn system_runs_any_text_as_it_would_have() {
    let project = project!();
    project.write("say.awk", r#"BEGIN { system("echo $0 $# '\"a  b' \\' ${LD_PRELOAD-unset}; nonesuch"); print system("kill $$") }"#);
    assert!(
        same_output(&project, "awk -f say.awk; LD_PRELOAD= awk -f say.awk")
            .starts_with("sh 0 \"a  b ' unset\n")
    );
}
