//! Getting in front of ctest's tests, for `ramjob run --gpu`, without changing the build tree.
//!
//! ctest is pointed at a *mirror*: a directory with a link to each entry of the real tree, except for the top
//! test file. In its place is cmake/RamjobGpuTests.cmake, which reads the real test files.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use platform::files;
use platform::process::ProcessId;

use crate::context::Session;
use crate::context::variables::TEST_TREE;

const TEST_FILE: &str = "CTestTestfile.cmake";
/// The folder for ctest's logs and its list of failed tests, which must end up in the real tree.
const RESULTS: &str = "Testing";

/// Gives `command` the `args`, with the mirror in place of the tree. If the tree has no tests, the `args`
/// stay as they are.
pub fn point_at(command: &mut Command, session: &Session, args: &[OsString]) -> io::Result<()> {
    let mut args = args.to_vec();
    let named = args.iter().rposition(|arg| arg == "--test-dir").filter(|at| at + 1 < args.len());
    let tree = path::absolute(named.map_or(Path::new("."), |at| args[at + 1].as_ref()))?;
    if tree.join(TEST_FILE).is_file() {
        // ctest takes this path as relative to the tree, and the file must not end up in the mirror.
        if let Some(file) = args.iter_mut().skip_while(|arg| *arg != "--output-junit").nth(1) {
            *file = tree.join(&*file).into();
        }
        args.extend(["--test-dir".into(), make(session, &tree)?.into()]);
        command.env(TEST_TREE, tree);
    }
    command.args(args);
    Ok(())
}

fn make(session: &Session, tree: &Path) -> io::Result<PathBuf> {
    let mirror = session.scratch.make()?.join(format!("ctest-{}", ProcessId::current()));
    let _ = fs::remove_dir_all(&mirror);
    fs::create_dir(&mirror)?;
    // The folder may exist already. If the tree is read-only, ctest writes no logs without ramjob either.
    let _ = fs::create_dir(tree.join(RESULTS));
    for entry in fs::read_dir(tree)?.flatten().filter(|entry| entry.file_name() != TEST_FILE) {
        files::symlink(entry.path(), mirror.join(entry.file_name()))?;
    }
    fs::write(mirror.join(TEST_FILE), include_str!("../../../cmake/RamjobGpuTests.cmake"))?;
    Ok(mirror)
}
