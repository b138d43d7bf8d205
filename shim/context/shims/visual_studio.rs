//! Making a shim directory pass for Visual Studio, so that an nvcc with no shim accepts the shim of cl.
//!
//! nvcc takes the first cl.exe in PATH, and looks above it for Visual Studio's vcvars scripts. If there are
//! none, it fails with "Host compiler targets unsupported OS", even under `--use-local-env`.

use std::path::{Path, PathBuf};

/// Where the scripts are, from the top of an installation.
const SCRIPTS_DIR: &str = r"VC\Auxiliary\Build";
/// nvcc knows an installation by the first of these, and runs one of the others.
const SCRIPTS: [&str; 3] = ["vcvarsall.bat", "vcvars64.bat", "vcvarsamd64_arm64.bat"];

/// For each script of the Visual Studio that `cl` is part of: its path within a shim directory, and the text
/// of a script that calls it.
pub fn forwarding_scripts(cl: &Path) -> Vec<(PathBuf, String)> {
    let is_top = |dir: &&Path| dir.join(SCRIPTS_DIR).join(SCRIPTS[0]).is_file();
    let Some(top) = cl.ancestors().find(is_top) else { return Vec::new() };
    let forward = |name| {
        let within = Path::new(SCRIPTS_DIR).join(name);
        let real = Some(top.join(&within)).filter(|real| real.is_file())?;
        // Without `call`, cmd goes on in the real script, and expands each `%` only once.
        Some((within, format!("@\"{}\" %*\r\n", real.to_str()?.replace('%', "%%"))))
    };
    SCRIPTS.into_iter().filter_map(forward).collect()
}
