//! Moves processes' GPU memory to host memory, and moves it back when this program's input ends. So the processes
//! get their memory back even if the broker dies.
//!
//! Each transition starts from the state that the driver reports, so a new copy of this program can finish the work
//! of a killed one. If the broker and this program are both killed, the processes stay blocked until somebody runs
//! `cuda-checkpoint --toggle`. The calls need driver 570 or later. NVIDIA says that they cannot move a process that
//! uses managed memory or NCCL.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{io, mem, thread};

use crate::{FUNCTION_NOT_FOUND, Handle, Library};

/// `CUprocessState`.
const RUNNING: c_int = 0;
const LOCKED: c_int = 1;
const CHECKPOINTED: c_int = 2;
const SIGKILL: c_int = 9;

/// The timeout for locking a process. A lock waits for the work that the process has queued on its GPU, and that
/// work may itself be waiting for another process.
const LOCK_TIMEOUT_MS: u32 = 10_000;
/// How many times, 100 ms apart, the GPU is checked for room before the memory is moved back regardless. That makes
/// ten minutes.
const MOST_ROOM_CHECKS: u32 = 6000;

unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
}

/// The driver's checkpoint calls.
struct Cuda(Library);

impl Cuda {
    fn open() -> Result<Self, c_int> {
        let cuda = Library::open(c"libcuda.so.1").ok_or(FUNCTION_NOT_FOUND)?;
        call!(cuda, "cuInit", 0 => u32).map(|()| Self(cuda))
    }

    /// The `CUprocessState` of a process. Fails if the process has exited.
    fn state(&self, pid: c_int) -> Result<c_int, c_int> {
        let mut state = 0;
        call!(self.0, "cuCheckpointProcessGetState", pid => c_int, &mut state => &mut c_int).map(|()| state)
    }

    /// Calls `cuCheckpointProcess{action}` on a process, if it is in the state `from`. Each such call takes 64
    /// bytes of options. All are zero, except for the timeout in the first field of `Lock`.
    fn transition(&self, pid: c_int, from: c_int, action: &str) -> Result<(), c_int> {
        #[repr(C, align(8))]
        struct Options([u32; 16]);
        let mut options = Options([0; 16]);
        options.0[0] = if action == "Lock" { LOCK_TIMEOUT_MS } else { 0 };
        if self.state(pid)? != from {
            return Ok(());
        }
        call!(self.0, &format!("cuCheckpointProcess{action}"), pid => c_int, &mut options => &mut Options)
    }

    fn move_out(&self, pids: &[c_int]) -> Result<(), c_int> {
        pids.iter().try_for_each(|&pid| self.transition(pid, RUNNING, "Lock"))?;
        pids.iter().try_for_each(|&pid| self.transition(pid, LOCKED, "Checkpoint"))
    }

    /// Restores and unlocks a process. If that fails, the process would block for ever in its next CUDA call, so it
    /// is killed.
    fn bring_back(&self, pid: c_int) -> Result<(), c_int> {
        let result = self
            .transition(pid, CHECKPOINTED, "Restore")
            .and_then(|()| self.transition(pid, LOCKED, "Unlock"));
        if self.state(pid).is_ok_and(|state| state != RUNNING) {
            kill(pid, SIGKILL);
            return result;
        }
        Ok(())
    }
}

/// Waits until `gpu` has `size` bytes free, or `is_needed` is false, or [`MOST_ROOM_CHECKS`] is reached. Returns `None`
/// at once if NVML cannot be read.
fn await_room(gpu: &str, size: u64, is_needed: impl Fn() -> bool) -> Option<()> {
    let nvml = Library::open(c"libnvidia-ml.so.1")?;
    let device =
        nvml.devices().ok()?.into_iter().find(|device| device.names.split(' ').nth(1) == Some(gpu))?;
    for _ in (0..MOST_ROOM_CHECKS).take_while(|_| is_needed()) {
        let mut memory = [0; 3];
        call!(nvml, "nvmlDeviceGetMemoryInfo", device.handle => Handle, &mut memory => &mut [u64; 3]).ok()?;
        if memory[1] >= size {
            break;
        }
        thread::sleep(Duration::from_millis(100));
    }
    Some(())
}

/// Keeps the memory of `pids`, which is `size` bytes on `gpu`, on the host until standard input ends. If moving it
/// out fails, the move is undone at once.
pub fn keep_on_host(gpu: &str, size: u64, pids: &[c_int]) -> Result<(), String> {
    let cuda = Cuda::open().map_err(|code| format!("libcuda.so.1 cannot be used: error {code}"))?;
    if cuda.0.symbol("cuCheckpointProcessLock").is_none() {
        return Err("that needs NVIDIA's driver 570 or later".into());
    }
    let moved = cuda.move_out(pids);
    if moved.is_ok() {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        await_room(gpu, size, || pids.iter().any(|&pid| cuda.state(pid) == Ok(CHECKPOINTED)));
    }
    let results: Vec<_> = pids.iter().map(|&pid| cuda.bring_back(pid)).collect();
    if let Some(code) = results.into_iter().find_map(Result::err) {
        return Err(format!("the driver could not move it back (CUDA's error {code}), so it was killed"));
    }
    moved.map_err(|code| format!("the driver refused, with CUDA's error {code}"))
}
