//! Finding the top of the project that a source belongs to. A source's name in history is its path from there.

use std::path::Path;

use platform::conventions::IGNORES_CASE;

use super::CMAKE_CACHE;

/// Files that exist only at the top of a project. CMake's cache marks a build tree, for generated sources.
const TOP_MARKS: &[&str] = &["pyproject.toml", "setup.py", "PKG-INFO", CMAKE_CACHE];
/// Files that a project has at its top, and may have in every directory below.
const LEVEL_MARKS: &[&str] = &["CMakeLists.txt", "meson.build", "build.ninja"];
/// A directory that is further above the working directory, such as `/home`, is unlikely to be the project.
const MOST_LEVELS_ABOVE_CWD: usize = 2;

/// The top of the project of `source`, an absolute path that is being compiled in `cwd`. It is the first of:
///
/// 1. the nearest directory with one of [`TOP_MARKS`];
/// 2. the outermost directory with one of [`LEVEL_MARKS`];
/// 3. the top of the git checkout;
/// 4. the nearest directory that contains both the source and `cwd`, if it is close to `cwd`;
/// 5. the source's own directory.
pub fn root_of<'a>(source: &'a Path, cwd: &Path) -> Option<&'a Path> {
    let has = |dir: &Path, marks: &[&str]| marks.iter().any(|mark| dir.join(mark).exists());
    let dirs = || source.ancestors().skip(1);
    // A mark above the checkout belongs to some other project.
    let checkout = dirs().position(|dir| dir.join(".git").exists());
    let in_checkout = || dirs().take(checkout.map_or(usize::MAX, |depth| depth + 1));
    let shared_with_cwd = || {
        let height = |dir| cwd.ancestors().position(|above| is_same_path(above, dir));
        let (dir, height) = dirs().find_map(|dir| Some((dir, height(dir)?)))?;
        (height <= MOST_LEVELS_ABOVE_CWD).then_some(dir)
    };
    in_checkout()
        .find(|dir| has(dir, TOP_MARKS))
        .or_else(|| in_checkout().filter(|dir| has(dir, LEVEL_MARKS)).last())
        .or_else(|| dirs().nth(checkout?))
        .or_else(shared_with_cwd)
        .or(source.parent())
}

fn is_same_path(one: &Path, other: &Path) -> bool {
    let lowercase =
        |path: &Path| path.iter().map(|part| part.to_string_lossy().to_lowercase()).collect::<Vec<_>>();
    one == other || (IGNORES_CASE && lowercase(one) == lowercase(other))
}
