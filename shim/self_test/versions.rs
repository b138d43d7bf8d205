//! The versions of the tools in PATH, for the report.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::patience;
use super::sandbox::Sandbox;
use super::script::BEAT;
use crate::compilers::version_in;

/// The tools that the report lists. cargo is left out, since rustup may download a toolchain when it is asked.
const TOOLS: [&str; 13] = [
    "cc", "gcc", "clang", "cl", "clang-cl", "nvcc", "hipcc", "icpx", "ninja", "make", "cmake", "ccache",
    "sccache",
];
/// A tool that hangs leaves the others some of the self-test's patience.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

/// A row for each of the `installed` tools that the report lists. Only the number is taken from a tool's answer.
pub fn of(installed: BTreeMap<String, PathBuf>, sandbox: &Sandbox) -> impl Iterator<Item = [String; 2]> {
    TOOLS.into_iter().filter_map(move |name| {
        let program = installed.get(name)?;
        let answer = ask(program, &sandbox.root.join(format!("{name}.version")), sandbox);
        let version = answer.as_deref().map(version_in).ok().filter(|version| !version.is_empty());
        Some([name.into(), format!("{} ({})", version.unwrap_or("unknown version"), program.display())])
    })
}

/// A tool that hangs is ended with the sandbox.
fn ask(program: &Path, file: &Path, sandbox: &Sandbox) -> io::Result<String> {
    if !patience::lasts() {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let (answer, began) = (File::create(file)?, Instant::now());
    let mut tool = sandbox.command(program);
    // The tool may be a script that calls a shim. cl does not know the flag, but prints its version all the same.
    tool.arg("--version").env(crate::settings::DISABLE, "1").stdout(answer.try_clone()?).stderr(answer);
    let mut child = tool.spawn()?;
    while child.try_wait()?.is_none() && patience::lasts() && began.elapsed() < LONGEST_WAIT {
        thread::sleep(BEAT);
    }
    Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
}
