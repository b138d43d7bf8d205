//! GPU memory in each report.

use serde_json::json;

use crate::{GPU, gated, with_gpus};

#[test]
#[ignore = "needs tests/run"]
fn the_summary_the_live_view_the_page_the_trace_and_the_json_show_gpu_memory() {
    let project = with_gpus(&format!("{GPU} 10240 <b>Stand-in"));
    project.script(
        "build",
        "ramjob exec --gpu --name first -- job 6144 a '[ -s live ]' &
        until grep -q ^took nvml/journal; do sleep 0.02; done
        ramjob exec --gpu --name second -- job 2048 b &
        until ramjob status > now && grep -q 'needs GPU memory' now; do sleep 0.02; done; mv now live; wait",
    );
    let run = gated(&project, "ramjob run --report-json report -- ./build");
    run.ok().says("GPU 0 (<b>Stand-in): 2 tasks, peak 6.0 GiB of a 7.0 GiB budget; 1 waited, 0 ran out; heaviest first 6.0");
    let live = project.read("live");
    for text in
        ["6.0 GiB of 7.0 GiB; 4.0 GiB of 10.0 GiB is free", "limited by GPU memory", "6.0 GiB on its GPU"]
    {
        assert!(live.contains(text), "{live}");
    }

    let report = project.json("report");
    assert_eq!(
        (&report["gpus"][0]["id"], &report["gpus"][0]["peak_bytes"]),
        (&json!(GPU), &json!(6u64 << 30))
    );
    assert_eq!(
        report["jobs"][1]["gpu"],
        json!({ "id": GPU, "peak_bytes": 2u64 << 30, "waited": true, "ran_out": 0 })
    );

    project.sh("ramjob report --html page --trace trace").ok();
    let page = project.read("page");
    let chart = page.split_once("id=\"gpu0\"").unwrap().1.split_once("</svg>").unwrap().0;
    assert_eq!(chart.matches("data-job=").count(), 2, "{chart}");
    assert!(page.contains("GPU 0 (&lt;b&gt;Stand-in), stacked by task") && !page.contains("<b>Stand-in"));
    assert!(page.contains("<dt>Commands</dt><dd><b>2</b> none failed"), "{page}");
    assert!(!page.contains("<dt>Compiles") && !page.contains("Nothing was compiled"), "{page}");
    assert!(project.read("trace").contains(r#""held":6144.0"#));

    // A profile carries GPU memory to another machine, and `plan` does not take it for the host's.
    project
        .sh("ramjob profile export > profile; ramjob profile show profile")
        .ok()
        .says("first (command, GPU memory)");
    project.sh("ramjob plan --profile profile --memory 1G --cores 2").ok();
}
