//! nvcc's `--threads`.

use std::ffi::OsString;

use super::{Invocation, NVCC_VARIABLES, options};
use crate::tool::Family;

fn is_threads(flag: &str) -> bool {
    flag == "--threads"
        || flag.strip_prefix("-t").is_some_and(|count| count.bytes().all(|byte| byte.is_ascii_digit()))
}

pub fn without_threads(args: &[OsString]) -> Vec<OsString> {
    options(args, Family::Nvcc)
        .filter(|option| !is_threads(option.flag))
        .flat_map(|option| option.words)
        .cloned()
        .collect()
}

impl Invocation {
    /// The same call on `threads` threads. The build's own `--threads` is taken out rather than
    /// overridden, since nvcc warns of a second one.
    pub fn on_threads(&self, threads: u32) -> Self {
        let mut changed = self.clone();
        if self.family != Family::Nvcc {
            return changed;
        }
        changed.args = without_threads(&self.args);
        if self.expanded.len() - without_threads(&self.expanded).len() > self.args.len() - changed.args.len()
        {
            // One hides in a file or a variable, so those are spelt out.
            changed.args = without_threads(&self.expanded);
            changed.env.extend(NVCC_VARIABLES.map(|name| (name.into(), None)));
        }
        changed.args.extend((threads > 1).then(|| format!("--threads={threads}").into()));
        changed
    }
}

#[cfg(test)]
mod tests {
    use crate::invocation::tests::parse;

    #[test]
    fn every_spelling_is_replaced() {
        let invocation = parse("nvcc", "--threads 4 -t 2 -t8 -t=3 --threads=0 -Xlinker -t -time=x -c a.cu");
        assert_eq!(invocation.on_threads(1).args, ["-Xlinker", "-t", "-time=x", "-c", "a.cu"]);
        assert_eq!(invocation.on_threads(2).args.last().unwrap(), "--threads=2");
    }
}
