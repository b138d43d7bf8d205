//! rustc, as cargo calls it.

use std::env;
use std::path::{Path, PathBuf};

use platform::files::name_of;
use serde::Deserialize;

use super::Toolchain;
use super::call::CompilerCall;
use super::generic::DEFAULTS;
use super::lean::Lean;

pub const RUSTC_PROGRAM: &str = "rustc";
/// These are given rustc's path and its arguments, and compile in its place.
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
    // Among the codegen options is cargo's own digest of a crate's version, features and profile.
    affects_memory: &["-C", "--codegen", "--emit", "--test"],
    is_probe,
    unit_name,
    // It generates code on one more thread for each token that it gets. The output does not depend on that.
    lean: |_| Some(Lean::NoTokens("CARGO_MAKEFLAGS")),
    early_output: Some(metadata_in),
    embeds_variables: true,
    compression: |_| None,
    ..DEFAULTS
};

/// A build script tries rustc out in its own `OUT_DIR`. A cargo that it runs there asks for JSON.
fn is_probe(call: &CompilerCall) -> bool {
    let value = |flag| call.options().find(|option| option.flag == flag).and_then(|option| option.value);
    let dirs = value("--out-dir").zip(env::var_os("OUT_DIR"));
    dirs.is_some_and(|(dir, own)| Path::new(dir).starts_with(own)) && value("--json").is_none()
}

/// Nearly every crate's source is `src/lib.rs`.
fn unit_name(call: &CompilerCall) -> Option<String> {
    let name = call.options().find(|option| option.flag == "--crate-name")?.value?.to_str()?;
    Some(format!("{name}/{}", name_of(call.sources.first()?)))
}

/// cargo starts the crates that depend on this one as soon as it hears of the metadata.
fn metadata_in(line: &[u8]) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct ArtifactNotice {
        artifact: PathBuf,
    }
    line.trim_ascii_end().ends_with(br#""emit":"metadata"}"#).then_some(())?;
    serde_json::from_slice(line).ok().map(|ArtifactNotice { artifact }| artifact)
}
