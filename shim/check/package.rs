//! Wheels and conda packages: which package a library is in, and whether the library is that package's own. A
//! library that is a copy of another project's is *vendored*.

/// NVIDIA's and AMD's libraries with device code, of which some packages carry copies. Each row has a product, and
/// the names of its libraries without `lib`, a version or an extension.
const VENDORS_LIBRARIES: [(&str, &str); 20] = [
    ("cublas", "cublas cublaslt cublasmp"),
    ("cuda", "cudadevrt"),
    (
        "cudnn",
        "cudnn cudnn_adv cudnn_adv_infer cudnn_adv_train cudnn_cnn cudnn_cnn_infer cudnn_cnn_train cudnn_ops \
         cudnn_ops_infer cudnn_ops_train cudnn_graph cudnn_heuristic cudnn_engines_precompiled \
         cudnn_engines_runtime_compiled cudnn_engines_tensor_ir",
    ),
    ("cudss", "cudss"),
    ("cufft", "cufft cufftw cufftmp"),
    ("curand", "curand"),
    ("cusolver", "cusolver cusolvermg cusolvermp"),
    ("cusparse", "cusparse cusparselt"),
    ("cutensor", "cutensor cutensormg"),
    ("nccl", "nccl"),
    ("npp", "nppc nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc npps"),
    ("nvjpeg", "nvjpeg nvjpeg2k"),
    ("nvshmem", "nvshmem nvshmem_host nvshmem_device"),
    ("hipblas", "hipblas hipblaslt"),
    ("miopen", "miopen"),
    ("rccl", "rccl"),
    ("rocblas", "rocblas"),
    ("rocfft", "rocfft"),
    ("rocsolver", "rocsolver"),
    ("rocsparse", "rocsparse"),
];

pub fn is_package(name: &str) -> bool {
    name.ends_with(".whl") || name.ends_with(".conda")
}

/// Splits a name such as `artifact.zip!p.whl!p/_C.so` into its innermost package, and the path within that package.
pub fn split(name: &str) -> (Option<&str>, &str) {
    let mut cuts = name.rmatch_indices('!').map(|(at, _)| (&name[..at], &name[at + 1..]));
    cuts.find(|(outer, _)| is_package(outer)).map_or((None, name), |(outer, inner)| (Some(outer), inner))
}

pub fn file_name(name: &str) -> &str {
    name.rsplit(['/', '!']).next().unwrap_or(name)
}

/// Whether the library `name` is vendored. That is so if it is in a folder `NAME.libs`, where auditwheel and
/// delvewheel put their copies, or if it is in a package and has the exact name of one of the
/// [`VENDORS_LIBRARIES`].
pub fn is_vendored(name: &str) -> bool {
    let (package, path) = split(name);
    // Outside a wheel, a bare `.libs` is where libtool puts a project's own libraries.
    let is_for_copies = |folder: &str| folder.ends_with(".libs") && (package.is_some() || folder != ".libs");
    // In the vendor's own package, such as nvidia_cublas, the library is the original.
    let is_a_copy = |package: &str| {
        let package = file_name(package).to_lowercase();
        let is_the_vendors =
            ["nvidia", "lib", "cuda", "rocm", "amd"].iter().any(|start| package.starts_with(start));
        product_of(file_name(path)).is_some_and(|product| {
            !(is_the_vendors && package.contains(product) || package.starts_with(&format!("{product}-")))
        })
    };
    path.rsplit('/').skip(1).any(is_for_copies) || package.is_some_and(is_a_copy)
}

/// Whether `file` is the exact name of one of NVIDIA's or AMD's libraries: `libcublas.so.13`, but not
/// `libcublas_ops.so`.
pub fn is_vendors_library(file: &str) -> bool {
    product_of(file).is_some()
}

/// The product of a library such as `libcublasLt.so.13`, `libcublas-1a2b3c4d.so` or `cublasLt64_13.dll`.
fn product_of(file: &str) -> Option<&'static str> {
    let file = file.to_lowercase();
    let (stem, suffix) = file.split_once('.')?;
    let is_for_windows = suffix == "dll" || suffix == "lib";
    let stem = stem.strip_prefix("lib").or(is_for_windows.then_some(stem))?;
    let is_a_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem = stem.rsplit_once('-').filter(|(_, hash)| is_a_hash(hash)).map_or(stem, |(stem, _)| stem);
    let is_a_version = |text: &str| is_for_windows && text.bytes().all(|byte| byte.is_ascii_digit());
    let stem =
        stem.rsplit_once("64_").filter(|(_, version)| is_a_version(version)).map_or(stem, |(stem, _)| stem);
    let name = stem.strip_suffix("_static").unwrap_or(stem);
    let known =
        VENDORS_LIBRARIES.iter().find(|(_, names)| names.split_whitespace().any(|known| known == name));
    known.map(|(product, _)| *product)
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
            ("p-1.whl!p/lib/libcublasLt-1a2b3c4d.so.13", true),
            ("p-1.whl!p/libcublas_ops.so", false),
            ("p-1.whl!p/libnpp_filters.so", false),
            ("p-1.whl!p/cudnn_frontend64_1.dll", false),
            ("nccl_tools-1.whl!p/libnccl.so.2", true),
            ("cudnn-9.1-h1.conda!lib/libcudnn_ops.so.9", false),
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
