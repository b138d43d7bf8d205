//! The charts of memory over time, stacked by task, against the budget.

use std::collections::BTreeMap;

use jobserver_broker::model::{Bytes, Millis, Vitals};
use maud::{Markup, html};

use super::axis::{TimeAxis, WIDTH};
use super::palette::Palette;
use crate::report::model::{LoggedBuild, Totals, Usage, UsageSample};

const HEIGHT: f64 = 1000.0;
/// A budget of more than this many times the peak is not drawn, since it would flatten the rest of the chart.
const OFF_THE_CHART: f64 = 4.0;

/// One rectangle of a task's area in the chart, in SVG units.
struct Block {
    left: usize,
    right: usize,
    bottom: i32,
    top: i32,
}

/// One chart's figures.
struct MemoryPlot<'a> {
    id: String,
    title: String,
    samples: &'a [UsageSample],
    peak: Bytes,
    /// The one figure that the page gives for the budget.
    budget: Option<Bytes>,
    /// The machine's readings, for the line of swap. `None` if there was no swap, and for a GPU.
    swap: Option<&'a [(Millis, Vitals)]>,
}

/// The host's memory, and then each GPU's.
pub fn charts(
    build: &LoggedBuild,
    usage: &Usage,
    totals: &Totals,
    palette: &Palette,
    axis: TimeAxis,
) -> Markup {
    let swapped = build.machine.worst.is_some_and(|worst| worst.swap >= Bytes::mib(1));
    let host = MemoryPlot {
        id: "memory".into(),
        title: "Memory, stacked by compile".into(),
        samples: &usage.samples,
        peak: totals.peak,
        budget: totals.budget,
        swap: swapped.then_some(&usage.readings),
    };
    let gpus = build.gpus.iter().zip(&usage.gpus).enumerate().map(|(at, (gpu, samples))| MemoryPlot {
        id: format!("gpu{at}"),
        title: format!("{}, stacked by task", gpu.name()),
        samples,
        peak: gpu.peak,
        budget: Some(gpu.budget),
        swap: None,
    });
    html! { @for plot in [host].into_iter().chain(gpus) { (chart(&plot, palette, axis)) } }
}

fn chart(plot: &MemoryPlot, palette: &Palette, axis: TimeAxis) -> Markup {
    let budgets = plot.samples.iter().map(|sample| sample.budget);
    let in_view = budgets.filter(|&budget| budget <= plot.peak.scaled(OFF_THE_CHART)).max();
    let top = plot.peak.max(in_view.unwrap_or_default()).max(Bytes::mib(4)).scaled(1.06);
    let y = |memory: Bytes| (HEIGHT * (1.0 - memory.as_mib() / top.as_mib())).max(-10.0).round() as i32;
    let spacing = (top.0 / 6).next_power_of_two().max(Bytes::mib(1).0);
    let levels = || (1..=top.0 / spacing).map(|level| Bytes(level * spacing));

    let budget = line(plot.samples.iter().map(|sample| (axis.x(sample.from), y(sample.budget))));
    let swap =
        plot.swap.map(|readings| line(readings.iter().map(|&(at, vitals)| (axis.x(at), y(vitals.swap)))));
    html! {
        div.heading {
            h2 { (plot.title) }
            @match (in_view, plot.budget) {
                (Some(_), _) => span.key { i.line.budget {} "budget" },
                (None, Some(budget)) => span.key { "the budget of " (budget) " is far above the chart" },
                (None, None) => span.key { "the log has no memory samples" },
            }
            @if swap.is_some() { span.key { i.line.swap {} "swap" } }
            @if palette.is_crowded { span.key { "the heaviest files are in colour" } }
        }
        div.plot {
            div.levels {
                @for level in levels() {
                    span style=(format!("top:{:.1}%", f64::from(y(level)) * 100.0 / HEIGHT)) {
                        (level.to_string().replace(".0 ", " "))
                    }
                }
            }
            svg.stacked #(plot.id) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ "Memory over time, with a peak of " (plot.peak) } {
                path.grid d=(levels().map(|level| format!("M0 {}H{WIDTH}", y(level))).collect::<String>()) {}
                @for (task, blocks) in bands(plot.samples, axis, y) {
                    path.(palette.class(task)) data-job=(task) d=(outline(&blocks)) {}
                }
                path.line.budget d=(budget) {}
                @if let Some(swap) = &swap { path.line.swap d=(swap) {} }
            }
        }
    }
}

/// The blocks of each task, by the task's index. Each column shows the largest sample that overlaps it, so that no
/// spike is lost and the chart's size does not grow with the build's length.
fn bands(samples: &[UsageSample], axis: TimeAxis, y: impl Fn(Bytes) -> i32) -> BTreeMap<usize, Vec<Block>> {
    let mut columns: Vec<Option<usize>> = vec![None; WIDTH];
    for (index, sample) in samples.iter().enumerate() {
        let left = (axis.x(sample.from) as usize).min(WIDTH - 1);
        for column in &mut columns[left..(axis.x(sample.to) as usize).clamp(left + 1, WIDTH)] {
            if column.is_none_or(|shown| samples[shown].used < sample.used) {
                *column = Some(index);
            }
        }
    }
    let mut bands = BTreeMap::<_, Vec<_>>::new();
    let mut right = 0;
    for run in columns.chunk_by(|column, next| column == next) {
        let left = right;
        right += run.len();
        let mut below = Bytes::ZERO;
        for &(task, share) in run[0].iter().flat_map(|&index| &samples[index].shares) {
            bands.entry(task).or_default().push(Block {
                left,
                right,
                bottom: y(below),
                top: y(below + share),
            });
            below += share;
        }
    }
    bands
}

/// An SVG path that goes along the top of each unbroken run of blocks, and back along the bottom.
fn outline(blocks: &[Block]) -> String {
    let mut path = String::new();
    for run in blocks.chunk_by(|block, next| block.right == next.left) {
        path += &format!("M{} {}", run[0].left, run[0].bottom);
        for level in run.chunk_by(|block, next| block.top == next.top) {
            path += &format!("V{}H{}", level[0].top, level[level.len() - 1].right);
        }
        for level in run.chunk_by(|block, next| block.bottom == next.bottom).rev() {
            path += &format!("V{}H{}", level[0].bottom, level[0].left);
        }
        path.push('z');
    }
    path
}

/// An SVG path across the whole chart that changes level at `points`, at most once in each column.
fn line(points: impl Iterator<Item = (f64, i32)>) -> String {
    let mut corners: Vec<_> = points.map(|(x, y)| (x as usize, y)).collect();
    corners.dedup_by_key(|&mut (x, _)| x);
    corners.dedup_by_key(|&mut (_, y)| y);
    let Some(&(_, first)) = corners.first() else { return String::new() };
    let rest: String = corners[1..].iter().map(|(x, y)| format!("H{x}V{y}")).collect();
    format!("M0 {first}{rest}H{WIDTH}")
}
