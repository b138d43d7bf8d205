//! What a build's own command list says about running it wider than the cores.

use std::collections::HashMap;
use std::path::Path;

use crate::search;
use crate::tool::{Tool, name_of};

/// Programs that need too little to matter, however many run.
const LIGHT: &[&str] =
    &[":", "true", "cd", "echo", "rm", "mv", "cp", "ln", "mkdir", "touch", "chmod", "ar", "ranlib"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// Commands that wait for a grant.
    pub scheduled: u32,
    /// Commands that run as soon as they are started, and may need anything.
    pub unscheduled: u32,
    /// Some command is a jobserver client, and needs tokens left for it.
    pub has_clients: bool,
    pub has_ccache: bool,
    /// Some command could go on after its compiler has failed, or needs more from it than its output.
    pub hides_failures: bool,
}

impl Listing {
    /// `commands` has one shell command a line.
    pub fn of(commands: &str) -> Self {
        let mut listing = Self::default();
        let mut shims = HashMap::new();
        let mut is_shim = |program: &str| {
            *shims.entry(program.to_owned()).or_insert_with(|| {
                let path = if program.contains('/') { Some(program.into()) } else { search::first(program) };
                path.and_then(|path| path.canonicalize().ok())
                    .is_some_and(|target| search::is_ramjob(&target))
            })
        };
        for line in commands.lines() {
            let words = shlex::split(line).unwrap_or_else(|| vec![line.to_owned()]);
            let is_intricate = words.iter().any(|word| {
                ["||", "|", "&", "!"].contains(&word.as_str()) || word.ends_with(';') || word.contains("$(")
            });
            let (mut scheduled, mut unscheduled) = (false, is_intricate);
            for step in words.split(|word| word == "&&") {
                let step = &step[step.iter().take_while(|word| is_assignment(word)).count()..];
                let Some(program) = step.first() else { continue };
                let (name, tool) = (name_of(program), Tool::of(program));
                let is_light = LIGHT.contains(&name)
                    || name.ends_with("-ar")
                    || name.ends_with("-ranlib")
                    || is_cmake_chore(step);
                let runs = |wanted| step.iter().take(4).any(|word| Tool::of(word) == Some(wanted));
                listing.has_ccache |= runs(Tool::Ccache);
                listing.has_clients |= name == "cargo"
                    || runs(Tool::Make)
                    || runs(Tool::Ninja)
                    || step.iter().any(|word| word == "--build");
                // The shims let preprocessing through at once.
                let preprocesses = step.iter().any(|word| ["-E", "-M", "-MM"].contains(&word.as_str()));
                let waits = !tool.is_some_and(Tool::is_build_tool) && !preprocesses && is_shim(program);
                scheduled |= waits;
                unscheduled |= !waits && !is_light;
            }
            listing.hides_failures |= scheduled && is_intricate;
            listing.scheduled += u32::from(scheduled);
            listing.unscheduled += u32::from(unscheduled);
        }
        listing
    }
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(name, _)| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'))
}

/// `cmake -E rm` and the like, but not the modes that run another program.
fn is_cmake_chore(step: &[String]) -> bool {
    let runs_others = |mode: &str| {
        ["env", "chdir", "time", "cmake_link_script"].contains(&mode)
            || mode.starts_with("__run")
            || mode.contains("autogen")
    };
    let step = &step[usize::from(step.first().is_some_and(|first| name_of(first) == "ramjob"))..];
    matches!(step, [cmake, flag, mode, ..] if Tool::of(Path::new(cmake)) == Some(Tool::Cmake) && flag == "-E" && !runs_others(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_wait_for_a_grant_or_need_nothing_are_safe_to_start_early() {
        let dir = tempfile::tempdir().unwrap();
        let ramjob = dir.path().join("ramjob");
        std::fs::write(&ramjob, "").unwrap();
        let counts = |line: &str| {
            let listing = Listing::of(&line.replace('@', ramjob.to_str().unwrap()));
            (listing.scheduled, listing.unscheduled, listing.hides_failures)
        };
        assert_eq!(counts(": && LANG=C @ /usr/bin/g++ a.o -o a && :"), (1, 0, false));
        assert_eq!(counts("cmake -E rm -f a.a && /usr/bin/ar qc a.a a.o"), (0, 0, false));
        assert_eq!(counts("/usr/bin/g++ -c a.cpp"), (0, 1, false));
        assert_eq!(counts("@ g++ -E a.cpp -o a.ddi"), (0, 1, false));
        assert_eq!(counts("cmake -E env python generate.py"), (0, 1, false));
        assert_eq!(counts("@ g++ -c a.cpp || true"), (1, 1, true));
    }
}
