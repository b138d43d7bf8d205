//! `compress_device_code`: the flags that it adds, and the checks that they took effect.

pub mod places;
pub mod products;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use anyhow::{Result, anyhow, bail};
use jobserver_broker::model::RawPath;
use platform::files::FileId;
use serde::{Deserialize, Serialize};

use self::products::EarlierFiles;
use crate::check::{Scan, raw_code};
use crate::compilers::{CompilerCall, Compression, Role, Toolchain, Work, version_in};
use crate::console::{count, plain, say};
use crate::context::{Session, SharedList, queries};

const OPT_OUT: &str =
    "to opt out, drop --compress, or set compress_device_code (RAMJOB_COMPRESS_DEVICE_CODE) to false";

/// What the shims of a build tell its supervisor.
#[derive(PartialEq, Serialize, Deserialize)]
enum CompressionNote {
    /// A compile or link was given the flags.
    Compressed,
    Failed(String),
    /// A compile of device code that no shim has seen.
    Unreached {
        source: String,
        compiler: RawPath,
        output: Option<RawPath>,
    },
    /// A directory or file in which the build may leave what it makes, and when the build came to it.
    Place(RawPath, SystemTime),
}

const NOTES: SharedList<CompressionNote> = SharedList::new("compression");

static EARLIER_FILES: OnceLock<EarlierFiles> = OnceLock::new();

/// Called before `run` starts its command.
pub fn before_run(session: &Session) {
    if session.settings.compress_device_code == Some(true) {
        EARLIER_FILES.get_or_init(|| EarlierFiles::under(named_places()));
    }
}

/// Called before every compile and link that is not a probe. An error fails it.
pub fn before(session: &Session, call: CompilerCall) -> Result<CompilerCall> {
    let Some(compress) = session.settings.compress_device_code else { return Ok(call) };
    if compress {
        note_places(session, &call);
    }
    let Some(compression) = (call.toolchain.compression)(&call) else { return Ok(call) };
    if compress {
        if let Some(flag) = compression.defeated_by(&call) {
            let name = name(&call);
            return Err(refusal(
                session,
                format!("{name}: the build's own {flag} defeats compression; remove it"),
            ));
        }
        if let Some(obstacle) = obstacle(session, compression, &call.compiler) {
            return Err(refusal(session, obstacle));
        }
        session.tell_supervisor(NOTES, &CompressionNote::Compressed);
    }
    let others = call.without(session.scratch.path(), |option| compression.replaced.contains(&option.flag));
    log::debug!(
        "{}: compress_device_code is {compress}, which adds {:?}",
        call.source_name(),
        compression.flags(compress)
    );
    Ok(others.with_more(compression.flags(compress)))
}

/// What was at a call's output before the call ran.
#[derive(PartialEq)]
pub struct EarlierOutput(Option<(Option<FileId>, SystemTime, u64)>);

impl EarlierOutput {
    pub fn of(session: &Session, call: &CompilerCall) -> Self {
        let edition = || {
            let (path, facts) = (call.product(), fs::metadata(call.product()).ok()?);
            Some((FileId::at(path), facts.modified().ok()?, facts.len()))
        };
        Self((session.settings.compress_device_code == Some(true)).then(edition).flatten())
    }
}

/// Called after a compile or link has succeeded. An error fails it.
///
/// The output is read at once, since pip deletes its build directory before the run ends. A file that the call has
/// not changed is not its output, whatever its flags seem to say.
pub fn after(session: &Session, call: &CompilerCall, earlier: &EarlierOutput) -> Result<()> {
    if session.settings.compress_device_code != Some(true) || EarlierOutput::of(session, call) == *earlier {
        return Ok(());
    }
    let Some(output) = output(call) else { return Ok(()) };
    let Some(fault) = fault(&output) else { return Ok(()) };
    // make would take a file that is left behind for a good one.
    let _ = fs::remove_file(&output);
    Err(refusal(session, fault))
}

/// Called by the supervisor for each compiler that it finds running outside the shims.
pub fn bypassed(session: &Session, call: &CompilerCall) {
    if session.settings.compress_device_code != Some(true) {
        return;
    }
    note_places(session, call);
    if call.work == Work::Compile && (call.toolchain.compression)(call).is_some() {
        let (compiler, output) = (RawPath(call.compiler.clone()), output(call).map(RawPath));
        session.tell_supervisor(NOTES, &CompressionNote::Unreached { source: name(call), compiler, output });
    }
}

