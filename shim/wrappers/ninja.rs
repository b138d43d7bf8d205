//! The ninja shim: decides how many commands ninja may start, and routes torch's compilers to the shims.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::budget::Limits;
use jobserver_broker::event::Event;
use jobserver_broker::pool::Tokens;
use jobserver_broker::quantity::Bytes;
use jobserver_broker::sys::{self, Signals};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Call;
use super::listing::Listing;
use crate::makeflags::Makeflags;
use crate::session::Session;
use crate::shims::Shims;
use crate::tool::name_of;
use crate::{compile, exit, supervisor};

/// Look-ahead is this many waiting commands for each core, or `LEAST_LOOK_AHEAD` if that is more...
const LOOK_AHEAD_PER_CORE: u32 = 8;
const LEAST_LOOK_AHEAD: u32 = 64;
/// ...but no more than one for each such share of memory, so that the waiting shims take a few percent of it.
const MEMORY_PER_WAITER: Bytes = Bytes::mib(16);
const MEMORY_PER_WAITING_CCACHE: Bytes = Bytes::mib(256);

pub fn builds(args: &[OsString]) -> bool {
    let asks = |arg: &OsString| {
        ["--version", "-h", "--help", "-n"].iter().any(|flag| arg == flag)
            || arg.as_bytes().starts_with(b"-t")
    };
    !args.iter().any(asks)
}

pub fn run(call: Call<'_>) -> Result<ExitStatus> {
    let line = CommandLine::read(&call.args);
    let mut args = call.args.clone();
    let mut place = line.place.clone();
    if let Some(copy) = rerouted_copy(call.session, &line) {
        // The last -f wins.
        args.splice(line.end_of_flags..line.end_of_flags, ["-f".into(), copy.clone().into()]);
        place.extend(["-f".into(), copy.into()]);
    }
    let list = |flags: &[&str]| {
        let mut ninja = Command::new(call.real);
        ninja.args(&place).args(flags).args(&line.targets).env("NINJA_STATUS", "").env_remove("MAKEFLAGS");
        let output = ninja
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        let text = String::from_utf8_lossy(&output.stdout);
        Some(Listing::of(
            &text.lines().filter(|line| !line.starts_with("ninja: ")).collect::<Vec<_>>().join("\n"),
        ))
    };
    // A dry run stops short where the manifest is to be made again, so safety is judged on every command.
    let pending = list(&["-n", "-v"]).unwrap_or_default();
    let all = if pending == Listing::default() { None } else { list(&["-t", "commands"]) };
    if pending.scheduled > 0 {
        call.session.note(Event::Expected { jobs: pending.scheduled });
    }

    let width = call.session.build.width();
    let mut command = Command::new(call.real);
    let (jobs, tokens) = match all {
        _ if call.narrowed.is_some() => (call.narrowed, None),
        Some(all) if all.unscheduled <= width && all.scheduled > 0 && !call.pool.foreign => {
            if all.unscheduled == 0 {
                supervisor::vouch(call.session);
            }
            if !all.hides_failures && !line.keeps_going {
                command.env(compile::STOPS_AT_FAILURE, process::id().to_string());
            }
            (Some(width + look_ahead(call.session, &all)), None)
        }
        _ if call.session.is_at_least(call.real, [1, 13]) => {
            // make 4.3 above it may have passed on descriptors alone, which ninja does not take.
            let pool = jobserver_broker::pool::Pool::open(&call.pool.fifo)?;
            let flags =
                Makeflags::inherited().joined(width, call.pool.fifo.to_str(), Some(&pool.descriptors()));
            return exit::replace_with(command.env("MAKEFLAGS", flags).args(args));
        }
        Some(all) if all.has_clients && !call.pool.foreign => (Some(width), None),
        // An older ninja cannot take tokens, so the shim holds them for it.
        _ => {
            let tokens = Tokens::take(&call.pool.fifo, width - 1)?;
            (Some(tokens.jobs()), Some(tokens))
        }
    };
    command.args(jobs.map(|jobs| format!("-j{jobs}"))).args(args);
    match tokens {
        Some(_tokens) => run_as_child(&mut command),
        None => exit::replace_with(&mut command),
    }
}

