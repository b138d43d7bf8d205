//! Sampling the memory of a process and all of its descendants, many times a second.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;

use crate::bytes::Bytes;
use crate::identity::{Leaf, ProcessId};
use crate::linux::kernel_file::KernelFile;
use crate::linux::meter::MemoryMeter;
use crate::paths::name_of;

/// A process changes its name at exec, most often just after it is forked. So the name is read at the first two
/// samples, and then once in this many.
const RENAME_PERIOD: u32 = 16;
/// The most `children` files that are kept open for one process. Each thread has one.
const MOST_OPEN_LISTS: usize = 9;

/// Samples one tree of processes, and remembers what it has learnt of each process between samples.
pub struct TreeSampler {
    root: ProcessId,
    /// `false` when the root is a shim, whose own memory is not part of the compile.
    counts_root: bool,
    /// The root's open `children` file, if the root is a shim.
    root_children: Option<KernelFile>,
    members: HashMap<ProcessId, TreeMember>,
    /// Makes a [`Leaf::label`] from a process's arguments.
    label_of: fn(&[OsString]) -> Option<String>,
    /// If set, these processes and their descendants are sampled in place of the root's tree.
    tops: Option<Vec<ProcessId>>,
    /// Descendants that another sampler covers. Each is skipped, with all below it.
    left_out: Vec<ProcessId>,
    /// Whether the tree's processes get the highest `oom_score_adj`. The OOM killer then chooses one of them, which
    /// can be retried, and not ninja or pip.
    is_expendable: bool,
}

struct TreeMember {
    meter: MemoryMeter,
    /// The open `children` file of each thread.
    children_lists: HashMap<ProcessId, KernelFile>,
    /// The open directory `/proc/PID/task`.
    threads: KernelFile,
    comm: KernelFile,
    /// The name that the process gives itself, from `comm`.
    title: String,
    /// The name to show. See [`file_name`].
    name: String,
    label: Option<String>,
    samples: u32,
    thread_count: u32,
    has_had_children: bool,
    /// Whether the process has not called exec yet, and so shares its parent's pages. `None` until that has
    /// mattered.
    is_fork: Option<bool>,
    /// The process's memory and children at the last sample.
    memory: Bytes,
    children: Vec<ProcessId>,
}

impl TreeSampler {
    /// How many files a sampler keeps open for a compile of four architectures.
    pub const OPEN_FILES: u64 = 33;

    pub fn new(root: ProcessId, counts_root: bool, label_of: fn(&[OsString]) -> Option<String>) -> Self {
        Self {
            root,
            counts_root,
            root_children: None,
            members: HashMap::new(),
            label_of,
            tops: None,
            left_out: Vec::new(),
            is_expendable: true,
        }
    }

    /// Makes later samples cover only `tops` and their descendants, even if those are not below the root.
    pub fn follow(&mut self, tops: Vec<ProcessId>) {
        self.tops = Some(tops);
    }

    /// Makes later samples skip these descendants of the root, and all below them.
    pub fn leave_out(&mut self, descendants: Vec<ProcessId>) {
        self.left_out = descendants;
    }

    /// Leaves the processes' `oom_score_adj` as it is. By default they are made the OOM killer's first choice.
    pub fn keep_oom_score(&mut self) {
        self.is_expendable = false;
    }

    /// Closes the sampler's open files, at the cost of a slower next sample.
    pub fn close_files(&mut self) {
        self.root_children = None;
        self.members.clear();
    }

