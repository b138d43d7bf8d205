//! Which device code a given GPU can run, for `--runs-on`.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::arch::{Arch, CodeKind, WantedArch, words};

/// The GPUs in NVIDIA's Tegra chips. They share no machine code with the other GPUs of their generation.
const TEGRA: [u32; 5] = [53, 62, 72, 87, 101];

/// One item of a `--runs-on` list.
pub enum GpuModel {
    /// An NVIDIA GPU, by its compute capability: 8.6 is 86.
    Nvidia(u32),
    /// An AMD processor runs only code that was built for it, or for the generic target of its family.
    Amd(WantedArch),
}

impl GpuModel {
    pub fn list(text: &str) -> Result<Vec<Self>> {
        const HINT: &str = "write a compute capability such as 8.6 or sm_86, or a processor such as gfx90a";
        let read = |word: &str| match &*word.to_ascii_lowercase() {
            name if name.starts_with("gfx") => WantedArch::word(name)?.pop().map(Self::Amd),
            // A GPU's name has no suffix, but `9.0a` is accepted, since it leaves no doubt which GPU is meant.
            name => match Arch::nvidia(name.trim_start_matches("sm").trim_start_matches('_'))? {
                Arch::Nvidia { number, .. } => Some(Self::Nvidia(number)),
                Arch::Named(_) => None,
            },
        };
        let gpus = words(text)
            .map(|word| read(word).with_context(|| format!("--runs-on: {word:?} is not one GPU; {HINT}")));
        let gpus: Vec<_> = gpus.collect::<Result<_>>()?;
        ensure!(!gpus.is_empty(), "--runs-on is empty; {HINT}");
        Ok(gpus)
    }

    /// Whether this GPU can load an image for `arch`, of `kind`.
    ///
    /// - A cubin, or PTX with the suffix `f`, runs on the GPUs of its major version, from its minor version on.
    /// - A cubin or PTX with the suffix `a` runs on that one GPU.
    /// - Other PTX runs on that GPU and on every later one, given a driver as new as the toolkit.
    /// - LTO IR and Tile IR are not taken to run on any GPU.
    pub fn runs(&self, arch: &Arch, kind: CodeKind) -> bool {
        let (gpu, code, suffix) = match (self, arch) {
            (Self::Amd(wanted), _) => return kind == CodeKind::CodeObject && wanted.is_met_by(arch, kind),
            (&Self::Nvidia(gpu), &Arch::Nvidia { number, suffix }) => (gpu, number, suffix),
            _ => return false,
        };
        let is_tegra = TEGRA.contains(&gpu) || TEGRA.contains(&code);
        // CUDA 13 has renamed 10.1 to 11.0.
        let is_same = gpu == code || (code, gpu) == (101, 110);
        let is_in_family = is_same || (gpu / 10 == code / 10 && gpu > code && !is_tegra);
        match (kind, suffix) {
            (CodeKind::Cubin | CodeKind::Ptx, Some('a')) => is_same,
            (CodeKind::Cubin, _) | (CodeKind::Ptx, Some(_)) => is_in_family,
            (CodeKind::Ptx, None) => gpu >= code,
            _ => false,
        }
    }
}

impl fmt::Display for GpuModel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(number) => write!(out, "{}.{}", number / 10, number % 10),
            Self::Amd(processor) => processor.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_code_reaches_the_gpus_that_cuda_says() {
        let gpus = GpuModel::list("7.5 8.0 8.6 8.7 8.9 9.0 10.0 10.3 11.0 12.0 12.1").unwrap();
        for (kind, code, expected) in [
            (CodeKind::Cubin, "80", "8.0 8.6 8.9"),
            (CodeKind::Cubin, "86", "8.6 8.9"),
            (CodeKind::Cubin, "87", "8.7"),
            (CodeKind::Cubin, "90a", "9.0"),
            (CodeKind::Cubin, "100", "10.0 10.3"),
            (CodeKind::Cubin, "100a", "10.0"),
            (CodeKind::Cubin, "101", "11.0"),
            (CodeKind::Cubin, "103f", "10.3"),
            (CodeKind::Cubin, "120f", "12.0 12.1"),
            (CodeKind::Ptx, "86", "8.6 8.7 8.9 9.0 10.0 10.3 11.0 12.0 12.1"),
            (CodeKind::Ptx, "90a", "9.0"),
            (CodeKind::Ptx, "100f", "10.0 10.3"),
            (CodeKind::LtoIr, "80", ""),
        ] {
            let arch = Arch::nvidia(code).unwrap();
            let reached: Vec<_> =
                gpus.iter().filter(|gpu| gpu.runs(&arch, kind)).map(GpuModel::to_string).collect();
            assert_eq!(reached.join(" "), expected, "{kind:?} {code}");
        }
    }
}
