//! Describing a compile so that the description is the same on every machine.
//!
//! Checkouts, build directories and pip's isolated environments have other paths on every machine. So each
//! directory that a command names becomes a numbered *base*, and the key leaves its path out. Headers are then
//! compared by their content, under each machine's own bases.
//!
//! A path in a `-D` value, a generated header or a unity source is content, and must be the same on every machine.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use jobserver_broker::model::digest;
use platform::text::OsStrExt;
use platform::{files, system};
use serde::{Deserialize, Serialize};

use super::reasons::HandoverObstacle;
use crate::compilers;
use crate::compilers::{CallOption, CompilerCall, Role};
use crate::context::search;

/// Variables that add directories to the search for headers.
const SEARCH_VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
/// Variables that give more flags to a compiler or its steps, or make the compiler run other steps.
const FLAG_VARIABLES: [&str; 11] = [
    "COMPILER_PATH", "GCC_EXEC_PREFIX", "GCC_COMPARE_DEBUG", "CCC_OVERRIDE_OPTIONS",
    "HIPCC_COMPILE_FLAGS_APPEND", "HCC_AMDGPU_TARGET", "CUDAFE_FLAGS", "NVVM_FLAGS", "PTXAS_FLAGS",
    "OCG_FLAGS", "SDKROOT",
];
/// The flags that are left out of the key. The host compiler counts by its version instead, and the others cannot
/// change the object.
const IRRELEVANT: [Role; 5] =
    [Role::Output, Role::OutputDir, Role::DebugDatabase, Role::HostCompiler, Role::LibraryDir];

/// Everything that determines an object, except the files that the compile reads. The fields are separate so that a
/// miss can name its cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CompileKey {
    /// The source's path within its project.
    pub source: String,
    /// The versions of the compiler and of its host compiler.
    pub compiler: String,
    /// A digest of the flags, which may contain secrets.
    pub flags: String,
    /// A digest of the source's content.
    pub text: String,
}

pub struct PortableCompile {
    pub key: CompileKey,
    /// The source's directory, the directories that are searched for headers, the compilers' directories, the
    /// project's top, and last the working directory.
    pub bases: Vec<PathBuf>,
    /// Whether the compile builds for whichever GPU the machine has, as with `-arch=native`.
    is_for_own_gpu: bool,
    /// A flag that is known to have a second output or a hidden input, such as `-gsplit-dwarf` or `-fprofile-use`.
    doubtful_flag: Option<String>,
}

impl PortableCompile {
    /// `name` is the source's path within `project`, and `compiler` the versions for the key.
    pub fn new(call: &CompilerCall, source: &Path, project: &Path, name: &str, compiler: String) -> Self {
        let mut builder = KeyBuilder { call, source, words: Vec::new(), bases: Vec::new() };
        builder.bases.extend(source.parent().map(Path::to_owned));
        call.options().filter(|option| !option.is_about_depfile()).for_each(|option| builder.read(&option));
        for name in SEARCH_VARIABLES {
            let list = env::var_os(name).filter(|list| !list.is_empty());
            list.iter().flat_map(env::split_paths).for_each(|folder| builder.add_base(name, &folder));
        }
        let KeyBuilder { mut words, mut bases, .. } = builder;
        for name in FLAG_VARIABLES {
            words.extend(env::var_os(name).into_iter().flat_map(|value| [name.into(), value]));
        }

        let texts = || words.iter().filter_map(|word| word.to_str());
        let doubtful_flag = texts().find(|word| call.toolchain.is_unportable(word)).map(Into::into);
        // Under `-march=native` and its like, the object depends on the machine's processor.
        if texts().any(|word| word.starts_with("-m") && word.contains("=native")) {
            words.push(system::processor().into());
        }
        // A compiler's steps and headers lie in its own directory, or in that directory's parent.
        for program in drivers(call) {
            bases.extend([1, 2].map(|up| program.ancestors().nth(up).unwrap_or(&program).to_owned()));
        }
        bases.extend([project, &call.cwd].map(Path::to_owned));
        let key = CompileKey {
            source: name.to_owned(),
            compiler,
            flags: digest::hex(words.iter().map(|word| word.as_bytes())),
            text: digest::hex(fs::read(source)),
        };
        let is_for_own_gpu = call.archs().iter().any(|arch| arch == "native");
        Self { key, bases, is_for_own_gpu, doubtful_flag }
    }

    /// Why the compile's flags keep its object from being handed over, if they do. A doubtful flag is no obstacle
    /// where the compile `is_watched`, since the watcher sees the files themselves.
    pub fn obstacle(&self, is_watched: bool) -> Option<HandoverObstacle> {
        if self.is_for_own_gpu {
            return Some(HandoverObstacle::NativeGpu);
        }
        self.doubtful_flag.clone().filter(|_| !is_watched).map(HandoverObstacle::DoubtfulFlag)
    }
}

/// The compiler, and its host compiler if it has one.
pub fn drivers(call: &CompilerCall) -> Vec<PathBuf> {
    let host = call.host_compiler().map(|host| {
        let in_path = || search::first_without_shims(host.to_str()?, &search::path());
        (!files::is_path(&host)).then(in_path).flatten().unwrap_or(host)
    });
    [call.compiler.clone()].into_iter().chain(host).collect()
}

/// Sorts a call's flags into the `words` of the key, and the directories that become `bases`.
struct KeyBuilder<'a> {
    call: &'a CompilerCall,
    source: &'a Path,
    words: Vec<OsString>,
    bases: Vec<PathBuf>,
}

