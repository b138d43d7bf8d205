//! The gate's annotations and step summary.

use jobserver_broker::model::{Event, Outcome};

use crate::story::{AWKWARD, Story};

const GATE: &str = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary.md ramjob report log.jsonl --gate";

fn swapping(mib: u64) -> Story {
    let mut story = Story::new();
    story.start(1, "a.cu").start(2, "b.cu").machine(mib, 100).finish(1, 900).finish(2, 800).end();
    story
}

/// The lines that a runner would take for commands.
fn commands(output: &harness::Outcome) -> Vec<&str> {
    let lines = [&output.stdout, &output.stderr].into_iter().flat_map(|text| text.split(['\n', '\r']));
    lines.filter(|line| line.trim_start().starts_with("::") || line.contains("##[")).collect()
}

#[test]
fn each_verdict_has_its_annotation_and_adds_to_the_step_summary() {
    for (swap, annotation, heading) in [
        (0, None, "gate passed"),
        (10, Some("::warning title=ramjob gate warning"), "gate warning"),
        (2000, Some("::error title=ramjob gate failed"), "gate failed"),
    ] {
        let project = swapping(swap).project();
        let output = project.write("summary.md", "# Earlier\n").sh(GATE);
        let heads: Vec<_> =
            commands(&output).iter().map(|line| line.split_once("::demo ").unwrap().0).collect();
        assert_eq!(heads, Vec::from_iter(annotation));
        let summary = project.read("summary.md");
        assert!(summary.starts_with(&format!("# Earlier\n\n<h3>ramjob {heading}</h3>")), "{summary}");
        assert!(summary.contains("<code>a.cu</code></td><td>900 MiB"), "{summary}");
    }
}

#[test]
fn elsewhere_there_are_no_annotations() {
    swapping(2000).report("--gate").exits(3).never_says("::");
}

#[test]
fn a_step_summary_that_cannot_be_written_changes_no_verdict() {
    swapping(0)
        .project()
        .sh(&format!("mkdir summary.md; {GATE}"))
        .ok()
        .says("cannot write GITHUB_STEP_SUMMARY");
}

#[test]
fn awkward_names_stay_text() {
    for name in AWKWARD {
        let mut story = Story::new();
        story.header.label = name.to_owned();
        story.start(1, name).phase(1, name).then(Event::Warning { text: name.to_owned() });
        let project = story.finish_as(1, Outcome::OutOfMemory, 900).end().project();
        let output = project.sh(GATE);
        output.never_says("\x1b").never_says("##[");

        let commands = commands(&output);
        assert_eq!(commands.len(), 2, "{output}");
        assert!(commands[0].starts_with("::warning title=ramjob gate warning::"), "{output}");
        assert!(commands[1].starts_with("::error title=ramjob out of memory::"), "{output}");
        assert!(commands.iter().all(|line| !line.replace("%25", "").contains('%')), "{output}");
        assert_eq!(commands[1].contains("a%250A::error::b.cu"), name.contains("%0A"));

        // Markdown starts again after a blank line, so the block has to be one line.
        let summary = project.read("summary.md");
        assert_eq!(summary.trim().split(['\n', '\r']).count(), 1, "{summary}");
        assert!(!summary.contains("<script") && !summary.contains("<img"), "{summary}");
        assert_eq!(story.json()["jobs"][0]["source"], name);
    }
}
