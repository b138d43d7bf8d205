//! The hook starts a plain compile's shim in place of `sh -c`, and the build cannot tell.

use harness::{Project, project};

use crate::{routes, same_output};

/// A project whose `gcc` is a program that prints its arguments and `PWD`, and then raises the signal `$DIE`.
fn with_talking_compiler() -> Project {
    let project = project!();
    let source = r#"
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
          for (int at = 0; at < argc; at++) printf("[%s]", argv[at]);
          printf(" in %s%s\n", getenv("PWD"), getenv("_RAMJOB_SKIPPED_SHELL") ? ", seen" : "");
          fflush(stdout);
          return getenv("DIE") ? raise(atoi(getenv("DIE"))) : 0;
        }"#;
    project.write("talk.c", source).write("a.c", "").sh("gcc talk.c -o talk && mv talk ../bin/gcc").ok();
    project
}

/// The name of the program above the shim that each of ninja's `commands` has. The compiler is a script.
fn above_each_shim(commands: &[&str], variables: &str) -> Vec<String> {
    let project = project!();
    project.script("../bin/gcc", "ps -o comm= -p $(ps -o ppid= -p $PPID) >> above").write("a.c", "");
    let edge = |(at, command)| format!("rule r{at}\n command = {command}\nbuild o{at}: r{at}\n");
    project.write("build.ninja", commands.iter().enumerate().map(edge).collect::<String>());
    project.sh(&format!("env {variables} ramjob run --report-json r.json -- ninja -j1")).ok();
    assert_eq!(routes(&project), vec!["a.c shim"; commands.len()]);
    project.read("above").lines().map(String::from).collect()
}

#[test]
#[ignore = "needs tests/run"]
fn only_a_shell_that_would_do_nothing_else_is_skipped() {
    assert_eq!(above_each_shim(&["gcc -c a.c", r#"gcc -DA=\"a\" '-DB=b c' -c a.c"#], ""), ["ninja"; 2]);
    // bash replaces itself with a lone command in any case, but dash does not.
    if project!().sh("/bin/sh -c 'ps -o comm= -p $$'").ok().stdout == "sh\n" {
        assert_eq!(above_each_shim(&["gcc -c *.c", "gcc -I$$HOME -c a.c"], ""), ["sh"; 2]);
        assert_eq!(above_each_shim(&["gcc -c a.c"], "'BASH_FUNC_other%%=() { :; }'"), ["sh"]);
    }
}

#[test]
fn the_compiler_gets_the_words_that_a_shell_would_give_it() {
    let project = with_talking_compiler();
    let (long, many) = ("x".repeat(9000), "-w ".repeat(600));
    let endings = [
        r#"  -DA=\"a\ b\"   -DB='c  "d\'e "f  '\"\\g" '' ""  "#,
        r#"-Wl,a:b@c%d+e "\n" '$PWD' "$PWD" \$PWD "\$PWD""#,
        "*.c ?.c [a].c ~ {a,b} # c",
        "a\tb 'größe'",
        "a\\",
        "'open",
        "< absent",
        &long,
        &many,
    ];
    project.write("endings", endings.join("\n") + "\n");
    let said =
        same_output(&project, r#"while IFS= read -r end; do /bin/sh -c "gcc -c a.c $end"; done < endings"#);
    assert!(said.starts_with(r#"[gcc][-c][a.c][-DA="a b"][-DB=c  "d\e][f  '"\g][][] in /"#), "{said}");
}

#[test]
#[ignore = "needs tests/run"]
fn the_compiler_is_found_and_told_its_directory_as_by_a_shell() {
    let project = with_talking_compiler();
    project.write("sub/build.ninja", "rule cc\n command = gcc -c ../a.c\nbuild a.o: cc\n");
    project.sh("ln -s sub link; mkdir -p folder/gcc").ok();
    project.script("kit/gcc", "echo from the kit");
    let commands = [
        "ninja -C sub",
        "(cd link && ninja)",
        "env -u PWD /bin/sh -c 'gcc -c a.c'",
        "PATH=$PWD/folder:$PATH /bin/sh -c 'gcc -c a.c'",
        "PATH=kit:$PATH /bin/sh -c 'gcc -c a.c'",
        "/bin/sh -c 'CC=/usr/bin/gcc -c a.c'",
        "/bin/sh -c 'x86_64-absent-gcc -c a.c'",
    ];
    let said = same_output(&project, &commands.join("; "));
    assert!(
        ["/sub\n", "/link\n", "from the kit", "status 127"].iter().all(|text| said.contains(text)),
        "{said}"
    );
}

#[test]
fn a_relative_path_is_searched_from_where_the_shell_starts() {
    let project = with_talking_compiler();
    let spawner = r#"
        #define _GNU_SOURCE
        #include <spawn.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
          char *args[] = {"/bin/sh", "-c", "gcc -c a.c", 0};
          posix_spawn_file_actions_t actions;
          posix_spawn_file_actions_init(&actions);
          posix_spawn_file_actions_addchdir_np(&actions, "sub");
          return posix_spawn(0, args[0], &actions, 0, args, environ) || wait(0) < 0;
        }"#;
    // The spawner has the name of a build tool, so that it gets the hook.
    project.write("spawner.c", spawner).script("sub/kit/gcc", "echo from the kit");
    project.sh("cc spawner.c -o n2").ok();
    assert!(same_output(&project, "PATH=kit:$PATH ./n2").contains("from the kit"));
}

#[test]
fn the_compiler_sees_the_variables_that_a_shell_resets() {
    let project = project!();
    project
        .script("../bin/gcc", r"tr '\0' '\n' < /proc/$$/environ | grep -E '^(IFS|OPTIND)='")
        .write("a.c", "");
    same_output(&project, "env IFS=x /bin/sh -c 'gcc -c a.c'; env OPTIND=5 /bin/sh -c 'gcc -c a.c'");
}

#[test]
#[ignore = "needs tests/run"]
fn a_crash_is_reported_as_by_a_shell() {
    let project = with_talking_compiler();
    project.write("build.ninja", "rule cc\n command = gcc -c a.c\nbuild a.o: cc\n");
    let wait = "perl -e 'system(\"/bin/sh\", \"-c\", \"gcc -c a.c\"); print \"wait status $?\\n\"'";
    let said = same_output(&project, &format!("ulimit -c 0; export DIE=11; {wait}; ninja"));
    assert!(said.contains("FAILED") && !said.contains("wait status 0"), "{said}");
}