/// Called before `ar` or `ld` runs with `args`. It may write its library where no compiler has worked.
pub fn before_packing(session: &Session, cwd: &Path, args: &[OsString]) {
    let words = args.iter().filter(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    let is_an_object = |file: &Path| file.extension().is_some_and(|suffix| suffix == "o");
    for file in words.map(|word| cwd.join(word)).filter(|file| !is_an_object(file) && !file.is_dir()) {
        session.tell_supervisor(NOTES, &CompressionNote::Place(RawPath(file), SystemTime::now()));
    }
}

/// The directories in which a call works. A temporary file's is everybody's, so there only the file counts.
fn note_places(session: &Session, call: &CompilerCall) {
    let output = call.product();
    let folder = output.parent().filter(|&folder| folder != env::temp_dir()).unwrap_or(&output);
    for place in [&call.cwd, folder] {
        session.tell_supervisor(NOTES, &CompressionNote::Place(RawPath(place.to_owned()), SystemTime::now()));
    }
}

/// Called when a supervised command has succeeded and its log is saved. An error fails the build.
///
/// A shim's failure counts here too, because a setup.py may shrug off an extension that did not build.
pub fn after_run(session: &Session) -> Result<()> {
    let notes = session.take_notes(NOTES);
    let is_on = session.settings.compress_device_code == Some(true);
    let (mut faults, mut unreached) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let mut places = if is_on { named_places() } else { BTreeSet::new() };
    let run_began = session.build.owned_since.map(|since| UNIX_EPOCH + Duration::from_millis(since.unix.0));
    let mut began = run_began.unwrap_or_else(SystemTime::now);
    for note in &notes {
        match note {
            CompressionNote::Compressed => {}
            CompressionNote::Failed(fault) => faults.push(fault.clone()),
            // Its own flags may have compressed it. An output that is gone may be in anything.
            CompressionNote::Unreached { output: Some(output), .. }
                if output.is_file() && fault(output).is_none() => {}
            CompressionNote::Unreached { source, compiler, .. } => {
                _ = unreached.entry(&compiler.0).or_default().insert(plain(source))
            }
            CompressionNote::Place(place, since) => {
                places.insert(place.0.clone());
                began = began.min(*since);
            }
        }
    }
    let of_compilers = unreached.into_iter().map(|(compiler, sources)| {
        let verb = if sources.len() == 1 { "was" } else { "were" };
        format!(
            "{} {verb} built by {}, which bypasses the shims and so is not told to compress; put `ramjob` in front \
            of it",
            Vec::from_iter(sources).join(", "),
            compiler.display()
        )
    });
    faults.splice(..0, of_compilers);
    for product in products::find(&places, began, EARLIER_FILES.get_or_init(EarlierFiles::default)) {
        faults.extend(fault(&product).inspect(|_| products::reject(&product)));
    }
    match faults.split_first() {
        Some((first, [])) => bail!("{first}; {OPT_OUT}"),
        Some((first, rest)) => bail!("{first} (and {}); {OPT_OUT}", count(rest.len(), "more fault")),
        None => {}
    }
    let is_a_run = session.build.owned_since.is_some();
    if is_a_run && is_on && !notes.contains(&CompressionNote::Compressed) {
        say(format_args!(
            "compress_device_code is on, but no device code was compiled; files that were up to date stay as they are"
        ));
    }
    Ok(())
}

/// The working directory, and whatever the words of this process's command may name, as in `-C DIR`, `-wDIR` or
/// `PREFIX=DIR`.
fn named_places() -> BTreeSet<PathBuf> {
    let (cwd, words) = (env::current_dir().unwrap_or_default(), Vec::from_iter(env::args_os()));
    places::named_by(&cwd, &words)
        .into_iter()
        .filter(|place| *place == cwd || *place != env::temp_dir())
        .collect()
}

fn refusal(session: &Session, fault: String) -> anyhow::Error {
    let error = anyhow!("{fault}; {OPT_OUT}");
    session.tell_supervisor(NOTES, &CompressionNote::Failed(fault));
    error
}

fn name(call: &CompilerCall) -> String {
    let file = call.sources.first().or(call.output.as_ref());
    file.map_or("a.out".into(), |file| file.display().to_string())
}

/// Why a compiler cannot compress, if it cannot.
fn obstacle(session: &Session, compression: &Compression, compiler: &Path) -> Option<String> {
    let (is_able, remedy) = match compression.oldest {
        Some(oldest @ [major, minor]) => {
            let name = Toolchain::of(compiler).map_or("version", |toolchain| toolchain.name);
            (
                queries::is_at_least(session, compiler, oldest),
                format!("{} needs {name} {major}.{minor} or later", compression.replaced[0]),
            )
        }
        None => (
            !queries::ask(session, compiler, &compression.trial()).is_empty(),
            format!("it refuses {}", compression.on.join(" ")),
        ),
    };
    (!is_able).then(|| {
        let about = queries::about(session, compiler);
        format!(
            "{} (version {}) cannot compress device code: {remedy}",
            compiler.display(),
            version_in(&about)
        )
    })
}

fn output(call: &CompilerCall) -> Option<PathBuf> {
    let makes_a_out = || {
        ![Role::Output, Role::Object, Role::OtherCode, Role::PartialLink]
            .into_iter()
            .any(|role| call.has(role))
    };
    (call.output.is_some() || makes_a_out()).then(|| call.product())
}

/// What is wrong with the device code in a compiler's output, if anything.
fn fault(output: &Path) -> Option<String> {
    let scan = Scan::of_output(output);
    let name = output.display();
    if let Some(file) = scan.unreadable.first() {
        return Some(format!("{name} cannot be checked for raw device code: {:#}", file.error));
    }
    let (name, raw) =
        scan.own_libraries().find_map(|it| Some((plain(&it.name), raw_code(&it.inventory)?)))?;
    Some(format!(
        "{name} holds {raw}; rebuild the objects and static libraries that were made without compression"
    ))
}
