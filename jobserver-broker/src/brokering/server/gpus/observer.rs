//! One reading of the GPUs, with each process's memory put down to its task.

use std::collections::HashSet;
use std::ffi::OsString;

use platform::gpus::{self, Gpu, GpuReader};
use platform::process::ProcessId;

use super::frameworks::Framework;
use crate::model::{Bytes, TaskId};
use crate::tuning::gpu::IN_ADVANCE;

pub struct GpuQuestion {
    pub library_path: OsString,
    pub tasks: Vec<WatchedTask>,
}

pub struct WatchedTask {
    pub id: TaskId,
    /// Its processes are this one and its descendants. Nothing while it has none.
    pub root: Option<ProcessId>,
    /// It runs, and holds no GPU memory, so it may open the device at any moment.
    pub may_open: bool,
}

#[derive(Default)]
pub struct GpuReading {
    /// The tasks that were asked about.
    pub tasks: Vec<TaskId>,
    /// Each GPU, with what the tasks hold on it, unless that is hidden.
    pub gpus: Vec<(Gpu, Option<TaskShares>)>,
    /// Why there is no GPU.
    pub failure: Option<String>,
    pub open_files: Option<Vec<(TaskId, u32)>>,
    /// The tasks that have just been found to take memory in advance, and how much.
    pub preallocators: Vec<(TaskId, &'static Framework, Bytes)>,
}

type TaskShares = Vec<(TaskId, Bytes)>;

#[derive(Default)]
pub struct GpuObserver {
    reader: GpuReader,
    /// A process that the driver listed has turned out to be a task's, so its ids are this container's.
    has_local_ids: bool,
    /// The large processes whose framework has been looked for.
    examined: HashSet<ProcessId>,
}

impl GpuObserver {
    pub fn read(&mut self, GpuQuestion { library_path, tasks }: GpuQuestion) -> GpuReading {
        let mut reading =
            GpuReading { tasks: tasks.iter().map(|task| task.id).collect(), ..GpuReading::default() };
        let gpus = match self.reader.read(&library_path) {
            Ok(gpus) => gpus,
            Err(why) => return GpuReading { failure: Some(why), ..reading },
        };
        let Some(vendor) = gpus.first().map(|gpu| gpu.vendor) else { return reading };
        let count = |task: &WatchedTask| {
            let tree = task.root.filter(|_| task.may_open)?.info()?.process.with_descendants();
            Some((task.id, tree.map(|process| gpus::open_files(vendor, process.pid)).sum()))
        };
        reading.open_files = gpus::shows_opening(vendor).then(|| tasks.iter().filter_map(count).collect());
        self.examined.retain(|pid| pid.exists());
        for gpu in gpus {
            let shares = self.attribute(&gpu, &tasks, &mut reading);
            reading.gpus.push((gpu, shares));
        }
        reading
    }

    fn attribute(
        &mut self,
        gpu: &Gpu,
        tasks: &[WatchedTask],
        reading: &mut GpuReading,
    ) -> Option<TaskShares> {
        self.has_local_ids = self.has_local_ids || gpus::lists_local_ids(gpu.vendor);
        let mut shares = TaskShares::new();
        for &(pid, bytes) in &gpu.clients {
            let bytes = bytes?;
            let owner =
                |above: ProcessId| tasks.iter().find(|task| task.root == Some(above)).map(|task| task.id);
            let Some(task) = pid.ancestry().find_map(|info| owner(info.process.pid)) else { continue };
            // The id of one of the host's processes may happen to be that of one in this container.
            let is_a_client = || reading.open_files.is_none() || gpus::open_files(gpu.vendor, pid) > 0;
            self.has_local_ids = self.has_local_ids || (bytes > Bytes::ZERO && is_a_client());
            match shares.iter_mut().find(|(id, _)| *id == task) {
                Some((_, used)) => *used += bytes,
                None => shares.push((task, bytes)),
            }
            if gpu.total.is_some_and(|total| bytes >= total.scaled(IN_ADVANCE)) && self.examined.insert(pid) {
                reading.preallocators.extend(Framework::of(pid).map(|framework| (task, framework, bytes)));
            }
        }
        self.has_local_ids.then_some(shares)
    }
}
