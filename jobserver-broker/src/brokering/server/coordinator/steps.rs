//! Passes the reports of steps that have shims to the scheduler, and the scheduler's orders back.

use platform::events::uptime;

use super::Coordinator;
use super::retries::warn_of_outsider;
use crate::brokering::protocol::{AttemptExit, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::failure::Cause;
use crate::model::{Event, Killer, ShimmedStep, StepOrder, StepState, TaskId, TaskState};
use crate::scheduling::ShimOrder;

impl Coordinator {
    /// Keeps a task's report for the next decision.
    pub fn note_steps(&mut self, id: TaskId, steps: Vec<ShimmedStep>) {
        self.tasks.entry(id).and_modify(|task| task.attempt.step_report = Some(steps));
        self.has_news = true;
    }

    pub(super) fn take_step_reports(&mut self, builds: &mut Builds) {
        let tasks = self.tasks.iter_mut();
        let reports = tasks.filter_map(|(&id, task)| Some((id, task.attempt.step_report.take()?)));
        for (id, steps) in reports.collect::<Vec<_>>() {
            self.take_step_report(id, steps, builds);
        }
    }

    fn take_step_report(&mut self, id: TaskId, steps: Vec<ShimmedStep>, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.state != TaskState::Dying) else {
            return;
        };
        let attempt = &mut task.attempt;
        let before = std::mem::replace(&mut attempt.shimmed_steps, steps.clone());
        let is_started = |id: u32| steps.iter().any(|step| step.id == id && step.state != StepState::Held);
        attempt.dying_steps.retain(|&step| is_started(step));
        attempt.killed_at.take_if(|_| attempt.dying_steps.is_empty());
        let changed = |state| {
            let before = &before;
            steps.iter().filter(move |step| step.state == state && !before.contains(step))
        };
        // A step that has only started or ended shows in the next round of samples. A held step must not wait for that.
        let sample = changed(StepState::Held).chain(changed(StepState::Killed)).next().map(|_| task.sample());
        if !self.scheduler.observe_steps(uptime(), id, &steps, sample.as_ref()) {
            return steps.iter().for_each(|step| self.release_step(id, step.id));
        }
        changed(StepState::Killed).for_each(|step| self.judge_killed_step(id, step.id, builds));
    }

    fn release_step(&self, id: TaskId, step: u32) {
        self.outbox.send(id, ToClient::OrderStep { step, order: StepOrder::Release });
    }

    /// Has a step run again that the kernel or another program has killed. If that cannot help, the step's compiler
    /// sees the kill and fails, and [`Self::judge_exit`] decides for the whole task.
    fn judge_killed_step(&mut self, id: TaskId, step: u32, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.attempt.dying_steps.contains(&step))
        else {
            return;
        };
        let (Some(build), limits) = (builds.get_mut(task.build), self.groups.limits(task.group)) else {
            return;
        };
        let exit = AttemptExit { looks_killed: true, ..AttemptExit::default() };
        let cause = Cause::of(task, &exit, limits, build.log.most_budget);
        if !self.scheduler.retry_step(uptime(), id, step, cause == Cause::TooLarge) {
            return self.release_step(id, step);
        }
        // This OOM kill is accounted for, and must not be blamed for a later error of the compile.
        task.attempt.oom_kills = limits.oom_kills();
        if cause.is_the_kernel() {
            build.log.add(Event::Victim { job: id });
        } else if cause == Cause::Outsider {
            warn_of_outsider(task, build);
        }
    }

    pub(super) fn order_step(&mut self, ShimOrder { task: id, step, order }: ShimOrder, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        self.outbox.send(id, ToClient::OrderStep { step, order });
        let attempt = &mut task.attempt;
        let reported = attempt.shimmed_steps.iter().find(|reported| reported.id == step);
        if let (StepOrder::Retry, Some(ShimmedStep { tool, arch, state, .. })) = (order, reported.cloned()) {
            attempt.dying_steps.push(step);
            attempt.killed_at.get_or_insert_with(uptime);
            let killer = if state == StepState::Killed { Killer::Kernel } else { Killer::Ramjob };
            builds.log(task.build, Event::StepRetried { job: id, tool, arch, killer });
        }
    }
}
