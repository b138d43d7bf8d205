//! rustc, as cargo calls it.

use std::path::{Path, PathBuf};

use jobserver_broker::model::Unit;
use platform::files::name_of;
use serde::Deserialize;

use super::call::CompilerCall;
use super::lean::Lean;
use super::{DEFAULTS, Toolchain};
use crate::project::probe_paths;

pub const RUSTC_PROGRAM: &str = "rustc";
/// Programs that are called with rustc's path and arguments, and do the compile themselves.
pub const RUSTC_WRAPPERS: [&str; 1] = ["clippy-driver"];

pub static RUSTC: Toolchain = Toolchain {
    name: "rustc",
    programs: &[RUSTC_PROGRAM],
    takes_a_value: &[
        "-C", "--codegen", "-Z", "-A", "-W", "-F", "--allow", "--warn", "--deny", "--forbid", "--force-warn",
        "--cap-lints", "--cfg", "--check-cfg", "--crate-name", "--crate-type", "--edition", "--emit",
        "--extern", "--out-dir", "--target", "--print", "--explain", "--error-format", "--json", "--color",
        "--remap-path-prefix",
    ],
    // `-C` includes `-C metadata`, which is a digest of the crate's version, features and profile.
    affects_memory: &["-C", "--codegen", "--emit", "--test"],
    is_probe,
    unit_name,
    // rustc generates code on one more thread for each jobserver token that it gets. The output is the same.
    lean: |_| Some(Lean::NoTokens("CARGO_MAKEFLAGS")),
    early_output: Some(metadata_in),
    embeds_variables: true,
    ..DEFAULTS
};

/// A build script tests rustc by compiling into its own scratch directory. A real build that the script starts may
/// write there too, but passes `--json`.
fn is_probe(call: &CompilerCall) -> bool {
    let value = |flag| call.options().find(|option| option.flag == flag).and_then(|option| option.value);
    value("--out-dir").is_some_and(|dir| probe_paths::is_in_build_script_output(Path::new(dir)))
        && value("--json").is_none()
}

/// `CRATE/lib.rs`. The source's path would not tell crates apart, since nearly all of them have `src/lib.rs`. A
/// crate's lint and its tests are marked, as in `CRATE/lib.rs [clippy, test]`.
fn unit_name(call: &CompilerCall) -> Option<String> {
    let option = |flag| call.options().find(|option| option.flag == flag);
    let name = option("--crate-name")?.value?.to_str()?;
    // All build scripts have the same crate name. cargo puts each in a directory `PACKAGE-HASH`.
    let out_dir =
        option("--out-dir").and_then(|option| option.value).filter(|_| name.starts_with("build_script_"));
    let package = out_dir.as_ref().and_then(|dir| Some(name_of(dir).rsplit_once('-')?.0));
    let is_a_lint = call.wrappers.iter().any(|wrapper| RUSTC_WRAPPERS.contains(&name_of(wrapper)));
    let details = [package, is_a_lint.then_some("clippy"), option("--test").map(|_| "test")];
    let details: Vec<_> = details.into_iter().flatten().collect();
    Some(Unit::detailed_name(&format!("{name}/{}", name_of(call.sources.first()?)), &details.join(", ")))
}

/// The metadata file that a line of rustc's JSON output announces. The build tool starts the dependent crates as soon
/// as it reads that line, while rustc is still generating code.
fn metadata_in(line: &[u8]) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct ArtifactNotice {
        artifact: PathBuf,
    }
    if !line.trim_ascii_end().ends_with(br#""emit":"metadata"}"#) {
        return None;
    }
    serde_json::from_slice(line).ok().map(|ArtifactNotice { artifact }| artifact)
}
