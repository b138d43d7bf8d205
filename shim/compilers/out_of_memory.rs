//! Telling from a compiler's exit status and output that it has run out of memory.
//!
//! On Linux a process is killed for memory, which [`looks_killed`] recognises. Windows kills no process: an
//! allocation fails instead, which [`AllocationScan`] recognises. ramjob retries the compile in both cases.

use std::process::ExitStatus;

use memchr::memmem;
use platform::exit;

use super::TOOLCHAINS;

/// Whether a compiler, or one of its steps, seems to have been killed. The kernel counts its OOM kills, but a kill by
/// earlyoom or systemd-oomd can be told from a compile error only in this way.
pub fn looks_killed(status: ExitStatus, output: &str) -> bool {
    let reports_a_kill = |line| TOOLCHAINS.iter().any(|toolchain| (toolchain.reports_a_kill)(status, line));
    exit::is_kill(status) || output.lines().any(reports_a_kill)
}

/// How strong the evidence is that an allocation has failed. It counts only if the command has failed too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutOfMemory {
    /// A process has failed in a way that a failed allocation causes, but that has other causes too. The caller
    /// believes this only if memory was short at the time.
    Possible,
    Certain,
}

impl OutOfMemory {
    /// The evidence in a Windows exit status. [`TEXTS`] lists the statuses, in the words in which nvcc reports them.
    pub fn by_status(status: ExitStatus) -> Option<Self> {
        let mut scan = AllocationScan::default();
        scan.feed(format!("died with status {:#X}", status.code()?).as_bytes());
        scan.found()
    }
}

/// The errors of cl and link for a failed allocation. Their text may be translated, but their numbers are not.
const ERROR_NUMBERS: [(&str, OutOfMemory); 9] = [
    (" C1002", OutOfMemory::Certain),
    (" C1060", OutOfMemory::Certain),
    (" C1076", OutOfMemory::Certain),
    (" C3859", OutOfMemory::Certain),
    (" LNK1102", OutOfMemory::Certain),
    // A step cannot be started, or an object, a mapped file or a debug database cannot be opened or written.
    (" D8027", OutOfMemory::Possible),
    (" C1037", OutOfMemory::Possible),
    (" LNK1106", OutOfMemory::Possible),
    (" LNK1201", OutOfMemory::Possible),
];
const TEXTS: [(&str, OutOfMemory); 13] = [
    // cicc and cudafe++. The first letter is left off, since it may be a capital.
    ("atastrophic error: out of memory", OutOfMemory::Certain),
    ("LLVM ERROR: out of memory", OutOfMemory::Certain),
    // ptxas and nvlink.
    (": Memory allocation failure", OutOfMemory::Certain),
    // gcc.
    ("out of memory allocating ", OutOfMemory::Certain),
    ("virtual memory exhausted", OutOfMemory::Certain),
    // Programs in Rust, Python and C++, and Windows' own text for its error 1455.
    ("memory allocation of ", OutOfMemory::Certain),
    ("\nMemoryError", OutOfMemory::Certain),
    ("bad allocation", OutOfMemory::Possible),
    ("The paging file is too small", OutOfMemory::Certain),
    // nvcc, when a step has ended with STATUS_NO_MEMORY, STATUS_COMMITMENT_LIMIT, `abort` or a bad pointer.
    ("died with status 0xC0000017", OutOfMemory::Certain),
    ("died with status 0xC000012D", OutOfMemory::Certain),
    ("died with status 0xC0000409", OutOfMemory::Possible),
    ("died with status 0xC0000005", OutOfMemory::Possible),
];
/// This many bytes of each piece are searched again with the next piece, since a message may span the two.
const OVERLAP: usize = 40;

/// Searches one output stream for signs of a failed allocation. The stream may come in pieces of any size, and in
/// any code page that agrees with ASCII.
#[derive(Default)]
pub struct AllocationScan {
    /// The end of the previous piece, followed by the piece that is being searched.
    window: Vec<u8>,
    found: Option<OutOfMemory>,
}

impl AllocationScan {
    pub fn feed(&mut self, output: &[u8]) {
        self.window.extend_from_slice(output);
        let has_number = |number: &str| {
            memmem::find_iter(&self.window, number).any(|at| ends_a_number(&self.window[at + number.len()..]))
        };
        let numbers = ERROR_NUMBERS.iter().filter(|(number, _)| has_number(number));
        let texts = TEXTS.iter().filter(|(text, _)| memmem::find(&self.window, text.as_bytes()).is_some());
        self.found = self.found.max(numbers.chain(texts).map(|&(_, evidence)| evidence).max());
        self.window.drain(..self.window.len().saturating_sub(OVERLAP));
    }

