//! `execl`, `execlp` and `execle`. The C library's versions do not call the hook's `execve`, so they are overridden
//! too.
//!
//! Stable Rust cannot define a variadic function. So each is a few instructions of assembly, which store the
//! arguments that came in registers just below those that came on the stack. That makes one contiguous `argv`.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use core::arch::naked_asm;
use core::ffi::{c_char, c_int};

use crate::c_library::{List, Words, own_variables};
use crate::{exec_from_path_list, exec_path};

/// Defines `$name`, which calls `$with_list` with its first argument and a list of the others.
macro_rules! variadic {
    ($name:ident, $with_list:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop r11; push r9; push r8; push rcx; push rdx; push rsi; mov rsi, rsp; push r11",
                "call {}",
                "pop r11; add rsp, 40; push r11; ret",
                sym $with_list,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "str x1, [sp, #24]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {}",
                "ldp x29, x30, [sp], #80; ret",
                sym $with_list,
            );
        }
    };
}

variadic!(execl, execl_with_list);
variadic!(execlp, execlp_with_list);
variadic!(execle, execle_with_list);

// SAFETY, for all of the functions below: `args` ends in a null pointer, which `execle`'s environment follows.

unsafe extern "C" fn execl_with_list(path: *const c_char, args: List) -> c_int {
    unsafe { exec_path(path, args, own_variables()) }
}

unsafe extern "C" fn execlp_with_list(file: *const c_char, args: List) -> c_int {
    unsafe { exec_from_path_list(file, args, own_variables()) }
}

unsafe extern "C" fn execle_with_list(path: *const c_char, args: List) -> c_int {
    unsafe { exec_path(path, args, args.add(Words::new(args).count() + 1).read().cast()) }
}
