//! Noticing that a task's memory cannot be measured, and telling whether such a task has stalled.
//!
//! A sample of zero is often right: the shim may not have started its compiler yet, or the compiler has just exited.
//! So measuring has failed only if a *witness* is found twice in a row: a living process that the samples miss.

use std::iter;
use std::time::Duration;

use platform::process::{Process, ProcessId};

use super::task::{BrokerTask, EmptySamples};
use crate::model::{Bytes, Idleness};
use crate::tuning::mechanisms::WITNESS_PERIOD;
use crate::tuning::shim::LONGEST_TURNSTILE_WAIT;

/// On Windows this child of a shim is no part of its task, and is not sampled.
const CONSOLE_HOST: &str = "conhost";

/// Whether the task's samples have shown that measuring fails. Call it after each sample.
pub fn is_evident(task: &mut BrokerTask, now: Duration) -> bool {
    if task.attempt.used > Bytes::ZERO {
        task.attempt.empty_samples = None;
        return false;
    }
    let first = EmptySamples { since: now, search_at: now + WITNESS_PERIOD, witness: None };
    let mut run = task.attempt.empty_samples.take().unwrap_or(first);
    let mut is_evident = false;
    if now >= run.search_at {
        let witness = find_witness(task);
        is_evident = witness.is_some() && witness == run.witness;
        (run.witness, run.search_at) = (witness, now + WITNESS_PERIOD.max((now - run.since) / 2));
    }
    task.attempt.empty_samples = Some(run);
    is_evident
}

fn find_witness(task: &BrokerTask) -> Option<ProcessId> {
    // A shim lives for as long as its connection. An adopted process may have exited, so the broker stands in for it.
    let living = if task.spec.adopted.is_some() { ProcessId::current() } else { task.tree.root() };
    if living.memory() == Bytes::ZERO {
        return Some(living);
    }
    // A large compiler may take seconds to exit, and shows no memory meanwhile.
    if task.spec.adopted.is_some() || task.attempt.peak > Bytes::ZERO {
        return None;
    }
    // The list of the shim's children may be what fails, so every process is asked for its parent.
    let children = ProcessId::all().filter_map(ProcessId::info).filter(|info| info.parent == living);
    children.filter(|info| info.name != CONSOLE_HOST).map(|info| info.process.pid).next()
}

/// Replaces [`BrokerTask::idleness`] once measuring is lost. Memory that seems steady then says nothing, and a task
/// whose processes cannot be seen is taken to be working. So that nothing waits for ever, any task may be spinning
/// once it is very old.
pub fn idleness(task: &mut BrokerTask, now: Duration) -> Idleness {
    let (root, skipped) = (task.tree.root(), usize::from(task.spec.adopted.is_none()));
    let processes = || {
        let top = iter::once(root).filter_map(ProcessId::info).map(|info| info.process);
        top.flat_map(Process::with_descendants).skip(skipped).map(|process| process.pid)
    };
    let age = task.time_since_start().map(Duration::from).filter(|&age| age >= LONGEST_TURNSTILE_WAIT);
    let activity = &mut task.attempt.activity;
    if activity.read(now, processes()) && processes().next().is_none() {
        activity.progress(now);
    }
    Idleness {
        time: activity.idle_time(),
        still: activity.still_time(),
        steady: age.unwrap_or_default(),
        since_peak: Duration::ZERO,
        has_connection: !activity.idle_time().is_zero() && processes().any(ProcessId::has_connection),
    }
}
