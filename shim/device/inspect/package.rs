//! Wheels and conda packages: which one a library is in, and whether it is that package's own.

/// How the names of NVIDIA's and AMD's own libraries begin, after any `lib`. Some packages carry copies.
const VENDORS_LIBRARIES: [&str; 20] = [
    "cublas", "cudadevrt", "cudnn", "cudss", "cufft", "curand", "cusolver", "cusparse", "cutensor", "nccl",
    "npp", "nvjpeg", "nvshmem", "hipblas", "miopen", "rccl", "rocblas", "rocfft", "rocsolver", "rocsparse",
];

pub fn is_package(name: &str) -> bool {
    name.ends_with(".whl") || name.ends_with(".conda")
}

/// The innermost package in a name such as `artifact.zip!p.whl!p/_C.so`, and the path within it.
pub fn split(name: &str) -> (Option<&str>, &str) {
    let mut cuts = name.rmatch_indices('!').map(|(at, _)| (&name[..at], &name[at + 1..]));
    cuts.find(|(outer, _)| is_package(outer)).map_or((None, name), |(outer, inner)| (Some(outer), inner))
}

pub fn file_name(name: &str) -> &str {
    name.rsplit(['/', '!']).next().unwrap_or(name)
}

/// Whether the library `name` is a copy of another project's. auditwheel and delvewheel put those in `NAME.libs`.
pub fn is_vendored(name: &str) -> bool {
    let (package, path) = split(name);
    // Outside a wheel, a bare `.libs` is where libtool puts a project's own libraries.
    let holds_copies = |folder: &str| folder.ends_with(".libs") && (package.is_some() || folder != ".libs");
    let is_a_vendors = |package: &str| {
        let (library, package) = (file_name(path).to_lowercase(), file_name(package).to_lowercase());
        let is_for_windows = library.ends_with(".dll") || library.ends_with(".lib");
        let library = library.strip_prefix("lib").unwrap_or(if is_for_windows { &library } else { "" });
        VENDORS_LIBRARIES.iter().any(|start| library.starts_with(start) && !package.contains(start))
    };
    path.rsplit('/').skip(1).any(holds_copies) || package.is_some_and(is_a_vendors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_known_by_its_folder_or_by_its_makers_name() {
        for (name, expected) in [
            ("dist/p-1.whl!p.libs/libk-1a2b3c4d.so", true),
            ("p-1.whl!p/.libs/libk.so", true),
            ("unzipped/p.libs/libk.so", true),
            ("all.zip!p-1.whl!p/lib/libcudnn_ops.so.9", true),
            ("p-1.whl!p/lib/cublasLt64_13.dll", true),
            ("p-1.whl!p/cublas.cp312-win_amd64.pyd", false),
            ("p-1.whl!p/_C.so", false),
            ("p.libs/p-1.whl!p/_C.so", false),
            ("build/.libs/libk.so", false),
            ("cuda/lib64/libcublas.so", false),
            ("nvidia_cublas-13.whl!nvidia/lib/libcublasLt.so", false),
        ] {
            assert_eq!(is_vendored(name), expected, "{name}");
        }
    }
}
