//! Reading the device code in built files, and checking it.

// What is found, and what is asked of it.
mod arch;
mod baseline;
mod gpu;
mod inventory;
mod kernels;
pub mod listing;
mod loss;
mod package;
mod verdict;

// Files that hold device code, from the outside in.
mod archive;
mod coff;
mod elf;
mod embedded;
mod holdings;
mod scan;
mod sections;
mod wheel;

// The containers of each back end.
mod fatbin;
mod hip;
mod sycl;

// Reading bytes that may be damaged.
mod span;
mod zstd;

pub use self::arch::WantedArch;
pub use self::baseline::EarlierRelease;
pub use self::gpu::GpuModel;
pub use self::package::is_vendors_library;
pub use self::scan::Scan;
pub use self::verdict::{Checks, raw_code};
