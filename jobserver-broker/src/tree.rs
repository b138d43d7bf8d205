//! The memory of a process and all of its descendants.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;

use nix::unistd::{SysconfVar, sysconf};

use crate::gauge::Gauge;
use crate::process;
use crate::quantity::Bytes;
use crate::scheduler::{Sample, Worker};

/// A process changes its name at exec, mostly just after it is born. After that it is enough to
/// look once in this many samples.
const RENAME_PERIOD: u32 = 16;

pub(crate) struct Tree {
    root: i32,
    /// False when the root is a shim, and only its descendants are the compile.
    counts_root: bool,
    /// The list of that shim's children.
    shim: Option<Gauge>,
    members: HashMap<i32, Member>,
}

struct Member {
    statm: Gauge,
    children: Gauge,
    threads: Gauge,
    comm: Gauge,
    name: String,
    arch: Option<String>,
    looks: u32,
    has_had_children: bool,
}

impl Tree {
    /// How many descriptors a typical tree keeps open.
    pub const DESCRIPTORS: u64 = 17;

    pub fn new(root: i32, counts_root: bool) -> Self {
        Self { root, counts_root, shim: None, members: HashMap::new() }
    }

    /// Closes its descriptors, at the cost of a slower next sample.
    pub fn forget(&mut self) {
        self.shim = None;
        self.members.clear();
    }

    pub fn sample(&mut self) -> Sample {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64;
        let mut before = std::mem::take(&mut self.members);
        let mut sample = Sample::default();
        let mut queue = match self.counts_root {
            true => vec![(self.root, None)],
            false => self.children_of_shim().into_iter().map(|child| (child, None)).collect(),
        };
        while let Some((pid, parent)) = queue.pop() {
            let mut member = before.remove(&pid).unwrap_or_else(|| Member::open(pid));
            let Some(memory) = member.private_pages().map(|pages| Bytes(pages * page)) else { continue };
            let children = member.children(pid);
            let parent_name = parent.and_then(|parent| self.members.get(&parent)).map(|parent| &parent.name);
            // Until it has called exec, a child has its parent's name.
            if member.is_due() || parent_name == Some(&member.name) {
                member.rename(pid);
            }
            member.looks += 1;
            member.has_had_children |= !children.is_empty();
            sample.total += memory;
            if children.is_empty() {
                let (tool, arch) = (member.name.clone(), member.arch.clone());
                sample.workers.push(Worker { pid, tool, arch, memory });
            }
            queue.extend(children.into_iter().map(|child| (child, Some(pid))));
            self.members.insert(pid, member);
        }
        sample
    }

    pub fn root(&self) -> i32 {
        self.root
    }

    /// The processes at the last sample.
    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.members.keys().copied()
    }

    pub fn has_had_children(&self, pid: i32) -> bool {
        self.members.get(&pid).is_some_and(|member| member.has_had_children)
    }

    /// A shim has one thread.
    fn children_of_shim(&mut self) -> Vec<i32> {
        let list = self.shim.get_or_insert_with(|| children_list(self.root));
        list.read(pids).unwrap_or_else(|| process::children_of(self.root))
    }
}

impl Member {
    fn open(pid: i32) -> Self {
        // If the kernel must kill, a compiler can be retried; ninja or pip cannot.
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
        Self {
            statm: Gauge::open(format!("/proc/{pid}/statm")),
            children: children_list(pid),
            comm: Gauge::open(format!("/proc/{pid}/comm")),
            threads: Gauge::open(format!("/proc/{pid}/task")),
            name: String::new(),
            arch: None,
            looks: 0,
            has_had_children: false,
        }
    }

    /// Nothing once the process has exited.
    fn private_pages(&self) -> Option<u64> {
        self.statm.read(|text| {
            let mut pages = text.split(' ').map(|count| count.parse::<u64>().ok());
            let (size, resident, shared) = (pages.next()??, pages.next()??, pages.next()??);
            (size > 0).then(|| resident.saturating_sub(shared))
        })
    }

    fn children(&self, pid: i32) -> Vec<i32> {
        // The task directory has a link for each thread, and two of its own.
        let single = self.threads.links().is_some_and(|links| links == 3);
        let listed = single.then(|| self.children.read(pids));
        listed.flatten().unwrap_or_else(|| process::children_of(pid))
    }

    fn is_due(&self) -> bool {
        self.looks < 2 || self.looks.is_multiple_of(RENAME_PERIOD)
    }

    fn rename(&mut self, pid: i32) {
        let Some(name) = self.comm.read(|text| Some(text.trim_end().to_owned())) else { return };
        // The arguments are not in place until the very end of an exec, and clang's steps are all called clang.
        if name != self.name || (self.arch.is_none() && self.is_due()) {
            self.name = name;
            self.arch = architecture(&process::arguments_of(pid));
        }
    }
}

/// The children of a process's first thread.
fn children_list(pid: i32) -> Gauge {
    Gauge::open(format!("/proc/{pid}/task/{pid}/children"))
}

fn pids(list: &str) -> Option<Vec<i32>> {
    Some(list.split(' ').flat_map(str::parse).collect())
}

/// The GPU architecture that one step of a compile works on.
fn architecture(arguments: &[OsString]) -> Option<String> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let named = words.iter().enumerate().find_map(|(index, word)| match *word {
        "-arch" | "-target-cpu" | "--gpu-name" => words.get(index + 1).copied(),
        _ => word.strip_prefix("-arch="),
    })?;
    let number = named.strip_prefix("compute_").or_else(|| named.strip_prefix("sm_"));
    number.map(|number| format!("sm_{number}")).or_else(|| named.starts_with("gfx").then(|| named.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_names_its_architecture_in_its_own_way() {
        let arch = |line: &str| architecture(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(arch("cicc --c++17 -arch compute_90a -m64").unwrap(), "sm_90a");
        assert_eq!(arch("ptxas -arch=sm_80 k.ptx").unwrap(), "sm_80");
        assert_eq!(arch("clang -cc1 -target-cpu gfx90a").unwrap(), "gfx90a");
        assert_eq!(arch("clang -cc1 -target-cpu x86-64"), None);
    }
}
