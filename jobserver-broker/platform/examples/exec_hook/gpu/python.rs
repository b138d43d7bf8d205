//! Running a few lines of Python in a process that has CPython.

use core::ffi::{CStr, c_char, c_int};

use super::system::function;

/// A `PyObject *`, which is zero after an error.
type Object = usize;
const PY_FILE_INPUT: c_int = 257;

/// Runs `code` with names of its own, among which `argument` is a `bytes`. Prints nothing, and returns `None` if the
/// code has raised an exception, or there is no Python.
///
/// Call this only on a thread of the hook's. On the program's main thread, the code could run the program's signal
/// handlers, and swallow their exceptions.
pub fn run(code: &CStr, argument: &[u8]) -> Option<()> {
    type SetItem = extern "C" fn(Object, *const c_char, Object) -> c_int;
    type Run = extern "C" fn(*const c_char, c_int, Object, Object, usize) -> Object;
    // SAFETY: these are the types of CPython's functions, which any thread may call in this order.
    unsafe {
        let new_dict = function::<extern "C" fn() -> Object>(c"PyDict_New")?;
        let new_bytes = function::<extern "C" fn(*const u8, usize) -> Object>(c"PyBytes_FromStringAndSize")?;
        let builtins = function::<extern "C" fn() -> Object>(c"PyEval_GetBuiltins")?;
        let set_item = function::<SetItem>(c"PyDict_SetItemString")?;
        let run = function::<Run>(c"PyRun_StringFlags")?;
        let clear_error = function::<extern "C" fn()>(c"PyErr_Clear")?;
        let release = function::<extern "C" fn(Object)>(c"Py_DecRef")?;
        let result = with_lock(|| {
            let (names, bytes) = (new_dict(), new_bytes(argument.as_ptr(), argument.len()));
            let is_ready = names != 0
                && bytes != 0
                && set_item(names, c"__builtins__".as_ptr(), builtins()) == 0
                && set_item(names, c"argument".as_ptr(), bytes) == 0;
            let result = if is_ready { run(code.as_ptr(), PY_FILE_INPUT, names, names, 0) } else { 0 };
            clear_error();
            [result, bytes, names].into_iter().for_each(|object| release(object));
            result
        })?;
        (result != 0).then_some(())
    }
}

/// Calls `work` while no other thread can run Python code. `None`, with no call, if there is no Python.
pub fn with_lock<T>(work: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: these are the types of CPython's functions, which any thread may call in this order.
    unsafe {
        let is_running = function::<extern "C" fn() -> c_int>(c"Py_IsInitialized")?;
        let lock = function::<extern "C" fn() -> c_int>(c"PyGILState_Ensure")?;
        let unlock = function::<extern "C" fn(c_int)>(c"PyGILState_Release")?;
        (is_running() != 0).then(|| {
            let state = lock();
            let result = work();
            unlock(state);
            result
        })
    }
}
