//! One call of a compiler, and what it means.
//!
//! | file | job |
//! |---|---|
//! | `option`, `work` | The types: an option and its role, and the kind of work that a call asks for. |
//! | `response` | Reading response files, and splitting their text into words. |
//! | `gcc`, `microsoft` | The parser for each syntax. `parse` chooses between them. |
//! | `identity` | The name of a compile in history. |
//! | `edit`, `depfile` | Changing a call, and learning which headers it reads. |
//! | `aside` | Making a call write nothing into the build's tree. |

mod aside;
pub mod depfile;
mod edit;
mod gcc;
pub mod identity;
mod microsoft;
pub mod option;
pub mod parse;
mod response;
#[cfg(test)]
mod windows_tests;
pub mod work;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use self::option::{CallOption, Role};
use self::response::{ResponseFileError, ResponseFiles};
use self::work::Work;
use super::{CompilerCache, FALLBACK, Toolchain};

#[derive(Clone)]
pub struct CompilerCall {
    /// The words that go in front of the compiler, such as `ccache`.
    pub wrappers: Vec<OsString>,
    /// The absolute path of the real compiler.
    pub compiler: PathBuf,
    /// How the build spelt the wrappers and the compiler. `None` if ramjob does not know.
    pub spelling: Option<CallSpelling>,
    pub toolchain: &'static Toolchain,
    /// The arguments, as they will be passed. Change them with [`Self::with_args`], which updates the other fields.
    pub args: Vec<OsString>,
    /// Every word that the compiler will read: `args` and the toolchain's `flag_variables`, with response files
    /// replaced by their words.
    pub expanded: Vec<OsString>,
    /// Changes to the compiler's environment. A value of `None` removes the variable.
    pub env: Vec<(OsString, Option<OsString>)>,
    pub cwd: PathBuf,
    pub work: Work,
    /// The sources as the call spells them, so perhaps relative to `cwd`. `-` is standard input.
    pub sources: Vec<PathBuf>,
    /// The absolute path of the output. `None` if it goes to stdout, is not named, or there are several outputs.
    pub output: Option<PathBuf>,
}

/// The words with which the build started a call. ramjob repeats them, because a compiler prints the name that it is
/// called by, and a compiler cache may look that name up in a PATH of its own.
#[derive(Clone)]
pub struct CallSpelling {
    /// The file to execute.
    program: PathBuf,
    /// The words before the compiler's arguments, starting with `argv[0]`.
    words: Vec<OsString>,
    /// The wrappers and the compiler that `words` stand for. If the call's own have been changed since, the spelling
    /// is out of date, and they are run by their paths.
    meaning: Vec<OsString>,
}

impl CompilerCall {
    pub fn new(compiler: PathBuf, args: Vec<OsString>, cwd: &Path) -> Self {
        let toolchain = Toolchain::of(&compiler).unwrap_or(FALLBACK);
        let mut call = Self { toolchain, ..Self::of_any_program(compiler, args, cwd) };
        let unread = call.parse_args();
        // A probe must print nothing of ramjob's, even with the debug log on.
        if call.work != Work::Probe {
            for (file, reason) in unread {
                log::debug!("the arguments in {file:?} are not known: {reason}");
            }
        }
        call
    }

    /// A call of a program that is no compiler. Its arguments are not parsed.
    pub fn of_any_program(program: PathBuf, args: Vec<OsString>, cwd: &Path) -> Self {
        Self {
            wrappers: Vec::new(),
            compiler: program,
            spelling: None,
            toolchain: FALLBACK,
            args,
            expanded: Vec::new(),
            env: Vec::new(),
            cwd: cwd.to_owned(),
            work: Work::Command,
            sources: Vec::new(),
            output: None,
        }
    }

    /// Rebuilds a call from its [`Self::expanded`]. `words` include the flags from the toolchain's variables, so those
    /// variables are unset for the new call.
    pub fn from_expanded(compiler: PathBuf, words: Vec<OsString>, cwd: &Path) -> Self {
        Self::new(compiler, Vec::new(), cwd).with_expanded(words)
    }

    /// The same call with other arguments.
    pub fn with_args(mut self, args: Vec<OsString>) -> Self {
        self.args = args;
        self.parse_args();
        self
    }

    /// The same call with `words` in place of all that is in [`Self::expanded`].
    pub fn with_expanded(&self, words: Vec<OsString>) -> Self {
        let mut call = self.clone();
        call.env.extend(call.toolchain.flag_variables.into_iter().flatten().map(|name| (name.into(), None)));
        call.with_args(words)
    }

    /// Sets the fields that follow from `args`. Returns the response files that could not be read.
    fn parse_args(&mut self) -> Vec<(PathBuf, ResponseFileError)> {
        let (expanded, ResponseFiles { unread, .. }) = self.expand();
        (self.work, self.sources, self.output) = Work::read(&expanded, self.toolchain, &self.cwd);
        self.expanded = expanded;
        if (self.toolchain.is_probe)(self) {
            self.work = Work::Probe;
        }
        unread
    }

