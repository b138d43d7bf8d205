//! The flags that turn the compression of GPU code on and off.

use platform::files;

use super::Words;
use super::call::CompilerCall;
use super::call::option::Role;

pub struct Compression {
    /// The flags that compress all GPU code as far as possible.
    pub on: Words,
    /// The flags that store all GPU code uncompressed.
    pub off: Words,
    /// The flags to remove from the build's command before `on` or `off` is added.
    pub replaced: Words,
    /// The flags whose values the compiler passes on to NVIDIA's fatbinary.
    pub to_fatbinary: Words,
    /// Two flags to put before and after `on` or `off`.
    pub brackets: Option<[&'static str; 2]>,
    /// The major and minor version of the oldest compiler that can compress. `None` where each vendor has its own
    /// version numbers; the compiler is then tested with [`Self::trial`].
    pub oldest: Option<[u32; 2]>,
    /// `true` if `on` compresses the output of `-E` too. A compiler cache would then find no headers in that output.
    pub packs_preprocessed: bool,
}

impl Compression {
    /// The flags to add to a command, to compress all GPU code or to store it all uncompressed.
    pub fn flags(&self, compress: bool) -> Vec<&'static str> {
        let flags = if compress { self.on } else { self.off };
        match self.brackets {
            Some([open, close]) if !flags.is_empty() => [&[open], flags, &[close]].concat(),
            _ => flags.to_vec(),
        }
    }

    /// Arguments that test a compiler: it writes to stdout only if it accepts the compression flags.
    pub fn trial(&self) -> Vec<&'static str> {
        [self.on, &["-w", "-E", "-x", "c++", files::NULL_DEVICE]].concat()
    }

    /// The flag with which the build itself asks for uncompressed code, if the call has one.
    pub fn defeated_by(&self, call: &CompilerCall) -> Option<String> {
        let args: Vec<_> = call.expanded.iter().map(|word| word.to_str().unwrap_or_default()).collect();
        let lists = values(&args, self.to_fatbinary);
        let passed_on: Vec<_> = lists
            .iter()
            .flat_map(|list| list.split([',', ' ', '"']))
            .filter(|word| !word.is_empty())
            .collect();
        // NVIDIA's tools take each option with one dash or two.
        let sets = |args: &[&str], option: &str, value: &str| {
            values(args, &[option, &option[1..]]).contains(&value).then(|| format!("{option}={value}"))
        };
        let switch = args.iter().find(|arg| Role::of(arg) == Some(Role::NoCompression));
        let inner = sets(&passed_on, "--compress", "false").or(sets(&passed_on, "--compress-mode", "none"));
        (switch.map(|flag| flag.to_string()))
            .or(sets(&args, "--compress-mode", "none"))
            .or(inner.map(|flag| format!("{}={}", self.to_fatbinary[0], &flag[1..])))
    }
}

/// The values given to any of `options`, as `OPTION=VALUE` or `OPTION VALUE`.
fn values<'a>(args: &[&'a str], options: &[&str]) -> Vec<&'a str> {
    let value = |(index, arg): (usize, &&'a str)| match arg.split_once('=') {
        Some((option, value)) => options.contains(&option).then_some(value),
        None => args.get(index + 1).copied().filter(|_| options.contains(arg)),
    };
    args.iter().enumerate().filter_map(value).collect()
}
