//! Where the real tools are. A missing one fails the test, and says how to get it.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the harness is two levels down")
}

/// A path within what `tests/tools/install` has installed, such as `new/bin/ninja`.
pub fn installed(path: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| PathBuf::from(env::var_os("HOME").unwrap_or_default()).join(".cache"), PathBuf::from);
    let root = env::var_os("TEST_TOOLS_DIR").map_or_else(|| cache.join("ramjob-test-tools"), PathBuf::from);
    required(root.join(path))
}

/// A program from the system's own packages.
pub fn system(name: &str) -> PathBuf {
    required(Path::new("/usr/bin").join(name))
}

fn required(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "MISSING TEST TOOL: {} is not there; run tests/tools/install", path.display());
    path
}
