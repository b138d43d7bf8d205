//! Keeps processes' GPU memory in host memory until this program's input ends, so they get it back even if
//! the broker dies. Each step goes by the state that the driver reports, so a new copy can finish a killed one's work.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{io, mem, thread};

use crate::{FUNCTION_NOT_FOUND, Handle, Library};

/// `CUprocessState`.
const RUNNING: c_int = 0;
const LOCKED: c_int = 1;
const CHECKPOINTED: c_int = 2;
const SIGKILL: c_int = 9;

/// A lock waits for the work that the process has given its GPU, which may itself wait for another process.
const LOCK_PATIENCE_MS: u32 = 10_000;
/// Memory that is to come back waits for room for this many tenths of a second, which is ten minutes.
const MOST_LOOKS: u32 = 6000;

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

    /// It fails for a process that has ended.
    fn state(&self, pid: c_int) -> Result<c_int, c_int> {
        let mut state = 0;
        call!(self.0, "cuCheckpointProcessGetState", pid => c_int, &mut state => &mut c_int).map(|()| state)
    }

    /// Each call takes 64 bytes of options. Only the lock's first field, its timeout, is not zero.
    fn step(&self, pid: c_int, from: c_int, step: &str) -> Result<(), c_int> {
        #[repr(C, align(8))]
        struct Options([u32; 16]);
        let mut options = Options([0; 16]);
        options.0[0] = if step == "Lock" { LOCK_PATIENCE_MS } else { 0 };
        if self.state(pid)? != from {
            return Ok(());
        }
        call!(self.0, &format!("cuCheckpointProcess{step}"), pid => c_int, &mut options => &mut Options)
    }

    fn move_out(&self, pids: &[c_int]) -> Result<(), c_int> {
        pids.iter().try_for_each(|&pid| self.step(pid, RUNNING, "Lock"))?;
        pids.iter().try_for_each(|&pid| self.step(pid, LOCKED, "Checkpoint"))
    }

    /// A process that cannot be brought back would wait for ever in its next CUDA call, so it is killed.
    fn bring_back(&self, pid: c_int) -> Result<(), c_int> {
        let result = self.step(pid, CHECKPOINTED, "Restore").and_then(|()| self.step(pid, LOCKED, "Unlock"));
        if self.state(pid).is_ok_and(|state| state != RUNNING) {
            kill(pid, SIGKILL);
            return result;
        }
        Ok(())
    }
}

/// Waits until `gpu` has `size` bytes free, for as long as that `is_needed`.
fn await_room(gpu: &str, size: u64, is_needed: impl Fn() -> bool) -> Option<()> {
    let nvml = Library::open(c"libnvidia-ml.so.1")?;
    let device = nvml.devices().ok()?.into_iter().find(|it| it.names.split(' ').nth(1) == Some(gpu))?;
    for _ in (0..MOST_LOOKS).take_while(|_| is_needed()) {
        let mut memory = [0; 3];
        call!(nvml, "nvmlDeviceGetMemoryInfo", device.handle => Handle, &mut memory => &mut [u64; 3]).ok()?;
        if memory[1] >= size {
            break;
        }
        thread::sleep(Duration::from_millis(100));
    }
    Some(())
}

/// `pids` hold `size` bytes on `gpu`. If moving them fails, that is undone at once.
pub fn hold(gpu: &str, size: u64, pids: &[c_int]) -> Result<(), String> {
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
