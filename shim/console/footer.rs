//! The terminal's bottom row, kept apart from another program's output.
//!
//! The build's command writes to the same terminal, so where the cursor is cannot be known. A
//! scrolling region keeps the command's output off the bottom row, and each update is one write
//! that puts the cursor back where it was.

use std::io::{self, Write};

use platform::terminal::{Stream, TerminalSize};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const WHOLE_SCREEN_SCROLLS: &str = "\x1b[r";
/// Down and up again in the same column, which scrolls only if the cursor is on the last row.
const LEAVE_LAST_ROW: &str = "\x1bD\x1b[A";
/// Moves down a row, and erases from there to the end of the screen.
const ERASE_BELOW: &str = "\x1b[B\r\x1b[J";

#[derive(Default)]
pub struct Footer {
    shown: Option<(TerminalSize, String)>,
}

impl Footer {
    /// Shows a line of ASCII, unless the terminal is in use for something else.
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

/// Gives the row back. After a resize it can be anywhere below the cursor.
fn release() -> String {
    format!(
        "{SAVE_CURSOR}{WHOLE_SCREEN_SCROLLS}{RESTORE_CURSOR}{LEAVE_LAST_ROW}{SAVE_CURSOR}{ERASE_BELOW}{RESTORE_CURSOR}"
    )
}

fn write(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}
