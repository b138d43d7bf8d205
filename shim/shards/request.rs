//! A compile in terms that hold on every machine.
//!
//! Checkouts, build directories and pip's isolated environments have other paths on every machine.
//! So each directory that a command names becomes a numbered anchor, the key holds only the
//! numbers, and headers are compared by their content under each machine's own anchors.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use jobserver_broker::digest;
use serde::{Deserialize, Serialize};

use super::call::{self, Call, Names};

use crate::invocation::{self, Opt};
use crate::tool::Family;

const SEARCHED: Names = &[
    "-I",
    "--include-path",
    "-isystem",
    "--system-include",
    "-iquote",
    "-idirafter",
    "-isysroot",
    "--sysroot",
];
const FORCED: Names = &["-include", "--pre-include", "-imacros"];
const DEFINES: Names = &["-D", "--define-macro"];
const PREFIX_MAPS: Names = &["-ffile-prefix-map", "-fdebug-prefix-map", "-fmacro-prefix-map"];
const SEARCH_VARIABLES: Names = &["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
/// The host compiler counts by its version, and the others cannot change the object.
const IRRELEVANT: [Names; 3] = [call::OUTPUT, call::HOST_COMPILER, &["-L"]];
/// Flags under which the object is not the only result, or depends on files that no command names.
const UNPORTABLE: Names = &[
    "-gsplit-dwarf",
    "--coverage",
    "-coverage",
    "-ftest-coverage",
    "-fprofile-arcs",
    "-fprofile-generate",
    "-fprofile-use",
    "-fbranch-probabilities",
    "-fstack-usage",
    "-fcallgraph-info",
    "-ftime-trace",
    "-fmodule",
    "-fdeps-",
    "-include-pch",
    "-save-temps",
    "--save-temps",
    "-keep",
    "--keep",
    "-MJ",
    "-arch=native",
    "--gpu-architecture=native",
    "--offload-arch=native",
];

/// All that decides an object but its headers. The parts are apart so that a miss can name its cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub source: String,
    /// The versions of the compiler and of its host compiler.
    pub compiler: String,
    /// Digests, since flags may hold secrets.
    pub flags: String,
    pub text: String,
}

pub struct Request {
    pub key: Key,
    /// The directories that are searched for headers, then those that only hold some.
    pub anchors: Vec<PathBuf>,
    pub searched: usize,
    /// The flag that keeps this compile from being handed over.
    pub obstacle: Option<String>,
}

impl Request {
    /// `name` is the source's path within `project`, and `compiler` the versions for the key.
    pub fn new(call: &Call, source: &Path, project: &Path, name: &str, compiler: String) -> Self {
        let mut reading = Reading { call, source, words: Vec::new(), anchors: Vec::new() };
        reading.anchors.extend(source.parent().map(Path::to_owned));
        call.without_depfile().options().for_each(|option| reading.read(&option));
        for name in SEARCH_VARIABLES {
            let list = env::var_os(name).filter(|list| !list.is_empty());
            list.iter().flat_map(env::split_paths).for_each(|folder| reading.anchor(name, &folder));
        }
        let Reading { mut words, mut anchors, .. } = reading;

        let texts = || words.iter().filter_map(|word| word.to_str());
        let obstacle =
            texts().find(|word| UNPORTABLE.iter().any(|flag| word.starts_with(flag))).map(Into::into);
        if texts().any(|word| word.starts_with("-m") && word.contains("=native")) {
            words.push(processor().into());
        }
        let searched = anchors.len();
        let toolkit = call.compiler.parent().filter(|_| call.is_nvcc).unwrap_or(&call.cwd);
        anchors.extend([toolkit, project, &call.cwd].map(Path::to_owned));
        let key = Key {
            source: name.to_owned(),
            compiler,
            flags: digest::hex(words.iter().map(|word| word.as_bytes())),
            text: digest::hex(fs::read(source)),
        };
        Self { key, anchors, searched, obstacle }
    }
}

struct Reading<'a> {
    call: &'a Call,
    source: &'a Path,
    words: Vec<OsString>,
    anchors: Vec<PathBuf>,
}

