//! The flags that turn compression on and off for each back end, and those that defeat it.

use crate::invocation::Invocation;
use crate::tool::{Family, name_of};

/// The oldest nvcc that has `--compress-mode`.
pub const OLDEST_NVCC: [u32; 2] = [12, 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Nvcc,
    /// CUDA compiled by clang, which runs NVIDIA's fatbinary itself.
    ClangCuda,
    /// HIP and SYCL, which share clang's flags.
    Offload,
}

pub struct Table {
    pub on: &'static [&'static str],
    off: &'static [&'static str],
    /// The build's own options that are taken out first. nvcc warns of a second mode, and icpx has no
    /// flag that undoes `--offload-compress`.
    pub replaced: &'static [&'static str],
    /// The options whose values go to fatbinary.
    to_fatbinary: &'static [&'static str],
}

const NVCC: Table = Table {
    on: &["-Xfatbin=-compress-all", "--compress-mode=size"],
    off: &["--no-compress"],
    replaced: &["--compress-mode", "-compress-mode"],
    to_fatbinary: &["-Xfatbin", "--fatbin-options"],
};

const CLANG_CUDA: Table = Table {
    on: &["-Xcuda-fatbinary", "--compress-all", "-Xcuda-fatbinary", "--compress-mode=size"],
    off: &["-Xcuda-fatbinary", "--compress=false"],
    replaced: &[],
    to_fatbinary: &["-Xcuda-fatbinary"],
};

const OFFLOAD: Table = Table {
    on: &["--offload-compress", "--offload-compression-level=22"],
    off: &[],
    replaced: &["--offload-compress", "--offload-compression-level"],
    to_fatbinary: &[],
};

impl Backend {
    /// The back end that a command compiles or links for, if any.
    pub fn of(invocation: &Invocation) -> Option<Self> {
        let args = words(invocation);
        let language =
            values(&args, &["-x"]).pop().or_else(|| args.iter().rev().find_map(|arg| arg.strip_prefix("-x")));
        let is_in = |wanted: &str, suffix: &str| match language.filter(|&language| language != "none") {
            Some(language) => language == wanted,
            None => invocation
                .sources
                .iter()
                .any(|source| source.extension().is_some_and(|found| found == suffix)),
        };
        let sycl = match args.iter().rfind(|arg| ["-fsycl", "-fno-sycl"].contains(arg)) {
            Some(&flag) => flag == "-fsycl",
            None => name_of(&invocation.compiler).starts_with("dpcpp"),
        };
        match invocation.family {
            Family::Nvcc => Some(Self::Nvcc),
            Family::Hipcc => Some(Self::Offload),
            Family::Gcc => None,
            _ if sycl || is_in("hip", "hip") || args.contains(&"--hip-link") => Some(Self::Offload),
            _ => is_in("cuda", "cu").then_some(Self::ClangCuda),
        }
    }

    pub fn table(self) -> &'static Table {
        match self {
            Self::Nvcc => &NVCC,
            Self::ClangCuda => &CLANG_CUDA,
            Self::Offload => &OFFLOAD,
        }
    }

    /// The build's own flag that asks for raw code, if it has one.
    pub fn defeated_by(self, invocation: &Invocation) -> Option<String> {
        let args = words(invocation);
        let lists = values(&args, self.table().to_fatbinary);
        let passed_on = lists.iter().flat_map(|list| list.split([',', ' ', '"']));
        let passed_on: Vec<_> = passed_on.filter(|word| !word.is_empty()).collect();
        // NVIDIA's tools take each option with one dash or two.
        let sets = |args: &[&str], option: &str, value: &str| {
            values(args, &[option, &option[1..]]).contains(&value).then(|| format!("{option}={value}"))
        };
        let switch =
            args.iter().find(|arg| ["--no-compress", "-no-compress", "--no-offload-compress"].contains(arg));
        let inner = sets(&passed_on, "--compress", "false").or(sets(&passed_on, "--compress-mode", "none"));
        (switch.map(|flag| flag.to_string()))
            .or(sets(&args, "--compress-mode", "none"))
            .or(inner.map(|flag| format!("{}={}", self.table().to_fatbinary[0], &flag[1..])))
    }

    /// What to add to a command to compress all device code, or to store it all raw.
    pub fn flags(self, compress: bool) -> Vec<&'static str> {
        let flags = if compress { self.table().on } else { self.table().off };
        if self == Self::Nvcc || flags.is_empty() {
            return flags.to_vec();
        }
        // Either the compile or the link has no use for them, and -Werror would make that fatal.
        [&["--start-no-unused-arguments"], flags, &["--end-no-unused-arguments"]].concat()
    }
}

/// No flag of interest is anything but text.
fn words(invocation: &Invocation) -> Vec<&str> {
    invocation.expanded.iter().map(|word| word.to_str().unwrap_or_default()).collect()
}

/// The values given to any of `options`, as `OPTION=VALUE` or `OPTION VALUE`.
fn values<'a>(args: &[&'a str], options: &[&str]) -> Vec<&'a str> {
    let value = |(index, arg): (usize, &&'a str)| match arg.split_once('=') {
        Some((option, value)) => options.contains(&option).then_some(value),
        None => args.get(index + 1).copied().filter(|_| options.contains(arg)),
    };
    args.iter().enumerate().filter_map(value).collect()
}