    fn expand(&self) -> (Vec<OsString>, ResponseFiles<'_>) {
        let words = |name| {
            self.variable(name).map(|text| self.toolchain.split(text.as_encoded_bytes())).unwrap_or_default()
        };
        let [before, after] = self.toolchain.flag_variables.map(|names| names.map(words)).unwrap_or_default();
        let mut files = ResponseFiles::new(self.toolchain, &self.cwd);
        (parse::expand([&before, &self.args, &after], &mut files), files)
    }

    /// The response files whose words are in [`Self::expanded`].
    pub fn response_files(&self) -> Vec<PathBuf> {
        self.expand().1.paths
    }

    pub fn options(&self) -> impl Iterator<Item = CallOption<'_>> {
        parse::options(&self.expanded, self.toolchain)
    }

    /// Whether cl or link will write a .pdb file for the call. The flag for that may be inside one of nvcc's.
    pub fn writes_a_debug_database(&self) -> bool {
        let asks = |word: &OsString| {
            let text = word.to_string_lossy();
            let mut flags = text.split([',', ' ', '=', ':']).filter_map(|part| part.strip_prefix(['/', '-']));
            flags.any(|flag| ["Zi", "ZI"].contains(&flag) || flag.eq_ignore_ascii_case("DEBUG"))
        };
        self.toolchain.is_for_windows && self.expanded.iter().any(asks)
    }

    pub fn has(&self, role: Role) -> bool {
        self.options().any(|option| option.is(role))
    }

    /// The values of the options with this role, in order.
    pub fn values(&self, role: Role) -> Vec<&OsStr> {
        self.options().filter_map(|option| Some(option.read_as(role)?.1)).collect()
    }

    /// [`Self::expanded`] without the `unwanted` options.
    pub fn words_without(&self, unwanted: impl Fn(&CallOption<'_>) -> bool) -> Vec<OsString> {
        self.options().filter(|option| !unwanted(option)).flat_map(|option| option.words).cloned().collect()
    }

    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.cwd.join(path).components().collect()
    }

    /// The output, or `a.out` if the call names none.
    pub fn product(&self) -> PathBuf {
        let default = || Path::new(self.values(Role::OutputDir).pop().unwrap_or_default()).join("a.out");
        self.absolute(self.output.clone().unwrap_or_else(default))
    }

    pub fn makes_objects(&self) -> bool {
        self.has(Role::Object) && !self.has(Role::OtherCode)
    }

    /// For a [`Work::Probe`]: whether the arguments are plainly meant for a compiler. They are if they ask about the
    /// compiler or name a source, and are not in `ar qc liba.a`.
    pub fn is_question(&self) -> bool {
        let asks = |option: CallOption<'_>| option.is(Role::Question) || ["-E", "-dM"].contains(&option.flag);
        !self.sources.is_empty() || self.args == ["-v"] || self.options().any(asks)
    }

    /// How many of the call's sources are compiled at once.
    pub fn sources_at_once(&self) -> u32 {
        (self.toolchain.sources_at_once)(self)
    }

    /// The compiler cache among the wrappers, if there is one.
    pub fn cache(&self) -> Option<CompilerCache> {
        self.wrappers.iter().find_map(CompilerCache::of)
    }

    /// The compiler to which a GPU compiler passes the host's code. `None` if the compiler does all the work itself.
    pub fn host_compiler(&self) -> Option<PathBuf> {
        self.toolchain.host_compiler.map(|find| find(self))
    }

    /// The GPU architectures that the call compiles for, each once. `compute_80` and `lto_80` count as `sm_80`.
    pub fn archs(&self) -> Vec<String> {
        let mut archs = Vec::new();
        for option in self.options().filter(|option| (self.toolchain.names_architectures)(self, option)) {
            let value = option.value.and_then(OsStr::to_str).unwrap_or_default();
            let words = value
                .split_once("code=")
                .map_or(value, |(_, code)| code)
                .split([',', '[', ']', '"', '\\', ' ']);
            for word in words.filter(|word| !word.is_empty() && !word.contains('=')) {
                let name = word.split(':').next().unwrap_or(word);
                let number = name.strip_prefix("compute_").or_else(|| name.strip_prefix("lto_"));
                let arch = number.map_or_else(|| name.to_owned(), |number| format!("sm_{number}"));
                if !archs.contains(&arch) {
                    archs.push(arch);
                }
            }
        }
        archs
    }

    /// The same call without the options that name only other GPU architectures than `arch`.
    pub fn only_for(&self, arch: &str) -> Self {
        let is_for_others = |option: &CallOption<'_>| {
            option.is(Role::Architectures)
                && !self.with_expanded(option.words.to_vec()).archs().iter().any(|named| named == arch)
        };
        let narrowed = self.with_expanded(self.words_without(is_for_others));
        if narrowed.archs().iter().any(|named| named == arch) { narrowed } else { self.clone() }
    }

    /// Records that the build started `program`, with these `words` before the compiler's arguments.
    pub fn called_as(self, program: PathBuf, words: Vec<OsString>) -> Self {
        Self { spelling: Some(CallSpelling { program, words, meaning: self.programs() }), ..self }
    }

    fn programs(&self) -> Vec<OsString> {
        [&self.wrappers[..], &[self.compiler.clone().into()]].concat()
    }

    pub fn command(&self) -> Command {
        let programs = self.programs();
        let spelling = self.spelling.as_ref().filter(|spelling| spelling.meaning == programs);
        let (program, words) = spelling
            .map_or((programs[0].as_ref(), &programs), |spelling| (&*spelling.program, &spelling.words));
        let mut command = platform::exit::command_named(program, &words[0]);
        platform::exit::pass_on(command.args(&words[1..]), &self.args);
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// An environment variable as the compiler will see it.
    fn variable(&self, name: &str) -> Option<OsString> {
        let changed = self.env.iter().rev().find(|(variable, _)| variable == name);
        changed.map_or_else(|| env::var_os(name), |(_, value)| value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compilers::GENERIC;

    pub fn parse(compiler: &str, line: &str) -> CompilerCall {
        CompilerCall::new(
            Path::new("/usr/bin").join(compiler),
            GENERIC.split(line.as_bytes()),
            Path::new("/src"),
        )
    }

    #[test]
    fn the_work_is_read_from_the_flags_and_the_files() {
        for (compiler, line, work) in [
            ("g++", "-c a.cpp -o a.o -MD -MF a.d", Work::Compile),
            ("g++", "a.cpp b.cpp -o app", Work::Compile),
            ("g++", "-x c++-header all.h -o all.gch", Work::Compile),
            ("g++", "-x c++ -c - -o a.o", Work::Compile),
            ("nvcc", "-c -c a.cu -Xcompiler -E", Work::Compile),
            ("clang++", "-c m.pcm -o m.o", Work::Compile),
            ("clang++", "-S m.bc", Work::Compile),
            ("gcc", "-c CompilerIdeas/a.f95", Work::Compile),
            ("g++", "a.o libb.so.1 -o app.c -T map.c", Work::Link),
            ("nvcc", "-dlink a.o -o b.o", Work::Link),
            ("g++", "-E a.cpp", Work::Preprocess),
            ("g++", "-MM a.cpp", Work::Preprocess),
            ("g++", "--version", Work::Probe),
            ("g++", "-v", Work::Probe),
            ("g++", "-print-file-name=libc.a", Work::Probe),
            ("g++", &format!("-include a.h -c -x c {} -o a.o", platform::files::NULL_DEVICE), Work::Probe),
            ("g++", "-c conftest.c", Work::Probe),
            ("g++", "-c src.c -o CMakeFiles/cmTC_12ab.dir/src.c.o", Work::Probe),
            ("g++", "-c tests/conftest_helper.c", Work::Compile),
            ("nvcc", "--dryrun -c a.cu", Work::Probe),
            ("nvcc", "-v __cmake_determine_cuda", Work::Probe),
            ("gfortran", "-J mods.f90 -c a.f08", Work::Compile),
            ("ifx", "-module mods a.o -o a", Work::Link),
            (
                "rustc",
                "--crate-name a --edition=2021 src/lib.rs -C debuginfo=2 --out-dir deps",
                Work::Compile,
            ),
            ("rustc", "- --crate-name ___ --print=file-names --crate-type bin", Work::Probe),
            ("rustc", "-vV", Work::Probe),
            ("rustc", "--print sysroot", Work::Probe),
            ("ar", "qc liba.a a.o", Work::Probe),
        ] {
            assert_eq!(parse(compiler, line).work, work, "{compiler} {line}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn the_output_is_found_however_it_is_given() {
        for line in
            ["-c x/a.cu -o a.o", "-c x/a.cu -oa.o", "-c x/a.cu --output-file=a.o", "-c x/a.cu -odir ."]
        {
            assert_eq!(parse("nvcc", line).output.unwrap(), Path::new("/src/a.o"), "{line}");
        }
        for (line, product) in [
            ("-c x/a.cu -odir out", "/src/out/a.o"),
            ("-c x/a.cu --output-directory=/out", "/out/a.o"),
            ("-c x/a.cu -odir out -o b.o", "/src/b.o"),
            ("x/a.cu -odir out", "/src/out/a.out"),
        ] {
            assert_eq!(parse("nvcc", line).product(), Path::new(product), "{line}");
        }
        assert_eq!(parse("g++", "-S a.cpp -o -").output, None);
    }

    #[test]
    fn architectures_are_read_in_every_spelling() {
        for (compiler, line, archs) in [
            (
                "nvcc",
                "-gencode=arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=[sm_90a,compute_90a]",
                "sm_80 sm_90a",
            ),
            ("nvcc", "--generate-code=arch=compute_80,code=\\\"sm_80,sm_86\\\"", "sm_80 sm_86"),
            ("nvcc", "-arch=compute_75 -code sm_80", "sm_80"),
            ("nvcc", "-arch sm_100f", "sm_100f"),
            ("hipcc", "--offload-arch=gfx90a:xnack+,gfx942", "gfx90a gfx942"),
            ("clang++", "--cuda-gpu-arch=sm_70 -march=native", "sm_70"),
        ] {
            assert_eq!(parse(compiler, line).archs().join(" "), archs);
        }
    }
}
