//! `MAKEFLAGS`, the variable by which make hands its options and its jobserver down to the makes below it.
//!
//! ramjob gives a jobserver of its own only to a make that it widens or narrows. Where the user has asked for
//! no jobserver, that one is an *offer*: makes may use it, but it is withheld from every other program. A
//! recent gcc runs the partitions of a `-flto` link at once if it finds a jobserver, and cargo ignores its
//! own `-j`.

use std::env;
use std::process::Command;

use platform::conventions::{HAS_OLD_MAKE, NINJA_JOINS_POOLS};
use platform::tokens::Jobserver;

use super::BuildTool;
use super::dash_j::{DashJ, Jobs};
use super::variables::JOBSERVER;

/// Which makes may use a jobserver that ramjob has offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobserverOffer {
    /// Only makes that read CMake's makefiles. A hand-written makefile below them stays serial.
    ToCmakeMakefiles,
    ToAllMakefiles,
    /// All makes, in place of a `-j` with no number. A program from which the offer is withheld sees that
    /// `-j` again.
    InPlaceOfNoLimit,
}

pub struct Makeflags {
    /// Each flag as it is written, so with a backslash before any space in it.
    flags: Vec<String>,
    /// The text from ` -- ` on, which has the variables that were given on make's command line.
    variables: String,
}

impl Makeflags {
    pub fn inherited() -> Self {
        Self::of("MAKEFLAGS")
    }

