//! `compress_device_code`: the flags that it adds, and the checks that they took effect.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use jobserver_broker::raw_path::RawPath;

use super::flags::{Backend, OLDEST_NVCC};
use super::notes::{Note, notes};
use super::scan::Scan;
use super::verdict::raw_code;
use crate::exit;
use crate::invocation::{Invocation, Work, options};
use crate::session::Session;
use crate::wording::count;

const OPT_OUT: &str =
    "to opt out, drop --compress, or set compress_device_code (RAMJOB_COMPRESS_DEVICE_CODE) to false";

/// Called before every compile and link that is not a probe. An error fails it.
pub fn before(session: &Session, invocation: Invocation) -> Result<Invocation> {
    let Some(compress) = session.settings.compress_device_code else { return Ok(invocation) };
    let Some(backend) = Backend::of(&invocation) else { return Ok(invocation) };
    if compress {
        if let Some(flag) = backend.defeated_by(&invocation) {
            let name = name(&invocation);
            return Err(refusal(
                session,
                format!("{name}: the build's own {flag} defeats compression; remove it"),
            ));
        }
        if let Some(obstacle) = obstacle(session, backend, &invocation.compiler) {
            return Err(refusal(session, obstacle));
        }
        notes(session).add(&Note::Compressed);
    }
    let others =
        invocation.without(session.scratch_path(), |option| backend.table().replaced.contains(&option.flag));
    Ok(others.with_more(backend.flags(compress)))
}

/// Called after one has succeeded. An error fails it.
///
/// The output is read at once, since pip deletes its build directory before the run ends.
pub fn after(session: &Session, invocation: &Invocation) -> Result<()> {
    if session.settings.compress_device_code != Some(true) {
        return Ok(());
    }
    let Some(output) = output(invocation) else { return Ok(()) };
    let Some(fault) = fault(&output) else { return Ok(()) };
    // make would take a file that is left behind for a good one.
    let _ = fs::remove_file(&output);
    Err(refusal(session, fault))
}

/// Called by the supervisor for each compiler that it finds running outside the shims.
pub fn bypassed(session: &Session, invocation: &Invocation) {
    if session.settings.compress_device_code != Some(true) {
        return;
    }
    let notes = notes(session);
    if invocation.work == Work::Compile && Backend::of(invocation).is_some() {
        let (source, compiler) = (name(invocation), invocation.compiler.display());
        notes.add(&Note::Failed(format!(
            "{source} was built by {compiler}, which bypasses the shims and so is not told to compress; \
             call it by its bare name, or put `ramjob` in front"
        )));
    } else if let Some(output) = &invocation.output {
        notes.add(&Note::Unchecked(RawPath(output.clone())));
    }
}

/// Called when a supervised command has succeeded and its log is saved. An error fails the build.
///
/// A shim's failure counts here too, because a setup.py may shrug off an extension that did not build.
pub fn after_run(session: &Session) -> Result<()> {
    let notes = notes(session).take();
    let faults: Vec<_> = notes
        .iter()
        .filter_map(|note| match note {
            Note::Compressed => None,
            Note::Failed(fault) => Some(fault.clone()),
            Note::Unchecked(output) => fault(output),
        })
        .collect();
    match faults.split_first() {
        Some((first, [])) => bail!("{first}; {OPT_OUT}"),
        Some((first, rest)) => bail!("{first} (and {}); {OPT_OUT}", count(rest.len(), "more fault")),
        None => {}
    }
    let is_a_run = session.build.owned_since.is_some();
    if is_a_run && session.settings.compress_device_code == Some(true) && !notes.contains(&Note::Compressed) {
        exit::say(format_args!(
            "compress_device_code is on, but no device code was compiled; files that were up to date stay as they are"
        ));
    }
    Ok(())
}

fn refusal(session: &Session, fault: String) -> anyhow::Error {
    let error = anyhow!("{fault}; {OPT_OUT}");
    notes(session).add(&Note::Failed(fault));
    error
}

fn name(invocation: &Invocation) -> String {
    let file = invocation.sources.first().or(invocation.output.as_ref());
    file.map_or("a.out".into(), |file| file.display().to_string())
}

/// Why a compiler cannot compress, if it cannot.
fn obstacle(session: &Session, backend: Backend, compiler: &Path) -> Option<String> {
    let (able, remedy) = if backend == Backend::Nvcc {
        let [major, minor] = OLDEST_NVCC;
        (
            session.is_at_least(compiler, OLDEST_NVCC),
            format!("--compress-mode needs nvcc {major}.{minor} or later"),
        )
    } else {
        // Vendors number their clangs as they please, so it is asked. One that refuses prints nothing.
        let trial = [backend.table().on, &["-w", "-E", "-x", "c++", "/dev/null"]].concat();
        (!session.ask(compiler, &trial).is_empty(), format!("it refuses {}", backend.table().on.join(" ")))
    };
    (!able).then(|| {
        format!(
            "{} (version {}) cannot compress device code: {remedy}",
            compiler.display(),
            session.version(compiler)
        )
    })
}

fn output(invocation: &Invocation) -> Option<PathBuf> {
    let names_no_output = || {
        let flags =
            ["-o", "-c", "-dc", "-S", "--compile", "-fsyntax-only", "-ptx", "-cubin", "-fatbin", "-dlink"];
        !options(&invocation.expanded, invocation.family).any(|option| flags.contains(&option.flag))
    };
    invocation.output.clone().or_else(|| names_no_output().then(|| invocation.cwd.join("a.out")))
}

/// What is wrong with the device code in a compiler's output, if anything.
fn fault(output: &Path) -> Option<String> {
    let scan = Scan::of_output(output);
    let name = output.display();
    if let Some(file) = scan.unreadable.first() {
        return Some(format!("{name} cannot be checked for raw device code: {:#}", file.error));
    }
    let raw = raw_code(&scan.libraries.first()?.inventory)?;
    Some(format!(
        "{name} holds {raw}; rebuild the objects and static libraries that were made without compression"
    ))
}
