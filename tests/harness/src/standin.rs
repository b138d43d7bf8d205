//! A stand-in compiler whose sources are shell scripts, and what it records.

use std::fs;
use std::path::PathBuf;

use crate::{Project, tools};

impl Project {
    /// Puts the stand-in in PATH as `g++` and `nvcc`, and `hog MIB RAMP_MS HOLD_MS` for sources to call.
    pub fn with_standin(&mut self) -> &mut Self {
        let data = tools::checkout().join("tests/data");
        self.sh("cc -O1 -o ../bin/hog \"$CHECKOUT/tests/data/hog.c\" && ln -s hog ../bin/cicc").ok();
        self.write("../trace", "");
        self.env("TRACE", self.outside("trace"));
        self.link("g++", data.join("scripted-compiler")).link("nvcc", data.join("scripted-compiler"))
    }

    /// Writes each source, and a build.ninja and a Makefile that compile `NAME` to `NAME.o` with `compiler`.
    pub fn sources<N: AsRef<str>, T: AsRef<str>>(
        &self,
        compiler: &str,
        sources: impl IntoIterator<Item = (N, T)>,
    ) -> &Self {
        let mut ninja = format!("rule compile\n  command = {compiler} -c $in -o $out\n");
        let mut make = String::from("all:\n");
        for (name, text) in sources {
            let name = name.as_ref();
            self.write(name, text.as_ref());
            ninja += &format!("build {name}.o: compile {name}\n");
            make += &format!("all: {name}.o\n{name}.o: {name}\n\t{compiler} -c $< -o $@\n");
        }
        self.write("build.ninja", ninja).write("Makefile", make)
    }

    /// `count` sources, `f0.cpp` and on, with the same text.
    pub fn like_sources(&self, compiler: &str, count: usize, text: &str) -> &Self {
        self.sources(compiler, (0..count).map(|index| (format!("f{index}.cpp"), text)))
    }

    /// How often the stand-in has started on `source`, or on any if that is empty.
    pub fn starts(&self, source: &str) -> usize {
        self.read("../trace").lines().filter(|line| line.starts_with('+') && line.ends_with(source)).count()
    }

    /// The most stand-ins that have been between their start and their end at once.
    pub fn widest(&self) -> i32 {
        let steps = self.read("../trace");
        let widths = steps.lines().scan(0, |width, line| {
            *width += if line.starts_with('+') { 1 } else { -1 };
            Some(*width)
        });
        widths.max().unwrap_or(0)
    }

    /// The processes that work in this project, other than its broker.
    pub fn processes(&self) -> Vec<Found> {
        let inside = |found: &Found| {
            fs::read_link(found.file("cwd")).is_ok_and(|cwd| cwd.starts_with(self.outside("")))
        };
        all_processes().filter(inside).collect()
    }

    pub fn brokers(&self) -> Vec<Found> {
        let root = self.outside("").display().to_string();
        all_processes()
            .filter(|found| found.arguments.starts_with("ramjob broker ") && found.arguments.contains(&root))
            .collect()
    }
}

/// A living process.
#[derive(Debug)]
pub struct Found {
    pub pid: nix::unistd::Pid,
    /// For a shim, that of the program which it stands for.
    pub name: String,
    pub arguments: String,
    pub stopped: bool,
}

impl Found {
    fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    pub fn is_ramjob(&self) -> bool {
        fs::read_link(self.file("exe"))
            .is_ok_and(|exe| exe.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ramjob")))
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        let _ = nix::sys::signal::kill(self.pid, signal);
    }
}

fn all_processes() -> impl Iterator<Item = Found> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
        let pid = nix::unistd::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let arguments =
            String::from_utf8_lossy(&fs::read(entry.path().join("cmdline")).ok()?).replace('\0', " ");
        // The exec hook starts ramjob by its own path, and gives it the other program's words.
        let first_word = arguments.split(' ').next()?.rsplit('/').next()?;
        let name = if name == "ramjob" { first_word } else { name }.to_owned();
        (!rest.starts_with('Z')).then(|| Found { pid, name, arguments, stopped: rest.starts_with('T') })
    })
}
