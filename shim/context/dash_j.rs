//! Finding `-j` on a build tool's command line, in each of its spellings, and taking it out.

use std::ffi::{OsStr, OsString};

use super::BuildTool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jobs {
    Count(u32),
    /// make's bare `-j`, or ninja's `-j0`.
    Unlimited,
}

impl Jobs {
    pub fn count(self) -> Option<u32> {
        match self {
            Self::Count(count) => Some(count),
            Self::Unlimited => None,
        }
    }

    pub fn exceeds(self, most: u32) -> bool {
        self.count().is_none_or(|count| count > most)
    }
}

/// A command line, divided into its `-j` and the rest.
pub struct DashJ {
    /// The last `-j`, which is the one that counts.
    pub jobs: Option<Jobs>,
    /// The other arguments.
    pub rest: Vec<OsString>,
}

impl DashJ {
    pub fn take(tool: BuildTool, args: &[impl AsRef<OsStr>]) -> Self {
        let mut taken = Self { jobs: None, rest: Vec::new() };
        let mut args = args.iter().map(AsRef::as_ref).peekable();
        while let Some(arg) = args.next() {
            // Only targets follow `--`. CMake is the exception: it passes what follows on to make or ninja.
            if arg == "--" && tool != BuildTool::Cmake {
                taken.rest.extend([arg].into_iter().chain(args).map(OsStr::to_owned));
                break;
            }
            let Some((others, count)) = arg.to_str().and_then(|word| split(tool, word)) else {
                taken.rest.push(arg.to_owned());
                continue;
            };
            let number = |word: &OsStr| word.to_str()?.trim().parse::<u32>().ok();
            let count =
                count.parse().ok().or_else(|| args.next_if(|word| number(word).is_some()).and_then(number));
            match (tool, count) {
                // A `-j` that the tool would refuse stays in place, so that the tool reports the mistake.
                (BuildTool::Ninja, None) => taken.rest.push(arg.to_owned()),
                (BuildTool::Make | BuildTool::Cmake, Some(0)) => {
                    taken.rest.extend(others.into_iter().chain(["-j0"]).map(OsString::from))
                }
                (_, count) => {
                    taken.rest.extend(others.map(OsString::from));
                    taken.jobs = Some(count.filter(|&count| count > 0).map_or(Jobs::Unlimited, Jobs::Count));
                }
            }
        }
        taken
    }
}

/// If `word` is a `-j`, the flags bundled in front of the `j` and the digits after it: `-kj4` gives `-k` and
/// `4`.
fn split(tool: BuildTool, word: &str) -> Option<(Option<&str>, &str)> {
    let is_cmakes = matches!(tool, BuildTool::Cmake | BuildTool::Ctest);
    let long = if is_cmakes { "--parallel" } else { "--jobs" };
    let (others, count) = match word.strip_prefix(long) {
        Some(count) => (None, count.strip_prefix('=').unwrap_or(count)),
        None => {
            let (front, count) = word.split_once('j')?;
            let valueless = if tool == BuildTool::Make { "BbdeikLmnpqrRsStw" } else { "nv" };
            // After a flag that takes a value, the `j` is part of that value, as in `-Cobj4`.
            if !front.strip_prefix('-')?.chars().all(|letter| valueless.contains(letter)) {
                return None;
            }
            (
                Some(front).filter(|front| *front != "-"),
                count.strip_prefix('=').filter(|_| is_cmakes).unwrap_or(count),
            )
        }
    };
    (count.is_empty() || count.parse::<u32>().is_ok()).then_some((others, count))
}

#[cfg(test)]
mod tests {
    use super::Jobs::{Count, Unlimited};
    use super::*;

    #[test]
    fn every_spelling_is_taken_out() {
        for (tool, line, jobs, rest) in [
            (BuildTool::Ninja, "-v -j 32 all", Some(Count(32)), "-v all"),
            (BuildTool::Ninja, "-vj4 -C obj", Some(Count(4)), "-v -C obj"),
            (BuildTool::Ninja, "-j0", Some(Unlimited), ""),
            (BuildTool::Ninja, "-j all -- -j2", None, "-j all -- -j2"),
            (BuildTool::Make, "-kj all", Some(Unlimited), "-k all"),
            (BuildTool::Make, "-j0", None, "-j0"),
            (
                BuildTool::Make,
                "--jobs=3 -Cobj4 --jobserver-style=pipe",
                Some(Count(3)),
                "-Cobj4 --jobserver-style=pipe",
            ),
            (BuildTool::Cmake, "--build b --parallel 8 -- -j2", Some(Count(2)), "--build b --"),
            (BuildTool::Cmake, "--build . -j=3 --target=a", Some(Count(3)), "--build . --target=a"),
            (BuildTool::Make, "-j=3", None, "-j=3"),
        ] {
            let taken = DashJ::take(tool, &line.split(' ').collect::<Vec<_>>());
            assert_eq!((taken.jobs, taken.rest.join(" ".as_ref())), (jobs, rest.into()), "{line}");
        }
    }
}
