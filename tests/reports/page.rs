//! The HTML page, in a real browser.

use harness::{Project, tools};
use jobserver_broker::model::{Event, Outcome};
use serde_json::{Value, json};

use crate::story::{AWKWARD, Story, fixture};

/// `hover` points at a place in a chart, given in fractions of its size, and returns the tooltip.
const HELPERS: &str = r#"
    const all = (selector) => [...document.querySelectorAll(selector)];
    function hover(chart, across, down) {
        const box = document.querySelector(chart).getBoundingClientRect();
        const at = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
        const target = document.elementFromPoint(at.clientX, at.clientY);
        target.dispatchEvent(new PointerEvent("pointermove", { ...at, bubbles: true }));
        return document.getElementById("tip").textContent;
    }
"#;

/// Opens the project's page in Chromium, and returns what `script` returns there.
fn in_browser(project: &Project, script: &str) -> Value {
    project.sh("ramjob report log.jsonl --html page.html").ok();
    let probe = format!(
        "<script>{HELPERS} addEventListener('load', () => {{
            const answer = JSON.stringify((() => {{ {script} }})());
            document.documentElement.textContent = answer.replace(/[<>&]/g, (c) => `\\\\u00${{c.charCodeAt(0).toString(16)}}`);
        }})</script>"
    );
    project.write("probed.html", project.read("page.html") + &probe);
    let browser = project.sh(&format!(
        "{} --headless --no-sandbox --disable-gpu --disable-background-networking \
         --host-resolver-rules='MAP * ~NOTFOUND' --window-size=1280,1400 --dump-dom \"file://$PWD/probed.html\"",
        tools::system("chromium").display()
    ));
    let answer = browser.ok().stdout.split_once("<html lang=\"en\">").unwrap().1;
    serde_json::from_str(answer.trim_end().trim_end_matches("</html>")).expect("the probe's answer")
}

#[test]
#[ignore = "needs tests/run"]
fn the_charts_put_each_task_where_and_when_it_was() {
    let answer = in_browser(
        &fixture(),
        r##"
        const width = () => document.querySelector("#memory").getBoundingClientRect().width;
        const tips = [
            hover("#memory", 0.35, 0.9), hover("#memory", 0.35, 0.25), hover("#memory", 0.2, 0.25),
            hover("#memory", 0.05, 0.95), hover("#limits", 0.4, 0.5), hover("#timeline", 0.32, 0.25),
        ];
        const before = width();
        document.querySelector("[value='4']").click();
        const keys = all(".key").map((key) => key.textContent);
        return { tips, keys, zoom: Math.round(width() / before), loads: all("[src], [href]").length };
        "##,
    );
    let forward = "src/fwd.cu 1 retry\npeak 6.0 GiB in cicc for sm_80\nran 30.0s, paused 5.0s";
    let paused = format!("{forward}\ncicc for sm_80, paused, retried later");
    let backward = "src/bwd.cu\npeak 9.0 GiB in ptxas for sm_80\nran 40.0s";
    assert_eq!(answer["tips"], json!([backward, forward, "", "", "limited by memory", paused]));
    for key in ["budget", "swap", "memory 20.0s (20%)", "ceiling 20.0s (20%)", "dependencies 1m00s (60%)"] {
        assert!(answer["keys"].as_array().unwrap().contains(&json!(key)), "{key} in {answer}");
    }
    assert_eq!((&answer["zoom"], &answer["loads"]), (&json!(4), &json!(0)));
}

#[test]
#[ignore = "needs tests/run"]
fn awkward_names_stay_text_among_5000_files() {
    let mut story = Story::new();
    story.header.label = AWKWARD[0].to_owned();
    for (job, name) in (0..).zip(AWKWARD) {
        story.start(job, name).phase(job, name).then(Event::Warning { text: name.to_owned() });
        story.after(1000).sample(&[(job, 15_000)]).finish_as(job, Outcome::OutOfMemory, 15_000);
    }
    for job in AWKWARD.len() as u64..5000 {
        story.start(job, &format!("src/file{job}.cu")).after(1).sample(&[(job, job)]).finish(job, job);
    }
    let answer = in_browser(
        &story.end().project(),
        r##"
        const tip = hover("#memory", 0.05, 0.5);
        const names = all("#all code").map((name) => name.textContent);
        const filter = document.getElementById("filter");
        filter.value = "FILE123";
        filter.dispatchEvent(new Event("input"));
        return {
            title: document.title, tip, files: names.length, names: names.slice(0, 6),
            elements: all("script, img").length, found: all("#all tbody tr:not([hidden])").length,
        };
        "##,
    );
    let spelt_out = [r"a\n::error::b\r\n\n# c.cu", r"##\[error]a.cu", r"a\u{1b}[2Jb.cu"];
    assert_eq!(answer["names"], json!([&AWKWARD[..3], &spelt_out].concat()));
    assert_eq!(answer["title"], format!("{} - ramjob report", AWKWARD[0]));
    assert!(answer["tip"].as_str().unwrap().starts_with(AWKWARD[0]), "{answer}");
    // The two scripts are the page's own and the probe.
    assert_eq!(json!([answer["files"], answer["elements"], answer["found"]]), json!([5000, 2, 11]));
}
