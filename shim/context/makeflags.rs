//! MAKEFLAGS, the variable by which make hands its options and its jobserver down.

use std::env;
use std::process::Command;

use platform::conventions::{HAS_OLD_MAKE, NINJA_JOINS_POOLS};
use platform::tokens::Jobserver;

use super::BuildTool;
use super::dash_j::{DashJ, Jobs};

/// Says that a jobserver is ramjob's: whom it is for, a space, and its `--jobserver-auth`.
const OFFER: &str = "_RAMJOB_JOBSERVER";

/// Which makefiles may use a jobserver that ramjob offered. No compiler may: gcc would run the
/// partitions of a `-flto` link at once, where without ramjob it runs them in turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobserverOffer {
    ToCmakeMakefiles,
    ToAllMakefiles,
    /// To all makefiles too, in place of a `-j` with no number. A make that does not get it has no limit again.
    InPlaceOfNoLimit,
}

pub struct Makeflags {
    /// Each as it is written, so with a backslash before any space in it.
    flags: Vec<String>,
    /// From ` -- ` on: variables given on make's command line.
    variables: String,
}

impl Makeflags {
    pub fn inherited() -> Self {
        Self::of("MAKEFLAGS")
    }

    /// make reads `GNUMAKEFLAGS` in the same way, and first.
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

    fn auths(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().filter_map(|flag| {
            flag.strip_prefix("--jobserver-auth=").or_else(|| flag.strip_prefix("--jobserver-fds="))
        })
    }

    pub fn has_jobserver(&self) -> bool {
        self.auths().next().is_some()
    }

    /// Whether make goes on after an error, by `-k` or `-i`.
    pub fn outlasts_errors(&self) -> bool {
        // make passes both down in a bundle of letters, however they were spelt. In 3.81 that need not be the
        // first word. What follows one of the other letters here is a value.
        let mut bundles =
            self.flags.iter().filter_map(|flag| flag.strip_prefix('-')?.split(['-', 'E', 'I', 'O']).next());
        bundles.any(|letters| letters.contains(['k', 'i']))
    }

    pub fn jobs(&self) -> Option<Jobs> {
        DashJ::take(BuildTool::Make, &self.flags).jobs
    }

    /// A `-jN` that a person exported, rather than one that describes a jobserver.
    pub fn own_jobs(&self) -> Option<u32> {
        self.jobs()?.count().filter(|_| !self.has_jobserver() && env::var_os("MAKELEVEL").is_none())
    }

    /// Whom the jobserver is for, if ramjob offered it and nobody had asked for one.
    pub fn offer(&self) -> Option<JobserverOffer> {
        match self.marker()?.as_str() {
            "all" => Some(JobserverOffer::ToAllMakefiles),
            "cmake" => Some(JobserverOffer::ToCmakeMakefiles),
            "unlimited" => Some(JobserverOffer::InPlaceOfNoLimit),
            _ => None,
        }
    }

    /// Whether the flags name a jobserver of ramjob's that was closed on the way to this process. A make would warn of
    /// that, and run serially.
    pub fn is_cut_off(&self) -> bool {
        self.marker().is_some() && self.auths().last().is_some_and(|auth| !Jobserver::is_within_reach(auth))
    }

    /// Whether there is a jobserver that ninja, from 1.13 on, can join. It refuses one on descriptors.
    pub fn suits_ninja(&self) -> bool {
        self.auths().last().is_some_and(|auth| NINJA_JOINS_POOLS || auth.starts_with("fifo:"))
    }

    fn marker(&self) -> Option<String> {
        let marker = env::var(OFFER).ok()?;
        let (users, named) = marker.split_once(' ')?;
        self.auths().any(|auth| auth == named).then(|| users.to_owned())
    }

    /// The same flags with no jobserver and no `-j`, followed by `added`.
    pub fn with(&self, added: &[String]) -> String {
        let kept = DashJ::take(BuildTool::Make, &self.flags).rest;
        let kept = kept.iter().filter_map(|flag| flag.to_str());
        let is_auth =
            |flag: &&str| flag.starts_with("--jobserver-auth=") || flag.starts_with("--jobserver-fds=");
        let flags: Vec<_> =
            kept.filter(|flag| !is_auth(flag)).chain(added.iter().map(String::as_str)).collect();
        format!("{}{}", flags.join(" "), self.variables)
    }
}

/// Makes `command`, a make or a program that runs one, draw `jobs` at once from the jobserver on
/// `descriptors`. `offer` is for a jobserver that nobody asked for.
pub fn join(command: &mut Command, jobs: u32, descriptors: &str, offer: Option<JobserverOffer>) {
    let mut flags = vec![format!("-j{jobs}"), format!("--jobserver-auth={descriptors}")];
    if HAS_OLD_MAKE {
        // Before 4.2, make knows only this spelling, and leaves the jobserver if its `-j` has a number. Later
        // ones take both.
        flags.splice(..1, ["-j".into(), format!("--jobserver-fds={descriptors}")]);
    } else if offer == Some(JobserverOffer::InPlaceOfNoLimit) {
        // A makefile may pass the number on to another tool.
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
    command.env(OFFER, format!("{users} {descriptors}"));
}

/// Hides a jobserver that ramjob offered from `command`, which then runs as it would have without ramjob.
pub fn withhold_offer(command: &mut Command) -> &mut Command {
    let inherited = env::var_os(OFFER).map(|_| Makeflags::inherited());
    if let Some(flags) = inherited.filter(|flags| flags.offer().is_some()) {
        let no_limit = (flags.offer() == Some(JobserverOffer::InPlaceOfNoLimit)).then(|| "-j".to_owned());
        command.env("MAKEFLAGS", flags.with(no_limit.as_slice())).env_remove(OFFER);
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
