//! NVIDIA's GPUs, read through a helper program. `examples/nvml_reader` has that program, and describes its output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::libc;
use nix::unistd::{AccessFlags, access};

use super::LIBRARY_PATH;
use crate::bytes::Bytes;
use crate::gpu::Gpu;
use crate::identity::ProcessId;
use crate::linux::{exit, sys};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvml-reader"));

/// Why NVIDIA's GPUs cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NvmlFailure {
    #[error("this ramjob was not built for glibc, which NVIDIA's libraries need")]
    NotBuilt,
    #[error("the program that reads NVIDIA's GPUs cannot be started: {0}")]
    CannotStart(String),
    #[error("the program that reads NVIDIA's GPUs has died")]
    ReaderDied,
    /// The text of the reader's `error` line.
    #[error("{0}")]
    Reported(String),
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// An empty file that has no name and may be run. It is in memory, unless `vm.memfd_noexec` forbids that.
fn runnable_file() -> io::Result<File> {
    let in_dir = |dir| {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o700).open(dir).ok()?;
        // The directory may be mounted `noexec`.
        access(path_of(&file).as_str(), AccessFlags::X_OK).is_ok().then_some(file)
    };
    let in_memory = sys::runnable_memory_file().map(File::from);
    in_memory.or_else(|error| ["/tmp", "/var/tmp", "/dev/shm"].into_iter().find_map(in_dir).ok_or(error))
}

/// A command that runs the helper program from a nameless file. The command works while the returned file is open.
/// `library_path` comes from a GPU task, so that the helper finds NVIDIA's libraries as the task does.
pub fn command(library_path: &OsStr) -> io::Result<(Command, File)> {
    let mut file = runnable_file()?;
    file.write_all(PROGRAM)?;
    // A file that is open for writing cannot be run, so it is opened again read-only.
    let file = File::open(path_of(&file)).inspect(|_| drop(file))?;
    let mut command = exit::command_named(path_of(&file), "ramjob-nvml");
    command.env_clear().env(LIBRARY_PATH, library_path).stderr(Stdio::null());
    Ok((command, file))
}

/// A running helper program, which prints one reading for each line that it is sent.
pub struct NvmlReader {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Starts another copy of the helper, to ask for CUDA's order.
    command: Command,
    /// Keeps the path in `command` valid.
    _program_file: File,
    /// The GPUs' UUIDs in CUDA's order. `None` until that has been needed.
    by_speed: Option<Vec<String>>,
}

impl NvmlReader {
    pub fn start(library_path: &OsStr) -> Result<Self, NvmlFailure> {
        if PROGRAM.is_empty() {
            return Err(NvmlFailure::NotBuilt);
        }
        let start = || -> io::Result<Self> {
            let (mut command, file) = command(library_path)?;
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
            Ok(Self { child, output, command, _program_file: file, by_speed: None })
        };
        start().map_err(|error| NvmlFailure::CannotStart(error.to_string()))
    }

    pub fn read(&mut self) -> Result<Vec<Gpu>, NvmlFailure> {
        // The write fails if the helper has exited. Its last line, which is read below, then says why.
        if let Some(input) = &mut self.child.stdin {
            let _ = input.write_all(b"\n");
        }
        let mut gpus = Vec::new();
        for line in (&mut self.output).lines().map_while(Result::ok) {
            match line.split_once(' ') {
                Some(("gpu", fields)) => gpus.extend(parse_gpu(fields)),
                Some(("client", fields)) => {
                    if let Some(gpu) = gpus.last_mut() {
                        gpu.clients.extend(parse_client(fields));
                    }
                }
                Some(("exclusive", count)) => {
                    if let Some(gpu) = gpus.last_mut() {
                        gpu.contexts = count.parse().ok();
                    }
                }
                Some(("error", text)) => return Err(NvmlFailure::Reported(text.into())),
                None if line == "end" => return Ok(self.numbered_as_cuda_does(gpus)),
                // The driver prints its own complaints here too.
                _ => {}
            }
        }
        Err(NvmlFailure::ReaderDied)
    }

    /// Fills in [`Gpu::index_by_speed`]. If all GPUs are of one model, CUDA keeps the driver's order. Otherwise
    /// CUDA has to be asked, since only it knows which GPU is the fastest.
    fn numbered_as_cuda_does(&mut self, mut gpus: Vec<Gpu>) -> Vec<Gpu> {
        if gpus.iter().any(|gpu| gpu.parent.is_none() && gpu.model != gpus[0].model) {
            let ask = || {
                let listed =
                    self.command.arg("order").output().map(|output| output.stdout).unwrap_or_else(|error| {
                        log::debug!(
                            "GPUs keep the driver's numbers, since CUDA cannot be asked for its own: {error}"
                        );
                        Vec::new()
                    });
                String::from_utf8_lossy(&listed).lines().map(String::from).collect()
            };
            let order = self.by_speed.get_or_insert_with(ask);
            for gpu in &mut gpus {
                let place = order.iter().position(|id| id == gpu.parent.as_ref().unwrap_or(&gpu.id));
                gpu.index_by_speed = place.map_or(gpu.index, |place| place as u32);
            }
        }
        gpus
    }
}

impl Drop for NvmlReader {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Parses `PID BYTES`, where BYTES may be `-`.
fn parse_client(fields: &str) -> Option<(ProcessId, Option<Bytes>)> {
    let (pid, bytes) = fields.split_once(' ')?;
    Some((pid.parse().ok()?, bytes.parse().ok().map(Bytes)))
}

/// Parses `INDEX UUID PARENT TOTAL FREE MODEL`.
fn parse_gpu(fields: &str) -> Option<Gpu> {
    let [index, id, parent, total, free, model] = fields.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (index, total, free) = (index.parse().ok()?, Bytes(total.parse().ok()?), Bytes(free.parse().ok()?));
    Some(Gpu {
        id: id.into(),
        parent: (parent != "-").then(|| parent.into()),
        model: model.into(),
        index,
        index_by_speed: index,
        total: Some(total),
        used: total - free,
        ..Gpu::default()
    })
}
