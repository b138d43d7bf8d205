//! Noticing, from a compile's shim, that ninja has been killed.

use platform::events::EventSource;
use platform::process::{Process, ProcessId};
use platform::terminal::Stream;

use crate::context::BuildTool;

/// The ninja that has started this process.
///
/// ninja gives each command a process group of its own, and one pipe for both output streams. So the closing of that
/// pipe is the only sign that ninja was killed. Below any other reader the sign means nothing, since a reader such as
/// `head` may leave early.
pub struct NinjaAbove {
    process: Process,
    is_pipe_closed: bool,
}

impl NinjaAbove {
    /// `None` unless the nearest build tool above this process is a ninja, and both output streams are one file.
    ///
    /// The search cannot be put off until the pipe closes, since a dead ninja is no longer an ancestor. It ends at the
    /// nearest build tool, which in a build is the parent or the grandparent.
    pub fn find() -> Option<Self> {
        if !Stream::are_merged() {
            return None;
        }
        let mut ancestors = ProcessId::of_parent().ancestry();
        let (tool, process) =
            ancestors.find_map(|above| Some((BuildTool::of(&above.name)?, above.process)))?;
        (tool == BuildTool::Ninja).then_some(Self { process, is_pipe_closed: false })
    }

    /// Becomes ready when the pipe closes. `None` after that.
    pub fn source(&self) -> Option<EventSource<'static>> {
        (!self.is_pipe_closed).then(|| Stream::Stdout.closing())
    }

    /// A dying process closes its files a moment before it is gone, and no event marks that second moment.
    pub fn must_be_polled(&self) -> bool {
        self.is_pipe_closed
    }

    pub fn has_died(&mut self, is_source_ready: bool) -> bool {
        self.is_pipe_closed |= is_source_ready;
        self.is_pipe_closed && !self.process.is_alive()
    }
}
