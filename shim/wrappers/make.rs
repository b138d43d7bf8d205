//! The make shim.
//!
//! Many hand-written makefiles are right only in the order of a serial make, so make runs as it was
//! asked to, with two exceptions. It is widened where that is safe or wanted: for a makefile that CMake
//! generated, and under `parallel_make`. And a `-j` above ramjob's `--jobs`, or with no limit, is narrowed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::{env, io};

use anyhow::Result;
use jobserver_broker::pool::{Pool, Tokens};
use jobserver_broker::scheduler::SHORT_STALL;

use super::child::{self, Stall};
use super::dash_j::Jobs;
use super::{Call, look_ahead};
use crate::makeflags::{self, Makeflags, Offer};
use crate::session::Session;
use crate::shims::{self, isolation};
use crate::{exit, supervisor};

const CMAKES_FIRST_LINE: &[u8] = b"# CMAKE generated file";
/// No more of a makefile than this is read.
const LONGEST_READ: u64 = 1 << 20;

pub fn builds(args: &[OsString]) -> bool {
    let asks = ["-v", "--version", "-h", "--help", "-q", "--question", "-n", "--dry-run", "-qp", "-npq"];
    !args.iter().any(|arg| asks.iter().any(|flag| arg == flag))
}

pub fn run(call: &Call<'_>) -> Result<ExitStatus> {
    let (session, line) = (call.session, CommandLine::read(&call.rest));
    let makefile = line.makefile_text();
    let is_cmakes = makefile.starts_with(CMAKES_FIRST_LINE);
    let mut command = call.tool.command();
    if !is_cmakes {
        let is_named = |name: &str| {
            let has = |text: &[u8]| memchr::memmem::find(text, name.as_bytes()).is_some();
            let is_compiler = |variable| env::var_os(variable).is_some_and(|value| has(value.as_bytes()));
            has(&makefile)
                || call.args.iter().any(|arg| has(arg.as_bytes()))
                || ["CC", "CXX", "NVCC", "HIPCC"].iter().any(is_compiler)
        };
        shims::add_toolkit_shims(&mut command, session, is_named);
    }

    let inherited = Makeflags::inherited();
    let offer = inherited.offer();
    let may_widen = is_cmakes || (session.settings.parallel_make && !line.cleans_first());
    let takes_offer = call.jobs.is_none() && (may_widen || offer == Some(Offer::ToAllMakefiles));
    if offer.is_some() && !takes_offer {
        makeflags::withhold_offer(&mut command);
    }
    if !is_cmakes && env::var_os("MAKE").is_some_and(|make| isolation::displaced_by(make.as_ref()).is_some())
    {
        command.env_remove("MAKE");
    }
    let has_jobserver = if offer.is_some() { takes_offer } else { inherited.has_jobserver() };
    let exported =
        || inherited.jobs().filter(|_| !inherited.has_jobserver()).or(Makeflags::of("GNUMAKEFLAGS").jobs());
    let width = session.build.width();
    match call.jobs.filter(|_| !(is_cmakes && call.is_guess)).or_else(exported) {
        Some(jobs) if session.cap.is_some_and(|cap| jobs.exceeds(cap)) || jobs == Jobs::Unlimited => {
            let most = session.cap.unwrap_or_else(|| width + look_ahead::affordable(session, false));
            // A make with no limit has no jobserver, so its links must not find one.
            let offer = (jobs == Jobs::Unlimited).then_some(Offer::ToAllMakefiles);
            return narrow(command.args(&call.rest), session, most, offer);
        }
        None if has_jobserver => {}
        None if may_widen && width > 1 => {
            let _pool = widen(command.args(&call.rest), session, &call.tool.real)?;
            return exit::replace_with(&mut command);
        }
        None if !may_widen && !session.settings.parallel_make && env::var_os("MAKELEVEL").is_none() => {
            supervisor::note_serial_make(session)
        }
        _ => {}
    }
    exit::replace_with(command.args(call.args))
}

