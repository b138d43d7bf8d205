//! Deciding how a program is started.
//!
//! Programs are recognised by name, and a wrong guess is harmless. If ramjob is started in place of a program that
//! is no compiler, it execs that program. A compiler that is missed is adopted.

use core::ffi::CStr;

use crate::c_library::{Words, default_path, own_variables};
use crate::program::{Executable, Linkage, may_run};
use crate::settings::HookSettings;
use crate::text::PathText;
use crate::variables::{HOOK, PROGRAM};

pub const SHELL: &CStr = c"/bin/sh";

/// With one of these variables set, as by `ldd`, the loader prints the libraries that it loads, and would reveal
/// the hook.
const LOADER_LISTINGS: [&str; 2] = ["LD_TRACE_LOADED_OBJECTS", "LD_DEBUG"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The program is a compiler or a build tool, and ramjob starts in its place.
    Shim,
    /// The program is the shell for a command that ninja has started ahead of time. ramjob starts in its place, and
    /// holds the command until a core is free.
    Command,
    /// The program starts with the hook loaded.
    Carrier,
    Unchanged,
}

/// How the overridden function finds its program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    AsGiven,
    InPath,
    /// As `execvp` does: in PATH, and a file of an unknown format is run by the shell.
    InPathOrByShell,
}

impl Lookup {
    /// The path of the program `file`, or `None` if PATH has no such program. `found` is the buffer for the result.
    pub fn find<'a>(self, file: &'a CStr, found: &'a mut PathText) -> Option<&'a CStr> {
        if self == Self::AsGiven || file.to_bytes().contains(&b'/') {
            return Some(file);
        }
        // SAFETY: the function that was called reads the environment too, so no thread may be changing it.
        search(file, unsafe { Words::new(own_variables()) }.variable("PATH").unwrap_or(default_path()), found)
    }
}

/// The first program called `name` in the directories of the list `path`. `found` is the buffer for the result.
pub fn search<'a>(name: &CStr, path: &[u8], found: &'a mut PathText) -> Option<&'a CStr> {
    let has_program = |dir: &[u8]| {
        let slash: &[u8] = if dir.is_empty() { b"./" } else { b"/" };
        found.join(&[dir, slash, name.to_bytes()]).is_some_and(may_run)
    };
    if path.split(|&byte| byte == b':').any(has_program) { found.get() } else { None }
}

/// The route for the program at `path`, which is about to be started with `args` and the environment `variables`.
pub fn choose(
    settings: &HookSettings,
    path: &CStr,
    lookup: Lookup,
    args: Words<'_>,
    variables: Words<'_>,
) -> Route {
    // The hook's variables are there already if the hook has made this very call, and another preloaded library has
    // turned it into a call of another overridden function.
    let is_left_alone =
        [HOOK, PROGRAM].iter().chain(&LOADER_LISTINGS).any(|name| variables.variable(name).is_some());
    let Some(mut program) = Executable::at(path).filter(|_| !is_left_alone) else { return Route::Unchanged };
    let name = name_of(path.to_bytes());
    let can_be_a_shim = !matches!(program.linkage, Linkage::Unknown | Linkage::Foreign);
    if can_be_a_shim && is_listed(settings.tools, name) && may_run(settings.ramjob) {
        return Route::Shim;
    }
    if settings.commands.is_some()
        && path == SHELL
        && !is_a_plain_compile(settings, args)
        && may_run(settings.ramjob)
    {
        return Route::Command;
    }
    if program.linkage == Linkage::Unknown && lookup == Lookup::InPathOrByShell {
        program = Executable::at(SHELL).map_or(program, |shell| Executable { is_script: true, ..shell });
    }
    let carries = match program.linkage {
        // ramjob passes the hook on by itself.
        _ if path == settings.ramjob => false,
        // Any program may open a GPU.
        Linkage::Dynamic if !settings.gpu_dir.is_empty() => !name.starts_with(b"ramjob"),
        Linkage::Dynamic => program.is_script || is_listed(settings.carriers, name),
        // A static carrier cannot remove `LD_PRELOAD`, and `uv run` would hand it to an arbitrary program.
        Linkage::Static => is_listed(settings.static_carriers, name) && !{ args }.any(|word| word == c"run"),
        _ => false,
    };
    // The library may be out of reach after a change of user, a chroot, or a clean-up of /tmp.
    if carries && may_run(settings.library) { Route::Carrier } else { Route::Unchanged }
}

/// Whether `sh -c COMMAND` only runs one compile, which is held by its own shim. Most of ninja's commands are of
/// this kind, and the check saves an extra start of ramjob for each. ramjob looks more closely at all the others.
pub fn is_a_plain_compile(settings: &HookSettings, mut args: Words<'_>) -> bool {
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
