//! Moves a task's GPU memory to the host on the scheduler's order, and tells the scheduler if the move fails.
//!
//! A move needs room in the host's budget. Without room, or if the driver refuses, the user is warned and the
//! task runs on. A helper process keeps the memory on the host until its input ends, so the broker's death
//! undoes a move.

use platform::events::uptime;
use platform::gpus::GpuCheckpoint;

use super::Coordinator;
use crate::brokering::server::builds::Builds;
use crate::brokering::server::gpus::messages;
use crate::model::{Bytes, TaskId};
use crate::scheduling::Observation;

pub(super) type FailedMove = (TaskId, NotMoved);

/// Why a task's GPU memory stays on the GPU.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotMoved {
    #[error("its GPU cannot be read")]
    GpuUnknown,
    #[error("it uses {size}, and the host has room for {room}")]
    HostIsFull { size: Bytes, room: Bytes },
    #[error("{0}")]
    CannotBegin(#[from] std::io::Error),
    #[error("{0}")]
    DriverFailed(String),
}

impl Coordinator {
    /// `budget` is the budget of host memory that the task is under.
    pub(super) fn move_to_host(&mut self, id: TaskId, budget: Bytes, builds: &mut Builds) {
        match self.begin_checkpoint(id, budget) {
            Ok(checkpoint) => {
                self.tasks.entry(id).and_modify(|task| task.attempt.checkpoint = Some(checkpoint));
            }
            Err(why) => self.give_up_moving(id, &why, builds),
        }
    }

    fn begin_checkpoint(&self, id: TaskId, budget: Bytes) -> Result<GpuCheckpoint, NotMoved> {
        let known = || {
            let (task, usage) = (self.tasks.get(&id)?, self.scheduler.gpu_use(id)?);
            Some((task, task.spec.gpu.as_ref()?, self.gpu(&usage.gpu)?, usage.used))
        };
        let (task, spec, gpu, size) = known().ok_or(NotMoved::GpuUnknown)?;
        let on_its_way = |id| self.scheduler.gpu_use(id).map(|usage| usage.used);
        let moving = self.tasks.iter().filter(|(_, task)| task.attempt.checkpoint.is_some());
        let room = budget
            - self.tasks.values().map(|task| task.attempt.used).sum()
            - moving.filter_map(|(&id, _)| on_its_way(id)).sum();
        if size > room {
            return Err(NotMoved::HostIsFull { size, room });
        }
        let own = gpu
            .clients
            .iter()
            .filter(|(pid, _)| pid.ancestry().any(|above| above.process.pid == task.tree.root()));
        let clients: Vec<_> = own.filter_map(|&(pid, size)| Some((pid, size?))).collect();
        let failures = self.failed_moves.0.clone();
        let on_failure = move |why| _ = failures.send((id, NotMoved::DriverFailed(why)));
        Ok(GpuCheckpoint::begin(spec.library_path.0.as_os_str(), gpu, &clients, on_failure)?)
    }

    pub(super) fn collect_failed_moves(&mut self, builds: &mut Builds) {
        while let Ok((id, why)) = self.failed_moves.1.try_recv() {
            self.give_up_moving(id, &why, builds);
        }
    }

    fn give_up_moving(&mut self, id: TaskId, why: &NotMoved, builds: &mut Builds) {
        let why = why.to_string();
        self.warn(id, &why, |task| messages::not_moved(task, &why), builds);
        self.scheduler.observe(uptime(), Observation::GpuMoveFailed(id));
        self.has_news = true;
    }
}
