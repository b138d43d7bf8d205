//! Setting JAX's and TensorFlow's switches again, below a runner such as lit or tox that has cleared the environment.
//!
//! They are set only where they can matter. JAX reads Python's own copy of the environment, so a Python gets them
//! as it starts. TensorFlow's library reads its switch after it has opened the GPU, so any program gets them then.

use core::ffi::CStr;

use crate::c_library::Words;
use crate::program::Executable;
use crate::settings;
use crate::text;

/// Each missing switch as `NAME=VALUE`, with a zero byte after it.
pub struct MissingSwitches([u8; 256]);

impl MissingSwitches {
    /// The switches of the frameworks of which the environment `variables` has no variable.
    pub fn of(variables: Words<'_>) -> Self {
        let is_set = |word: &[u8]| {
            let name = word.split(|&byte| byte == b'=').next();
            { variables }.any(|entry| entry.to_bytes().split(|&byte| byte == b'=').next() == name)
        };
        let all = settings::current().map(|settings| settings.gpu_switches).unwrap_or_default();
        let frameworks = all.split(|&byte| byte == b' ').map(|words| words.split(|&byte| byte == b','));
        let missing =
            frameworks.filter(|words| !words.clone().any(is_set)).filter_map(|mut words| words.next());
        let mut room = [0; _];
        let fits =
            text::join(&mut room, missing.flat_map(|entry| entry.iter().copied().chain([0]))).is_some();
        Self(if fits { room } else { [0; _] })
    }

    /// The switches to start the program at `path` with.
    pub fn for_program(path: &CStr, variables: Words<'_>) -> Self {
        let missing = Self::of(variables);
        let is_python = || Executable::at(path).is_some_and(|program| program.is_python);
        if missing.entries().next().is_some() && is_python() { missing } else { Self([0; _]) }
    }

    pub fn entries(&self) -> impl Iterator<Item = &CStr> + Clone {
        let entries = self.0.split_inclusive(|&byte| byte == 0);
        entries.map_while(|entry| CStr::from_bytes_with_nul(entry).ok().filter(|entry| !entry.is_empty()))
    }
}