    /// The strongest evidence so far, or `None` if there is none.
    pub fn found(&self) -> Option<OutOfMemory> {
        self.found
    }
}

/// Whether `rest` begins with the colon that follows an error's number. French puts a space before the colon, and a
/// non-breaking space is a byte above ASCII.
fn ends_a_number(rest: &[u8]) -> bool {
    matches!(rest, [b':' | 0x80.., ..] | [b' ', b':', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict must not depend on where the output is cut into pieces.
    fn scan(text: &[u8]) -> Option<OutOfMemory> {
        let noise = b"Note: including file: C:\\Program Files\\vector\r\n".repeat(2);
        let text = [&noise, text, b"\r\n", &noise].concat();
        let in_pieces = |size| {
            let mut scan = AllocationScan::default();
            text.chunks(size).for_each(|piece| scan.feed(piece));
            scan.found()
        };
        (1..=OVERLAP + 1).for_each(|size| assert_eq!(in_pieces(size), in_pieces(4096), "{size}"));
        in_pieces(4096)
    }

    #[test]
    fn each_tools_failed_allocation_is_known_in_any_language() {
        for text in [
            &b"a.cpp(7): fatal error C1060: compiler is out of heap space"[..],
            b"a.cpp(7) : fatal error C1002: compiler is out of heap space in pass 2",
            b"c1xx: fatal error C1076: compiler limit: internal heap limit reached",
            b"c1xx: error C3859: Failed to create virtual memory for PCH",
            b"LINK : fatal error LNK1102: out of memory",
            b"a.cpp(7): erreur irr\x82cup\x82rable C1060\xff: espace du tas insuffisant",
            b"a.cpp(7): fatal error C1060: \xb1\xe0\xd2\xeb\xc6\xf7\xb5\xc4\xb6\xd1",
            b"k.cu(3): catastrophic error: out of memory",
            b"Catastrophic error: out of memory",
            b"LLVM ERROR: out of memory\r\nnvcc error   : '\"cicc\"' died with status 0xC0000409",
            b"ptxas fatal   : Memory allocation failure",
            b"cc1plus.exe: out of memory allocating 65536 bytes",
            b"virtual memory exhausted: Cannot allocate memory",
        ] {
            assert_eq!(scan(text), Some(OutOfMemory::Certain), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_crash_is_weaker_evidence_and_an_error_is_none() {
        for text in [
            "nvcc error   : 'ptxas' died with status 0xC0000005 (ACCESS_VIOLATION)",
            "cl : Command line error D8027 : cannot execute 'c2.dll'",
            "a.cpp : fatal error C1037: cannot open object file 'a.obj'",
            "a.lib : fatal error LNK1106: invalid file or disk full: cannot seek to 0x641F2AD6",
            "LINK : fatal error LNK1201: error writing to program database 'a.pdb'",
        ] {
            assert_eq!(scan(text.as_bytes()), Some(OutOfMemory::Possible), "{text}");
        }
        for text in [
            "a.cpp(1): error C2065: 'C1060': undeclared identifier",
            "a.cpp(1): fatal error C1083: Cannot open include file: 'Tesla C1060.h'",
            "    int C1060 = 1, C10021: 2;",
            "LINK : fatal error LNK1104: cannot open file 'out of memory.lib'",
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes",
        ] {
            assert_eq!(scan(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_killed_step_is_told_from_an_error_or_a_crash() {
        for (status, output, is_kill) in [
            (137, "", true),
            (143, "", true),
            (1, "g++: fatal error: Killed signal terminated program cc1plus\ncompilation terminated.", true),
            (1, "g++: schwerwiegender Fehler: Signal Getötet hat Programm cc1plus beendet", true),
            (255, "Killed\n", true),
            (4, "g++: internal compiler error: Segmentation fault signal terminated program cc1plus", false),
            (1, "a.cpp:1:1: error: 'Killed' does not name a type", false),
            (1, "cc1plus: fatal error: a.cpp: No such file or directory", false),
            (130, "", false),
        ] {
            assert_eq!(looks_killed(exit::with_code(status), output), is_kill, "{output}");
        }
    }
}
