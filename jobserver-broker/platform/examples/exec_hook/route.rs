//! Deciding how a program is started.
//!
//! Names only have to be about right. A shim that finds itself in front of another program becomes that program, and a
//! compiler that is missed is adopted.

use core::ffi::CStr;

use crate::c_library::{Words, default_path, own_variables};
use crate::program::{Executable, Linkage, may_run};
use crate::settings::HookSettings;
use crate::text::PathText;
use crate::variables::{HOOK, PROGRAM};

pub const SHELL: &CStr = c"/bin/sh";

/// With one of these the loader prints the libraries that it loads.
const LOADER_LISTINGS: [&str; 2] = ["LD_TRACE_LOADED_OBJECTS", "LD_DEBUG"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// It is a compiler or a build tool, and ramjob starts in its place.
    Shim,
    /// It is a command that ninja has started ahead of time. ramjob starts in its place, and waits for a core.
    Step,
    /// It starts with the hook loaded.
    Carrier,
    Unchanged,
}

/// How the function that was called finds its program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    AsGiven,
    InPath,
    /// A file of an unknown format is then given to the shell.
    InPathOrByShell,
}

impl Lookup {
    /// The path of the program `file`. `found` is room for it.
    pub fn find<'a>(self, file: &'a CStr, found: &'a mut PathText) -> Option<&'a CStr> {
        if self == Self::AsGiven || file.to_bytes().contains(&b'/') {
            return Some(file);
        }
        // SAFETY: the function that was called reads the environment too, so no thread may be changing it.
        let path = unsafe { Words::new(own_variables()) }.variable("PATH").unwrap_or(default_path());
        let has_it = |dir: &[u8]| {
            let slash: &[u8] = if dir.is_empty() { b"./" } else { b"/" };
            found.join(&[dir, slash, file.to_bytes()]).is_some_and(may_run)
        };
        path.split(|&byte| byte == b':').any(has_it).then(|| found.get())?
    }
}

pub fn choose(
    settings: &HookSettings,
    path: &CStr,
    lookup: Lookup,
    args: Words<'_>,
    variables: Words<'_>,
) -> Route {
    // The hook's own variables are there already if another preloaded library has called it back.
    let is_left_alone =
        [HOOK, PROGRAM].iter().chain(&LOADER_LISTINGS).any(|name| variables.variable(name).is_some());
    let Some(mut program) = Executable::at(path).filter(|_| !is_left_alone) else { return Route::Unchanged };
    let name = name_of(path.to_bytes());
    let can_be_a_shim = !matches!(program.linkage, Linkage::Unknown | Linkage::Foreign);
    if can_be_a_shim && is_listed(settings.tools, name) && may_run(settings.ramjob) {
        return Route::Shim;
    }
    if settings.steps.is_some()
        && path == SHELL
        && !is_a_plain_compile(settings, args)
        && may_run(settings.ramjob)
    {
        return Route::Step;
    }
    if program.linkage == Linkage::Unknown && lookup == Lookup::InPathOrByShell {
        program = Executable::at(SHELL).map_or(program, |shell| Executable { is_script: true, ..shell });
    }
    let carries = match program.linkage {
        // ramjob passes the hook on by itself.
        _ if path == settings.ramjob => false,
        Linkage::Dynamic => program.is_script || is_listed(settings.carriers, name),
        // `uv run` starts any program at all.
        Linkage::Static => is_listed(settings.static_carriers, name) && !{ args }.any(|word| word == c"run"),
        _ => false,
    };
    // After a change of user or of root, or a clean-up of /tmp, the library is out of reach.
    if carries && may_run(settings.library) { Route::Carrier } else { Route::Unchanged }
}

/// Whether `sh -c COMMAND` only runs one compile, which waits in its own shim. Most of ninja's commands are such, and
/// this spares them a start of ramjob, which judges the rest.
fn is_a_plain_compile(settings: &HookSettings, mut args: Words<'_>) -> bool {
    let command = args.nth(2).map(CStr::to_bytes).unwrap_or_default();
    let mut words = command.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let program = words.find(|word| name_of(word) != b"ramjob");
    !command.iter().any(|byte| b";&|`(>\n".contains(byte))
        && program.is_some_and(|program| is_listed(settings.tools, name_of(program)))
        && words.clone().any(|word| word == b"-c")
        && !words.any(|word| word == b"-E")
}

fn name_of(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Whether one of the `patterns` matches `name`, with or without a version at its end.
fn is_listed(patterns: &[u8], name: &[u8]) -> bool {
    let version = name.iter().rev().take_while(|byte| byte.is_ascii_digit() || b".-".contains(byte)).count();
    let stem = name.get(..name.len() - version).unwrap_or(name);
    let matches = |pattern: &[u8], name: &[u8]| match pattern {
        [b'*', end @ ..] => name.ends_with(end),
        [start @ .., b'*'] => name.starts_with(start),
        _ => name == pattern,
    };
    patterns.split(|&byte| byte == b' ').any(|pattern| matches(pattern, name) || matches(pattern, stem))
}
