//! One call of a compiler, understood.

mod archs;
mod arguments;
mod identity;
mod removal;
pub mod response;
mod threads;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use arguments::{Opt, Work, is_built, is_probe_path, options};

use crate::search::{self, Found, Missing};
use crate::tool::{Family, Tool, name_of};

/// nvcc reads more flags from these, before and after its command line.
pub const NVCC_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

#[derive(Clone, Debug)]
pub struct Invocation {
    /// What runs in front of the compiler, such as `ccache`.
    pub wrappers: Vec<OsString>,
    /// The real compiler, by an absolute path.
    pub compiler: PathBuf,
    pub family: Family,
    /// The arguments, as they will be passed. Change them with [`Self::with_args`].
    pub args: Vec<OsString>,
    /// All that the compiler will read: with response files and nvcc's variables expanded.
    pub expanded: Vec<OsString>,
    /// Variables to set for the compiler, or to remove.
    pub env: Vec<(OsString, Option<OsString>)>,
    pub cwd: PathBuf,
    pub work: Work,
    /// As given, so perhaps relative to `cwd`; `-` is standard input.
    pub sources: Vec<PathBuf>,
    /// Absolute. Nothing if it goes to standard output, or there are several.
    pub output: Option<PathBuf>,
}

impl Invocation {
    pub fn new(compiler: Found, args: Vec<OsString>, cwd: &Path) -> Self {
        let family = match Tool::of(&compiler.path) {
            Some(Tool::Compiler(family)) => family,
            _ => Family::Other,
        };
        let blank = Self {
            wrappers: compiler.cache.into_iter().map(OsString::from).collect(),
            compiler: compiler.path,
            family,
            args: Vec::new(),
            expanded: Vec::new(),
            env: Vec::new(),
            cwd: cwd.to_owned(),
            work: Work::Probe,
            sources: Vec::new(),
            output: None,
        };
        blank.with_args(args)
    }

    /// Reads a whole command, such as `ramjob ccache nvcc -c a.cu`, that runs in `cwd`.
    pub fn from_command(words: &[OsString], cwd: &Path) -> Result<Self, Missing> {
        let is_ours =
            |word: &OsString| name_of(word) == "ramjob" || word == "--compress" || word == "--no-compress";
        let is_compiler = |index: &usize| {
            // In `mycc -x c++` the last word names no program.
            let is_value = *index > 0
                && words[index - 1] != "--"
                && !is_ours(&words[index - 1])
                && words[index - 1].as_encoded_bytes().starts_with(b"-");
            !is_value && matches!(Tool::of(&words[*index]), Some(Tool::Compiler(_)))
        };
        let is_front =
            |word: &OsString| is_ours(word) || matches!(Tool::of(word), Some(Tool::Ccache | Tool::Sccache));
        let before_flags = words.iter().position(|word| word == "-c" || word == "-o").unwrap_or(words.len());
        let start =
            (0..before_flags).find(is_compiler).or_else(|| words.iter().position(|word| !is_front(word)));
        let start = start.ok_or_else(|| Missing("the compiler".into()))?;

        let resolve = |word: &OsString| {
            let relative = word.as_encoded_bytes().contains(&b'/');
            search::real(if relative { cwd.join(word).into_os_string() } else { word.clone() }.as_os_str())
        };
        let mut wrappers: Vec<_> = words[..start].iter().filter(|word| !is_ours(word)).cloned().collect();
        let mut invocation = Self::new(resolve(&words[start])?, words[start + 1..].to_vec(), cwd);
        if let Some(first) = wrappers.first_mut() {
            *first = resolve(first)?.path.into();
            invocation.wrappers = wrappers;
        }
        Ok(invocation)
    }

    /// The same call with other arguments.
    pub fn with_args(mut self, args: Vec<OsString>) -> Self {
        let [before, after] = NVCC_VARIABLES
            .map(|name| if self.family == Family::Nvcc { self.variable_words(name) } else { Vec::new() });
        self.expanded = response::expand(before.iter().chain(&args).chain(&after), self.family, &self.cwd);
        (self.work, self.sources, self.output) = arguments::read(&self.expanded, self.family, &self.cwd);
        self.args = args;
        self
    }

    fn variable_words(&self, name: &str) -> Vec<OsString> {
        self.variable(name).map(|text| response::split(text.as_encoded_bytes())).unwrap_or_default()
    }

    /// A variable as the compiler will see it.
    fn variable(&self, name: &str) -> Option<OsString> {
        let changed = self.env.iter().rev().find(|(variable, _)| variable == name);
        changed.map_or_else(|| env::var_os(name), |(_, value)| value.clone())
    }

    /// The compiler cache in front of it, if any.
    pub fn cache(&self) -> Option<Tool> {
        self.wrappers.iter().filter_map(Tool::of).find(|tool| matches!(tool, Tool::Ccache | Tool::Sccache))
    }

    pub fn archs(&self) -> Vec<String> {
        archs::read(&self.expanded, self.family)
    }

    pub fn command(&self) -> Command {
        let mut words = self.wrappers.iter().map(OsString::as_os_str).chain([self.compiler.as_os_str()]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).args(&self.args);
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// What a compiler of this family does with `args`, in `cwd`.
pub fn work_of(args: &[OsString], family: Family, cwd: &Path) -> Work {
    arguments::read(args, family, cwd).0
}

/// Whether a probe is plainly a compiler's: a question about itself, or a build system's test of it.
pub fn is_question(invocation: &Invocation) -> bool {
    let asks = |option: Opt<'_>| {
        arguments::asks(option.flag) || ["-E", "-dM", "-dumpfullversion"].contains(&option.flag)
    };
    !invocation.sources.is_empty()
        || invocation.args == ["-v"]
        || options(&invocation.expanded, invocation.family).any(asks)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn parse(compiler: &str, line: &str) -> Invocation {
        let found = Found { path: Path::new("/usr/bin").join(compiler), cache: None };
        Invocation::new(found, response::split(line.as_bytes()), Path::new("/src"))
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
            ("g++", "-include a.h -c -x c /dev/null -o a.o", Work::Probe),
            ("g++", "-c conftest.c", Work::Probe),
            ("g++", "-c src.c -o CMakeFiles/cmTC_12ab.dir/src.c.o", Work::Probe),
            ("g++", "-c tests/conftest_helper.c", Work::Compile),
            ("nvcc", "--dryrun -c a.cu", Work::Probe),
            ("nvcc", "-v __cmake_determine_cuda", Work::Probe),
            ("ar", "qc liba.a a.o", Work::Probe),
        ] {
            assert_eq!(parse(compiler, line).work, work, "{compiler} {line}");
        }
    }

    #[test]
    fn the_output_is_found_however_it_is_given() {
        for line in
            ["-c x/a.cu -o a.o", "-c x/a.cu -oa.o", "-c x/a.cu --output-file=a.o", "-c x/a.cu -odir ."]
        {
            assert_eq!(parse("nvcc", line).output.unwrap(), Path::new("/src/a.o"), "{line}");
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
