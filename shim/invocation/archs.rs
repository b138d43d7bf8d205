//! The GPU architectures that a command line names.

use std::ffi::OsString;

use super::options;
use crate::tool::Family;

pub fn read(args: &[OsString], family: Family) -> Vec<String> {
    // With `-code`, `-arch` names only the intermediate form.
    let has_code = options(args, family).any(|option| ["-code", "--gpu-code"].contains(&option.flag));
    let mut archs = Vec::new();
    for option in options(args, family) {
        let Some(value) = option.value.and_then(|value| value.to_str()) else { continue };
        let list = match option.flag {
            "-gencode" | "--generate-code" => value.split_once("code=").map_or(value, |(_, code)| code),
            "-arch" | "--gpu-architecture" if family == Family::Nvcc && !has_code => value,
            "-code" | "--gpu-code" | "--offload-arch" | "--cuda-gpu-arch" | "--amdgpu-target" => value,
            _ => continue,
        };
        for word in
            list.split([',', '[', ']', '"', '\\', ' ']).filter(|word| !word.is_empty() && !word.contains('='))
        {
            let name = word.split(':').next().unwrap_or(word);
            let number = name.strip_prefix("compute_").or_else(|| name.strip_prefix("lto_"));
            let arch = number.map_or_else(|| name.to_owned(), |number| format!("sm_{number}"));
            if !archs.contains(&arch) {
                archs.push(arch);
            }
        }
    }
    archs
}
