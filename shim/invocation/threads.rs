//! nvcc's `--threads`.

use std::path::Path;

use super::Invocation;
use crate::tool::Family;

fn is_threads(flag: &str) -> bool {
    flag == "--threads"
        || flag.strip_prefix("-t").is_some_and(|count| count.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Invocation {
    /// The same call on `threads` threads. The build's own `--threads` is taken out rather than
    /// overridden, since nvcc warns of a second one.
    pub fn on_threads(&self, threads: u32, scratch: &Path) -> Self {
        if self.family != Family::Nvcc {
            return self.clone();
        }
        self.without(scratch, |option| is_threads(option.flag))
            .with_more((threads > 1).then(|| format!("--threads={threads}")))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::invocation::tests::parse;

    #[test]
    fn every_spelling_is_replaced() {
        let invocation = parse("nvcc", "--threads 4 -t 2 -t8 -t=3 --threads=0 -Xlinker -t -time=x -c a.cu");
        assert_eq!(
            invocation.on_threads(1, "/none".as_ref()).args,
            ["-Xlinker", "-t", "-time=x", "-c", "a.cu"]
        );
        assert_eq!(invocation.on_threads(2, "/none".as_ref()).args.last().unwrap(), "--threads=2");
    }

    #[test]
    fn the_rest_of_a_variable_or_a_file_keeps_its_quotes() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a"), "-DA='a'\r\n-t 3 -DB=\\\"b\\\"").unwrap();
        let mut invocation = parse("nvcc", "");
        invocation.cwd = dir.path().into();
        invocation.env.push(("NVCC_APPEND_FLAGS".into(), Some("--threads 2 -DV=\"a b\"".into())));
        let changed = invocation.with_args(vec!["-optf=a".into()]).on_threads(1, dir.path());

        assert_eq!(changed.variable("NVCC_APPEND_FLAGS").unwrap(), " -DV=\"a b\"");
        assert_eq!(fs::read_to_string(&changed.args[1]).unwrap(), "-DA='a'\r\n -DB=\\\"b\\\"");
    }
}
