//! Reading the device code in built files, and checking it, with no GPU toolkit installed.
//!
//! *Device code* is the part of a binary that runs on a GPU. An *image* is the device code for one architecture. A
//! *container*, such as a CUDA fatbin or a HIP bundle, has the images of one source file, or of one device link.
//!
//! The formats of Linux and Windows are read on any system. Files may be damaged or hostile, so every size is checked
//! and memory is bounded. Only small images are unpacked whole, so damage within a large one goes unnoticed, as does
//! a kernel that an `#if` has left out for one architecture.
//!
//! These are not found: a bare cubin or PTX text that is kept as data, OpenMP offloading, the `.llvm.offloading`
//! section of unlinked objects, anything in an object that MSVC has compiled with `/GL`, and SYCL images in a Windows
//! DLL or program.

// What is found, and what is asked of it.
mod arch;
mod baseline;
mod gpu;
mod inventory;
mod kernels;
pub mod listing;
mod loss;
mod package;
mod saved_listing;
mod verdict;

// The files that contain device code.
mod archive;
mod coff;
mod device_sections;
mod elf;
mod embedded;
mod format;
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
