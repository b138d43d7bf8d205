//! Standard input for a command that may be retried, on a system that lacks Linux's `tee` call.
//!
//! A pipe has to be read ahead of the command: by one chunk and a pipe's capacity, which is up to 68 KiB on macOS.
//! What the command leaves unread of that is lost to the pipe's next reader, such as a `while read` loop.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, SeekFrom, Write};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use crate::kept_input::KeptInput;
use crate::os::terminal::standard_input;
use crate::stream::StandardInput;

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

/// The input pipe, and the bytes taken from it so far. The two have separate locks, so that a thread that is
/// blocked on the pipe does not keep a later run from the bytes already taken.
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

    /// `false` once the command has read more than can be kept for a retry.
    pub fn can_replay(&self) -> bool {
        !matches!(&self.0, InputKind::Pipe(kept) if !kept.taken.has_room())
    }

    /// Gives `command` the input from its start. Any earlier run must have ended.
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
    /// Copies the input from its start to one run, until the input ends or the run closes its pipe.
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
        // An earlier run's thread may have read more while this one waited for the lock.
        if let length @ 1.. = self.taken.read_at(offset, chunk) {
            return Ok(length);
        }
        let length = pipe.read(chunk)?;
        self.taken.clone().write_all(&chunk[..length]).map(|()| length)
    }
}
