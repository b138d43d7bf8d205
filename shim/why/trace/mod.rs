//! Joining a compiler's time trace with the samples of its memory.
//!
//! A trace says when the compiler worked on each header, template and function. Each of those is charged with how far
//! the memory rose meanwhile, including what it asked for in turn.

mod names;
mod spans;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use jobserver_broker::model::Bytes;

use self::names::family;
use self::spans::{SpanKind, TraceSpan};
use super::measurement::StepTrack;

pub struct NamedCost {
    pub name: String,
    pub size: Bytes,
}

/// The trace of one step. Each list of costs has the heaviest first.
pub struct TracedStep {
    step: StepTrack,
    spans: Vec<TraceSpan>,
}

impl TracedStep {
    /// `None` if no trace in `dir` covers the step.
    pub fn read(dir: &Path, step: StepTrack) -> Result<Option<Self>> {
        let mut spans = spans::read(dir, &step)?;
        names::demangle(&mut spans, dir);
        Ok((!spans.is_empty()).then_some(Self { step, spans }))
    }

    /// The peak up to the end of parsing and instantiation. `None` for a step that does neither.
    pub fn front_end(&self) -> Option<Bytes> {
        let ends = self.spans.iter().filter(|span| span.kind == SpanKind::FrontEnd).map(|span| span.end);
        Some(self.step.peak_between(self.step.began(), ends.reduce(f64::max)?))
    }

    pub fn headers(&self) -> Vec<NamedCost> {
        self.charge(|span| (span.kind == SpanKind::Header).then(|| span.name.clone()))
    }

    /// Each template with all of its instances. The code for a CPU counts too, and that for a GPU is in `kernels`.
    pub fn templates(&self) -> Vec<NamedCost> {
        let has_code = self.step.arch.is_none();
        let is_counted = |kind| kind == SpanKind::Template || (kind == SpanKind::Function && has_code);
        self.charge(|span| is_counted(span.kind).then(|| family(&span.name).to_owned()))
    }

    /// Each GPU function, and each template whose cost is spread over several of them.
    pub fn kernels(&self) -> Vec<NamedCost> {
        let is_a_kernel = |span: &TraceSpan| span.kind == SpanKind::Function && self.step.arch.is_some();
        let each = self.charge(|span| is_a_kernel(span).then(|| span.name.clone()));
        let templates = self.charge(|span| is_a_kernel(span).then(|| family(&span.name).to_owned()));
        let together = |NamedCost { name, size }| {
            let instances: Vec<_> = each.iter().filter(|kernel| family(&kernel.name) == name).collect();
            let has_dominant_instance =
                instances.iter().any(|kernel| kernel.size >= Bytes::scaled(size, 0.7));
            (!has_dominant_instance)
                .then(|| NamedCost { name: format!("{name}, in {} instances", instances.len()), size })
        };
        let mut costs: Vec<_> = templates.into_iter().filter_map(together).collect();
        costs.extend(each);
        costs.sort_by_key(|cost| Reverse(cost.size));
        costs
    }

    /// What each include costs after it has been read, when its templates are instantiated and their code is generated.
    /// `include_of` gives the include that defines a template. One that asks for others is charged for those too.
    pub fn paid_later(&self, include_of: impl Fn(&str) -> Option<String>) -> Vec<NamedCost> {
        let mut charged_until = f64::MIN;
        self.charge(|span| {
            if span.start < charged_until || span.kind == SpanKind::FrontEnd {
                return None;
            }
            let include =
                if span.kind == SpanKind::Header { None } else { Some(include_of(family(&span.name))?) };
            charged_until = span.end;
            include
        })
    }

