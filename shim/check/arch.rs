//! GPU architectures, as files record them and as people list them.

use std::fmt;

use anyhow::{Context, Result, ensure};

/// The form that an image's code is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeKind {
    /// An NVIDIA GPU's machine code.
    Cubin,
    /// NVIDIA's assembly language, which the driver compiles when it loads the code.
    Ptx,
    LtoIr,
    TileIr,
    /// An AMD GPU's machine code.
    CodeObject,
    SyclImage,
    /// HIP or SYCL code in an object file, which the link has yet to translate and compress.
    Bitcode,
}

impl CodeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::LtoIr => "lto-ir",
            Self::TileIr => "tile-ir",
            Self::CodeObject => "code-object",
            Self::SyclImage => "sycl-image",
            Self::Bitcode => "bitcode",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    /// `sm_90a` is number 90 with suffix `a`.
    Nvidia { number: u32, suffix: Option<char> },
    /// An AMD target such as `gfx90a:xnack+`, or a SYCL one such as `spir64`.
    Named(String),
}

impl Arch {
    /// An architecture whose `name` was read from a file. It fails unless the name is short and safe to print.
    pub fn named(name: &[u8]) -> Result<Self> {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+:.".contains(byte);
        ensure!((1..=64).contains(&name.len()) && name.iter().all(plain), "the name of a target is damaged");
        Ok(Self::Named(String::from_utf8_lossy(name).into_owned()))
    }

    /// Reads `80`, `8.0`, `90a` or `10.0f`.
    pub fn nvidia(text: &str) -> Option<Self> {
        let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
        let joined = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        let number = joined.parse().ok().filter(|number| (10..1000).contains(number))?;
        let suffix = text[digits.len()..].chars().next();
        joined.bytes().all(|byte| byte.is_ascii_digit()).then_some(Self::Nvidia { number, suffix })
    }

    /// The name that the compiler gives to this architecture's code of `kind`, such as `sm_90a` or `compute_90`.
    pub fn spelt(&self, kind: CodeKind) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Nvidia { number, suffix } => {
                let prefix = match kind {
                    CodeKind::Ptx => "compute",
                    CodeKind::LtoIr => "lto",
                    CodeKind::TileIr => "tileir",
                    _ => "sm",
                };
                format!("{prefix}_{number}{}", suffix.map(String::from).unwrap_or_default())
            }
        }
    }
}

/// AMD's generic targets, each with the processors that run its code.
const FAMILIES: [(&str, &str); 6] = [
    ("gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
    ("gfx9-4-generic", "gfx942 gfx950"),
    ("gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"),
    ("gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
    ("gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"),
    ("gfx12-generic", "gfx1200 gfx1201"),
];

fn is_in_family(processor: &str, target: &str) -> bool {
    FAMILIES
        .iter()
        .any(|(generic, members)| *generic == target && members.split(' ').any(|member| member == processor))
}

/// The items of a list, which may be separated by spaces, commas or semicolons, and may be quoted.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || ",;\"'".contains(letter))
        .filter(|word| !word.is_empty())
}

/// Code that a library must have: one item of an `--arch` list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedArch {
    arch: Arch,
    /// It matters only for NVIDIA's architectures, which come in several kinds. PTX does not satisfy a request for
    /// a cubin.
    kind: CodeKind,
}

impl WantedArch {
    /// Reads a list in the spelling of torch, CMake, nvcc, HIP or SYCL. `flag` names the list in errors.
    pub fn list(flag: &str, text: &str) -> Result<Vec<Self>> {
        const HINT: &str =
            "write a list such as \"8.0;9.0a+PTX\", \"80-real;90-virtual\", sm_80,sm_90a or gfx90a";
        let mut list = Vec::new();
        for word in words(text) {
            let items = Self::word(&word.to_ascii_lowercase());
            for item in items.with_context(|| format!("{flag}: {word:?} is not one architecture; {HINT}"))? {
                if !list.contains(&item) {
                    list.push(item);
                }
            }
        }
        ensure!(!list.is_empty(), "{flag} is empty; {HINT}");
        Ok(list)
    }

    /// Reads a name that [`Arch::spelt`] has given, as in a saved listing.
    pub fn listed(name: &str) -> Result<Self> {
        let named = || Ok(Self { arch: Arch::named(name.as_bytes())?, kind: CodeKind::CodeObject });
        Self::word(name).and_then(|mut items| items.pop()).map_or_else(named, Ok)
    }

    /// Reads one word of a list, in lower case. `9.0+ptx` gives two items: a cubin and PTX. `None` if the word is
    /// not an architecture.
    pub fn word(word: &str) -> Option<Vec<Self>> {
        if ["gfx", "spir", "nvptx", "amdgcn"].iter().any(|prefix| word.starts_with(prefix)) {
            let name = word.strip_suffix("-real").unwrap_or(word);
            return Some(vec![Self { arch: Arch::named(name.as_bytes()).ok()?, kind: CodeKind::CodeObject }]);
        }
        // Each spelling's prefix and suffix around the number, and the kinds of code that it asks for.
        const SPELLINGS: [(&str, &str, &[CodeKind]); 10] = [
            ("", "", &[CodeKind::Cubin]),
            ("", "+ptx", &[CodeKind::Cubin, CodeKind::Ptx]),
            ("", "-real", &[CodeKind::Cubin]),
            ("", "-virtual", &[CodeKind::Ptx]),
            ("sm_", "", &[CodeKind::Cubin]),
            ("sm_", "+ptx", &[CodeKind::Cubin, CodeKind::Ptx]),
            ("sm", "", &[CodeKind::Cubin]),
            ("compute_", "", &[CodeKind::Ptx]),
            ("lto_", "", &[CodeKind::LtoIr]),
            ("tileir_", "", &[CodeKind::TileIr]),
        ];
        SPELLINGS.iter().find_map(|(prefix, suffix, kinds)| {
            let arch = Arch::nvidia(word.strip_prefix(prefix)?.strip_suffix(suffix)?)?;
            Some(kinds.iter().map(|&kind| Self { arch: arch.clone(), kind }).collect())
        })
    }

    /// Whether an image for `arch`, of `kind`, satisfies this item.
    pub fn is_met_by(&self, arch: &Arch, kind: CodeKind) -> bool {
        match (&self.arch, arch) {
            (Arch::Nvidia { number: wanted, suffix: wanted_suffix }, Arch::Nvidia { number, suffix }) => {
                // sm_103f satisfies sm_103, since that is how nvcc records `arch=compute_100f,code=sm_103`. sm_90a
                // does not satisfy sm_90, since it often has only the few kernels that need Hopper.
                let suffix_fits =
                    wanted_suffix == suffix || (wanted_suffix.is_none() && *suffix == Some('f'));
                kind == self.kind && wanted == number && suffix_fits
            }
            (Arch::Named(wanted), Arch::Named(found)) => {
                let (mut wanted, mut found) = (wanted.split(':'), found.split(':'));
                // Code that does not name a feature, such as `xnack`, runs with the feature on or off. So only the
                // opposite setting is a mismatch.
                let opposite = |a: &str, b: &str| {
                    a != b && a.trim_end_matches(['+', '-']) == b.trim_end_matches(['+', '-'])
                };
                let serves = |(wanted, found)| wanted == found || is_in_family(wanted, found);
                wanted.next().zip(found.next()).is_some_and(serves)
                    && !wanted.any(|a| found.clone().any(|b| opposite(a, b)))
            }
            _ => false,
        }
    }
}

impl fmt::Display for WantedArch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.arch.spelt(self.kind))
    }
}
