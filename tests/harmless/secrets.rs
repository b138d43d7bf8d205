//! No argument, process title or test parameter is stored or shown, unless it names a file.

use harness::project;

#[test]
#[ignore = "needs tests/run"]
fn no_word_that_names_no_file_reaches_history_logs_or_reports() {
    for command in [
        "ramjob exec -- ./upload --password Hush.Xk7",
        "ramjob exec -- KEY=Hush true",
        "ramjob ./upload -c Hush",
        "ramjob exec -- hog 40 0 500 -arch=sm_Hush",
        "bash -c '(exec -a \"worker --key=a/Hush\" hog 40 0 1000); true'",
        "python3 -c 'import time; open(\"/proc/self/comm\", \"w\").write(\"Hush\"); held = b\"x\" * (40 << 20); time.sleep(1)'",
    ] {
        let mut project = project!();
        project
            .with_standin()
            .script("upload", "hog 20 0 1000")
            .script("build", &format!("{command} 2>/dev/null; true"));
        let run =
            project.sh("ramjob run --budget 200M --report-json r.json -- ./build; ramjob profile export");

        run.ok().never_says("Hush");
        assert_eq!(run.count("heaviest"), usize::from(!command.contains("KEY=")), "{command}: {run}");
        project.sh("grep -r Hush ../state/history ../state/logs r.json").never_says("Hush");
    }
}
