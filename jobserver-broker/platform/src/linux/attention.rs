//! The signs that a person is using a process.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::termios::{LocalFlags, tcgetattr};

use super::stat;
use crate::identity::{Attention, ProcessId};

/// A program that shows a window has loaded one of these.
const DISPLAY_LIBRARIES: [&str; 3] = ["/libxcb.so", "/libX11.so", "/libwayland-client.so"];
const DISPLAY_VARIABLES: [&str; 2] = ["DISPLAY", "WAYLAND_DISPLAY"];

impl ProcessId {
    pub fn attention(self) -> Attention {
        let has_keyboard = self.has_keyboard();
        if (has_keyboard && (self.waits_for_a_line() || self.takes_single_keys())) || self.uses_a_display() {
            Attention::Interactive
        } else if has_keyboard {
            Attention::Foreground
        } else {
            Attention::Unattended
        }
    }

    /// Whether the process is in its terminal's foreground, with a terminal as its standard input. ninja gives
    /// that input only to its console pool, and make to one command at a time.
    fn has_keyboard(self) -> bool {
        let is_in_foreground = || {
            let stat = self.stat()?;
            Some(stat.number(stat::GROUP)? == stat.number(stat::FOREGROUND_GROUP)?)
        };
        let input = self.read_link("fd/0").unwrap_or_default();
        ["/dev/pts/", "/dev/tty"].iter().any(|start| input.to_string_lossy().starts_with(start))
            && is_in_foreground() == Some(true)
    }

    /// Whether the process is blocked in a read of its standard input. Many systems show the system call only
    /// to an ancestor. The kernel function in which the process sleeps is then the next best sign, but a read of
    /// a socket sleeps in the same one.
    fn waits_for_a_line(self) -> bool {
        match self.read("syscall") {
            Some(call) => call.starts_with(&format!("{} 0x0 ", libc::SYS_read)),
            None => {
                self.read("wchan").is_some_and(|place| ["wait_woken", "n_tty_read"].contains(&place.trim()))
                    && !self.has_connection()
            }
        }
    }

    /// Whether standard input has been taken out of line mode, as by an editor, a game or a prompt.
    fn takes_single_keys(self) -> bool {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let terminal = File::options().read(true).custom_flags(flags).open(self.file("fd/0"));
        terminal.is_ok_and(|terminal| {
            tcgetattr(terminal).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
        })
    }

    fn uses_a_display(self) -> bool {
        let has_library = |maps: Vec<u8>| {
            let maps = String::from_utf8_lossy(&maps);
            DISPLAY_LIBRARIES.iter().any(|library| maps.contains(library))
        };
        DISPLAY_VARIABLES.iter().any(|name| self.initial_variable(name).is_some())
            && self.has_connection()
            && fs::read(self.file("maps")).is_ok_and(has_library)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::process::Command;
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// Runs `script` in the foreground of a new terminal, with a socket as its output, and waits for `expected`.
    /// The script must end by running `sleep`, `cat` or `libxcb.so` in its place.
    #[track_caller]
    fn comes_to(expected: Attention, script: &str) {
        let (terminal, dir) = (nix::pty::openpty(None, None).unwrap(), tempfile::tempdir().unwrap());
        let (socket, _peer) = UnixStream::pair().unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", "sh", "-c", script]).current_dir(&dir).env("DISPLAY", ":none");
        let mut child = command.stdin(terminal.slave).stdout(OwnedFd::from(socket)).spawn().unwrap();
        let pid = ProcessId(child.id() as i32);
        let has_come = (0..6000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            pid.info().is_some_and(|info| ["sleep", "cat", "libxcb.so"].contains(&&*info.name))
                && pid.attention() == expected
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(has_come, "{script}");
    }

    #[test]
    fn a_process_shows_attention_by_its_terminal_or_its_display() {
        comes_to(Attention::Unattended, "exec sleep 99 3>&1 </dev/null");
        comes_to(Attention::Foreground, "exec sleep 99");
        comes_to(Attention::Interactive, "exec cat");
        comes_to(Attention::Interactive, "stty -icanon; exec sleep 99");
        comes_to(Attention::Interactive, "cp /bin/sh libxcb.so; exec ./libxcb.so -c 'read line' 3>&1 <&3");
    }
}
