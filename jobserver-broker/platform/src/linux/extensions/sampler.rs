//! Sampling the memory of a process and all of its descendants, many times a second.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;

use crate::bytes::Bytes;
use crate::identity::{Leaf, ProcessId};
use crate::linux::kernel_file::KernelFile;
use crate::linux::meter::MemoryMeter;
use crate::paths::name_of;

/// A process changes its name at exec, mostly just after it is born. After that, the name is read once in
/// this many samples.
const RENAME_PERIOD: u32 = 16;
/// The most lists of children that are kept open for one process.
const MOST_OPEN_LISTS: usize = 9;

pub struct TreeSampler {
    root: ProcessId,
    /// False when the root is a shim, and only its descendants are the compile.
    counts_root: bool,
    /// The list of that shim's children.
    root_children: Option<KernelFile>,
    members: HashMap<ProcessId, TreeMember>,
    label_of: fn(&[OsString]) -> Option<String>,
    /// The processes to sample in place of the root's.
    tops: Option<Vec<ProcessId>>,
    /// The descendants that others sample, each with all below it.
    left_out: Vec<ProcessId>,
    /// If the kernel must kill, it is to choose these processes, which can be retried, and not ninja or pip.
    is_expendable: bool,
}

struct TreeMember {
    meter: MemoryMeter,
    /// Each thread has a list of its own children.
    children_lists: HashMap<ProcessId, KernelFile>,
    threads: KernelFile,
    comm: KernelFile,
    /// What it calls itself, and the name to show. They are the same if the first is a file's.
    title: String,
    name: String,
    label: Option<String>,
    samples: u32,
    thread_count: u32,
    has_had_children: bool,
    /// It has not called exec, so it shares what its parent held.
    is_fork: Option<bool>,
    /// What it held and had at the last sample.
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

    /// Has later samples take these processes and their descendants, wherever they are, and no others.
    pub fn follow(&mut self, tops: Vec<ProcessId>) {
        self.tops = Some(tops);
    }

    /// Has later samples leave out these descendants of the root, and all below them.
    pub fn leave_out(&mut self, descendants: Vec<ProcessId>) {
        self.left_out = descendants;
    }

    /// Leaves the processes' chance of being killed by the kernel as it is. Otherwise they go first.
    pub fn spare(&mut self) {
        self.is_expendable = false;
    }

    /// Closes its files, at the cost of a slower next sample.
    pub fn close_files(&mut self) {
        self.root_children = None;
        self.members.clear();
    }

    /// Returns the memory of the whole tree, and shows each leaf to `visit`. Processes
    /// that `is_stopped` names cost less, since only their memory is read each time.
    pub fn sample(&mut self, is_stopped: impl Fn(u32) -> bool, mut visit: impl FnMut(Leaf<'_>)) -> Bytes {
        let (mut before, mut total) = (std::mem::take(&mut self.members), Bytes::ZERO);
        let tops = match &self.tops {
            Some(tops) => tops.clone(),
            None if self.counts_root => vec![self.root],
            None => self.children_of_root(),
        };
        let mut queue = tops;
        while let Some(pid) = queue.pop() {
            let mut member = before.remove(&pid).unwrap_or_else(|| TreeMember::open(pid, self.is_expendable));
            // A fork may call exec at any time, and nothing leads back from there.
            let is_fork = || *member.is_fork.insert(member.is_fork != Some(false) && pid.is_fork());
            let Some(memory) = member.meter.read(is_fork) else { continue };
            // The order to stop may not have taken effect yet, so any movement is followed up.
            if !is_stopped(pid.0 as u32) || memory != member.memory || member.is_name_due() {
                (member.memory, member.children) = (memory, member.read_children(pid));
            }
            member.children.retain(|child| !self.left_out.contains(child));
            // Until it has called exec, a child has its parent's name.
            let has_parents_title =
                self.members.values().any(|it| it.title == member.title && it.children.contains(&pid));
            if member.is_name_due() || has_parents_title {
                member.rename(pid, || (self.label_of)(&pid.arguments()));
            }
            member.samples += 1;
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

    /// How many of that leaf's threads are running, or ready to, just now.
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

    /// A shim has one thread, so one list has all of its children.
    fn children_of_root(&mut self) -> Vec<ProcessId> {
        let list = self.root_children.get_or_insert_with(|| children_list(self.root, self.root));
        list.read(parse_list).unwrap_or_else(|| self.root.children())
    }
}

impl TreeMember {
    fn open(pid: ProcessId, is_expendable: bool) -> Self {
        if is_expendable {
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
        // The task directory has a link for each thread, and two of its own.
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

    fn rename(&mut self, pid: ProcessId, label: impl FnOnce() -> Option<String>) {
        let Some(title) = self.comm.read(|text| Some(text.trim_end().to_owned())) else { return };
        let is_new = title != self.title;
        if is_new || (self.name != title && self.is_name_due()) {
            let Some(name) = file_name(pid, &title) else { return };
            (self.title, self.name) = (title, name);
        }
        // The arguments are not in place until the very end of an exec, and clang's steps are all called clang.
        if is_new || (self.label.is_none() && self.is_name_due()) {
            self.label = label();
        }
    }
}

/// The name to show for a process. It can give itself any `title`, such as its arguments, so that is shown only if
/// it is the start of its program's or its script's name.
fn file_name(pid: ProcessId, title: &str) -> Option<String> {
    let program = pid.program()?;
    let is_its_file = |word: &OsString| name_of(word).starts_with(title) && pid.names_a_program(word);
    let is_true = name_of(&program).contains(title) || pid.arguments().iter().take(3).any(is_its_file);
    Some(if is_true { title } else { name_of(&program) }.to_owned())
}

fn children_list(pid: ProcessId, thread: ProcessId) -> KernelFile {
    KernelFile::open(pid.file(&format!("task/{thread}/children")))
}

fn parse_list(list: &str) -> Option<Vec<ProcessId>> {
    Some(list.split(' ').flat_map(str::parse).collect())
}