    /// Adds up the rises of memory for each name that `name_of` gives the spans. Memory that is freed and then used
    /// again under the same name counts once, as does a span within another of that name.
    fn charge(&self, mut name_of: impl FnMut(&TraceSpan) -> Option<String>) -> Vec<NamedCost> {
        #[derive(Default)]
        struct Charge {
            size: Bytes,
            highest: Bytes,
            until: f64,
        }
        let mut charges = BTreeMap::<String, Charge>::new();
        for span in &self.spans {
            let Some(name) = name_of(span) else { continue };
            let charge = charges.entry(name).or_default();
            if span.end > charge.until {
                let peak = self.step.peak_between(span.start, span.end);
                charge.size += peak - self.step.at(span.start).max(charge.highest);
                (charge.highest, charge.until) = (charge.highest.max(peak), span.end);
            }
        }
        let mut costs: Vec<_> =
            charges.into_iter().map(|(name, Charge { size, .. })| NamedCost { name, size }).collect();
        costs.sort_by_key(|cost| Reverse(cost.size));
        costs
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A step that begins 1,000 s after 1970, with one sample in each second.
    fn step(tool: &str, arch: Option<&str>, mib: &[u64]) -> StepTrack {
        let samples = mib.iter().zip(1000..).map(|(&mib, at)| (f64::from(at), Bytes::mib(mib))).collect();
        StepTrack { id: 1, tool: tool.into(), arch: arch.map(Into::into), is_driver: false, samples }
    }

    fn event(pid: u32, name: &str, detail: &str, start: f64, end: f64) -> Value {
        json!({"ph": "X", "pid": pid, "name": name, "ts": start * 1e6, "dur": (end - start) * 1e6, "args": {"detail": detail}})
    }

    fn read(trace: &Value, step: StepTrack) -> TracedStep {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("out.json"), trace.to_string()).unwrap();
        TracedStep::read(dir.path(), step).unwrap().unwrap()
    }

    fn shown(costs: Vec<NamedCost>) -> Vec<String> {
        costs.iter().map(|cost| format!("{} {}", cost.name, cost.size)).collect()
    }

    #[test]
    fn a_template_is_charged_once_for_its_instances_and_its_code_and_its_header_pays_later() {
        let step = step("clang", None, &[10, 30, 80, 130, 140, 200]);
        let events = json!([
            {"ph": "b", "pid": 7, "name": "Source", "ts": 0, "args": {"detail": "box.h"}},
            {"ph": "e", "pid": 7, "name": "Source", "ts": 1e6},
            event(7, "Frontend", "", 0.0, 4.0),
            event(7, "InstantiateFunction", "Box<2>::fill", 1.0, 3.0),
            event(7, "InstantiateClass", "Box<1>", 1.5, 3.0),
            event(7, "InstantiateClass", "Item<1>", 2.0, 3.0),
            event(7, "CodeGen Function", "Box<2>::fill", 4.0, 5.0),
        ]);
        let trace = read(&json!({"beginningOfTime": 1e9, "traceEvents": events}), step);
        assert_eq!(shown(trace.headers()), ["box.h 20 MiB"]);
        assert_eq!(shown(trace.templates()), ["Box 160 MiB", "Item 50 MiB"]);
        assert_eq!(shown(trace.paid_later(|name| Some(format!("<{name}>")))), ["<Box> 160 MiB"]);
        assert_eq!(trace.front_end().unwrap().to_string(), "140 MiB");
    }

    #[test]
    fn instances_of_a_kernel_that_are_heavy_only_together_are_listed_together() {
        let events = [("k<1>", 0.0), ("k<2>", 1.0)]
            .map(|(name, start)| event(7, "OptFunction", name, start, start + 1.0));
        let trace = read(
            &json!({"beginningOfTime": 1e9, "traceEvents": events}),
            step("clang", Some("gfx90a"), &[0, 60, 100]),
        );
        assert_eq!(shown(trace.kernels()), ["k, in 2 instances 100 MiB", "k<1> 60 MiB", "k<2> 40 MiB"]);
    }

    #[test]
    fn nvccs_kernels_are_those_of_the_steps_own_architecture() {
        let step = step("ptxas", Some("sm_90"), &[10, 100, 10, 400, 10]);
        let named = |pid: u32, what: &str, name: &str| json!({"ph": "M", "pid": pid, "name": what, "args": {"name": name}});
        let events = json!([
            {},
            named(1, "process_name", "ptxas"),
            named(1, "thread_name", "k.cu [sm_80]"),
            named(2, "process_name", "ptxas"),
            named(2, "thread_name", "k.cu [sm_90]"),
            event(1, "Optimizing compilation unit", "other", 0.0, 50.0),
            event(2, "Optimizing compilation unit", "small", 50.0, 52.0),
            event(2, "Optimizing compilation unit", "large", 52.0, 54.0),
        ]);
        assert_eq!(
            shown(read(&json!({"traceEvents": events}), step).kernels()),
            ["large 390 MiB", "small 90 MiB"]
        );
    }
}
