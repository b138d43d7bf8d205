//! NVIDIA's GPUs, through the program in `examples/nvml_reader`, which describes its output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::LIBRARY_PATH;
use crate::bytes::Bytes;
use crate::gpu::Gpu;
use crate::linux::{exit, sys};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvml-reader"));

/// Runs the program from a file that exists only in memory, for as long as that is kept open.
pub fn command(library_path: &OsStr) -> io::Result<(Command, File)> {
    let mut file = File::from(sys::memory_file()?);
    file.write_all(PROGRAM)?;
    // A file that is open for writing cannot be run.
    let path = |file: &File| format!("/proc/self/fd/{}", file.as_raw_fd());
    let file = File::open(path(&file)).inspect(|_| drop(file))?;
    let mut command = exit::command_named(path(&file), "ramjob-nvml");
    command.env_clear().env(LIBRARY_PATH, library_path).stderr(Stdio::null());
    Ok((command, file))
}

pub struct NvmlReader {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Starts the program again.
    again: (Command, File),
    /// The UUIDs in CUDA's order, once that has been needed.
    by_speed: Option<Vec<String>>,
}

impl NvmlReader {
    pub fn start(library_path: &OsStr) -> Result<Self, String> {
        if PROGRAM.is_empty() {
            return Err("this ramjob was not built for glibc, which NVIDIA's libraries need".into());
        }
        let start = || -> io::Result<Self> {
            let (mut command, file) = command(library_path)?;
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
            Ok(Self { child, output, again: (command, file), by_speed: None })
        };
        start().map_err(|error| format!("the program that reads NVIDIA's GPUs cannot be started: {error}"))
    }

    pub fn read(&mut self) -> Result<Vec<Gpu>, String> {
        // If it has exited, its last line says why.
        let _ = self.child.stdin.as_mut().map(|input| input.write_all(b"\n"));
        let mut gpus = Vec::new();
        for line in (&mut self.output).lines().map_while(Result::ok) {
            match line.split_once(' ') {
                Some(("gpu", fields)) => gpus.extend(parse_gpu(fields)),
                Some(("client", fields)) => {
                    let client =
                        |(pid, bytes): (&str, &str)| Some((pid.parse().ok()?, bytes.parse().ok().map(Bytes)));
                    gpus.last_mut()
                        .into_iter()
                        .for_each(|gpu| gpu.clients.extend(fields.split_once(' ').and_then(client)));
                }
                Some(("error", text)) => return Err(text.into()),
                None if line == "end" => return Ok(self.numbered_as_cuda_does(gpus)),
                // The driver prints its own complaints here too.
                _ => {}
            }
        }
        Err("the program that reads NVIDIA's GPUs has died".into())
    }

    /// Among GPUs of one model CUDA keeps the driver's order. Otherwise only CUDA knows which is the fastest.
    fn numbered_as_cuda_does(&mut self, mut gpus: Vec<Gpu>) -> Vec<Gpu> {
        if gpus.iter().any(|gpu| gpu.parent.is_none() && gpu.model != gpus[0].model) {
            let ask = || {
                let listed = self.again.0.arg("order").output().map(|it| it.stdout).unwrap_or_default();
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
