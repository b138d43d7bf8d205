//! Reads NVIDIA's GPUs for ramjob. A statically linked program cannot load NVIDIA's libraries, so `build.rs`
//! links this one dynamically, and ramjob carries it inside itself. It uses no crate, so that rustc alone builds it.
//!
//! For each line on its input it prints one reading:
//!
//! ```text
//! gpu INDEX UUID PARENT TOTAL FREE MODEL    PARENT is the UUID of the GPU that a MIG instance is part of, or `-`
//! client PID BYTES                          a process on that GPU; BYTES is `-` where the driver does not say
//! exclusive COUNT                           that GPU allows one context, and has this many
//! end                                       or `error TEXT`, after which it exits
//! ```
//!
//! With the argument `order` it prints the GPUs' UUIDs as CUDA numbers them, and exits. With
//! `checkpoint UUID BYTES PID...` it does what [`checkpoint`] says, and prints `error TEXT` if that fails.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::{env, fs, mem, ptr};

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

const RTLD_NOW: c_int = 2;
/// NVML's return codes.
const NOT_SUPPORTED: c_int = 3;
const INSUFFICIENT_SIZE: c_int = 7;
const FUNCTION_NOT_FOUND: c_int = 13;
/// NVML's compute modes.
const PROHIBITED: c_int = 2;
const EXCLUSIVE_PROCESS: c_int = 3;

/// Calls a function that takes these arguments and returns zero for success, as all of NVML's and CUDA's do.
macro_rules! call {
    ($library:expr, $name:expr $(, $value:expr => $type:ty)*) => {
        match $library.symbol($name) {
            None => Err(FUNCTION_NOT_FOUND),
            // SAFETY: each use gives the types of nvml.h or cuda.h, and pointers to as much memory as it states.
            Some(symbol) => match unsafe {
                mem::transmute::<*mut c_void, extern "C" fn($($type),*) -> c_int>(symbol)
            }($($value),*) {
                0 => Ok(()),
                code => Err(code),
            },
        }
    };
}

mod checkpoint;

struct Library(*mut c_void);

type Handle = *mut c_void;

struct Device {
    handle: Handle,
    /// The `INDEX UUID PARENT` of the device's output line.
    names: String,
    model: String,
}

/// How `nvmlProcessInfo_t` begins. `bytes` is `u64::MAX` if the driver does not report the process's memory.
struct Client {
    pid: u32,
    bytes: u64,
}

/// The size of `nvmlProcessInfo_t` in words of 8 bytes: in most drivers, and in those from 535.43 to 535.86.
const USUAL_ENTRY: usize = 3;
const LONG_ENTRY: usize = 4;

impl Library {
    fn open(name: &CStr) -> Option<Self> {
        // SAFETY: the name ends in a zero byte.
        let library = unsafe { dlopen(name.as_ptr(), RTLD_NOW) };
        (!library.is_null()).then_some(Self(library))
    }

    fn symbol(&self, name: &str) -> Option<*mut c_void> {
        // SAFETY: the library is never closed, and the name ends in a zero byte.
        let symbol = unsafe { dlsym(self.0, CString::new(name).ok()?.as_ptr()) };
        (!symbol.is_null()).then_some(symbol)
    }

    fn text(&self, function: &str, device: Handle) -> Option<String> {
        let mut text = [0u8; 256];
        call!(self, function, device => Handle, text.as_mut_ptr() => *mut u8, 255 => u32).ok()?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
    }

    /// Lists the GPUs. A GPU that is split by MIG is replaced by its instances.
    fn devices(&self) -> Result<Vec<Device>, c_int> {
        let (mut count, mut allowed, mut devices) = (0, 0, Vec::new());
        call!(self, "nvmlInit_v2")?;
        call!(self, "nvmlDeviceGetCount_v2", &mut count => &mut u32)?;
        for index in 0..count {
            let (mut gpu, mut is_split, mut pending, mut most) = (ptr::null_mut(), 0, 0, 0);
            // A container may be allowed only some of the GPUs. CUDA numbers only those.
            let opened = call!(self, "nvmlDeviceGetHandleByIndex_v2", index => u32, &mut gpu => &mut Handle);
            let Some(uuid) = opened.ok().and_then(|()| self.text("nvmlDeviceGetUUID", gpu)) else { continue };
            let number = allowed;
            allowed += 1;
            let device = |handle, id: &str, parent: &str| Device {
                handle,
                names: format!("{number} {id} {parent}"),
                model: self.text("nvmlDeviceGetName", handle).unwrap_or_default(),
            };
            let _ = call!(self, "nvmlDeviceGetMigMode", gpu => Handle, &mut is_split => &mut u32, &mut pending => &mut u32);
            if is_split == 0 {
                devices.push(device(gpu, &uuid, "-"));
                continue;
            }
            call!(self, "nvmlDeviceGetMaxMigDeviceCount", gpu => Handle, &mut most => &mut u32)?;
            for slot in 0..most {
                let mut part = ptr::null_mut();
                let found = call!(self, "nvmlDeviceGetMigDeviceHandleByIndex", gpu => Handle, slot => u32, &mut part => &mut Handle);
                let id = found.ok().and_then(|()| self.text("nvmlDeviceGetUUID", part));
                devices.extend(id.map(|id| device(part, &id, &uuid)));
            }
        }
        Ok(devices)
    }

