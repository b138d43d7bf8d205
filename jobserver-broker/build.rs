//! Fingerprints the library's source. Two releases may share a version number and still differ in what
//! their brokers do, so the socket is named after the fingerprint.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // A published crate has no `platform` folder, and depends on one exact version of it instead.
    for dir in ["src", "platform/src"].map(Path::new).into_iter().filter(|dir| dir.exists()) {
        println!("cargo::rerun-if-changed={}", dir.display());
        hash_tree(dir, &mut hasher)?;
    }
    println!("cargo::rustc-env=SOURCE_FINGERPRINT={:08x}", hasher.finish() >> 32);
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|content| content.hash(hasher));
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(entry, hasher))
}
