//! Reading a build's list of commands, to count those that would wait for a grant and those that would not.
//! The counts show whether the build tool can safely start more commands than there are cores.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use platform::files::name_of;

use crate::compilers::{CompilerCache, GENERIC, Toolchain, Work};
use crate::context::{BuildTool, search};
use crate::shell;

/// Programs that use too little memory and time to matter, however many of them run.
const LIGHT: &[&str] =
    &[":", "true", "cd", "echo", "rm", "mv", "cp", "ln", "mkdir", "touch", "chmod", "ar", "ranlib", "lib"];
/// The light programs that change no file's contents.
const INERT: &[&str] = &[":", "true", "cd", "echo", "mkdir"];

/// The modes of `cmake -E` whose arguments are a command of the user's.
const CMAKE_WRAPPERS: [&str; 3] = ["env", "chdir", "time"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CommandCounts {
    /// Commands that wait for a grant in a shim.
    pub scheduled: u32,
    /// Commands that run as soon as they are started, and may use any amount of memory. Light ones do not
    /// count.
    pub unscheduled: u32,
    pub has_ccache: bool,
}

impl CommandCounts {
    /// Counts `commands`, which has one shell command on each line, to be run in `dir`. With the hook, every
    /// compiler gets a shim.
    pub fn of(commands: &str, dir: &Path, has_hook: bool) -> Self {
        Self::behind(commands, dir, |program| leads_to_a_shim(program, dir, has_hook))
    }

    /// [`Self::of`] with no hook, where a bare name counts as a shim only if `is_proven` says so too. That is
    /// asked once for each name, and only of compilers and launchers.
    pub fn proven(commands: &str, dir: &Path, is_proven: impl Fn(&str) -> bool) -> Self {
        Self::behind(commands, dir, |program| {
            leads_to_a_shim(program, dir, false) && (platform::files::is_path(program) || is_proven(program))
        })
    }

    fn behind(commands: &str, dir: &Path, is_shim: impl Fn(&str) -> bool) -> Self {
        let (mut listing, mut shims) = (Self::default(), HashMap::new());
        for line in commands.lines() {
            let Some(parts) = shell::plain_parts(line) else {
                listing.unscheduled += 1;
                continue;
            };
            let (mut scheduled, mut unscheduled) = (false, false);
            for part in &parts {
                let assigned: Vec<_> = part.iter().map_while(|word| shell::assignment(word)).collect();
                let part = &*without_link_wrapper(&part[assigned.len()..]);
                let Some(program) = part.first().filter(|_| !is_light(part)) else { continue };
                listing.has_ccache |=
                    part.iter().take(4).any(|word| CompilerCache::of(word) == Some(CompilerCache::Ccache));
                // An assignment to PATH or to a variable of ramjob's may lead past the shims.
                let waits = assigned.iter().all(|(name, _)| *name != "PATH" && !name.contains("RAMJOB"))
                    && shims.get(program) != Some(&false)
                    && asks_for_a_grant(part, dir)
                    && *shims.entry(program.clone()).or_insert_with(|| is_shim(program));
                scheduled |= waits;
                unscheduled |= !waits;
            }
            listing.scheduled += u32::from(scheduled);
            listing.unscheduled += u32::from(unscheduled);
        }
        listing
    }

    /// Whether the shell command `text`, below the hook, waits for a grant before it changes any file, and
    /// runs only light programs besides. Such a command need not be held before it starts.
    pub fn is_one_scheduled(text: &str, dir: &Path) -> bool {
        let is_inert = |part: &&Vec<String>| part.first().is_none_or(|first| INERT.contains(&first.as_str()));
        let parts = shell::plain_parts(text).unwrap_or_default();
        !text.contains('>')
            && parts.iter().find(|part| !is_inert(part)).is_some_and(|first| !is_light(first))
            && matches!(Self::of(text, dir, true), Self { scheduled: 1, unscheduled: 0, .. })
    }

    /// Whether there is work to schedule, and at most `width` commands would run without a grant even if all
    /// were started at once.
    pub fn is_safe_to_run_ahead(&self, width: u32) -> bool {
        self.unscheduled <= width && self.scheduled > 0
    }
}

/// Where the linker is among `words`, if they begin with the `cmake -E vs_link_exe … --` that CMake puts in front of
/// Microsoft's linker.
pub fn wrapped_linker(words: &[impl AsRef<OsStr>]) -> Option<usize> {
    let [cmake, flag, mode, ..] = words else { return None };
    let is_wrapper = BuildTool::of(cmake) == Some(BuildTool::Cmake)
        && flag.as_ref() == "-E"
        && ["vs_link_exe", "vs_link_dll"].iter().any(|known| mode.as_ref() == *known);
    let dashes = words.iter().position(|word| word.as_ref() == "--").filter(|_| is_wrapper)?;
    (dashes + 1 < words.len()).then_some(dashes + 1)
}

/// `part` without CMake's wrapper for a link. A ramjob in front of the wrapper stays, since it puts itself in front
/// of the linker.
fn without_link_wrapper(part: &[String]) -> Cow<'_, [String]> {
    let is_ramjobs = |word: &&String| name_of(word) == "ramjob" || word.ends_with("-compress");
    let (launcher, command) = part.split_at(part.iter().take_while(is_ramjobs).count());
    wrapped_linker(command).map_or(part.into(), |at| [launcher, &command[at..]].concat().into())
}

