//! How a command ended, with assertions that show its output when they fail.

use std::fmt;

pub struct Outcome {
    pub script: String,
    /// The exit status; 128 and the signal's number if a signal ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    #[track_caller]
    pub fn fails(&self) -> &Self {
        assert_ne!(self.status, 0, "{self}");
        self
    }

    /// How often stdout and stderr hold `text`.
    pub fn count(&self, text: &str) -> usize {
        self.stdout.matches(text).count() + self.stderr.matches(text).count()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.count(text) > 0, "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(self.count(text) == 0, "did not expect {text:?} from {self}");
        self
    }

    /// A failure with one line on stderr, which holds `text`.
    #[track_caller]
    pub fn refuses(&self, text: &str) -> &Self {
        assert_eq!(self.stderr.lines().count(), 1, "{self}");
        self.fails().says(text)
    }

    /// The kernel's count of kills, after [`crate::Project::capped`].
    #[track_caller]
    pub fn oom_kills(&self) -> u32 {
        let count = self.stderr.rsplit_once("oom_kills=").and_then(|(_, count)| count.trim().parse().ok());
        count.unwrap_or_else(|| {
            panic!("NO MEMORY LIMIT could be set; this test needs a writable cgroup: {self}")
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { script, status, stdout, stderr } = self;
        write!(out, "`{script}`, which exited {status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}
