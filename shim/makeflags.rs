//! MAKEFLAGS, the variable by which make, ninja and cargo find a jobserver.

use std::env;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// make reads this as `--jobserver-auth`, and the last one wins; ninja and cargo do not know it. So one
/// MAKEFLAGS can give make 4.3 descriptors, which are all that it accepts, and the others a FIFO.
const FOR_MAKE_ONLY: &str = "--jobserver-aut=";

pub struct Makeflags {
    flags: Vec<String>,
    /// From ` -- ` on: variables given on make's command line.
    variables: String,
}

impl Makeflags {
    pub fn inherited() -> Self {
        Self::parse(&env::var("MAKEFLAGS").unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        let text = format!(" {text}");
        let (flags, variables) = text.split_at(text.find(" -- ").unwrap_or(text.len()));
        Self { flags: flags.split_whitespace().map(String::from).collect(), variables: variables.to_owned() }
    }

    fn auth(&self) -> Option<&str> {
        let named = |prefix| self.flags.iter().rev().find_map(|flag| flag.strip_prefix(prefix));
        named("--jobserver-auth=").or_else(|| named("--jobserver-fds="))
    }

    pub fn has_jobserver(&self) -> bool {
        self.auth().is_some()
    }

    /// A `-jN` that a person exported, rather than one that describes a jobserver.
    pub fn own_jobs(&self) -> Option<u32> {
        let jobs = self.flags.iter().enumerate().find_map(|(index, flag)| {
            match flag.strip_prefix("--jobs=").or(flag.strip_prefix("-j"))? {
                "" => self.flags.get(index + 1)?.parse().ok(),
                number => number.parse().ok(),
            }
        });
        jobs.filter(|&jobs| jobs > 0 && !self.has_jobserver() && env::var_os("MAKELEVEL").is_none())
    }

    /// The FIFO of the jobserver that this process runs under, if that can be reached. A pipe is named
    /// through this process's own descriptor, so that it can be opened again where Python has closed it.
    pub fn foreign_pool() -> Option<PathBuf> {
        ["CARGO_MAKEFLAGS", "MAKEFLAGS"].into_iter().flat_map(env::var).find_map(|text| {
            let flags = Self::parse(&text);
            let path = match flags.auth()?.strip_prefix("fifo:") {
                Some(fifo) => PathBuf::from(fifo),
                None => {
                    let read_end: u32 = flags.auth()?.split_once(',')?.0.parse().ok()?;
                    PathBuf::from(format!("/proc/{}/fd/{read_end}", std::process::id()))
                }
            };
            fs::metadata(&path).is_ok_and(|file| file.file_type().is_fifo()).then_some(path)
        })
    }

    /// The same flags with no jobserver and no `-j`.
    pub fn serial(&self) -> String {
        self.with(&[])
    }

    /// The same flags with this jobserver. `fifo` suits ninja, cargo and make 4.4; `descriptors` any make.
    pub fn joined(&self, jobs: u32, fifo: Option<&str>, descriptors: Option<&str>) -> String {
        let for_make = if fifo.is_some() { FOR_MAKE_ONLY } else { "--jobserver-auth=" };
        let auth = [
            fifo.map(|path| format!("--jobserver-auth=fifo:{path}")),
            descriptors.map(|fds| format!("{for_make}{fds}")),
        ];
        self.with(&[format!("-j{jobs}")].into_iter().chain(auth.into_iter().flatten()).collect::<Vec<_>>())
    }

    fn with(&self, added: &[String]) -> String {
        let is_ours = |flag: &&String| {
            flag.starts_with("--jobs") || flag.starts_with("-j") || flag.parse::<u32>().is_ok()
        };
        let flags: Vec<_> =
            self.flags.iter().filter(|flag| !is_ours(flag)).chain(added).map(String::as_str).collect();
        format!("{}{}", flags.join(" "), self.variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_jobserver_replaces_the_old_one_and_leaves_the_rest() {
        let flags = Makeflags::parse("ks -j 8 --jobserver-auth=3,4 -- V=1 CFLAGS=-j2");
        assert_eq!(flags.joined(2, None, Some("7,8")), "ks -j2 --jobserver-auth=7,8 -- V=1 CFLAGS=-j2");
        assert_eq!(flags.serial(), "ks -- V=1 CFLAGS=-j2");
    }
}
