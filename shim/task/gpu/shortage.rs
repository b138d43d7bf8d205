//! Telling from a command's output that it has run out of GPU memory. Its exit status is that of any other error.

use jobserver_broker::brokering::GpuShortage;
use jobserver_broker::model::Bytes;

/// What torch, cupy, JAX, TensorFlow and the vendors' libraries say, in lower case.
const SIGNS: [&str; 18] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "hip out of memory",
    "hip error: out of memory",
    "xpu out of memory",
    "outofmemoryerror: out of memory allocating",
    "resource_exhausted: out of memory",
    "resource_exhausted: failed to allocate",
    "resource exhausted: out of memory",
    "oom when allocating tensor",
    "cublas_status_alloc_failed",
    "cudnn_status_alloc_failed",
    "cudnn_status_internal_error_device_allocation_failed",
    "cudaerrormemoryallocation",
    "cuda_error_out_of_memory",
    "hiperroroutofmemory",
    // Vulkan and Level Zero, in C and in C++.
    "error_out_of_device_memory",
    "outofdevicememory",
];
/// What CUDA says when a GPU in exclusive-process mode has another process, or is broken.
const BUSY_SIGNS: [&str; 3] =
    ["busy or unavailable", "cudaerrordevicesunavailable", "cuda_error_device_unavailable"];
/// These may have another cause. The first is all that `cudaGetErrorString` says, and cuBLAS may report the second when
/// it has too little memory to initialise.
const VAGUE_SIGNS: [&str; 2] = ["out of memory", "cublas_status_not_initialized"];
/// XLA prints this as a warning and carries on, so a line with this text is ignored.
const WARNING: &str = "ran out of memory";
/// The size of the failed allocation follows one of these.
const BEFORE_THE_SIZE: [&str; 3] = ["tried to allocate ", "trying to allocate ", "out of memory allocating "];
/// A report of a failure may begin some lines before it names the shortage, as those of Python, unittest, GoogleTest, C++
/// and Rust do. Its first line has one of these. A line that has one by chance is only shown later.
const REPORT_OPENINGS: [&str; 6] =
    ["traceback", "error", "fail", "exception", "terminate called", "panicked"];
/// This many bytes of the output are scanned again with the next piece, in case a sign lies across the two.
const OVERLAP: usize = 160;

#[derive(Default)]
pub struct ShortageScan {
    /// The end of the output so far, in lower case.
    last: Vec<u8>,
    /// `None` until a sign has been seen.
    pub found: Option<GpuShortage>,
}

impl ShortageScan {
    pub fn feed(&mut self, output: &[u8]) {
        self.last.extend(output.to_ascii_lowercase());
        let text = String::from_utf8_lossy(&self.last);
        let lines = text.split_inclusive('\n');
        // The first line may have lost its start, and so may be the end of XLA's warning. A vague sign there is
        // ignored.
        let is_cut = |index: usize| index == 0 && self.last.len() - output.len() == OVERLAP;
        for (index, line) in lines.enumerate().filter(|(_, line)| !line.contains(WARNING)) {
            let names_the_gpu = SIGNS.iter().any(|sign| line.contains(sign));
            if names_the_gpu || (!is_cut(index) && VAGUE_SIGNS.iter().any(|sign| line.contains(sign))) {
                let found = self.found.get_or_insert_default();
                found.names_the_gpu |= names_the_gpu;
                found.is_only_busy = false;
                found.asked = BEFORE_THE_SIZE
                    .iter()
                    .find_map(|words| size_at(line.split_once(words)?.1))
                    .or(found.asked);
            } else if BUSY_SIGNS.iter().any(|sign| line.contains(sign)) {
                self.found.get_or_insert(GpuShortage {
                    names_the_gpu: true,
                    is_only_busy: true,
                    asked: None,
                });
            }
        }
        self.last.drain(..self.last.len().saturating_sub(OVERLAP));
    }
}

/// Whether `line` may be the start of a report whose later lines name a shortage.
pub fn may_open_a_report(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line).to_ascii_lowercase();
    REPORT_OPENINGS.iter().any(|opening| line.contains(opening))
}

/// The size with which `text` begins: `1,024 bytes`, `31.67 gib` or `2.5gib`.
fn size_at(text: &str) -> Option<Bytes> {
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && !",.".contains(letter))?);
    let power =
        ["b", "kib", "mib", "gib", "tib"].iter().position(|name| unit.trim_start().starts_with(name))?;
    Some(Bytes(1 << (10 * power)).scaled(number.replace(',', "").parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict must not depend on where the output is cut into pieces.
    fn scan(text: &str) -> Option<(bool, Option<u64>)> {
        let text = format!("{0}\n{text}\n{0}", "noise ".repeat(50));
        let in_pieces = |size| {
            let mut scan = ShortageScan::default();
            text.as_bytes().chunks(size).for_each(|piece| scan.feed(piece));
            scan.found.map(|found| (found.names_the_gpu, found.asked.map(|size| size.0)))
        };
        (1..40).for_each(|size| assert_eq!(in_pieces(size), in_pieces(4096), "{size}: {text}"));
        in_pieces(4096)
    }

    #[test]
    fn each_frameworks_text_is_known_with_the_size_that_it_names() {
        for (text, asked) in [
            (
                "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has",
                Some(3 << 29),
            ),
            ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 20.00 MiB", Some(20 << 20)),
            (
                "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes (allocated",
                Some(1024),
            ),
            ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", Some(4096)),
            ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.00GiB.", Some(2 << 30)),
            ("RuntimeError: CUDA error: out of memory", None),
            ("RESOURCE_EXHAUSTED; VK_ERROR_OUT_OF_DEVICE_MEMORY; vkAllocateMemory", None),
            ("vk::Device::allocateMemory: ErrorOutOfDeviceMemory", None),
            ("ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY", None),
            ("ResourceExhaustedError: OOM when allocating tensor with shape[8,8]", None),
            ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", None),
        ] {
            assert_eq!(scan(text), Some((true, asked)), "{text}");
        }
    }

    #[test]
    fn a_bare_text_is_vague_and_xlas_warning_is_nothing() {
        assert_eq!(scan("main.cu:12: out of memory"), Some((false, None)));
        assert_eq!(scan("Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB"), None);
        assert_eq!(scan("AssertionError: 1 != 2"), None);
    }
}