    /// Returns the memory of the whole tree, and calls `visit` for each leaf. `is_stopped` says whether the leaf
    /// with an id is paused. A paused process is cheaper to sample, since its children need not be listed each
    /// time.
    pub fn sample(&mut self, is_stopped: impl Fn(u32) -> bool, mut visit: impl FnMut(Leaf<'_>)) -> Bytes {
        let (mut before, mut total) = (std::mem::take(&mut self.members), Bytes::ZERO);
        let mut queue = match &self.tops {
            Some(tops) => tops.clone(),
            None if self.counts_root => vec![self.root],
            None => self.children_of_root(),
        };
        while let Some(pid) = queue.pop() {
            let mut member = before.remove(&pid).unwrap_or_else(|| TreeMember::open(pid, self.is_expendable));
            // A fork may call exec at any time, so it is asked again. A process that has called exec never is.
            let is_fork = || *member.is_fork.insert(member.is_fork != Some(false) && pid.is_fork());
            let Some(memory) = member.meter.read(is_fork) else { continue };
            // A SIGSTOP may not have taken effect yet, so a paused process whose memory has changed is read in
            // full.
            if !is_stopped(pid.0 as u32) || memory != member.memory || member.is_name_due() {
                (member.memory, member.children) = (memory, member.read_children(pid));
            }
            member.children.retain(|child| !self.left_out.contains(child));
            // Until it has called exec, a child has its parent's name.
            let has_parents_title = self
                .members
                .values()
                .any(|parent| parent.title == member.title && parent.children.contains(&pid));
            if member.is_name_due() || has_parents_title {
                member.rename(pid, || (self.label_of)(&pid.arguments()));
            }
            member.samples += 1;
            if member.title == "cat" && pid.is_witness() {
                self.members.insert(pid, member);
                continue;
            }
            member.has_had_children |= !member.children.is_empty();
            total += memory;
            if member.children.is_empty() && !member.name.is_empty() {
                let TreeMember { ref name, ref label, has_had_children, .. } = member;
                visit(Leaf { id: pid.0 as u32, name, label: label.as_deref(), memory, has_had_children });
            }
            queue.extend(&member.children);
            self.members.insert(pid, member);
        }
        total
    }

    /// How many threads the leaf with this id had at the last sample.
    pub fn threads(&self, leaf: u32) -> u32 {
        self.members.get(&ProcessId(leaf as i32)).map_or(0, |member| member.thread_count)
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
        self.members.keys().copied()
    }

    /// The children of the root, which is a shim. A shim has one thread, so one `children` file lists them all.
    fn children_of_root(&mut self) -> Vec<ProcessId> {
        let list = self.root_children.get_or_insert_with(|| children_list(self.root, self.root));
        list.read(parse_list).unwrap_or_else(|| self.root.children())
    }
}

impl TreeMember {
    fn open(pid: ProcessId, is_expendable: bool) -> Self {
        if is_expendable {
            // This fails if the process has gone, or belongs to another user.
            let _ = fs::write(pid.file("oom_score_adj"), "1000");
        }
        let [comm, threads] = ["comm", "task"].map(|name| KernelFile::open(pid.file(name)));
        Self {
            meter: MemoryMeter::new(pid),
            children_lists: HashMap::new(),
            threads,
            comm,
            title: String::new(),
            name: String::new(),
            label: None,
            samples: 0,
            thread_count: 0,
            has_had_children: false,
            is_fork: None,
            memory: Bytes::ZERO,
            children: Vec::new(),
        }
    }

    fn read_children(&mut self, pid: ProcessId) -> Vec<ProcessId> {
        // The link count of the task directory is the number of threads, plus two.
        self.thread_count = self.threads.links().map_or(0, |links| links.saturating_sub(2) as u32);
        let threads = if self.thread_count == 1 { vec![pid] } else { pid.threads() };
        self.children_lists.retain(|thread, _| threads.contains(thread));
        let read = |&thread: &ProcessId| {
            self.children_lists.entry(thread).or_insert_with(|| children_list(pid, thread)).read(parse_list)
        };
        // A linker may have a thread for each of hundreds of cores, which would take too many open files.
        let is_few = threads.len() <= MOST_OPEN_LISTS;
        let lists: Option<Vec<_>> = is_few.then(|| threads.iter().map(read).collect()).flatten();
        lists.map_or_else(|| pid.children(), |lists| lists.concat())
    }

    fn is_name_due(&self) -> bool {
        self.samples < 2 || self.samples.is_multiple_of(RENAME_PERIOD)
    }

    /// Reads the process's title again, and updates its name and label if they may be out of date.
    fn rename(&mut self, pid: ProcessId, label: impl FnOnce() -> Option<String>) {
        let Some(title) = self.comm.read(|text| Some(text.trim_end().to_owned())) else { return };
        let is_new = title != self.title;
        if is_new || (self.name != title && self.is_name_due()) {
            let Some(name) = file_name(pid, &title) else { return };
            (self.title, self.name) = (title, name);
        }
        // A missing label is tried again. The arguments are not in place until the very end of an exec, and a step
        // of clang has the same title as its driver.
        if is_new || (self.label.is_none() && self.is_name_due()) {
            self.label = label();
        }
    }
}

/// The name to show for a process. A process can set its `title` to anything, even to its arguments, which must not
/// reach a log. So the title is used only if it matches the file name of the program or of its script. Otherwise
/// the program's file name is used.
fn file_name(pid: ProcessId, title: &str) -> Option<String> {
    let program = pid.program()?;
    let is_its_file = |word: &OsString| name_of(word).starts_with(title) && pid.names_a_program(word);
    let is_genuine = name_of(&program).contains(title) || pid.arguments().iter().take(3).any(is_its_file);
    Some(if is_genuine { title } else { name_of(&program) }.to_owned())
}

fn children_list(pid: ProcessId, thread: ProcessId) -> KernelFile {
    KernelFile::open(pid.file(&format!("task/{thread}/children")))
}

fn parse_list(list: &str) -> Option<Vec<ProcessId>> {
    Some(list.split(' ').flat_map(str::parse).collect())
}
