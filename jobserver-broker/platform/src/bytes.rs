//! Sizes of memory, and how people write them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An amount of memory. Sums and differences saturate, so a difference is never below zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);

    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    pub fn as_mib(self) -> f64 {
        self.0 as f64 / Self::mib(1).0 as f64
    }
}

impl Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Bytes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = self.as_mib();
        out.pad(&if mib < 1023.5 { format!("{mib:.0} MiB") } else { format!("{:.1} GiB", mib / 1024.0) })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a size; write at least 1 MiB, such as 12G, 1.5GiB or 512M (a bare number is MiB)")]
pub struct BadSize(String);

/// Reads a size as people who size RAM write it: `12G`, `12GiB`, `12 GB` and `12g` all mean GiB.
impl FromStr for Bytes {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let bad = || BadSize(text.to_owned());
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
        let (number, suffix) = lower.split_at(digits);
        let shift = match suffix.trim_start() {
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "" | "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(bad()),
        };
        let bytes = number.parse::<f64>().map_err(|_| bad())? * (1u64 << shift) as f64;
        (2f64.powi(20)..2f64.powi(62)).contains(&bytes).then_some(Self(bytes as u64)).ok_or_else(bad)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for text in ["12G", "12GiB", "12 GB", "12g", " 12Gi ", "12288", "12288M", "12.0G"] {
            assert_eq!(text.parse::<Bytes>().unwrap(), Bytes::gib(12), "{text}");
        }
        assert_eq!("1.5G".parse::<Bytes>().unwrap(), Bytes::mib(1536));
    }

    #[test]
    fn what_is_not_a_size_is_named() {
        for text in ["", "G", "-1G", "0", "12X", "1,5G", "1e9", "nan", "12K", "99999999999T"] {
            assert!(text.parse::<Bytes>().unwrap_err().to_string().contains(&format!("{text:?}")));
        }
    }
}
