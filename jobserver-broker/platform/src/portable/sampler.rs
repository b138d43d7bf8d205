//! Sampling the memory of a process and all of its descendants, by asking the system about each in turn.

use std::collections::HashMap;
use std::ffi::OsString;

use crate::bytes::Bytes;
use crate::identity::{Leaf, Process, ProcessId, ProcessInfo};

/// Samples one tree of processes, and remembers what it has learnt of each process between samples.
pub struct TreeSampler {
    root: ProcessId,
    /// `false` when the root is a shim, whose own memory is not part of the compile.
    counts_root: bool,
    members: HashMap<Process, TreeMember>,
    /// Makes a [`Leaf::label`] from a process's arguments.
    label_of: fn(&[OsString]) -> Option<String>,
    /// If set, these processes and their descendants are sampled in place of the root's tree.
    tops: Option<Vec<ProcessId>>,
    /// Descendants that another sampler covers. Each is skipped, with all below it.
    left_out: Vec<ProcessId>,
}

#[derive(Default)]
struct TreeMember {
    name: String,
    label: Option<String>,
    samples: u32,
    has_had_children: bool,
}

impl TreeSampler {
    /// How many files a sampler keeps open.
    pub const OPEN_FILES: u64 = 1;

    pub fn new(root: ProcessId, counts_root: bool, label_of: fn(&[OsString]) -> Option<String>) -> Self {
        Self { root, counts_root, members: HashMap::new(), label_of, tops: None, left_out: Vec::new() }
    }

    /// Makes later samples cover only `tops` and their descendants, even if those are not below the root.
    pub fn follow(&mut self, tops: Vec<ProcessId>) {
        self.tops = Some(tops);
    }

    /// Makes later samples skip these descendants of the root, and all below them.
    pub fn leave_out(&mut self, descendants: Vec<ProcessId>) {
        self.left_out = descendants;
    }

    /// Does nothing, since only Linux lets ramjob steer the OOM killer.
    pub fn keep_oom_score(&mut self) {}

    /// Does nothing, since this sampler keeps no file open between samples.
    pub fn close_files(&mut self) {}

    /// Returns the private memory of the whole tree, and calls `visit` for each leaf. A server that other commands
    /// share, such as mspdbsrv, is left out.
    pub fn sample(&mut self, _is_stopped: impl Fn(u32) -> bool, mut visit: impl FnMut(Leaf<'_>)) -> Bytes {
        let (mut before, mut total) = (std::mem::take(&mut self.members), Bytes::ZERO);
        let mut queue: Vec<_> = match &self.tops {
            Some(tops) => tops.iter().copied().filter_map(ProcessId::info).collect(),
            None if self.counts_root => self.root.info().into_iter().collect(),
            None => members_below(self.root),
        };
        while let Some(ProcessInfo { process, name, .. }) = queue.pop() {
            let (pid, mut member) = (process.pid, before.remove(&process).unwrap_or_default());
            // A new process's arguments may not be in place yet, so a missing label is tried again, ever more
            // rarely.
            if member.name != name || (member.label.is_none() && member.samples.is_power_of_two()) {
                (member.name, member.label) = (name, (self.label_of)(&pid.arguments()));
            }
            let (memory, mut children) = (pid.memory(), members_below(pid));
            children.retain(|child| !self.left_out.contains(&child.process.pid));
            member.samples += 1;
            member.has_had_children |= !children.is_empty();
            total += memory;
            if children.is_empty() {
                let TreeMember { ref name, ref label, has_had_children, .. } = member;
                visit(Leaf { id: pid.0 as u32, name, label: label.as_deref(), memory, has_had_children });
            }
            queue.extend(children);
            self.members.insert(process, member);
        }
        total
    }

    /// How many threads the leaf with this id has.
    pub fn threads(&self, leaf: u32) -> u32 {
        ProcessId(leaf as i32).thread_counts().0
    }

    /// How many threads of the leaf with this id are running or ready to run just now.
    pub fn busy_threads(&self, leaf: u32) -> u32 {
        ProcessId(leaf as i32).thread_counts().1
    }

    pub fn root(&self) -> ProcessId {
        self.root
    }

    /// The processes at the last sample.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.members.keys().map(|process| process.pid)
    }
}

fn members_below(parent: ProcessId) -> Vec<ProcessInfo> {
    parent.children().into_iter().filter(|pid| !pid.is_shared_server()).filter_map(ProcessId::info).collect()
}
