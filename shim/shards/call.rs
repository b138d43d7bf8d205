//! One call of a compiler driver, as sharding sees it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::depfile::{self, Wanted};
use crate::invocation::{self, Opt};
use crate::tool::Family;

#[derive(Clone, Debug)]
pub struct Call {
    /// The real compiler, not a shim.
    pub compiler: PathBuf,
    pub is_nvcc: bool,
    /// With response files expanded.
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    /// Absolute.
    pub output: PathBuf,
}

/// An option's spellings, as gcc and nvcc have them.
pub type Names = &'static [&'static str];

pub const OUTPUT: Names = &["-o", "--output-file", "--output"];
pub const OBJECT: Names = &["-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"];
pub const HOST_COMPILER: Names = &["-ccbin", "--compiler-bindir"];
const DEPFILE: Names = &["-MF", "--dependency-output"];
const TARGET: Names = &["-MT", "--dependency-target-name"];
const PHONY: Names = &["-MP", "--generate-dependency-targets"];
const DEPENDENCIES: Names = &[
    "-MD",
    "-MMD",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
];

impl Call {
    pub fn options(&self) -> impl Iterator<Item = Opt<'_>> {
        invocation::options(&self.args, if self.is_nvcc { Family::Nvcc } else { Family::Other })
    }

    pub fn has(&self, names: Names) -> bool {
        self.options().any(|option| names.contains(&option.flag))
    }

    pub fn makes_objects(&self) -> bool {
        self.has(OBJECT) && !self.makes_other_code()
    }

    /// Assembly or device code, which a build may go on to read in any way.
    pub fn makes_other_code(&self) -> bool {
        self.has(&[
            "-S",
            "-ptx",
            "--ptx",
            "-cubin",
            "--cubin",
            "-fatbin",
            "--fatbin",
            "--genco",
            "-fsyntax-only",
        ])
    }

    /// The values of an option, in order.
    pub fn values(&self, names: Names) -> Vec<&OsStr> {
        self.options().filter_map(|option| value(&option, names)).collect()
    }

    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.cwd.join(path).components().collect()
    }

    /// The compiler that makes the host's code.
    pub fn host_compiler(&self) -> PathBuf {
        if !self.is_nvcc {
            return self.compiler.clone();
        }
        let named =
            self.values(HOST_COMPILER).pop().map(OsString::from).or_else(|| env::var_os("NVCC_CCBIN"));
        match named.map(PathBuf::from) {
            Some(folder) if self.absolute(&folder).is_dir() => self.absolute(folder).join("gcc"),
            Some(path) if path.components().count() > 1 => self.absolute(path),
            named => named.unwrap_or_else(|| "gcc".into()),
        }
    }

    /// The same call without the options that `unwanted` picks.
    pub fn without(&self, unwanted: impl Fn(&Opt<'_>) -> bool) -> Self {
        let kept = self.options().filter(|option| !unwanted(option));
        Self { args: kept.flat_map(|option| option.words).cloned().collect(), ..self.clone() }
    }

    pub fn without_output(&self) -> Self {
        self.without(|option| OUTPUT.contains(&option.flag))
    }

    pub fn without_depfile(&self) -> Self {
        self.without(is_about_depfile)
    }

    /// The dependency file that the call asks for.
    pub fn depfile(&self) -> Option<Wanted> {
        let implied = || self.values(DEPFILE).pop().map_or(self.output.with_extension("d"), PathBuf::from);
        let passed_on = self.options().find_map(|option| preprocessors_depfile(&option)).map(PathBuf::from);
        let path = self.absolute(passed_on.or_else(|| self.has(DEPENDENCIES).then(implied))?);
        let escaped = |name: &OsStr| depfile::escape(name.as_ref());
        let mut targets: Vec<_> = self.values(TARGET).iter().map(|name| name.as_bytes().to_vec()).collect();
        targets.extend(self.values(&["-MQ"]).into_iter().map(escaped));
        if targets.is_empty() {
            targets.extend(self.values(OUTPUT).pop().or(self.output.file_name()).map(escaped));
        }
        Some(Wanted { path, targets, phony: self.has(PHONY) })
    }
}

pub fn is_about_depfile(option: &Opt<'_>) -> bool {
    [DEPENDENCIES, PHONY].iter().any(|names| names.contains(&option.flag))
        || [DEPFILE, TARGET, &["-MQ"]].iter().any(|names| value(option, names).is_some())
        || preprocessors_depfile(option).is_some()
}

/// The option's value if it has one of these names, written `-x value`, `-x=value` or `-xvalue`.
pub fn value<'a>(option: &Opt<'a>, names: Names) -> Option<&'a OsStr> {
    if names.contains(&option.flag) {
        return option.value;
    }
    // Many options begin like `-o`, so the parser has told those apart already.
    let joins = |name: &&&str| !name.starts_with("--") && **name != "-o";
    let [word] = option.words else { return None };
    names.iter().filter(joins).find_map(|name| strip(word, name))
}

pub fn strip<'a>(word: &'a OsStr, prefix: &str) -> Option<&'a OsStr> {
    word.as_bytes().strip_prefix(prefix.as_bytes()).map(OsStr::from_bytes)
}

fn preprocessors_depfile<'a>(option: &Opt<'a>) -> Option<&'a OsStr> {
    ["-Wp,-MD,", "-Wp,-MMD,"].iter().find_map(|prefix| strip(option.words.first()?, prefix))
}
