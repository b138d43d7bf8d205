//! A fingerprint of the preprocessor's output for a source, which is the same in whichever directory the source is.
//!
//! Which headers a compile reads depends on the files that are absent as much as on those that are present. No list
//! of headers shows that, so each machine runs its own preprocessor, and the results are compared.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use jobserver_broker::model::digest;
use platform::text::OsStrExt;

use super::compile::ShardCompile;
use crate::compilers::CompilerCall;
use crate::context::nesting;
use crate::shard::text;
use crate::task;

pub struct Preprocessed {
    /// A digest of the output, for the host and for each GPU architecture.
    pub digest: String,
    /// If the compiler is a wrapper script, a digest of the flags that reach the real compiler. A script may take
    /// flags from anywhere, such as a variable.
    pub script_flags: String,
    /// The files that the preprocessor has read, in order.
    pub files: Vec<PathBuf>,
    /// The file names that are in the code itself, as from `__FILE__`, in order.
    pub embedded_names: Vec<PathBuf>,
    /// Whether the code has an `.incbin` or `.include` directive, by which the assembler reads a file.
    pub has_assembler_input: bool,
    /// Whether the code uses `__builtin_FILE` or `__builtin_source_location`, which give a file's name only after
    /// preprocessing.
    pub asks_for_its_path: bool,
    /// The files that the compiler knows by an absolute name.
    pub full_names: Vec<PathBuf>,
}

/// Preprocesses the compile's source. `None` if the preprocessor fails, or names no file in its output.
pub fn of(compile: &ShardCompile<'_>) -> Result<Option<Preprocessed>> {
    let dir = tempfile::tempdir_in(compile.shared)?;
    let plain = compile.call.without(compile.shared, |option| option.is_about_depfile());
    let dry_run =
        |call: &CompilerCall| match nesting::mark_inside(&mut call.command()).stdin(Stdio::null()).output() {
            Ok(output) => Some(output.stderr),
            Err(error) => {
                log::debug!("{} cannot be asked for its steps: {error}", call.compiler.display());
                None
            }
        };
    let call = (plain.toolchain.preprocess)(&plain, dir.path(), &dry_run)
        .unwrap_or_else(|| plain.preprocessing_into(&dir.path().join("all.ii"), compile.shared));
    let knows_dry_run = call.toolchain.host_compiler.is_none() && !call.toolchain.is_for_windows;
    let steps = (knows_dry_run && platform::files::is_script(&call.compiler))
        .then(|| dry_run(&call.clone().with_more(["-###"])));
    if !task::run(compile.session, &call)?.success() {
        return Ok(None);
    }
    let mut outputs: Vec<_> = fs::read_dir(dir.path())?.flatten().map(|entry| entry.path()).collect();
    outputs.retain(|output| output.extension().is_some_and(|suffix| suffix == "ii" || suffix == "i"));
    outputs.sort();
    let found = Preprocessed {
        digest: String::new(),
        script_flags: steps.flatten().map(|steps| digest_of_flags(&steps)).unwrap_or_default(),
        files: Vec::new(),
        embedded_names: Vec::new(),
        has_assembler_input: false,
        asks_for_its_path: false,
        full_names: Vec::new(),
    };
    let mut reader = TextDigest { cwd: &compile.call.cwd, contents: HashMap::new(), digest: 0, found };
    outputs.iter().try_for_each(|output| reader.read(output))?;
    let TextDigest { digest, found, .. } = reader;
    Ok((!found.files.is_empty()).then(|| Preprocessed { digest: format!("{digest:016x}"), ..found }))
}

/// A digest of the flags in `steps`, which is what `-###` prints. Flags with a path are left out, and so is clang's
/// `-cuid`, which is a hash of a path.
fn digest_of_flags(steps: &[u8]) -> String {
    let words = steps.split(|byte| b" \n\"'".contains(byte));
    digest::hex(
        words.filter(|word| word.starts_with(b"-") && !word.contains(&b'/') && !word.starts_with(b"-cuid=")),
    )
}

struct TextDigest<'a> {
    cwd: &'a Path,
    /// The digest of each file that a line marker has named, by that name.
    contents: HashMap<Vec<u8>, [u8; 8]>,
    digest: u64,
    found: Preprocessed,
}

impl TextDigest<'_> {
    /// Adds one of the preprocessor's outputs to the digest. A file's name, in a line marker or from `__FILE__`, is
    /// replaced by the digest of that file's content.
    fn read(&mut self, output: &Path) -> Result<()> {
        for line in BufReader::new(File::open(output)?).split(b'\n') {
            let line = line?;
            let numbered = line.strip_prefix(b"# ").or(line.trim_ascii_start().strip_prefix(b"#line "));
            let is_marker = numbered.is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit));
            let pieces = || line.split(|&byte| byte == b'"');
            if let Some(name) = pieces().nth(1).filter(|name| is_marker && !self.contents.contains_key(*name))
            {
                let as_named = Path::new(OsStr::from_bytes(name));
                self.found.full_names.extend(as_named.is_absolute().then(|| as_named.to_owned()));
                let file = self.cwd.join(as_named);
                let content = fs::read(&file).inspect(|_| self.found.files.push(file));
                self.contents.insert(name.to_vec(), digest::number(content).to_le_bytes());
            }
            let portable = pieces().map(|piece| {
                // A name that a macro has stringified a second time has a backslash before its closing quote.
                let name = piece.strip_suffix(b"\\").unwrap_or(piece);
                let Some(content) = self.contents.get(name) else { return piece };
                let name = Path::new(OsStr::from_bytes(name));
                if !is_marker
                    && !self.found.embedded_names.iter().any(|known| known.as_os_str() == name.as_os_str())
                {
                    self.found.embedded_names.push(name.to_owned());
                }
                &content[..]
            });
            self.digest = digest::number([&self.digest.to_le_bytes()[..]].into_iter().chain(portable));
            self.found.has_assembler_input |= !is_marker && line.contains(&b'"') && reads_a_file(&line);
            self.found.asks_for_its_path |= text::after(&line, "__builtin_")
                .any(|rest| rest.starts_with("FILE") || rest.starts_with("source_location"));
        }
        Ok(())
    }
}

/// Whether the string literals on `line` have an `.incbin` or `.include` directive, once adjacent ones are joined.
fn reads_a_file(line: &[u8]) -> bool {
    let strings = line.split(|&byte| byte == b'"').skip(1).filter(|piece| !piece.trim_ascii().is_empty());
    let assembly = strings.collect::<Vec<_>>().concat().to_ascii_lowercase();
    [".incbin", ".include"].iter().any(|directive| {
        text::after(&assembly, directive).any(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\\']))
    })
}
