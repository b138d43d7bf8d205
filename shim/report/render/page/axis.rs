//! The time axis that the page's charts share.

use jobserver_broker::model::Millis;
use maud::{Markup, html};

/// The width of every chart in SVG units. The browser stretches a chart to the page's width.
pub const WIDTH: usize = 2400;
/// The zoom factors. `page.css` has rules for each.
pub const ZOOMS: [u64; 3] = [1, 4, 16];
const MOST_TICKS: u64 = 10;

/// Converts a time in the build to a horizontal position.
#[derive(Clone, Copy)]
pub struct TimeAxis {
    length: Millis,
}

impl TimeAxis {
    pub fn new(length: Millis) -> Self {
        Self { length: length.max(Millis(1)) }
    }

    pub fn percent(self, at: Millis) -> f64 {
        100.0 * at.as_secs() / self.length.as_secs()
    }

    pub fn x(self, at: Millis) -> f64 {
        self.percent(at) / 100.0 * WIDTH as f64
    }

    /// A row of ticks for each zoom factor. The style sheet shows only the row for the chosen one.
    pub fn ticks(self) -> Markup {
        html! {
            @for zoom in ZOOMS {
                div.axis data-zoom=(zoom) {
                    @let interval = round_interval(self.length.0 / MOST_TICKS / zoom);
                    @let last = self.length.0.saturating_sub(interval / 3) / interval;
                    @for at in (0..=last).map(|tick| Millis(tick * interval)) {
                        span style=(format!("left:{:.3}%", self.percent(at))) { (label(at, interval)) }
                    }
                }
            }
        }
    }
}

/// The shortest round interval between ticks, such as 5 s or 15 min, that is at least `least` milliseconds.
fn round_interval(least: u64) -> u64 {
    const HOUR: u64 = 3_600_000;
    let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map(|seconds| seconds * 1000);
    let mut intervals = [10, 20, 50, 100, 200, 500].into_iter().chain(seconds);
    intervals.find(|&interval| interval >= least).unwrap_or(least.next_multiple_of(HOUR))
}

fn label(at: Millis, interval: u64) -> String {
    let (hours, minutes, seconds) = (at.0 / 3_600_000, at.0 / 60_000 % 60, (at.0 % 60_000) as f64 / 1000.0);
    match (hours, minutes) {
        _ if at.0 == 0 => "0".to_owned(),
        (0, 0) => format!("{seconds}s"),
        (0, _) if interval >= 60_000 => format!("{minutes}m"),
        (0, _) => format!("{minutes}m{seconds:02}s"),
        _ if interval >= 60_000 => format!("{hours}h{minutes:02}m"),
        _ => format!("{hours}h{minutes:02}m{seconds:02}s"),
    }
}
