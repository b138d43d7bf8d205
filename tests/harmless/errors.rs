//! An error ends a build soon, with the tool's own status, and with every file that it had not begun to rewrite.

use harness::{Project, project, wait_until};
use nix::sys::signal::Signal;

use crate::until_logged;

const FILES: usize = 16;

/// A ninja build whose first command is `failing`. Its others run `command`, and each has an output from before.
fn with_old_outputs(project: &mut Project, failing: &str, command: &str) {
    project.with_standin().write("a.cpp", "sleep 0.3");
    let rules = format!(
        "rule fail\n command = {failing}\nbuild bad: fail\nrule make\n command = {command}\n depfile = $out.d\n"
    );
    let edges: String = (0..FILES).map(|n| format!("build out{n}: make a.cpp\n")).collect();
    project.write("build.ninja", rules + &edges);
    (0..FILES).for_each(|n| _ = project.write(&format!("out{n}"), "old\n"));
}

#[test]
#[ignore = "needs tests/run"]
fn any_failed_command_ends_ninja_soon_with_its_status() {
    let after_the_others = format!("{}; exit 7", until_logged("queued", FILES).replace('$', "$$"));
    for (failing, is_newer, status) in
        [("exit 7", false, 1), ("exit 7", true, 7), (&after_the_others, true, 7)]
    {
        let mut project = project!();
        if is_newer {
            project.newer("ninja");
        }
        with_old_outputs(&mut project, failing, "g++ -c $in -o $out");
        let run = project.sh("ramjob run --jobs 1 -- ninja");

        assert_eq!(run.exits(status).says("subcommand failed").count("FAILED"), 1, "{run}");
        assert!(project.starts("") <= FILES / 2, "{} compiles ran: {run}", project.starts(""));
        assert_eq!(project.sh("cat out*").count("old\n"), FILES - project.starts(""));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_that_changes_its_output_before_it_compiles_is_finished_or_never_begun() {
    for command in ["rm -f $out && g++ -c $in -o $out", "g++ -c $in -o /dev/stdout > $out"] {
        let mut project = project!();
        with_old_outputs(&mut project, "sleep 0.2; false", command);
        project.sh("ramjob run --jobs 2 -- ninja").exits(1);

        let outputs = project.sh("cat out*");
        assert_eq!(outputs.count("old\n") + outputs.count("whole\n"), FILES, "{command}: {outputs}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn an_interrupted_ninja_keeps_the_outputs_of_the_commands_that_it_had_only_started_ahead() {
    for (is_newer, flags) in [(false, ""), (true, "-k0")] {
        let mut project = project!();
        if is_newer {
            project.newer("ninja");
        }
        with_old_outputs(&mut project, "true", "g++ -c $in -o $out");
        project.write("a.cpp", "hog 1 0 300000").sh("chmod 750 out*; touch -d @1000 out*").ok();
        let run = project.start(&format!("exec ramjob run --jobs 1 -- ninja {flags}"));
        let holders =
            || project.processes().into_iter().filter(|process| process.is_ramjob() && process.name != "g++");
        wait_until("ninja's shim holds the outputs", || {
            holders().any(|shim| {
                let open = project.sh(&format!("ls -l /proc/{}/fd || true", shim.pid));
                let is_unbegun = |name: &String| project.read(name) == "old\n";
                let mut unbegun = (0..FILES).map(|n| format!("out{n}")).filter(is_unbegun);
                unbegun.all(|name| open.count(&format!("/{name}\n")) == 1)
            })
        });
        run.signal_group(Signal::SIGINT);
        run.finish().says("interrupted by user").fails();

        let kept = project.sh("stat -c '%a %Y' out*; cat out*; ls -A");
        let unbegun = FILES - project.starts("");
        assert!(kept.never_says(".tmp").count("old\n") >= unbegun.max(FILES / 2), "{kept}");
        assert_eq!(kept.count("750 1000\n"), kept.count("old\n"), "{kept}");
    }
}