impl KeyBuilder<'_> {
    fn read(&mut self, option: &CallOption<'_>) {
        let (toolchain, value) = (self.call.toolchain, |role| Some(option.read_as(role)?.1));
        let is_thread_count = toolchain.threads.as_ref().is_some_and(|flag| (flag.matches)(option.flag));
        if is_thread_count || IRRELEVANT.into_iter().any(|role| value(role).is_some()) {
            return;
        }
        if let Some((name, list)) = option.read_as(Role::IncludeDir) {
            let folders = list.as_bytes().split(|&byte| toolchain.has_comma_lists && byte == b',');
            folders.for_each(|folder| self.add_base(name, OsStr::from_bytes(folder).as_ref()));
        } else if let Some((name, header)) = option.read_as(Role::ForcedInclude) {
            self.add_forced_header(name, header.as_ref());
        } else if let Some((name, source)) = option.read_as(Role::Source) {
            self.words.push(name.into());
            self.add_argument(source);
        } else if let Some(definition) = value(Role::Define) {
            // A path in a definition is compiled into the program, so the definition counts as it stands.
            self.words.extend(["-D".into(), definition.into()]);
        } else if let Some(map) = value(Role::PrefixMap) {
            let to = map.as_bytes().rsplit(|&byte| byte == b'=').next().unwrap_or_default();
            self.words.extend([option.flag.into(), OsStr::from_bytes(to).into()]);
        } else if toolchain.host_compiler.is_some()
            && let Some(list) = value(Role::HostFlags)
        {
            let words = list.as_bytes().split(|byte| b", ".contains(byte));
            let words: Vec<_> = words.map(|word| OsStr::from_bytes(word).into()).collect();
            self.words.push("-Xcompiler".into());
            compilers::options(&words, toolchain.host()).for_each(|option| self.read(&option));
            self.words.push("-Xcompiler ends".into());
        } else {
            option.words.iter().for_each(|word| self.add_argument(word));
        }
    }

    fn add_base(&mut self, option: &str, folder: &Path) {
        self.words.push(option.into());
        self.bases.push(self.call.absolute(folder));
    }

    /// Adds a header that a flag such as `-include` names. The header's directory becomes a base.
    fn add_forced_header(&mut self, option: &str, header: &Path) {
        let path = self.call.absolute(header);
        match path.parent().zip(path.file_name()).filter(|_| path.is_file()) {
            Some((folder, name)) => {
                self.add_base(option, folder);
                self.words.push(name.into());
            }
            None => self.words.extend([option.into(), header.into()]),
        }
    }

    /// Adds any other argument. A file that it names, such as a plug-in or a specs file, counts by its content.
    fn add_argument(&mut self, arg: &OsStr) {
        let at = arg.as_bytes().strip_prefix(b"-").and(arg.as_bytes().iter().position(|&byte| byte == b'='));
        let (option, value) = arg.as_bytes().split_at(at.map_or(0, |at| at + 1));
        let path = self.call.absolute(OsStr::from_bytes(value));
        // A bare word such as `cu` or `size` is not a file, even if the working directory has a file of that name.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn portable(root: &str, line: &str) -> PortableCompile {
        let args = line.replace("ROOT", root).split(' ').map(Into::into).collect();
        let call =
            CompilerCall::from_expanded("/cuda/bin/nvcc".into(), args, format!("{root}/build").as_ref());
        PortableCompile::new(
            &call,
            format!("{root}/src/k.cu").as_ref(),
            root.as_ref(),
            "src/k.cu",
            "nvcc".into(),
        )
    }

    #[test]
    #[cfg(unix)]
    fn paths_threads_and_dependency_files_are_no_part_of_the_key() {
        let line = "-IROOT/inc -isystem=ROOT/env -Xcompiler=-fPIC,-ffile-prefix-map=ROOT=. -c ROOT/src/k.cu -o ROOT/k.o";
        let plain = portable("/a", line);
        for more in
            ["--threads 4", "--threads=2", "-t 2", "-t4", "-MD -MF ROOT/k.d -MT k.o", "-ccbin ROOT/g++"]
        {
            assert_eq!(portable("/tmp/b", &format!("{line} {more}")).key, plain.key, "{more}");
        }
        let expected = ["/a/src", "/a/inc", "/a/env"].map(PathBuf::from);
        assert_eq!(plain.bases[..3], expected);
        assert_eq!(plain.bases[3..5], ["/cuda/bin", "/cuda"].map(PathBuf::from));
        assert_eq!(plain.bases[7..], ["/a", "/a/build"].map(PathBuf::from));
    }

    #[test]
    fn every_other_flag_is() {
        let flags = [
            "-O2", "-O3", "-DA", "-DA=ROOT", "-Ia", "-isystem a", "-time x", "-opt-info=inline",
            "-Xcompiler -O2",
        ];
        let mut keys: Vec<_> = flags.iter().map(|flag| portable("/a", flag).key).collect();
        keys.push(portable("/b", "-DA=ROOT").key);
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), flags.len() + 1);
    }

    #[test]
    fn a_flag_is_an_obstacle_only_where_files_cannot_tell() {
        let split = portable("/a", "-Xcompiler -O2,-gsplit-dwarf");
        assert!(split.obstacle(false).unwrap().to_string().contains("-gsplit-dwarf"));
        assert_eq!(split.obstacle(true), None);
        assert_eq!(portable("/a", "-g -lineinfo").obstacle(false), None);
        assert!(portable("/a", "-arch native").obstacle(true).is_some());
    }
}
