//! The project's own source files.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Source {
    /// From the top of its crate's source.
    pub path: PathBuf,
    /// Without comments or unit tests.
    pub code: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files of one crate, but for its build script.
pub fn sources(root: &str) -> Vec<Source> {
    let (root, mut sources) = (repository().join(root), Vec::new());
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs")
            && path != root.join("build.rs")
            && !path.ends_with("tests.rs")
        {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code =
                lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            sources.push(Source { path: path.strip_prefix(&root).unwrap().to_owned(), code });
        }
    }
    assert!(sources.len() > 10, "{root:?} has lost its files");
    sources
}
