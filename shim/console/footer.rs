//! A status line in the terminal's bottom row, below another program's output.
//!
//! The build writes to the same terminal, so ramjob cannot know where the cursor is. A scrolling region keeps the
//! build's output off the bottom row, and each update is one write that puts the cursor back where it was.
//!
//! If ramjob gets SIGKILL, the scrolling region stays until the user runs `reset` or resizes the terminal.

use std::io::{self, Write};

use platform::terminal::{Stream, TerminalSize};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const WHOLE_SCREEN_SCROLLS: &str = "\x1b[r";
/// Moves the cursor down and up again, which scrolls the screen only if the cursor is on the last row.
const LEAVE_LAST_ROW: &str = "\x1bD\x1b[A";
/// Moves down a row, and erases from there to the end of the screen.
const ERASE_BELOW: &str = "\x1b[B\r\x1b[J";

#[derive(Default)]
pub struct Footer {
    /// The text in the row, and the size that the terminal had then. `None` while the row is not in use.
    shown: Option<(TerminalSize, String)>,
}

impl Footer {
    /// Shows a line of ASCII. The row is cleared instead if ramjob is a background job, or if a shell, an editor or a
    /// pager has taken the terminal over.
    pub fn show(&mut self, text: &str) {
        let Some(size) =
            Stream::Stderr.terminal_size().filter(|size| size.rows > 2 && Stream::Stderr.owns_terminal())
        else {
            return self.clear();
        };
        let mut codes = match &self.shown {
            Some((old, shown)) if *old == size && shown == text => return,
            Some((old, _)) if *old == size => String::new(),
            Some(_) => release(),
            None => LEAVE_LAST_ROW.to_owned(),
        };
        let TerminalSize { columns, rows } = size;
        // The last column stays empty, because some terminals wrap as soon as it is written.
        let (region, width) = (rows - 1, columns - 1);
        codes += &format!("{SAVE_CURSOR}\x1b[1;{region}r\x1b[{rows};1H\x1b[0;7m{text:.width$}\x1b[0m\x1b[K");
        write(&(codes + RESTORE_CURSOR));
        self.shown = Some((size, text.to_owned()));
    }

    pub fn clear(&mut self) {
        if self.shown.take().is_some() {
            write(&release());
        }
    }
}

impl Drop for Footer {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The escape codes that end the scrolling region and erase the status line. They erase everything below the cursor,
/// since a resize may have moved the line.
fn release() -> String {
    format!(
        "{SAVE_CURSOR}{WHOLE_SCREEN_SCROLLS}{RESTORE_CURSOR}{LEAVE_LAST_ROW}{SAVE_CURSOR}{ERASE_BELOW}{RESTORE_CURSOR}"
    )
}

/// An error is ignored: a terminal that has closed must not fail the build.
fn write(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}
