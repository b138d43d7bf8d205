//! What the hook needs of the C library. It keeps to what glibc 2.17 and musl both have.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{mem, ptr};

/// An `argv` or an `envp`: C strings, up to a null pointer.
pub type List = *const *const c_char;

pub const E2BIG: c_int = 7;
const RTLD_NEXT: *mut c_void = -1_isize as _;
const READ_AND_WRITE: c_int = 3;
const PRIVATE_AND_ANONYMOUS: c_int = 0x22;

unsafe extern "C" {
    static mut environ: List;
    fn __errno_location() -> *mut c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn mmap(at: *mut c_void, size: usize, access: c_int, flags: c_int, file: c_int, from: i64)
    -> *mut c_void;
    fn munmap(at: *mut c_void, size: usize) -> c_int;
}

pub fn errno() -> &'static Cell<c_int> {
    // SAFETY: this is the calling thread's own `errno`, and a reference to a `Cell` cannot leave the thread.
    unsafe { &*__errno_location().cast() }
}

/// This process's environment. bash has a `getenv` and an `unsetenv` of its own, so the hook calls neither.
pub fn own_variables() -> List {
    // SAFETY: the C library defines it.
    unsafe { environ }
}

/// # Safety
///
/// `list` must be an environment that is never freed.
#[cfg(any(gpu_hook, clippy))]
pub unsafe fn set_own_variables(list: List) {
    unsafe { environ = list };
}

/// Declares [`NEXT`], which has the next definition of each function that the hook overrides. That definition is in
/// the C library, or in another preloaded library such as fakeroot's.
macro_rules! next_functions {
    ($($name:ident: fn($($parameter:ty),*) -> $result:ty,)*) => {
        pub struct NextFunctions {
            $($name: AtomicPtr<c_void>,)*
            is_glibc: AtomicPtr<c_void>,
        }

        pub static NEXT: NextFunctions = NextFunctions {
            $($name: AtomicPtr::new(ptr::null_mut()),)*
            is_glibc: AtomicPtr::new(ptr::null_mut()),
        };

        impl NextFunctions {
            /// Looks all of the functions up. `dlsym` takes a lock, so this is done as the hook loads, and not
            /// after a `vfork`.
            pub fn look_up(&self) {
                // SAFETY: each name ends in a zero byte.
                let find = |name: &str| unsafe { dlsym(RTLD_NEXT, name.as_ptr().cast()) };
                self.is_glibc.store(find("gnu_get_libc_version\0"), Ordering::Relaxed);
                $(self.$name.store(find(concat!(stringify!($name), "\0")), Ordering::Relaxed);)*
            }

            $(pub fn $name(&self) -> unsafe extern "C" fn($($parameter),*) -> $result {
                // Another library's constructor may start a program before the hook's constructor has run.
                if self.$name.load(Ordering::Relaxed).is_null() {
                    self.look_up();
                }
                // SAFETY: every C library has a function of this name and type.
                unsafe { mem::transmute::<*mut c_void, _>(self.$name.load(Ordering::Relaxed)) }
            })*
        }
    };
}

next_functions! {
    execve: fn(*const c_char, List, List) -> c_int,
    execvpe: fn(*const c_char, List, List) -> c_int,
    posix_spawn: fn(*mut c_int, *const c_char, *const c_void, *const c_void, List, List) -> c_int,
    posix_spawnp: fn(*mut c_int, *const c_char, *const c_void, *const c_void, List, List) -> c_int,
    system: fn(*const c_char) -> c_int,
    popen: fn(*const c_char, *const c_char) -> *mut c_void,
}

pub fn is_glibc() -> bool {
    !NEXT.is_glibc.load(Ordering::Relaxed).is_null()
}

/// Where the C library looks for programs when PATH is not set.
pub fn default_path() -> &'static [u8] {
    if is_glibc() { b"/bin:/usr/bin" } else { b"/usr/local/bin:/bin:/usr/bin" }
}

/// Iterates over a [`List`].
#[derive(Clone, Copy)]
pub struct Words<'a>(Option<&'a *const c_char>);

impl<'a> Words<'a> {
    /// # Safety
    ///
    /// `list` must be null, or the list and its strings must stay unchanged for `'a`.
    pub unsafe fn new(list: List) -> Self {
        Self(unsafe { list.as_ref() })
    }

    /// The value of the variable `name`, if these words are an environment.
    pub fn variable(mut self, name: &str) -> Option<&'a [u8]> {
        self.find_map(|entry| value_of(entry, name))
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a CStr;

    fn next(&mut self) -> Option<&'a CStr> {
        let word = self.0.filter(|word| !word.is_null())?;
        // SAFETY: a word that is not null is a C string, and another word follows it.
        unsafe {
            self.0 = ptr::from_ref(word).add(1).as_ref();
            Some(CStr::from_ptr(*word))
        }
    }
}

/// The value of `entry`, if `entry` has the form `name=VALUE`.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// Memory from `mmap`, for data that is too large for the stack. The hook must not call `malloc`.
pub struct Pages {
    start: *mut c_void,
    size: usize,
}

impl Pages {
    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: an anonymous mapping touches no memory that is in use.
        let start = unsafe { mmap(ptr::null_mut(), size, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS, -1, 0) };
        (start as isize != -1).then(|| Self { start, size })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping has this size, and is filled with zeros.
        unsafe { core::slice::from_raw_parts_mut(self.start.cast(), self.size) }
    }

    pub fn pointers(&mut self) -> &mut [*const c_char] {
        // SAFETY: the mapping has this size and is filled with zeros, and a page is aligned for any type.
        unsafe { core::slice::from_raw_parts_mut(self.start.cast(), self.size / size_of::<usize>()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // The caller is about to report the `errno` of a failed call, which `munmap` must not change.
        let error = errno().get();
        // SAFETY: nothing borrows the mapping any more.
        unsafe { munmap(self.start, self.size) };
        errno().set(error);
    }
}
