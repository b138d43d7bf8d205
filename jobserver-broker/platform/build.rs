//! Builds the two parts of ramjob that must be dynamically linked: the program in `examples/nvml_reader`, and the
//! library in `examples/exec_hook`. The crate embeds both with `include_bytes!`. A part that cannot be built for
//! the target is left as an empty file, and ramjob then does without that feature.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const READER: &str = "examples/nvml_reader/main.rs";
const HOOK: &str = "examples/exec_hook/lib.rs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=examples");
    println!("cargo::rustc-check-cfg=cfg(gpu_hook)");
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    let (reader, hook) = (out.join("nvml-reader"), out.join("exec-hook.so"));
    let gpu_hook = out.join("gpu-hook.so");
    let do_without = |file: &Path, loss: &str| {
        if target.contains("-linux-") {
            println!("cargo::warning=this build for {target} will {loss}");
        }
        fs::write(file, "")
    };
    // NVIDIA's libraries need glibc. `cargo check` for another machine may have no linker.
    if !(target.contains("-linux-gnu") && rustc(READER.as_ref(), &reader).status()?.success()) {
        do_without(&reader, "not be able to read NVIDIA's GPUs")?;
    }
    let suits_the_hook = target.contains("-linux-")
        && ["x86_64", "aarch64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str())
        && variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        && variable("CARGO_CFG_TARGET_ENDIAN") == "little";
    if !(suits_the_hook && build_hooks(&out, &hook, &gpu_hook)?) {
        fs::write(gpu_hook, "")?;
        do_without(&hook, "have no exec hook, and only adopt the compilers that pass its shims")?;
    }
    Ok(())
}

/// Builds the hook, and the larger one for `--gpu`, and returns whether that succeeded.
///
/// The hook is linked against no C library, so its symbols have no versions, and it loads under any glibc and under
/// musl. But before 2.34 glibc has `dlsym` in libdl, so the hook must list `libdl.so.2` as a dependency. An empty
/// library of that name is built to link against. At run time, musl's loader resolves the name to musl itself.
fn build_hooks(out: &Path, hook: &Path, gpu_hook: &Path) -> io::Result<bool> {
    let (empty, libdl) = (out.join("empty.rs"), out.join("libdl.so.2"));
    fs::write(&empty, "#![no_std] #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }")?;
    let library = |source: &Path, output: &Path, flags: &[&str]| {
        let mut command = rustc(source, output);
        command.args(["--crate-type=cdylib", "-Ctarget-feature=-crt-static", "-Clink-arg=-nostartfiles"]);
        command.args(flags).status().map(|status| status.success())
    };
    let with_libdl = ["-Clink-arg=-Wl,--no-as-needed", &format!("-Clink-arg={}", libdl.display())];
    Ok(library(&empty, &libdl, &["-Clink-arg=-Wl,-soname,libdl.so.2"])?
        && library(HOOK.as_ref(), hook, &with_libdl)?
        && library(HOOK.as_ref(), gpu_hook, &[&with_libdl[..], &["--cfg=gpu_hook"]].concat())?)
}

fn rustc(source: &Path, output: &Path) -> Command {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).args(["--edition=2024", "--target", &variable("TARGET"), "-o"]).arg(output);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