/// More waiting shims let a small compile fill a gap, and a long one start early.
fn look_ahead(session: &Session, listing: &Listing) -> u32 {
    let width = session.build.width();
    let memory = Limits::own().tightest().map(|reading| reading.available()).unwrap_or_default();
    let each = if listing.has_ccache { MEMORY_PER_WAITING_CCACHE } else { MEMORY_PER_WAITER };
    let affordable = u32::try_from(memory.0 / each.0).unwrap_or(u32::MAX);
    // ninja holds a descriptor for each command.
    let descriptors = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)
        .map_or(1024, |(soft, _)| soft);
    let openable = u32::try_from(descriptors / 2).unwrap_or(u32::MAX).saturating_sub(width);
    (LOOK_AHEAD_PER_CORE * width).max(LEAST_LOOK_AHEAD).min(affordable).min(openable)
}

/// Stays alive to give tokens back, passing signals on.
fn run_as_child(command: &mut Command) -> Result<ExitStatus> {
    use std::os::fd::AsFd;
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT])?;
    sys::ending_with_us(command);
    let mut child = command.spawn().map_err(|error| exit::cannot_run(command, error))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        for caught in std::iter::from_fn(|| signals.next())
            .filter(|caught| caught.signal != Signal::SIGCHLD && !caught.from_terminal)
        {
            let _ = kill(Pid::from_raw(child.id() as i32), caught.signal);
        }
    }
}

#[derive(Default)]
struct CommandLine {
    /// Its `-C` and `-f`.
    place: Vec<OsString>,
    dir: PathBuf,
    file: Option<PathBuf>,
    targets: Vec<OsString>,
    keeps_going: bool,
    end_of_flags: usize,
}

impl CommandLine {
    fn read(args: &[OsString]) -> Self {
        let end_of_flags = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
        let mut line = Self { end_of_flags, ..Self::default() };
        let mut words = args[..end_of_flags].iter();
        while let Some(word) = words.next() {
            let Some(letters) = word.as_bytes().strip_prefix(b"-") else {
                line.targets.push(word.clone());
                continue;
            };
            let letters = &letters[letters.iter().take_while(|&&letter| letter == b'v').count()..];
            let Some((&letter, joined)) =
                letters.split_first().filter(|(letter, _)| b"Cfkldw".contains(letter))
            else {
                continue;
            };
            let value = if joined.is_empty() {
                words.next().cloned().unwrap_or_default()
            } else {
                OsStr::from_bytes(joined).into()
            };
            match letter {
                b'C' => line.dir = value.clone().into(),
                b'f' => line.file = Some(value.clone().into()),
                b'k' => line.keeps_going = value != "1",
                _ => {}
            }
            if b"Cf".contains(&letter) {
                line.place.extend([format!("-{}", char::from(letter)).into(), value]);
            }
        }
        line.targets.extend(args[end_of_flags..].iter().cloned());
        line
    }
}

/// A copy of a manifest that torch wrote, with ramjob in front of the compilers that would bypass the
/// shims. Nothing for any other manifest: changing a command there would make ninja rebuild it.
fn rerouted_copy(session: &Session, line: &CommandLine) -> Option<PathBuf> {
    let manifest = line.dir.join(line.file.as_deref().unwrap_or(Path::new("build.ninja")));
    let mut start = [0; 36];
    std::io::Read::read_exact(&mut fs::File::open(&manifest).ok()?, &mut start).ok()?;
    start.starts_with(b"ninja_required_version = 1.3\ncxx = ").then_some(())?;

    let launcher = Shims::in_path().map(|shims| shims.launcher()).or_else(|| env::current_exe().ok())?;
    let text = fs::read_to_string(&manifest).ok()?;
    let reroute = |line: &str| match line.split_once(" = ") {
        Some((name @ ("cxx" | "nvcc" | "sycl"), command)) if bypasses(command) => {
            format!("{name} = {} {command}", launcher.display())
        }
        _ => line.to_owned(),
    };
    let rerouted: String = text.split_inclusive('\n').map(reroute).collect();
    (rerouted != text).then_some(())?;
    let copy = session.scratch().ok()?.join(format!("{}.ninja", process::id()));
    fs::write(&copy, rerouted).ok().map(|()| copy)
}

fn bypasses(command: &str) -> bool {
    let program = command.split_whitespace().next().unwrap_or_default();
    name_of(&program) != "ramjob"
        && program.contains('/')
        && !Path::new(program).parent().is_some_and(crate::shims::is_bin)
}
