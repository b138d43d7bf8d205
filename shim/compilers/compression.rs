//! The flags that turn the compression of device code on and off.

use platform::files;

use super::Words;
use super::call::CompilerCall;
use super::call::options::Role;

pub struct Compression {
    pub on: Words,
    pub off: Words,
    /// The build's own options that are taken out first.
    pub replaced: Words,
    /// The options whose values go to NVIDIA's fatbinary.
    pub to_fatbinary: Words,
    /// Flags that go before and after those that are added.
    pub brackets: Option<[&'static str; 2]>,
    /// The oldest version that can compress. Where vendors number as they please, the compiler is tried.
    pub oldest: Option<[u32; 2]>,
    /// Whether its flags compress the output of `-E` too, in which a cache then finds no header.
    pub packs_preprocessed: bool,
}

impl Compression {
    /// What to add to a command to compress all device code, or to store it all raw.
    pub fn flags(&self, compress: bool) -> Vec<&'static str> {
        let flags = if compress { self.on } else { self.off };
        match self.brackets {
            Some([open, close]) if !flags.is_empty() => [&[open], flags, &[close]].concat(),
            _ => flags.to_vec(),
        }
    }

    /// Arguments for which a compiler prints something only if it can compress.
    pub fn trial(&self) -> Vec<&'static str> {
        [self.on, &["-w", "-E", "-x", "c++", files::NULL_DEVICE]].concat()
    }

    /// The build's own flag that asks for raw code, if it has one.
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
