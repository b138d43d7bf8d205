//! Microsoft's compiler, the server through which its processes write debug databases, and MSBuild's nodes.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::fence;
use super::files::FileId;
use super::sys::daemon::Daemon;
use crate::command_line::quote;
use crate::identity::ProcessId;
use crate::paths::program_at;

/// The path of the newest cl that Visual Studio has installed, whether PATH has it or not.
///
/// vswhere is asked, and not Visual Studio's COM interface. To link with COM would make every shim load the
/// libraries of the desktop.
pub fn installed() -> Option<PathBuf> {
    let programs = PathBuf::from(env::var_os("ProgramFiles(x86)")?);
    let mut vswhere = Command::new(programs.join(r"Microsoft Visual Studio\Installer\vswhere.exe"));
    vswhere.args(["-sort", "-prerelease", "-products", "*", "-utf8", "-property", "installationPath"]);
    let studios = String::from_utf8(vswhere.stdin(Stdio::null()).output().ok()?.stdout).ok()?;
    let arch = if ARCH == "aarch64" { "arm64" } else { "x64" };
    studios.lines().find_map(|studio| {
        let versions = fs::read_dir(Path::new(studio).join(r"VC\Tools\MSVC")).ok()?.flatten();
        versions
            .filter_map(|version| program_at(version.path().join(format!(r"bin\Host{arch}\{arch}\cl"))))
            .max()
    })
}

/// Makes each MSBuild below `command` start worker processes of its own, and end them with the build. Otherwise
/// these *nodes* stay for 15 minutes, and run the next build's compilers outside that build's tree of processes.
pub fn disable_node_reuse(command: &mut Command) {
    command.env("MSBUILDDISABLENODEREUSE", "1");
}

/// Starts the mspdbsrv that belongs to `compiler`, unless it runs already. If a compile started the server itself,
/// the server would be in that compile's job, and would die if that compile's shim were killed. Every other compile
/// that uses the server would then fail with C1090.
pub fn start_debug_server(compiler: &Path) {
    let beside = |program: &Path| program_at(program.with_file_name("mspdbsrv"));
    let in_path = || env::split_paths(&env::var_os("PATH")?).find_map(|dir| program_at(dir.join("mspdbsrv")));
    let Some(server) = beside(compiler).or_else(in_path).or_else(|| beside(&installed()?)) else { return };
    let is_match = |program: PathBuf| FileId::at(program) == FileId::at(&server);
    if !ProcessId::all().filter(|pid| pid.is_shared_server()).filter_map(ProcessId::program).any(is_match) {
        let line = format!("{} -start -spawn", quote(&server.to_string_lossy()));
        let daemon = Daemon { program: &server, command_line: line.as_ref(), variables: None, input: None };
        if let Err(error) = fence::opened(|| daemon.start()) {
            log::debug!("the compiler is left to start mspdbsrv, since ramjob cannot: {error}");
        }
    }
}
