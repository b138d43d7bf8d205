//! Telling whether anybody has read the pipes that a build has inherited.
//!
//! A process that has read from a pipe cannot be run again. But under ssh and in CI every process has a pipe as its
//! standard input, which nobody ever reads.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use super::sys;
use crate::gpu_process::GpuDir;
use crate::identity::ProcessId;
use crate::unix::events::EventSource;

/// Keeps a [`GpuDir::unread_mark`] for each pipe that this process has open, other than for its output.
pub struct UnreadPipes {
    inotify: File,
    /// Each mark, with the id of its watch.
    marks: Vec<(i32, PathBuf)>,
}

impl UnreadPipes {
    /// `None` if there are no pipes, or they cannot be watched.
    pub fn watch(dir: &GpuDir) -> Option<Self> {
        let pipe = |entry: fs::DirEntry| {
            let number: RawFd =
                entry.file_name().to_str()?.parse().ok().filter(|number| ![1, 2].contains(number))?;
            Some((number, fs::metadata(entry.path()).ok().filter(|file| file.file_type().is_fifo())?.ino()))
        };
        let pipes: Vec<_> = ProcessId::current().list("fd").filter_map(pipe).collect();
        let watched = (!pipes.is_empty()).then(|| Self::mark(dir, &pipes))?;
        watched
            .inspect_err(|error| log::debug!("no GPU task with an inherited pipe is retried: {error}"))
            .ok()
    }

    fn mark(dir: &GpuDir, pipes: &[(RawFd, u64)]) -> io::Result<Self> {
        let mut watched = Self { inotify: sys::inotify()?, marks: Vec::new() };
        // Not every kernel reports reads of a pipe, so that is tried first.
        let (mut reader, mut writer) = io::pipe()?;
        sys::watch_for_a_read(&watched.inotify, reader.as_raw_fd())?;
        writer.write_all(b".").and_then(|()| reader.read_exact(&mut [0]))?;
        watched.inotify.read(&mut [0; 256]).map(drop)?;
        for &(number, inode) in pipes {
            watched.marks.push((sys::watch_for_a_read(&watched.inotify, number)?, dir.unread_mark(inode)));
            File::create(dir.unread_mark(inode))?;
        }
        Ok(watched)
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.inotify.as_fd())
    }

    /// Removes the marks of the pipes that have been read.
    pub fn attend(&mut self) {
        // An event about a watched file has no name, and begins with the watch's id.
        let mut event = [0; size_of::<libc::inotify_event>()];
        while self.inotify.read_exact(&mut event).is_ok() {
            let read = self.marks.extract_if(.., |(watch, _)| event.starts_with(&watch.to_ne_bytes()));
            read.for_each(|(_, mark)| _ = fs::remove_file(mark));
        }
    }
}

impl Drop for UnreadPipes {
    fn drop(&mut self) {
        self.marks.iter().for_each(|(_, mark)| _ = fs::remove_file(mark));
    }
}
