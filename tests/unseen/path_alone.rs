//! A shim in PATH stands for the tool that it hid, and is out of sight below a build tool.

use harness::{Project, project};

/// `DIR/gcc` is a compiler whose programs print DIR.
fn with_compilers(dirs: &[&str]) -> Project {
    let project = project!();
    for dir in dirs {
        project.script(&format!("{dir}/gcc"), &format!(r#"exec /usr/bin/gcc -Wl,--defsym={dir}=0 "$@""#));
    }
    project.write("a.c", "int main(void) { return 0; }");
    project
}

#[test]
fn a_shim_stands_for_its_tool_however_it_is_called() {
    let project = with_compilers(&["chosen", "other"]);
    let found = "PATH=$PWD/chosen:$PATH; PATH=$(ramjob shims):$PATH; CC=$(which gcc); PATH=$PWD/other:$PATH ramjob shims";
    project.sh("mkdir links; ln -s /usr/bin/{as,ld} links").ok();
    for call in [
        "PATH=/usr/bin $CC",
        "PATH=$PWD/other:$PATH $CC",
        "ln -sf $CC links; PATH=$PWD/links gcc",
        "PATH=/usr/bin $(realpath $CC)",
        "ramjob run -- env PATH=/usr/bin $CC",
    ] {
        project.sh(&format!("{found}; rm -f a.out; {call} a.c; nm a.out")).ok().says("A chosen");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn no_build_tool_shows_a_shim_to_its_commands() {
    let project = project!();
    project.write("Makefile", "all:\n\t@echo $(shell which gcc) $$PATH\n");
    project.write("build.ninja", "rule r\n command = echo $$(which gcc) $$PATH\nbuild all: r\n");
    project.write("s.cmake", "execute_process(COMMAND which gcc)");
    for tool in ["make", "make -n", "ninja", "cmake -P s.cmake"] {
        assert_eq!(
            project.sh(&format!("PATH=$(ramjob shims):$PATH {tool}")).ok().stdout,
            project.sh(tool).stdout
        );
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ccache_never_takes_a_shim_for_the_compiler() {
    let project = project!();
    project.write("a.c", "int f(void) { return 1; }").sh("touch -d '1 hour ago' a.c").ok();
    for (cache, newer) in [("/usr/lib/ccache/gcc", ""), ("/usr/bin/ccache gcc", "-O1")] {
        for (flag, is_instrumented) in [("", false), ("-finstrument-functions", true)] {
            // The compiler is upgraded in place.
            project.script("kit/gcc", &format!(r#"exec /usr/bin/gcc {flag} "$@""#));
            let run = project.sh(&format!(
                "PATH=$PWD/kit:$PATH; PATH=$(ramjob shims):$PATH; {cache} {newer} -c a.c; nm a.o"
            ));
            assert_eq!(run.ok().count("__cyg_profile_func_enter") == 1, is_instrumented, "{cache}");
        }
    }
}
