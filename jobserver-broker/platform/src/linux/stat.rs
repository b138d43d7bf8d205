//! The fields of `/proc/PID/stat`, and of a thread's file of the same name.

use std::ops::Range;

// The places of the fields, counted from the first one after the name. proc(5) numbers that one 3.
const STATE: usize = 0;
pub const PARENT: usize = 1;
pub const GROUP: usize = 2;
/// The process group in the foreground of the process's terminal, or -1.
pub const FOREGROUND_GROUP: usize = 5;
pub const FLAGS: usize = 6;
pub const MINOR_FAULTS: usize = 7;
/// User and system time in clock ticks: the process's own, and then that of its reaped children.
pub const CPU_TICKS: Range<usize> = 11..15;
pub const START_TIME: usize = 19;
/// The wait status of a zombie.
pub const EXIT_STATUS: usize = 49;

pub struct ProcStat {
    /// The first fifteen bytes of the process's name.
    pub name: String,
    fields: String,
}

impl ProcStat {
    pub fn parse(text: &str) -> Option<Self> {
        // The name is in brackets, and may contain spaces and brackets of its own.
        let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
        Some(Self { name: name.to_owned(), fields: fields.trim_end().to_owned() })
    }

    /// Whether the state is one of `letters`, which are those of `ps`: `R` runnable, `D` waiting for the disk,
    /// `T` stopped by a signal, `Z` zombie, `X` dead.
    pub fn has_state(&self, letters: &[&str]) -> bool {
        self.field(STATE).is_some_and(|state| letters.contains(&state))
    }

    pub fn number(&self, place: usize) -> Option<u64> {
        self.field(place)?.parse().ok()
    }

    fn field(&self, place: usize) -> Option<&str> {
        self.fields.split(' ').nth(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_shifts_no_field() {
        let stat = ProcStat::parse("7 (a) R (b) T 42 7 7 0 -1 64 9\n").unwrap();
        assert_eq!(stat.name, "a) R (b");
        assert!(stat.has_state(&["T"]) && !stat.has_state(&["R", "D"]));
        let numbers = [PARENT, FLAGS, MINOR_FAULTS, START_TIME].map(|place| stat.number(place));
        assert_eq!(numbers, [Some(42), Some(64), Some(9), None]);
    }
}
