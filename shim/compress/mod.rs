//! The setting `compress_device_code`: adding its flags to each compile, and checking that they have taken effect.
//!
//! With `true`, device code is compressed, and with `false` it is stored raw. While the setting is unset, the
//! build's flags are left alone. Each compiler's flags are in `compilers/`.
//!
//! With `true`, exit status 0 means that nothing which the build has made contains raw device code. So the build
//! fails if:
//!
//! - a compiler lacks the flags, or the build asks for raw code. The file is then not compiled.
//! - the output of a compile or link contains raw code, as from an older object. The output is removed.
//! - any other file with raw code was written, as by `ar`, a copy or a cache. The file is left alone, and fails
//!   later builds too until it has changed.
//! - no shim has reached a device compile, and its output is raw or gone.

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
    /// A compile or link was given the flags that compress.
    Compressed,
    /// A shim has failed a compile or link, with this message.
    Failed(String),
    /// A compile of device code that no shim has seen.
    Unreached { source: String, compiler: RawPath, output: Option<RawPath>, remedy: String },
    /// The name of a package that the build has compiled or linked for.
    Package(String),
    /// A directory or file in which the build may leave what it makes, and when the build was first seen to use it.
    Place(RawPath, SystemTime),
}

const NOTES: SharedList<CompressionNote> = SharedList::new("compression");

/// In the supervisor: the files that were there before the build's command started.
static EARLIER_FILES: OnceLock<EarlierFiles> = OnceLock::new();

/// Takes stock of the existing files, before `ramjob run` starts its command.
pub fn before_run(session: &Session) {
    if session.settings.compress_device_code == Some(true) {
        EARLIER_FILES.get_or_init(|| EarlierFiles::under(named_places()));
    }
}

/// Returns `call` with the flags that the setting asks for. The shim calls this for every compile and link that is
/// not a probe, and an error fails the call.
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

/// The identity, date and size of the file at a call's output, before the call has run. `None` if there is no such
/// file, or if compression is not on.
#[derive(PartialEq)]
pub struct EarlierOutput(Option<(Option<FileId>, SystemTime, u64)>);

impl EarlierOutput {
    pub fn of(session: &Session, call: &CompilerCall) -> Self {
        if session.settings.compress_device_code != Some(true) {
            return Self(None);
        }
        let path = call.product();
        let read = |metadata: fs::Metadata| Ok((FileId::at(&path), metadata.modified()?, metadata.len()));
        Self(fs::metadata(&path).and_then(read).ok())
    }
}

/// Checks the output of a compile or link that has succeeded. An error fails the call.
///
/// The output is read at once, since pip deletes its build directory before the run ends. A file that is still as
/// it was `earlier` is not the call's output, whatever the flags seem to say.
pub fn after(session: &Session, call: &CompilerCall, earlier: &EarlierOutput) -> Result<()> {
    if session.settings.compress_device_code != Some(true) || EarlierOutput::of(session, call) == *earlier {
        return Ok(());
    }
    let Some(output) = output(call) else { return Ok(()) };
    let Some(fault) = fault(&output) else { return Ok(()) };
    // If the file stayed, the next make would take it to be up to date.
    if let Err(error) = fs::remove_file(&output) {
        log::debug!("{} is left behind with raw device code: {error}", output.display());
    }
    Err(refusal(session, fault))
}

/// Notes a compiler that the supervisor has found running without a shim. `remedy` is the change that would give
/// it one, where that is known.
pub fn bypassed(session: &Session, call: &CompilerCall, remedy: Option<&str>) {
    if session.settings.compress_device_code != Some(true) {
        return;
    }
    note_places(session, call);
    if call.work == Work::Compile && (call.toolchain.compression)(call).is_some() {
        let (compiler, output) = (RawPath(call.compiler.clone()), output(call).map(RawPath));
        let (source, remedy) = (name(call), remedy.unwrap_or("put `ramjob` in front of it").to_owned());
        session.tell_supervisor(NOTES, &CompressionNote::Unreached { source, compiler, output, remedy });
    }
}

