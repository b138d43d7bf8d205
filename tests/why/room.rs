//! Whether a file fits, while something else uses memory under the same limit.

use harness::{Project, project};

use crate::assert_tells;

/// `other.cpp` uses 150 MiB until the file `done` exists, and `a.cpp` needs 300 MiB.
fn with_a_neighbour() -> Project {
    let mut project = project!();
    project.with_standin().write("a.cpp", "hog 300 500 100\n").write(
        "other.cpp",
        "hog 150 0 600000 &\n\
         until [ \"$(awk '/^RssAnon/ { print $2 }' /proc/$!/status)\" -ge 153600 ]; do sleep 0.05; done\n\
         touch full\nuntil [ -e done ]; do sleep 0.05; done\nkill $!\n",
    );
    project
}

const WHY: &str = "ramjob why --time-limit 0s -- g++ -c a.cpp; touch done; wait";

#[test]
#[ignore = "needs tests/run"]
fn a_running_build_does_not_make_the_file_too_large() {
    let build = "ramjob run -- g++ -c other.cpp -o other.o &\n\
        until ramjob status | grep -q '15. MiB.*other.cpp'; do sleep 0.1; done";
    let run = with_a_neighbour().capped(490, &format!("{build}\n{WHY}"));
    run.ok().says("a.cpp needs 30").never_says("does not fit");
}

#[test]
#[ignore = "needs tests/run"]
fn other_programs_are_named_as_the_reason() {
    let run = with_a_neighbour()
        .capped(400, &format!("sh other.cpp &\nuntil [ -e full ]; do sleep 0.05; done\n{WHY}"));
    assert_tells(run.ok().says("a.cpp does not fit in the free memory"), "of which other programs use 1");
}
