//! `-j` on the command line of ninja, make or `cmake --build`.

use std::ffi::OsString;

use crate::tool::Tool;

pub struct DashJ {
    /// Nothing if there was none, or it set no limit.
    pub jobs: Option<u32>,
    /// The other arguments.
    pub rest: Vec<OsString>,
}

impl DashJ {
    pub fn take(tool: Tool, args: &[OsString]) -> Self {
        let mut taken = Self { jobs: None, rest: Vec::new() };
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            let Some((others, count)) = arg.to_str().and_then(|word| split(tool, word)) else {
                taken.rest.push(arg.clone());
                continue;
            };
            taken.rest.extend(others.map(OsString::from));
            let number = |word: &OsString| word.to_str()?.trim().parse::<u32>().ok();
            let next = || args.next_if(|word| number(word).is_some()).and_then(number);
            taken.jobs = count.parse().ok().or_else(next).filter(|&jobs| jobs > 0);
        }
        taken
    }
}

/// The flags bundled in front of the `j`, as in `-kj4`, and the digits after it.
fn split(tool: Tool, word: &str) -> Option<(Option<&str>, &str)> {
    let long = if tool == Tool::Cmake { "--parallel" } else { "--jobs" };
    let (others, count) = match word.strip_prefix(long) {
        Some(count) => (None, count.strip_prefix('=').unwrap_or(count)),
        None => {
            let (front, count) = word.split_once('j')?;
            let valueless = if tool == Tool::Make { "BbeikLmnpqrRsStw" } else { "nv" };
            front.strip_prefix('-')?.chars().all(|letter| valueless.contains(letter)).then_some(())?;
            (Some(front).filter(|front| *front != "-"), count)
        }
    };
    count.bytes().all(|byte| byte.is_ascii_digit()).then_some((others, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_taken_out() {
        for (tool, line, jobs, rest) in [
            (Tool::Ninja, "-v -j 32 all", Some(32), "-v all"),
            (Tool::Ninja, "-vj4 -C obj", Some(4), "-v -C obj"),
            (Tool::Ninja, "-j0", None, ""),
            (Tool::Make, "-kj all", None, "-k all"),
            (Tool::Make, "--jobs=3 -Cobj4 --jobserver-style=pipe", Some(3), "-Cobj4 --jobserver-style=pipe"),
            (Tool::Cmake, "--build b --parallel 8 -- -j2", Some(2), "--build b --"),
        ] {
            let taken = DashJ::take(tool, &line.split(' ').map(OsString::from).collect::<Vec<_>>());
            assert_eq!((taken.jobs, taken.rest.join(" ".as_ref())), (jobs, rest.into()), "{line}");
        }
    }
}
