//! The exec hook: a library that ramjob preloads into a build's shells, interpreters and build tools. It overrides
//! the C library's functions that start a program, and starts ramjob in place of a compiler or a build tool, by
//! whatever path that is called. `build.rs` builds the hook with rustc alone, and ramjob embeds it.
//!
//! As the hook loads, it removes itself from the environment, so that the build cannot see it. It adds itself again
//! only for a *carrier*: a script, or a listed program that is likely to start compilers. Any other program, such
//! as a test or a generator, never loads the hook. [`route`] decides, and [`variables`] lists what ramjob and the
//! hook tell each other.
//!
//! Under `--gpu` a larger build of the hook is used, with the module `gpu`, and every program is a carrier.
//!
//! The hook fails open. If anything goes wrong, the program starts as its caller has asked, and its compilers are
//! only adopted. That is also what happens below a statically linked program, a Go program, a program with
//! AddressSanitizer and another user's program. The hook prints nothing, since a build may read any output.
//!
//! The exec functions run between `vfork` and `exec`, and in threaded programs. So they take no lock, never call
//! `malloc`, and use a bounded stack. They call the next definition of the same function, never the system call,
//! since another preloaded library such as fakeroot may override the function too.
#![cfg(target_os = "linux")]
#![cfg_attr(panic = "abort", no_std)]
#![allow(
    unsafe_code,
    clippy::missing_safety_doc,
    reason = "these are the C library's functions, with its contracts"
)]

mod c_library;
mod environment;
#[cfg(any(gpu_hook, clippy))]
mod gpu;
#[cfg(any(gpu_hook, clippy))]
mod gpu_protocol;
mod program;
mod route;
mod settings;
mod shell_command;
mod simple_command;
mod text;
mod variables;
mod variadic;

use core::ffi::{CStr, c_char, c_int, c_void};

use crate::c_library::{E2BIG, List, NEXT, Words, errno};
use crate::environment::Environment;
use crate::route::{Lookup, Route};
use crate::text::PathText;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, List) = on_load;

extern "C" fn on_load(_count: c_int, _args: List) {
    NEXT.look_up();
    #[cfg(any(gpu_hook, clippy))]
    {
        // A program begins with `errno` at zero.
        let error = errno().get();
        // SAFETY: the loader calls this before `main`, with the program's arguments.
        unsafe { gpu::on_load(_args) };
        errno().set(error);
    }
    // SAFETY: the loader calls this before `main`, while the program has one thread.
    unsafe { settings::take_from_environment() };
}

/// Starts the program `file` by the [`Route`] that suits it, and returns 0 or an error number.
///
/// `start_shim` starts ramjob, and is given ramjob's path, arguments and an environment. `start` starts the program
/// that the caller has asked for, and is given an environment. If ramjob cannot be started, that program is.
unsafe fn start_program(
    (file, lookup): (*const c_char, Lookup),
    (args, variables): (List, List),
    start_shim: impl Fn(&CStr, List, List) -> c_int,
    start: impl Fn(List) -> c_int,
) -> c_int {
    let Some(settings) = settings::current().filter(|_| !file.is_null()) else { return start(variables) };
    // SAFETY: the caller has passed a C string, and two lists of C strings.
    let (file, words, given) = unsafe { (CStr::from_ptr(file), Words::new(args), Words::new(variables)) };
    let mut found = PathText::new();
    let Some(path) = lookup.find(file, &mut found) else { return start(variables) };
    let start_shim = |args, variables| start_shim(settings.ramjob, args, variables);
    if let Some(command) = simple_command::compile_in(&settings, path, words)
        && simple_command::start(&settings, command, given, start_shim) == Some(0)
    {
        return 0;
    }
    match route::choose(&settings, path, lookup, words, given) {
        route @ (Route::Shim | Route::Command) => {
            let commands = settings.commands.filter(|_| route == Route::Command);
            if Environment::for_shim(given, path, commands, |variables| start_shim(args, variables))
                == Some(0)
            {
                return 0;
            }
        }
        Route::Carrier => match Environment::for_carrier(given, path, &settings, &start) {
            // The hook's variables may be what made the command too long.
            Some(E2BIG) | None => {}
            Some(outcome) => return outcome,
        },
        Route::Unchanged => {}
    }
    start(variables)
}

/// [`start_program`] for the exec functions, which return only on an error: -1, with `errno` set. `next` calls the
/// real exec function with an environment.
unsafe fn exec(
    program: (*const c_char, Lookup),
    (args, variables): (List, List),
    next: impl Fn(List) -> c_int,
) -> c_int {
    let error_of = |_: c_int| errno().get();
    // SAFETY: the arguments are the caller's own, and the path is a C string.
    let error = unsafe {
        let start_shim =
            |shim: &CStr, args, variables| error_of(NEXT.execve()(shim.as_ptr(), args, variables));
        start_program(program, (args, variables), start_shim, |variables| error_of(next(variables)))
    };
    errno().set(error);
    -1
}

// SAFETY, for all of the functions below: each passes its caller's arguments on to a function with the same contract.

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execve(path: *const c_char, args: List, variables: List) -> c_int {
    unsafe { exec_path(path, args, variables) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execv(path: *const c_char, args: List) -> c_int {
    unsafe { exec_path(path, args, c_library::own_variables()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvpe(file: *const c_char, args: List, variables: List) -> c_int {
    unsafe { exec_from_path_list(file, args, variables) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvp(file: *const c_char, args: List) -> c_int {
    unsafe { exec_from_path_list(file, args, c_library::own_variables()) }
}

unsafe fn exec_path(path: *const c_char, args: List, variables: List) -> c_int {
    unsafe {
        exec((path, Lookup::AsGiven), (args, variables), |variables| NEXT.execve()(path, args, variables))
    }
}

unsafe fn exec_from_path_list(file: *const c_char, args: List, variables: List) -> c_int {
    let program = (file, Lookup::InPathOrByShell);
    unsafe { exec(program, (args, variables), |variables| NEXT.execvpe()(file, args, variables)) }
}

/// Defines `posix_spawn` or `posix_spawnp`.
macro_rules! spawn {
    ($name:ident, $lookup:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            pid: *mut c_int,
            file: *const c_char,
            actions: *const c_void,
            attributes: *const c_void,
            args: List,
            variables: List,
        ) -> c_int {
            unsafe {
                start_program(
                    (file, $lookup),
                    (args, variables),
                    |shim, args, variables| {
                        NEXT.posix_spawn()(pid, shim.as_ptr(), actions, attributes, args, variables)
                    },
                    |variables| NEXT.$name()(pid, file, actions, attributes, args, variables),
                )
            }
        }
    };
}

spawn!(posix_spawn, Lookup::AsGiven);
spawn!(posix_spawnp, Lookup::InPath);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn system(command: *const c_char) -> c_int {
    unsafe { shell_command::with_hook(command, |command| NEXT.system()(command)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut c_void {
    unsafe { shell_command::with_hook(command, |command| NEXT.popen()(command, mode)) }
}
