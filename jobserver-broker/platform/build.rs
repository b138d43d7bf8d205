//! Builds `examples/nvml_reader` as a dynamically linked program, which the library then carries.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

const SOURCE: &str = "examples/nvml_reader";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var(name).unwrap_or_default();
    let (target, program) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("nvml-reader"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([&format!("{SOURCE}/main.rs"), "--edition=2024", "--target", &target, "-o"]).arg(&program);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // NVIDIA's libraries need glibc. `cargo check` for another machine may have no linker.
    if !(target.contains("-linux-gnu") && rustc.status()?.success()) {
        if target.contains("-linux-") {
            println!("cargo::warning=this build for {target} will not be able to read NVIDIA's GPUs");
        }
        fs::write(program, "")?;
    }
    Ok(())
}
