//! Getting in front of ctest's tests, for `ramjob run --gpu`. ctest is pointed at a directory of links to all that
//! is in the real tree, except for a test file of ramjob's, which reads the real one.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use platform::files;
use platform::process::ProcessId;

use crate::context::Session;

const TEST_FILE: &str = "CTestTestfile.cmake";
const TREE_VARIABLE: &str = "_RAMJOB_TEST_TREE";
/// ctest's logs, and its notes of what failed.
const RESULTS: &str = "Testing";

/// Gives `command` the `args`, with the mirror in place of the tree. It does nothing if the tree has no tests.
pub fn point_at(command: &mut Command, session: &Session, args: &[OsString]) -> io::Result<()> {
    let mut args = args.to_vec();
    let named = args.iter().rposition(|arg| arg == "--test-dir").filter(|at| at + 1 < args.len());
    let tree = path::absolute(named.map_or(Path::new("."), |at| args[at + 1].as_ref()))?;
    if tree.join(TEST_FILE).is_file() {
        // This path counts from the tree.
        if let Some(file) = args.iter_mut().skip_while(|arg| *arg != "--output-junit").nth(1) {
            *file = tree.join(&*file).into();
        }
        args.extend(["--test-dir".into(), make(session, &tree)?.into()]);
        command.env(TREE_VARIABLE, tree);
    }
    command.args(args);
    Ok(())
}

fn make(session: &Session, tree: &Path) -> io::Result<PathBuf> {
    let mirror = session.scratch.make()?.join(format!("ctest-{}", ProcessId::current()));
    let _ = fs::remove_dir_all(&mirror);
    fs::create_dir(&mirror)?;
    // A tree that cannot be written gets no logs without ramjob either.
    let _ = fs::create_dir(tree.join(RESULTS));
    for entry in fs::read_dir(tree)?.flatten().filter(|entry| entry.file_name() != TEST_FILE) {
        files::symlink(entry.path(), mirror.join(entry.file_name()))?;
    }
    fs::write(mirror.join(TEST_FILE), include_str!("../../../cmake/RamjobGpuTests.cmake"))?;
    Ok(mirror)
}