impl Reading<'_> {
    fn read(&mut self, option: &Opt<'_>) {
        let (nvcc, value) = (self.call.is_nvcc, |names| call::value(option, names));
        let is_count = |count: &OsStr| count.to_str().is_some_and(|count| count.parse::<u32>().is_ok());
        let is_thread_count = nvcc && value(&["-t", "--threads"]).is_some_and(is_count);
        if is_thread_count || IRRELEVANT.into_iter().any(|names| value(names).is_some()) {
            return;
        }
        if let Some((name, list)) = SEARCHED.chunks(1).find_map(|name| Some((name[0], value(name)?))) {
            let folders = list.as_bytes().split(|&byte| nvcc && byte == b',');
            folders.for_each(|folder| self.anchor(name, OsStr::from_bytes(folder).as_ref()));
        } else if let Some((name, header)) = FORCED.chunks(1).find_map(|name| Some((name[0], value(name)?))) {
            self.forced(name, header.as_ref());
        } else if let Some(definition) = value(DEFINES) {
            // A path here is compiled into the program, so it counts as it stands.
            self.words.extend(["-D".into(), definition.into()]);
        } else if let Some(map) = value(PREFIX_MAPS) {
            let to = map.as_bytes().rsplit(|&byte| byte == b'=').next().unwrap_or_default();
            self.words.extend([option.flag.into(), OsStr::from_bytes(to).into()]);
        } else if nvcc && let Some(list) = value(&["-Xcompiler", "--compiler-options"]) {
            let words = list.as_bytes().split(|byte| b", ".contains(byte));
            let words: Vec<_> = words.map(|word| OsStr::from_bytes(word).into()).collect();
            self.words.push("-Xcompiler".into());
            invocation::options(&words, Family::Other).for_each(|option| self.read(&option));
            self.words.push("-Xcompiler ends".into());
        } else {
            option.words.iter().for_each(|word| self.plain(word));
        }
    }

    fn anchor(&mut self, option: &str, folder: &Path) {
        self.words.push(option.into());
        self.anchors.push(self.call.absolute(folder));
    }

    fn forced(&mut self, option: &str, header: &Path) {
        let path = self.call.absolute(header);
        match path.parent().zip(path.file_name()).filter(|_| path.is_file()) {
            Some((folder, name)) => {
                self.anchor(option, folder);
                self.words.push(name.into());
            }
            None => self.words.extend([option.into(), header.into()]),
        }
    }

    /// A file that an argument names, such as a plug-in or a specs file, counts by its content.
    fn plain(&mut self, arg: &OsStr) {
        let at = call::strip(arg, "-").and(arg.as_bytes().iter().position(|&byte| byte == b'='));
        let (option, value) = arg.as_bytes().split_at(at.map_or(0, |at| at + 1));
        let path = self.call.absolute(OsStr::from_bytes(value));
        // A bare word such as `cu` or `size` is no file, whatever the directory holds.
        let looks_like_a_path = value.iter().any(|byte| b"./".contains(byte));
        if path == self.source {
            self.words.push("the source".into());
        } else if looks_like_a_path && path.is_file() {
            self.words.extend([OsStr::from_bytes(option).into(), digest::hex(fs::read(path)).into()]);
        } else {
            self.words.push(arg.into());
        }
    }
}

/// What `-march=native` stands for here.
fn processor() -> String {
    let facts = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first = facts.lines().take_while(|line| !line.is_empty());
    first
        .filter(|line| ["model", "flags", "Features", "CPU "].iter().any(|name| line.starts_with(name)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(root: &str, line: &str) -> Request {
        let args = line.replace("ROOT", root).split(' ').map(Into::into).collect();
        let cwd = PathBuf::from(format!("{root}/build"));
        let call =
            Call { compiler: "/cuda/bin/nvcc".into(), is_nvcc: true, args, output: cwd.join("k.o"), cwd };
        Request::new(&call, format!("{root}/src/k.cu").as_ref(), root.as_ref(), "src/k.cu", "nvcc".into())
    }

    #[test]
    fn paths_threads_and_dependency_files_are_no_part_of_the_key() {
        let line = "-IROOT/inc -isystem=ROOT/env -Xcompiler=-fPIC,-ffile-prefix-map=ROOT=. -c ROOT/src/k.cu -o ROOT/k.o";
        let plain = request("/a", line);
        for more in
            ["--threads 4", "--threads=2", "-t 2", "-t4", "-MD -MF ROOT/k.d -MT k.o", "-ccbin ROOT/g++"]
        {
            assert_eq!(request("/tmp/b", &format!("{line} {more}")).key, plain.key, "{more}");
        }
        let expected = ["/a/src", "/a/inc", "/a/env"].map(PathBuf::from);
        assert_eq!(plain.anchors[..3], expected);
        assert_eq!(plain.anchors[plain.searched..], ["/cuda/bin", "/a", "/a/build"].map(PathBuf::from));
    }

    #[test]
    fn every_other_flag_is() {
        let flags = [
            "-O2",
            "-O3",
            "-DA",
            "-DA=ROOT",
            "-Ia",
            "-isystem a",
            "-time x",
            "-opt-info=inline",
            "-Xcompiler -O2",
        ];
        let mut keys: Vec<_> = flags.iter().map(|flag| request("/a", flag).key).collect();
        keys.push(request("/b", "-DA=ROOT").key);
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), flags.len() + 1);
    }

    #[test]
    fn a_second_result_is_an_obstacle() {
        assert_eq!(request("/a", "-Xcompiler -O2,-gsplit-dwarf").obstacle.as_deref(), Some("-gsplit-dwarf"));
        assert_eq!(request("/a", "-g -lineinfo").obstacle, None);
    }
}
