//! Moves processes' GPU memory to host memory and back, through the program in `examples/nvml_reader`.

use std::ffi::OsStr;
use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::thread;

use super::nvidia;
use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::identity::ProcessId;

/// How many times the helper program is started again after a signal has killed it.
const MOST_REPLACEMENTS: usize = 3;

/// While this value exists, the processes' GPU memory is in host memory or on its way there, and their CUDA calls
/// block. When the value is dropped, or this process dies, the memory goes back as soon as the GPU has room.
pub struct GpuCheckpoint {
    /// The helper program's standard input. Closing it tells the helper to move the memory back.
    _input: PipeWriter,
}

impl GpuCheckpoint {
    /// Starts to move the memory of `clients`, and returns at once. If the move fails, `on_failure` is called with
    /// the reason from another thread, after the helper program has undone the move.
    pub fn begin(
        library_path: &OsStr,
        gpu: &Gpu,
        clients: &[(ProcessId, Bytes)],
        on_failure: impl FnOnce(String) + Send + 'static,
    ) -> io::Result<Self> {
        if gpu.vendor != GpuVendor::Nvidia {
            return Err(io::Error::other("only NVIDIA's driver can do that"));
        }
        let (mut command, file) = nvidia::command(library_path)?;
        let size: Bytes = clients.iter().map(|&(_, size)| size).sum();
        let (reader, writer) = io::pipe()?;
        command.args(["checkpoint", &gpu.id, &size.0.to_string()]).stdin(reader);
        command.args(clients.iter().map(|(pid, _)| pid.to_string()));
        thread::Builder::new().spawn(move || {
            let mut runs = (0..=MOST_REPLACEMENTS).map(|_| command.output());
            let failure =
                match runs.find(|run| !run.as_ref().is_ok_and(|output| output.status.signal().is_some())) {
                    Some(Ok(run)) => {
                        let said = String::from_utf8_lossy(&run.stdout);
                        said.lines().find_map(|line| line.strip_prefix("error ")).map(String::from)
                    }
                    Some(Err(error)) => Some(error.to_string()),
                    None => Some("the program that does so keeps dying".into()),
                };
            drop(file);
            if let Some(why) = failure {
                on_failure(why);
            }
        })?;
        Ok(Self { _input: writer })
    }
}