    /// The processes on a device. `kind` is `Compute`, `Graphics` or `MPSCompute`.
    fn clients(&self, kind: &str, device: Handle) -> Result<Vec<Client>, c_int> {
        let names = ["v3", "v2"].map(|version| format!("nvmlDeviceGet{kind}RunningProcesses_{version}"));
        let name = names.iter().find(|name| self.symbol(name).is_some()).ok_or(FUNCTION_NOT_FOUND)?;
        // Only the drivers with the long entries have the first of these functions and lack the second.
        let has_long_entries = self.symbol("nvmlDeviceGetConfComputeMemSizeInfo").is_some()
            && self.symbol("nvmlDeviceGetRunningProcessDetailList").is_none();
        let client = |entry: &[u64]| Client { pid: entry[0] as u32, bytes: entry[1] };
        let mut room = 128;
        loop {
            let (mut count, mut words) = (room, vec![0u64; room as usize * LONG_ENTRY]);
            match call!(self, name, device => Handle, &mut count => &mut u32, words.as_mut_ptr() => *mut u64)
            {
                // The list may grow again before the next call.
                Err(INSUFFICIENT_SIZE) => room = 2 * room.max(count),
                result => {
                    let entries = words.chunks_exact(if has_long_entries { LONG_ENTRY } else { USUAL_ENTRY });
                    return result.map(|()| entries.take(count as usize).map(client).collect());
                }
            }
        }
    }

    /// How many contexts a device in exclusive-process mode has. `None` if they are an MPS server's, through which
    /// any number of processes share the device.
    fn exclusive_contexts(&self, device: Handle) -> Option<usize> {
        let contexts = self.clients("Compute", device).unwrap_or_default();
        let is_mps_server = |client: &Client| {
            fs::read(format!("/proc/{}/comm", client.pid))
                .is_ok_and(|name| name.starts_with(b"nvidia-cuda-mps"))
        };
        let has_mps_clients = self.clients("MPSCompute", device).is_ok_and(|clients| !clients.is_empty());
        (!has_mps_clients && !contexts.iter().any(is_mps_server)).then_some(contexts.len())
    }

    /// The text of one reading. A device that cannot be read is left out. If no device can, the error says why.
    fn reading(&self, devices: &[Device]) -> Result<String, String> {
        let (mut text, mut failure) = (String::new(), "NVIDIA's driver has no GPU".to_owned());
        for Device { handle, names, model } in devices {
            let mut mode = 0;
            let _ = call!(self, "nvmlDeviceGetComputeMode", *handle => Handle, &mut mode => &mut c_int);
            if mode == PROHIBITED {
                failure = format!("the compute mode of the {model} prohibits its use");
                continue;
            }
            // A process that draws and computes is in two lists, with the same figure.
            let mut clients = BTreeMap::new();
            for kind in ["Compute", "Graphics", "MPSCompute"] {
                match self.clients(kind, *handle) {
                    Ok(list) => clients.extend(list.iter().map(|client| (client.pid, client.bytes))),
                    // A client of unknown size tells ramjob that the list is incomplete.
                    Err(_) if kind == "Compute" => _ = clients.insert(0, u64::MAX),
                    Err(_) => {}
                }
            }
            let mut memory = [0; 3];
            if let Err(code) =
                call!(self, "nvmlDeviceGetMemoryInfo", *handle => Handle, &mut memory => &mut [u64; 3])
            {
                failure = match code {
                    NOT_SUPPORTED => format!("the {model} has no memory of its own, and draws on the host's"),
                    _ => format!("the {model} cannot be read: NVML's error {code}"),
                };
                continue;
            }
            let [total, free, _] = memory;
            text += &format!("gpu {names} {total} {free} {model}\n");
            if let Some(count) =
                (mode == EXCLUSIVE_PROCESS).then(|| self.exclusive_contexts(*handle)).flatten()
            {
                text += &format!("exclusive {count}\n");
            }
            for (pid, bytes) in clients {
                let known = (bytes != u64::MAX).then(|| bytes.to_string());
                text += &format!("client {pid} {}\n", known.as_deref().unwrap_or("-"));
            }
        }
        if text.is_empty() { Err(failure) } else { Ok(text + "end\n") }
    }
}

fn serve() -> Result<(), String> {
    let nvml = Library::open(c"libnvidia-ml.so.1").ok_or(
        "libnvidia-ml.so.1 cannot be loaded; if it is installed, add its directory to LD_LIBRARY_PATH",
    )?;
    let devices =
        nvml.devices().map_err(|code| format!("NVIDIA's driver does not answer: NVML's error {code}"))?;
    for _ in io::stdin().lines().map_while(Result::ok) {
        io::stdout().write_all(nvml.reading(&devices)?.as_bytes()).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn print_order() -> Result<(), c_int> {
    let (cuda, mut count) = (Library::open(c"libcuda.so.1").ok_or(FUNCTION_NOT_FOUND)?, 0);
    call!(cuda, "cuInit", 0 => u32)?;
    call!(cuda, "cuDeviceGetCount", &mut count => &mut c_int)?;
    for ordinal in 0..count {
        let (mut device, mut uuid) = (0, [0; 16]);
        call!(cuda, "cuDeviceGet", &mut device => &mut c_int, ordinal => c_int)?;
        call!(cuda, "cuDeviceGetUuid", &mut uuid => &mut [u8; 16], device => c_int)?;
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        println!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]);
    }
    Ok(())
}

fn main() {
    // This program is run as `/proc/self/fd/N`, so `top` would show that number as its name.
    let _ = fs::write("/proc/self/comm", "ramjob-nvml");
    let outcome = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode] if mode == "order" => print_order().or(Ok(())),
        [mode, gpu, size, pids @ ..] if mode == "checkpoint" => {
            let pids: Vec<_> = pids.iter().flat_map(|pid| pid.parse()).collect();
            checkpoint::keep_on_host(gpu, size.parse().unwrap_or_default(), &pids)
        }
        _ => serve(),
    };
    if let Err(text) = outcome {
        let _ = writeln!(io::stdout(), "error {text}");
    }
}
