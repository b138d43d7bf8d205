//! The supervisor's part under `--gpu`: finding the processes that have opened a GPU with no hook to hold them. Those
//! are static or sanitized programs, and whatever such a program starts.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use jobserver_broker::tuning::gpu::TEARDOWN;
use platform::companion::{GpuDir, UnreadPipes};
use platform::events::EventSource;
use platform::gpus::{self, GpuVendor};
use platform::process::{Process, ProcessId, ProcessInfo};

use crate::context::Session;
use crate::task::companion;

/// A process with this library may have opened the device only to ask about it.
const NVML: &str = "/libnvidia-ml.";

pub struct DeviceWatch {
    session: Session,
    dir: GpuDir,
    /// `None` if no device file shows who uses a GPU.
    vendor: Option<GpuVendor>,
    /// The processes that have been found with the device open.
    examined: HashSet<Process>,
    pipes: Option<UnreadPipes>,
}

impl DeviceWatch {
    /// `None` without `--gpu`. Call this before the build's command starts.
    pub fn new(session: &Session) -> Option<Self> {
        let dir = session.settings.gpu_tasks.then(|| session.scratch.gpu_dir())?;
        let vendors = [GpuVendor::Nvidia, GpuVendor::Amd, GpuVendor::Intel];
        Some(Self {
            session: session.clone(),
            vendor: vendors.into_iter().find(|&vendor| gpus::shows_opening(vendor)),
            examined: HashSet::new(),
            pipes: UnreadPipes::watch(&dir),
            dir,
        })
    }

    pub fn source(&self) -> Option<EventSource<'_>> {
        self.pipes.as_ref().map(UnreadPipes::source)
    }

    pub fn attend(&mut self) {
        self.pipes.iter_mut().for_each(UnreadPipes::attend);
    }

    pub fn tasks(&self) -> impl Iterator<Item = Process> {
        self.dir.listed("").filter_map(ProcessId::info).map(|info| info.process)
    }

    /// Whether the process is a GPU task. It becomes one here if it has the device open.
    pub fn is_a_task(&mut self, info: &ProcessInfo) -> bool {
        let pid = info.process.pid;
        // The hook starts a companion before it opens the device, so the files are looked at first.
        let is_new = !self.examined.contains(&info.process)
            && self.vendor.is_some_and(|vendor| gpus::open_files(vendor, pid) > 0);
        if is_new {
            self.examined.retain(|process| process.pid.exists());
            self.examined.insert(info.process);
            // A child has its parent's open files, and its memory counts as that parent's.
            let mut callers = pid.ancestry().take_while(|above| above.process.pid != ProcessId::current());
            if !callers.any(|above| self.dir.has_companion(above.process.pid))
                && !gpus::loaded_libraries(pid).contains(NVML)
            {
                companion::start(&self.session, info.process, false);
            }
        }
        self.dir.has_companion(pid)
    }

    /// Waits until the companions of the processes that have exited have told the broker.
    pub fn finish(&self) {
        let began = Instant::now();
        while self.dir.listed("").any(|pid| pid.info().is_none()) && began.elapsed() < TEARDOWN {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
