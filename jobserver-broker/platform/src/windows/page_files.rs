//! How far Windows will let its page files grow. It enlarges one when the commit charge nears the commit limit, so
//! the present limit is often far below the real one.
//!
//! This is only arithmetic, so its tests run on Linux too.

use crate::bytes::Bytes;

/// A page file that Windows manages grows to three times the RAM, or to this if that is more.
const LEAST_MANAGED: Bytes = Bytes::mib(4096);

#[derive(Clone, Copy)]
pub struct Volume {
    pub size: Bytes,
    pub free: Bytes,
}

/// The size that all page files can reach together. `settings` are the lines of the registry's `PagingFiles`, and
/// `present` is the size of all page files now. `volume` reads a drive by its letter, where `?` is the system's.
pub fn largest_size(
    settings: &str,
    ram: Bytes,
    present: Bytes,
    volume: impl Fn(char) -> Option<Volume>,
) -> Bytes {
    let (mut allowed, mut room) = (Bytes::ZERO, Bytes::ZERO);
    for line in settings.lines() {
        let Some(Volume { size, free }) = line.chars().next().and_then(&volume) else { continue };
        // A line is a path, and then the first and the largest size in MiB. Zeros, or no sizes, mean "managed".
        let chosen = line.rsplit(' ').next().and_then(|mib| mib.parse::<u32>().ok()).filter(|&mib| mib > 0);
        let managed = ram.scaled(3.0).max(LEAST_MANAGED).min(size.scaled(1.0 / 8.0));
        allowed += chosen.map_or(managed, |mib| Bytes(u64::from(mib) << 20));
        // The build needs the disk too.
        room += free.scaled(0.5);
    }
    // With no page file in use, the settings apply only after a restart.
    if present == Bytes::ZERO { present } else { allowed.clamp(present, present + room) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_file_grows_as_far_as_its_setting_and_its_disk_allow() {
        let gib = |count: u64| Bytes(count << 30);
        for (settings, present, disk, free, largest) in [
            (r"?:\pagefile.sys", 2, 1000, 500, 48),
            (r"C:\pagefile.sys 0 0", 2, 160, 100, 20),
            (r"C:\pagefile.sys 0 0", 2, 1000, 6, 5),
            (r"C:\pagefile.sys 2048 8192", 2, 1000, 500, 8),
            (r"C:\pagefile.sys 2048 2048", 2, 1000, 500, 2),
            ("C:\\pagefile.sys 1024 1024\nD:\\pagefile.sys 1024 4096\n\n", 2, 1000, 500, 5),
            (r"X:\pagefile.sys 0 0", 2, 1000, 500, 2),
            (r"?:\pagefile.sys", 0, 1000, 500, 0),
            ("", 2, 1000, 500, 2),
        ] {
            let volume = |drive| (drive != 'X').then_some(Volume { size: gib(disk), free: gib(free) });
            assert_eq!(largest_size(settings, gib(16), gib(present), volume), gib(largest), "{settings}");
        }
    }
}
