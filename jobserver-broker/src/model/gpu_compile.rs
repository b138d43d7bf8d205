//! Facts about compilers that follow from the names of a compile and its steps. The scheduler itself names no
//! tool.
//!
//! The shims know far more about compilers, but the simulator and the broker's sampler have only these names
//! to go by.

use std::ffi::OsString;

use super::unit::Unit;

/// The steps of nvcc that get shims of their own. They use most of a compile's time and memory, and each can run
/// again, since it only reads and writes the files that its arguments name.
pub const NVCC_STEPS: &[&str] = &["cicc", "ptxas"];

/// The longest name of an architecture after its `sm_` or `gfx`.
const LONGEST_MODEL: usize = "10-3-generic".len();

impl Unit {
    /// Whether the compiler can work on several architectures or sources at once, given threads.
    pub fn can_thread(&self) -> bool {
        self.most_threads() > 1
    }

    /// How many threads the compile can keep busy: for nvcc one for each architecture, and for cl one for
    /// each source. `all` and `all-major` count as in nvcc 13.
    pub(crate) fn most_threads(&self) -> u32 {
        let count = |arch: &String| match arch.as_str() {
            "all" => 12,
            "all-major" => 6,
            _ => 1,
        };
        match self.compiler.split(' ').next() {
            Some("cl") => self.sources_at_once.unwrap_or(1).max(1),
            _ if self.compiler.starts_with("nvcc") => self.archs.iter().map(count).sum::<u32>().max(1),
            _ => 1,
        }
    }

    /// Whether the compiler takes a second or more for any source.
    pub(crate) fn is_always_slow(&self) -> bool {
        self.compiler.starts_with("nvcc")
    }
}

/// Whether a step only parses the source, so that its peak foretells the larger steps after it.
pub fn is_front_end(tool: &str) -> bool {
    tool == "cudafe++"
}

/// Whether a recorded step can guide a running one. Besides equal names, cl matches gcc and clang, since a
/// record from another system is the best guide that a first build on Windows has, and the other way round.
pub(crate) fn is_same_step(one: &str, other: &str) -> bool {
    let is_for_windows = |tool| ["cl", "clang-cl"].contains(&tool);
    let compiles = |tool: &str| ["cl", "cc1", "cc1plus"].contains(&tool) || tool.starts_with("clang");
    one == other || ((is_for_windows(one) || is_for_windows(other)) && compiles(one) && compiles(other))
}

/// The lane of a step with these arguments: its GPU architecture, or its partition of an LTO link. `None` if
/// the arguments name neither.
pub fn lane(arguments: &[OsString]) -> Option<String> {
    architecture(arguments).or_else(|| arguments.iter().find_map(|word| partition(word.to_str()?)))
}

/// Reads the partition from a file name such as `x.so.ltrans12.ltrans`, which gcc gives each LTO partition.
fn partition(word: &str) -> Option<String> {
    let number: u32 = word.split_once(".ltrans")?.1.strip_suffix(".ltrans")?.parse().ok()?;
    Some(format!("partition {number}"))
}

/// The GPU architecture that a step works on, from its arguments.
fn architecture(arguments: &[OsString]) -> Option<String> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let named = words.iter().enumerate().find_map(|(index, word)| match *word {
        "-arch" | "-target-cpu" | "--gpu-name" => words.get(index + 1).copied(),
        _ => word.strip_prefix("-arch="),
    })?;
    let number = named.strip_prefix("compute_").or_else(|| named.strip_prefix("sm_"));
    // Any command may have an `-arch` flag. Only a value that looks like a GPU model is accepted, since the
    // result is logged and another value might be a secret.
    let is_a_model = |model: &&str| {
        model.len() <= LONGEST_MODEL && model.starts_with(|first: char| first.is_ascii_digit())
    };
    let of_amd = || named.strip_prefix("gfx").filter(is_a_model).map(|_| named.to_owned());
    number.filter(is_a_model).map(|number| format!("sm_{number}")).or_else(of_amd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_names_its_lane_in_its_own_way() {
        let arch = |line: &str| lane(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(arch("cicc --c++17 -arch compute_90a -m64").unwrap(), "sm_90a");
        assert_eq!(arch("ptxas -arch=sm_80 k.ptx").unwrap(), "sm_80");
        assert_eq!(arch("clang -cc1 -target-cpu gfx90a").unwrap(), "gfx90a");
        assert_eq!(arch("clang -cc1 -target-cpu x86-64"), None);
        assert_eq!(arch("lto1 -quiet -dumpbase ./x.so.ltrans12.ltrans -fltrans").unwrap(), "partition 12");
        assert_eq!(arch("lto1 -fltrans-output-list=/tmp/cc1.ltrans.out -fwpa"), None);
    }
}
