//! The totals, and which logs are kept.

use harness::{Project, project, wait_until};

use crate::stats;

/// Leaves a log of one task with this `compiler`, which was paused and retried once. With `None`, a log of no task.
fn plant_log(project: &Project, number: u32, compiler: Option<&str>) {
    let mut log = format!(
        r#"{{"at":0,"event":"began","version":1,"build":{number},"label":"a\u001b[2J","unix_time":{number},"cores":2,"ceiling":null}}
{{"at":0,"event":"limited","size":1000,"origin":"the machine's memory"}}
"#
    );
    if let Some(compiler) = compiler {
        let unit =
            format!(r#"{{"source":"app","kind":"link","compiler":"{compiler}","archs":[],"flags":""}}"#);
        log += &format!(
            r#"{{"at":1,"event":"queued","job":1,"unit":{unit},"route":"shim","length":null,"peak":null}}
{{"at":2,"event":"started","job":1,"threads":1}}
{{"at":3,"event":"paused","job":1}}
damage
{{"at":4,"event":"retried","job":1,"killer":"ramjob","reached":5}}
{{"at":5,"event":"started","job":1,"threads":1}}
{{"at":6,"event":"finished","job":1,"outcome":"succeeded","peak":9}}
"#
        );
    }
    project.write(&format!("../state/logs/{number:013}-{number:012x}.jsonl"), log);
}

/// Runs a call with nothing to do, and waits until its broker has done with the logs.
fn rotate(project: &Project) {
    project.sh("ramjob run -- true").ok();
    wait_until("the broker has exited", || project.brokers().is_empty());
}

#[test]
fn each_kind_of_call_keeps_its_own_logs_and_the_totals_outlive_them() {
    let project = project!();
    project.write("../state/logs/0-mine.jsonl", "{}\n");
    for (first, compiler) in [(100, Some("gcc 12")), (200, Some("command")), (300, None)] {
        (first..first + 60).for_each(|number| plant_log(&project, number, compiler));
    }
    rotate(&project);
    project.sh("ramjob report 00000000006e && test -e ../state/logs/0-mine.jsonl").ok();
    project.sh("ramjob report 00000000006d").fails();

    let figures = || {
        let stats = stats(&project);
        ["builds", "links", "commands", "pauses", "retries", "idle_calls", "since_unix_time"]
            .map(|field| stats[field].as_u64().unwrap())
    };
    assert_eq!(figures(), [120, 60, 60, 120, 120, 61, 100]);
    project.sh("rm ../state/logs/00*").ok();
    rotate(&project);
    assert_eq!(figures(), [120, 60, 60, 120, 120, 62, 100]);
    project.sh("ramjob stats").ok().says("120 builds").says(r"a\u{1b}[2J").never_says("\x1b");
}

#[test]
fn damaged_totals_are_counted_afresh_and_newer_ones_are_left_intact() {
    let project = project!();
    project.sh("ramjob stats").ok().says("0 builds");
    (1..=51).for_each(|number| plant_log(&project, number, Some("gcc 12")));
    let file = "../state/ramjob-stats.jsonl";
    project.write(file, b"\xff\0garbage");
    assert_eq!(stats(&project)["builds"], 51);
    project.write(file, "\u{feff}{\"ramjob_stats\":1,\"earlier\":{\"builds\":7}}\r\n{\"log\":\"cut");
    assert_eq!(stats(&project)["builds"], 58);

    project.write(file, "{\"ramjob_stats\":2}\n").sh("ramjob stats").exits(2).refuses("upgrade ramjob");
    rotate(&project);
    project.sh("ramjob report 000000000001").fails();
    assert_eq!(project.read(file), "{\"ramjob_stats\":2}\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_call_that_compiles_nothing_is_not_the_last_build_except_for_the_gate() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "hog 20 0 50");
    project.sh("ramjob run -- make; PATH=$(ramjob shims):$PATH make; ramjob run -- make").ok();
    project.sh("ramjob report").ok().says("f0.cpp").says("an earlier build");
    project.sh("ramjob profile export --last").ok().says("f0.cpp");
    project.sh("ramjob report --gate").exits(3);
}