fn leads_to_a_shim(program: &str, dir: &Path, has_hook: bool) -> bool {
    let path =
        || if platform::files::is_path(program) { Some(dir.join(program)) } else { search::first(program) };
    (has_hook && (Toolchain::of(program).is_some() || CompilerCache::of(program).is_some()))
        || path().is_some_and(|path| search::is_shim(&path))
}

/// Whether a shim would hold this command. Probes and preprocessing run at once.
fn asks_for_a_grant(part: &[String], dir: &Path) -> bool {
    let mut front = part.iter().take_while(|word| *word != "-c" && *word != "-o").enumerate();
    let compiler = front.find_map(|(at, word)| Some((at, Toolchain::of(word)?)));
    let (at, toolchain) = compiler.unwrap_or((1, &GENERIC));
    let args: Vec<_> = part.iter().skip(at + 1).map(OsString::from).collect();
    match Work::read(&args, toolchain, dir).0 {
        Work::Compile => true,
        Work::Link => compiler.is_some(),
        Work::Probe | Work::Preprocess | Work::Command => false,
    }
}

/// Whether the words of a command, with or without ramjob in front, run a light program such as `rm` or `ar`.
pub fn is_light(part: &[impl AsRef<OsStr>]) -> bool {
    let names: Vec<_> = part.iter().map(name_of).skip_while(|name| *name == "ramjob").take(3).collect();
    // These modes of `cmake -E` run another program.
    let runs_others = |mode: &str| {
        CMAKE_WRAPPERS.contains(&mode)
            || mode == "cmake_link_script"
            || mode.starts_with("__run")
            || mode.starts_with("vs_link")
            || mode.contains("autogen")
    };
    match names[..] {
        [cmake, "-E", mode] if BuildTool::of(cmake) == Some(BuildTool::Cmake) => !runs_others(mode),
        [name, ..] => {
            // The name may have a target and a version, as `x86_64-linux-gnu-gcc-ar-12` does.
            let tool = name.rsplit('-').find(|word| !word.starts_with(|first: char| first.is_ascii_digit()));
            matches!(tool, Some("ar" | "ranlib")) || LIGHT.contains(&name)
        }
        [] => true,
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_wait_for_a_grant_or_need_nothing_are_safe_to_start_early() {
        let dir = tempfile::tempdir().unwrap();
        let ramjob = dir.path().join("ramjob");
        std::fs::write(&ramjob, "").unwrap();
        for (line, counts) in [
            (": && LANG=C @ /usr/bin/g++ a.o -o a && :", (1, 0)),
            ("cmake -E rm -f a.a && @ /usr/bin/gcc-ar-12 qc a.a a.o", (0, 0)),
            ("@ --compress cmake -E vs_link_dll --intdir=a -- lld-link a.obj /out:a.dll", (1, 0)),
            ("cmake -E vs_link_exe -- @ lld-link a.obj /out:a.exe", (1, 0)),
            ("cmake -E vs_link_exe -- /usr/bin/lld-link a.obj /out:a.exe", (0, 1)),
            ("@ clang++ -c a.pcm -o a.o", (1, 0)),
            ("/usr/bin/g++ -c a.cpp", (0, 1)),
            ("@ g++ -E a.cpp -o a.ddi", (0, 1)),
            ("@ g++ -c conftest.c", (0, 1)),
            ("@ ./generate data -o a.h", (0, 1)),
            ("RAMJOB_DISABLE=1 @ g++ -c a.cpp", (0, 1)),
            ("cmake -E env python generate.py", (0, 1)),
            ("@ g++ -c a.cpp;./generate", (0, 1)),
        ] {
            let listing = CommandCounts::of(&line.replace('@', ramjob.to_str().unwrap()), dir.path(), false);
            assert_eq!((listing.scheduled, listing.unscheduled), counts, "{line}");
        }
    }
}
