//! Checking that a pause or a kill has taken effect. A sandbox may refuse the call, or report success and do nothing,
//! so the processes themselves are watched for a short while.

use std::time::{Duration, Instant};

use jobserver_broker::model::{Bytes, Mechanism};
use jobserver_broker::tuning::mechanisms::*;
use platform::process::{Control, ProcessId};

pub struct EffectCheck {
    mechanism: Mechanism,
    due_at: Instant,
    readings_left: u32,
    /// `None` until the first reading. Most kills and many pauses are over by then.
    watched: Option<Vec<OrderedProcess>>,
}

struct OrderedProcess {
    pid: ProcessId,
    last: Footprint,
    /// How many readings have shown that the process has not obeyed.
    signs: u32,
}

#[derive(Clone, Copy, PartialEq)]
struct Footprint {
    memory: Bytes,
    cpu_time: Duration,
}

pub enum Effect {
    NotYetKnown,
    AsOrdered,
    Failed(Mechanism),
}

impl EffectCheck {
    /// `mechanism` is the pause or the kill that has just been applied.
    pub fn of(mechanism: Mechanism) -> Self {
        let readings_left =
            if mechanism == Mechanism::Killing { SIGNS_OF_NO_KILL + 1 } else { PAUSE_READINGS };
        Self { mechanism, due_at: Instant::now() + EFFECT_PERIOD, readings_left, watched: None }
    }

    /// Takes a reading if one is due. `targets` lists the processes that were to be paused or killed.
    pub fn read(&mut self, targets: impl FnOnce() -> Vec<ProcessId>) -> Effect {
        if Instant::now() < self.due_at {
            return Effect::NotYetKnown;
        }
        (self.due_at, self.readings_left) = (Instant::now() + EFFECT_PERIOD, self.readings_left - 1);
        let Some(watched) = &mut self.watched else {
            // Another user's process, as below sudo, never obeys, and hides its program.
            let own = targets().into_iter().filter(|pid| pid.program().is_some());
            self.watched =
                Some(own.map(|pid| OrderedProcess { pid, last: Footprint::of(pid), signs: 0 }).collect());
            return Effect::NotYetKnown;
        };
        let (control, enough) = match self.mechanism {
            Mechanism::Killing => (Control::Kill, SIGNS_OF_NO_KILL),
            _ => (Control::Pause, SIGNS_OF_NO_PAUSE),
        };
        watched.retain(|process| !process.pid.has_received(control));
        for process in watched.iter_mut() {
            let now = Footprint::of(process.pid);
            process.signs += u32::from(now.defies(control, process.last));
            process.last = now;
        }
        match () {
            () if watched.iter().any(|process| process.signs >= enough) => Effect::Failed(self.mechanism),
            () if watched.is_empty() || self.readings_left == 0 => Effect::AsOrdered,
            () => Effect::NotYetKnown,
        }
    }
}

impl Footprint {
    fn of(pid: ProcessId) -> Self {
        Self { memory: pid.memory(), cpu_time: pid.work_done().unwrap_or_default().cpu_time }
    }

    /// A process whose memory falls may be exiting, or freeing memory in one long system call.
    fn defies(self, control: Control, before: Self) -> bool {
        self.memory > Bytes::ZERO
            && self.memory >= before.memory
            && (control == Control::Kill || self != before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_work_defies_a_pause_and_only_lasting_memory_defies_a_kill() {
        let at = |mib, millis| Footprint { memory: Bytes::mib(mib), cpu_time: Duration::from_millis(millis) };
        let defies =
            |now: Footprint| [Control::Pause, Control::Kill].map(|order| now.defies(order, at(9, 50)));
        assert_eq!(defies(at(9, 50)), [false, true], "asleep");
        assert_eq!(defies(at(9, 60)), [true, true], "computing");
        assert_eq!(defies(at(12, 50)), [true, true], "growing");
        assert_eq!(defies(at(5, 90)), [false, false], "exiting");
        assert!(!at(0, 90).defies(Control::Kill, at(0, 50)), "gone");
    }
}