    /// The flags in `variable`. make reads `GNUMAKEFLAGS` in the same way as `MAKEFLAGS`, and before it.
    pub fn of(variable: &str) -> Self {
        Self::parse(&env::var(variable).unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        let text = format!(" {text}");
        let (flags, variables) = text.split_at(text.find(" -- ").unwrap_or(text.len()));
        let mut is_escaped = false;
        let separates = |letter: char| {
            let separates = letter.is_ascii_whitespace() && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
            separates
        };
        let mut flags: Vec<_> =
            flags.split(separates).filter(|flag| !flag.is_empty()).map(String::from).collect();
        // A first word with no dash is a bundle of one-letter flags.
        if let Some(first) = flags.first_mut().filter(|first| !first.starts_with('-') && !first.contains('='))
        {
            first.insert(0, '-');
        }
        Self { flags, variables: variables.to_owned() }
    }

    /// The address of each jobserver that the flags name. make uses the last.
    fn auths(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().filter_map(|flag| auth_in(flag))
    }

    pub fn has_jobserver(&self) -> bool {
        self.auths().next().is_some()
    }

    /// Whether make goes on after an error, by `-k` or `-i`.
    pub fn outlasts_errors(&self) -> bool {
        // make passes `-k` and `-i` down in a bundle of letters, however they were spelt. In make 3.81 the
        // bundle need not be the first word. The letters after `E`, `I` or `O` are that flag's value.
        let mut bundles =
            self.flags.iter().filter_map(|flag| flag.strip_prefix('-')?.split(['-', 'E', 'I', 'O']).next());
        bundles.any(|letters| letters.contains(['k', 'i']))
    }

    pub fn jobs(&self) -> Option<Jobs> {
        DashJ::take(BuildTool::Make, &self.flags).jobs
    }

    /// A `-jN` that the user has exported. One that a make has handed down does not count.
    pub fn own_jobs(&self) -> Option<u32> {
        self.jobs()?.count().filter(|_| !self.has_jobserver() && env::var_os("MAKELEVEL").is_none())
    }

    /// Which makes may use the jobserver, if it is an offer of ramjob's.
    pub fn offer(&self) -> Option<JobserverOffer> {
        match self.marker()?.as_str() {
            "all" => Some(JobserverOffer::ToAllMakefiles),
            "cmake" => Some(JobserverOffer::ToCmakeMakefiles),
            "unlimited" => Some(JobserverOffer::InPlaceOfNoLimit),
            _ => None,
        }
    }

    /// Whether the flags name a jobserver of ramjob's whose descriptors were closed on the way to this
    /// process. A make would warn of that, and run serially.
    pub fn is_cut_off(&self) -> bool {
        self.marker().is_some() && self.auths().last().is_some_and(|auth| !Jobserver::is_inherited(auth))
    }

    /// Whether there is a jobserver that ninja 1.13 or later can join. ninja refuses one that is passed as
    /// descriptors.
    pub fn suits_ninja(&self) -> bool {
        self.auths().last().is_some_and(|auth| NINJA_JOINS_POOLS || auth.starts_with("fifo:"))
    }

    /// The word that says who may use the jobserver, if the jobserver in these flags is ramjob's.
    fn marker(&self) -> Option<String> {
        let marker = env::var(JOBSERVER).ok()?;
        let (users, named) = marker.split_once(' ')?;
        self.auths().any(|auth| auth == named).then(|| users.to_owned())
    }

    /// The same flags with no jobserver and no `-j`, followed by `added`.
    pub fn with(&self, added: &[String]) -> String {
        let kept = DashJ::take(BuildTool::Make, &self.flags).rest;
        let kept = kept.iter().filter_map(|flag| flag.to_str());
        let flags: Vec<_> =
            kept.filter(|flag| auth_in(flag).is_none()).chain(added.iter().map(String::as_str)).collect();
        format!("{}{}", flags.join(" "), self.variables)
    }
}

fn auth_in(flag: &str) -> Option<&str> {
    flag.strip_prefix("--jobserver-auth=").or_else(|| flag.strip_prefix("--jobserver-fds="))
}

/// Makes `command`, a make, run `jobs` recipes at once from the jobserver on `descriptors`. `offer` is `None`
/// if make would have had a jobserver without ramjob too, so that any program may see this one.
pub fn join(command: &mut Command, jobs: u32, descriptors: &str, offer: Option<JobserverOffer>) {
    let mut flags = vec![format!("-j{jobs}"), format!("--jobserver-auth={descriptors}")];
    if HAS_OLD_MAKE {
        // Before 4.2, make knows only `--jobserver-fds`, and leaves the jobserver if its `-j` has a number.
        // Later versions accept both spellings.
        flags.splice(..1, ["-j".into(), format!("--jobserver-fds={descriptors}")]);
    } else if offer == Some(JobserverOffer::InPlaceOfNoLimit) {
        // The user gave no number, and a makefile may pass the `-j` in MAKEFLAGS on to another tool.
        flags[0] = "-j".into();
    }
    command.env("MAKEFLAGS", Makeflags::inherited().with(&flags));
    if Makeflags::of("GNUMAKEFLAGS").jobs().is_some() {
        command.env("GNUMAKEFLAGS", Makeflags::of("GNUMAKEFLAGS").with(&[]));
    }
    let users = match offer {
        Some(JobserverOffer::ToAllMakefiles) => "all",
        Some(JobserverOffer::ToCmakeMakefiles) => "cmake",
        Some(JobserverOffer::InPlaceOfNoLimit) => "unlimited",
        None => "anyone",
    };
    command.env(JOBSERVER, format!("{users} {descriptors}"));
}

/// Hides a jobserver that ramjob has offered from `command`, which then runs as it would have without ramjob.
pub fn withhold_offer(command: &mut Command) -> &mut Command {
    let inherited = env::var_os(JOBSERVER).map(|_| Makeflags::inherited());
    if let Some(flags) = inherited.filter(|flags| flags.offer().is_some()) {
        let no_limit = (flags.offer() == Some(JobserverOffer::InPlaceOfNoLimit)).then(|| "-j".to_owned());
        command.env("MAKEFLAGS", flags.with(no_limit.as_slice())).env_remove(JOBSERVER);
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_and_the_jobserver_are_taken_out() {
        let flags = Makeflags::parse(r"ks -l 4 -j 8 -Ia\ -j3 --jobserver-auth=3,4 -- V=1 CFLAGS=-j2");
        assert_eq!(flags.jobs(), Some(Jobs::Count(8)));
        assert_eq!(flags.with(&["-j2".into()]), r"-ks -l 4 -Ia\ -j3 -j2 -- V=1 CFLAGS=-j2");
        assert_eq!(Makeflags::parse("kj1").jobs(), Some(Jobs::Count(1)));
    }

    #[test]
    fn going_on_after_errors_is_read_as_each_make_writes_it() {
        for (text, outlasts) in [
            ("ks -j8 --jobserver-auth=3,4", true),
            (" --no-print-directory -k --jobserver-fds=3,4 -j -- V=1", true),
            ("l 3 -kI /x", true),
            ("s -Iinclude -Oline --no-print-directory -- A=-k", false),
        ] {
            assert_eq!(Makeflags::parse(text).outlasts_errors(), outlasts, "{text}");
        }
    }
}
