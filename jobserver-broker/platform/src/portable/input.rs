//! Standard input for a command that may have to run again, on a system that cannot copy from a pipe without
//! taking from it. So a pipe is read somewhat ahead of the command, and that much is lost to whoever reads next.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, SeekFrom, Write};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use crate::kept_input::KeptInput;
use crate::os::terminal::standard_input;

const CHUNK: usize = 4096;

/// Gives each run of a command this process's standard input from its start.
pub struct ReplayedInput(InputKind);

enum InputKind {
    /// A terminal or a device, which each run reads afresh.
    Live,
    File {
        file: File,
        start: u64,
    },
    Pipe(Arc<KeptPipe>),
}

/// What a system says that standard input is.
pub enum StandardInput {
    Device,
    File(File),
    Pipe(File),
}

/// Each has a lock of its own, so a thread that waits for the pipe keeps no other from what has been taken.
struct KeptPipe {
    pipe: Mutex<File>,
    taken: KeptInput,
}

impl ReplayedInput {
    pub fn new() -> io::Result<Self> {
        Ok(Self(match standard_input()? {
            StandardInput::Device => InputKind::Live,
            StandardInput::File(mut file) => InputKind::File { start: file.stream_position()?, file },
            StandardInput::Pipe(pipe) => {
                InputKind::Pipe(Arc::new(KeptPipe { pipe: pipe.into(), taken: KeptInput::new() }))
            }
        }))
    }

    /// False once more has been read than can be kept for another run.
    pub fn can_replay(&self) -> bool {
        !matches!(&self.0, InputKind::Pipe(kept) if !kept.taken.has_room())
    }

    /// Makes it the input of `command`. Any earlier run must be over.
    pub fn attach(&mut self, command: &mut Command) -> io::Result<()> {
        match &mut self.0 {
            InputKind::Live => {}
            InputKind::File { file, start } => drop(file.seek(SeekFrom::Start(*start))?),
            InputKind::Pipe(kept) => {
                kept.taken.check()?;
                let ((source, sink), kept) = (io::pipe()?, kept.clone());
                command.stdin(source);
                thread::Builder::new().spawn(move || kept.feed(sink))?;
            }
        }
        Ok(())
    }
}

impl KeptPipe {
    /// Copies all of the input to one run, until either is over.
    fn feed(&self, mut sink: PipeWriter) -> io::Result<()> {
        let (mut chunk, mut offset) = ([0; CHUNK], 0);
        while let length @ 1.. = self.read_at(offset, &mut chunk)? {
            sink.write_all(&chunk[..length])?;
            offset += length;
        }
        Ok(())
    }

    fn read_at(&self, offset: usize, chunk: &mut [u8]) -> io::Result<usize> {
        if let length @ 1.. = self.taken.read_at(offset, chunk) {
            return Ok(length);
        }
        let mut pipe = self.pipe.lock().unwrap_or_else(PoisonError::into_inner);
        // An earlier run's thread may have taken more meanwhile.
        if let length @ 1.. = self.taken.read_at(offset, chunk) {
            return Ok(length);
        }
        let length = pipe.read(chunk)?;
        self.taken.clone().write_all(&chunk[..length]).map(|()| length)
    }
}
