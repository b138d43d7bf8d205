//! A scratch project with a state directory, and so a broker, of its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, Uid};
use tempfile::{NamedTempFile, TempDir};

use crate::{Outcome, tools};

/// Long enough for the slowest test on a busy machine: past this, a command has hung. `TEST_PATIENCE`, in
/// seconds, replaces it.
const PATIENCE: Duration = Duration::from_secs(240);

/// Scripts run in `work`, with a clean environment. `bin` is first in PATH, and holds `ramjob`.
pub struct Project {
    root: TempDir,
    env: BTreeMap<OsString, OsString>,
}

impl Project {
    pub fn new(ramjob: &str) -> Self {
        let root = tempfile::Builder::new().prefix("ramjob-test-").tempdir().unwrap();
        let mut project = Self { root, env: BTreeMap::new() };
        for (name, folder) in [("HOME", "home"), ("TMPDIR", "tmp"), ("RAMJOB_STATE_DIR", "state")] {
            fs::create_dir(project.outside(folder)).unwrap();
            project.env(name, project.outside(folder));
        }
        fs::create_dir(project.outside("work")).unwrap();
        fs::create_dir(project.outside("bin")).unwrap();
        project.env("PATH", format!("{}:/usr/bin:/bin", project.outside("bin").display()));
        project.env("CHECKOUT", tools::checkout()).link("ramjob", ramjob);
        project
    }

    /// A path in the project.
    pub fn path(&self, name: &str) -> PathBuf {
        self.outside("work").join(name)
    }

    /// A path beside the project: `bin`, `home`, `tmp` or `state`.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// Puts `target` in PATH as `name`.
    pub fn link(&mut self, name: &str, target: impl AsRef<Path>) -> &mut Self {
        symlink(target, self.outside("bin").join(name)).unwrap();
        self
    }

    /// Puts the newer generation of a tool in PATH: ninja 1.13, make 4.4, CMake 4, ccache, sccache.
    pub fn newer(&mut self, name: &str) -> &mut Self {
        self.link(name, tools::installed(&format!("new/bin/{name}")))
    }

    /// Puts the cargo and the rustc that built the tests in PATH.
    pub fn with_cargo(&mut self) -> &mut Self {
        let cargo = Path::new(env!("CARGO"));
        self.link("cargo", cargo).link("rustc", cargo.with_file_name("rustc"))
    }

    /// Puts the real nvcc at the end of PATH. CUDA_HOME stays unset.
    pub fn with_cuda(&mut self) -> &mut Self {
        let mut path = self.env[OsStr::new("PATH")].clone();
        path.push(":");
        path.push(tools::installed("cuda/bin"));
        self.env("PATH", path)
    }

    /// Puts nvcc in PATH, and `python` and `pip` with torch, and the headers that torch needs.
    pub fn with_torch(&mut self) -> &mut Self {
        let python = tools::installed("python/bin/python");
        let lib = fs::read_dir(tools::installed("python/lib")).unwrap().next().unwrap().unwrap().path();
        let headers = [
            tools::installed("cuda/targets/x86_64-linux/include"),
            lib.join("site-packages/nvidia/cu13/include"),
        ];
        self.script("../bin/python", &format!("exec '{}' \"$@\"", python.display()));
        self.link("pip", tools::installed("python/bin/pip"))
            .env("CUDA_INC_PATH", &headers[0])
            .env("CPATH", env::join_paths(&headers).unwrap())
            .env("LIBRARY_PATH", tools::installed("cuda/targets/x86_64-linux/lib"))
            .env("TORCH_CUDA_ARCH_LIST", "8.0")
            .with_cuda()
    }

    /// Passes on what lets pip and uv reach their index from this machine.
    pub fn with_index(&mut self) -> &mut Self {
        let wanted = |name: &str| {
            ["PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_"].iter().any(|prefix| name.starts_with(prefix))
                || name.to_ascii_lowercase().ends_with("_proxy")
        };
        self.env.extend(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(wanted)));
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, body: &str) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        // A file that this process writes stays open in any child that another test is just starting, and
        // running it then fails with "text file busy". So a child writes it.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && /bin/chmod 755 "$0""#;
        let status = Command::new("/bin/sh").args(["-c", write]).arg(self.path(name)).arg(body).status();
        assert!(status.unwrap().success(), "cannot write {name}");
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Runs a bash script to its end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.start(script).finish()
    }

    /// Runs a bash script under a real kernel memory limit.
    #[track_caller]
    pub fn capped(&self, mib: u64, script: &str) -> Outcome {
        self.sh(&format!(
            "\"$CHECKOUT/tests/tools/capped\" {mib} bash -ec '{}'",
            script.replace('\'', r"'\''")
        ))
    }

    /// Starts a bash script in a process group of its own.
    pub fn start(&self, script: &str) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(self.root.path()).unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        // A test run in the background of a shell would otherwise hand down an ignored SIGINT.
        let child = Command::new("/usr/bin/env")
            .args(["--default-signal", "/bin/bash", "-ec", script])
            .current_dir(self.path(""))
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null())
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .process_group(0)
            .spawn()
            .unwrap();
        Running { script: script.to_owned(), child, stdout, stderr }
    }
}

/// A broker is replaced unnoticed when it dies, so its panic would otherwise fail no test.
impl Drop for Project {
    fn drop(&mut self) {
        let root = self.root.path().to_string_lossy();
        let files = fs::read_dir(format!("/tmp/ramjob-{}", Uid::effective())).into_iter().flatten().flatten();
        for file in files.map(|entry| entry.path()).filter(|file| file.extension() == Some("crash".as_ref()))
        {
            if let Some(report) = fs::read_to_string(&file).ok().filter(|report| report.contains(&*root)) {
                let _ = fs::remove_file(file);
                eprintln!("{report}");
                assert!(thread::panicking(), "A BROKER PANICKED: {report}");
            }
        }
    }
}

/// A script that has been started. Dropping it kills its process group.
pub struct Running {
    script: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let ended = poll(|| self.child.try_wait().unwrap());
        let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        let outcome = Outcome {
            script: self.script.clone(),
            status: ended
                .and_then(|end| end.code().or(end.signal().map(|signal| 128 + signal)))
                .unwrap_or(-1),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        };
        assert!(ended.is_some(), "HUNG: {outcome}");
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Waits until `condition` holds, and fails with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "waited in vain until {what}");
}

fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let patience =
        env::var("TEST_PATIENCE").map_or(PATIENCE, |text| Duration::from_secs(text.parse().unwrap()));
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Some(found) = look() {
            return Some(found);
        }
        thread::sleep(Duration::from_millis(10));
    }
    None
}