/// Gives `command`, which is or runs the program `make`, a jobserver as wide as the build. What is
/// returned must stay open.
pub fn widen(command: &mut Command, session: &Session, make: &Path) -> Result<Pool> {
    let (width, (pool, fifo)) = (session.build.width(), new_pool(session, session.build.width())?);
    fs::remove_file(&fifo)?;
    let offer = if session.settings.parallel_make { Offer::ToAllMakefiles } else { Offer::ToCmakeMakefiles };
    makeflags::join(command, width, &pool.descriptors(), Some(offer));
    // `$(MAKE)` must be a shim, so that a hand-written makefile further down can be kept from this jobserver.
    if offer == Offer::ToCmakeMakefiles && env::var_os("MAKE").is_none() {
        command.env("MAKE", isolation::shim_for(make, &fifo.with_extension("bin"))?);
    }
    Ok(pool)
}

/// Runs make with at most `jobs` recipes at once. Those may be waiting for one that is held back, so
/// another is let go whenever they all stand still.
fn narrow(command: &mut Command, session: &Session, jobs: u32, offer: Option<Offer>) -> Result<ExitStatus> {
    let (pool, fifo) = new_pool(session, jobs)?;
    // make takes `-j1` for serial, whatever its jobserver holds.
    makeflags::join(command, jobs.max(2), &pool.descriptors(), offer);
    let (mut stall, mut lent) = (Stall::default(), 0);
    let status = child::run(command, || {
        if stall.length() >= SHORT_STALL {
            let is_empty = Tokens::take(&fifo, 1).is_ok_and(|free| free.jobs() == 1);
            let add = || File::options().write(true).open(&fifo)?.write_all(b"+");
            lent += u32::from(is_empty && add().is_ok());
            stall = Stall::default();
        } else if let Some(free) = (lent > 0).then(|| Tokens::take(&fifo, lent).ok()).flatten() {
            lent -= free.destroy();
        }
    });
    let _ = fs::remove_file(&fifo);
    status
}

/// make gets descriptors and not the FIFO's name, since it then hides them from ordinary recipes.
fn new_pool(session: &Session, jobs: u32) -> io::Result<(Pool, PathBuf)> {
    let fifo = session.scratch()?.join(format!("pool-{}", process::id()));
    let _ = fs::remove_file(&fifo);
    Ok((Pool::create(&fifo, jobs)?, fifo))
}

#[derive(Default)]
struct CommandLine {
    dir: PathBuf,
    files: Vec<PathBuf>,
    goals: Vec<OsString>,
}

impl CommandLine {
    fn read(args: &[OsString]) -> Self {
        const LONG: [(&str, u8); 3] = [("--directory", b'C'), ("--file", b'f'), ("--makefile", b'f')];
        let (mut line, mut words) = (Self::default(), args.iter().map(|arg| arg.as_bytes()));
        while let Some(word) = words.next() {
            let option = if word.starts_with(b"--") {
                LONG.iter().find_map(|(name, letter)| {
                    let rest = word.strip_prefix(name.as_bytes())?;
                    Some((*letter, rest.strip_prefix(b"=").unwrap_or(rest)))
                })
            } else if word.starts_with(b"-") {
                word.iter()
                    .position(|letter| b"CfEIoWOl".contains(letter))
                    .map(|at| (word[at], &word[at + 1..]))
            } else {
                line.goals.extend((!word.contains(&b'=')).then(|| OsStr::from_bytes(word).to_owned()));
                None
            };
            let Some((letter, joined)) = option.filter(|(letter, _)| !b"Ol".contains(letter)) else {
                continue;
            };
            let value =
                OsStr::from_bytes(if joined.is_empty() { words.next().unwrap_or_default() } else { joined });
            match letter {
                b'C' => line.dir.push(value),
                b'f' => line.files.push(value.into()),
                _ => {}
            }
        }
        line
    }

    /// Empty where it is not one plain file: reading a pipe would take the text from make.
    fn makefile_text(&self) -> Vec<u8> {
        let usual = || {
            ["GNUmakefile", "makefile", "Makefile"]
                .iter()
                .map(|name| self.dir.join(name))
                .find(|file| file.exists())
        };
        let file = match &self.files[..] {
            [] => usual(),
            [file] => Some(self.dir.join(file)),
            _ => None,
        };
        let mut text = Vec::new();
        if let Some(file) = file.filter(|file| file.is_file()).and_then(|file| File::open(file).ok()) {
            let _ = file.take(LONGEST_READ).read_to_end(&mut text);
        }
        text
    }

    /// In parallel, `make clean all` would clean while it builds.
    fn cleans_first(&self) -> bool {
        self.goals
            .split_last()
            .is_some_and(|(_, before)| before.iter().any(|goal| goal.as_bytes().ends_with(b"clean")))
    }
}