/// Notes the files that `ar` or `ld` names in `args`, since it may write a library where no compiler has worked.
pub fn before_packing(session: &Session, cwd: &Path, args: &[OsString]) {
    let words = args.iter().filter(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    let is_an_object = |file: &Path| file.extension().is_some_and(|suffix| suffix == "o");
    for file in words.map(|word| cwd.join(word)).filter(|file| !is_an_object(file) && !file.is_dir()) {
        session.tell_supervisor(NOTES, &CompressionNote::Place(RawPath(file), SystemTime::now()));
    }
}

/// Notes the package of `call`, and the directories in which it works and writes. Other programs use the temporary
/// directory too, so for an output there only the file itself is noted.
fn note_places(session: &Session, call: &CompilerCall) {
    if let Some(package) = &session.package {
        session.tell_supervisor(NOTES, &CompressionNote::Package(package.clone()));
    }
    let output = call.product();
    let folder = output.parent().filter(|&folder| folder != env::temp_dir()).unwrap_or(&output);
    for place in [&call.cwd, folder] {
        session.tell_supervisor(NOTES, &CompressionNote::Place(RawPath(place.to_owned()), SystemTime::now()));
    }
}

/// Checks all that the build has made, once its command has succeeded. An error fails the build.
///
/// A failure that a shim has reported counts here again, because a setup.py may ignore an extension that did not
/// build.
pub fn after_run(session: &Session) -> Result<()> {
    let notes = session.take_notes(NOTES);
    let is_on = session.settings.compress_device_code == Some(true);
    let (mut faults, mut unreached) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let mut packages = BTreeSet::new();
    let mut places = if is_on { named_places() } else { BTreeSet::new() };
    let run_began = session.build.owned_since.map(|since| UNIX_EPOCH + Duration::from_millis(since.unix.0));
    let mut began = run_began.unwrap_or_else(SystemTime::now);
    for note in &notes {
        match note {
            CompressionNote::Compressed => {}
            CompressionNote::Package(name) => _ = packages.insert(name.clone()),
            CompressionNote::Failed(fault) => faults.push(fault.clone()),
            // The build's own flags may have compressed the output. If the output is gone, its code may be in any
            // library.
            CompressionNote::Unreached { output: Some(output), .. }
                if output.is_file() && fault(output).is_none() => {}
            CompressionNote::Unreached { source, compiler, remedy, .. } => {
                _ = unreached.entry((&compiler.0, remedy)).or_default().insert(plain(source))
            }
            CompressionNote::Place(place, since) => {
                places.insert(place.0.clone());
                began = began.min(*since);
            }
        }
    }
    let of_compilers = unreached.into_iter().map(|((compiler, remedy), sources)| {
        let verb = if sources.len() == 1 { "was" } else { "were" };
        format!(
            "{} {verb} built by {}, which bypasses the shims and so is not told to compress; {remedy}",
            Vec::from_iter(sources).join(", "),
            compiler.display()
        )
    });
    faults.splice(..0, of_compilers);
    let earlier = EARLIER_FILES.get_or_init(EarlierFiles::default);
    for product in products::find(&places, &packages, began, earlier) {
        if let Some(fault) = fault(&product) {
            products::reject(&product);
            faults.push(fault);
        }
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

/// The working directory, and each path that this process's arguments may name, except the temporary directory.
fn named_places() -> BTreeSet<PathBuf> {
    let (cwd, words) = (env::current_dir().unwrap_or_default(), Vec::from_iter(env::args_os()));
    places::named_by(&cwd, &words)
        .into_iter()
        .filter(|place| *place == cwd || *place != env::temp_dir())
        .collect()
}

/// The error with which a shim fails its call. The supervisor is told of the `fault` too.
fn refusal(session: &Session, fault: String) -> anyhow::Error {
    let error = anyhow!("{fault}; {OPT_OUT}");
    session.tell_supervisor(NOTES, &CompressionNote::Failed(fault));
    error
}

/// The file by which messages refer to `call`.
fn name(call: &CompilerCall) -> String {
    let file = call.sources.first().or(call.output.as_ref());
    file.map_or("a.out".into(), |file| file.display().to_string())
}

/// Why `compiler` cannot compress device code. `None` if it can.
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

/// The file that `call` writes, if its flags tell.
fn output(call: &CompilerCall) -> Option<PathBuf> {
    let makes_a_out = || {
        ![Role::Output, Role::Object, Role::OtherCode, Role::PartialLink]
            .into_iter()
            .any(|role| call.has(role))
    };
    (call.output.is_some() || makes_a_out()).then(|| call.product())
}

/// A message about the raw or unreadable device code in `output`. `None` if all is well.
fn fault(output: &Path) -> Option<String> {
    let scan = Scan::of_output(output);
    let name = output.display();
    if let Some(file) = scan.unreadable.first() {
        return Some(format!("{name} cannot be checked for raw device code: {:#}", file.error));
    }
    let (name, raw) = scan
        .own_libraries()
        .find_map(|library| Some((plain(&library.name), raw_code(&library.inventory)?)))?;
    Some(format!(
        "{name} contains {raw}; rebuild the objects and static libraries that were made without compression"
    ))
}
