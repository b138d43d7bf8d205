//! Links a release build statically where that works. ramjob starts once for every compile, and loading
//! shared libraries is a quarter of what that costs. `cargo install` offers no way to ask for `crt-static`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// What rustc links dynamically, whatever it is told.
const SHARED: [&str; 7] = ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"];
const STATIC: &str = "-static -no-pie -Wl,-Bstatic -Wl,--start-group \
    -lutil -lrt -lpthread -lm -ldl -lc -lgcc_eh -lgcc -Wl,--end-group";

fn main() {
    println!("cargo::rerun-if-changed=shim/build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let is_plain = variable("TARGET") == variable("HOST")
        && variable("TARGET").ends_with("-linux-gnu")
        && variable("RUSTC_LINKER").is_empty()
        && variable("CARGO_ENCODED_RUSTFLAGS").is_empty();
    let dir = PathBuf::from(variable("OUT_DIR"));
    // Empty linker scripts, found first, take the place of the shared libraries.
    let hide = |name| fs::write(dir.join(format!("lib{name}.so")), "/* linked statically */\n").is_ok();
    if variable("PROFILE") == "release" && is_plain && SHARED.into_iter().all(hide) && works(&dir) {
        flags(&dir).for_each(|flag| println!("cargo::rustc-link-arg-bins={flag}"));
    }
}

fn flags(dir: &Path) -> impl Iterator<Item = String> {
    [format!("-L{}", dir.display())].into_iter().chain(STATIC.split_whitespace().map(String::from))
}

/// Some distributions do not install the static C library.
fn works(dir: &Path) -> bool {
    let (source, program) = (dir.join("probe.rs"), dir.join("probe"));
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.arg(&source).arg("-o").arg(&program).args(flags(dir).map(|flag| format!("-Clink-arg={flag}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    fs::write(&source, "fn main() { std::thread::spawn(|| ()).join().unwrap() }").is_ok()
        && succeeds(&mut rustc)
        && succeeds(&mut Command::new(&program))
}
