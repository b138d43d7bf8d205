//! What cargo has recorded of its earlier builds.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// How a fingerprint begins the value of PATH under which a build script asked to be run again if that changes.
const WATCHED_PATH: &str = r#""var":"PATH","val":""#;

/// The values of PATH that build scripts have had cargo remember, for a cargo that runs in `cwd` with `args`.
pub fn watched_paths(args: &[OsString], cwd: &Path) -> Vec<String> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    // A profile's directory is in the target directory, or one further down for a cross build.
    let tops: Vec<_> = target_dirs(args, cwd).iter().flat_map(|dir| entries(dir)).collect();
    let crossed = tops.iter().filter(|dir| !dir.join(".fingerprint").exists()).flat_map(|dir| entries(dir));
    let mut paths = Vec::new();
    for profile in crossed.chain(tops.clone()) {
        let scripts = entries(&profile.join("build")).filter(|script| script.join("output").exists());
        let fingerprints = scripts.filter_map(|it| Some(profile.join(".fingerprint").join(it.file_name()?)));
        for file in fingerprints.flat_map(|dir| entries(&dir)) {
            let text = fs::read_to_string(file).unwrap_or_default();
            paths.extend(
                text.split_once(WATCHED_PATH).and_then(|(_, rest)| Some(rest.split_once('"')?.0.into())),
            );
        }
    }
    paths
}

fn target_dirs(args: &[OsString], cwd: &Path) -> Vec<PathBuf> {
    let value = |flag: &str| {
        let joined =
            args.iter().find_map(|arg| arg.to_str()?.strip_prefix(flag)?.strip_prefix('=').map(Into::into));
        joined.or_else(|| args.iter().skip_while(|arg| *arg != flag).nth(1).cloned())
    };
    let variable = || ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"].into_iter().find_map(env::var_os);
    if let Some(dir) = value("--target-dir").or_else(variable) {
        return vec![cwd.join(dir)];
    }
    let start = cwd.join(value("--manifest-path").unwrap_or_default());
    start.ancestors().filter(|dir| dir.join("Cargo.toml").exists()).map(|dir| dir.join("target")).collect()
}
