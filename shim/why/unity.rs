//! Measuring the members of a unity file, which is a source that only includes other sources.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use platform::files::FileId;

use super::experiments::Experiments;
use super::findings::CompileFindings;
use super::measurement::CompilePeak;
use super::source::{Outline, SourcePart};
use super::wording::shown;
use crate::console::some;

struct UnityMember {
    /// The part of the unity file that includes the member.
    part: usize,
    path: PathBuf,
}

/// Compiles each member alone. Returns the member whose parts are to be ranked, with its peak: the `wanted` one, or
/// else the heaviest. `None` if the file is no unity file, or the heaviest is not known.
pub fn measure_members(
    experiments: &mut Experiments<'_>,
    unity: &Outline,
    wanted: Option<&Path>,
    findings: &mut CompileFindings,
) -> Option<(Outline, CompilePeak)> {
    let is_wanted =
        |member: &UnityMember| wanted.is_some_and(|wanted| FileId::at(wanted) == FileId::at(&member.path));
    let mut members = members_of(unity, &experiments.call.cwd);
    members.sort_by_key(|member| !is_wanted(member));
    let is_a_header = |part: usize| members.iter().all(|member| member.part != part);

    let (mut measured, mut dependent) = (Vec::new(), Vec::new());
    for member in &members {
        let text = unity.excerpt(member.part + 1, "", |part| part == member.part || is_a_header(part));
        match experiments.with_text(&format!("compiling {} alone", shown(&member.path)), unity, &text) {
            Some(peak) => measured.push((member, peak)),
            None if experiments.has_run_out_of_time => break,
            None => dependent.push(member),
        }
    }
    measured.sort_by_key(|&(_, peak)| Reverse(peak));
    findings.members = measured.iter().map(|&(member, peak)| (shown(&member.path), peak)).collect();
    findings.has_all_members = measured.len() == members.len();
    if !dependent.is_empty() {
        let names = some(dependent.iter().map(|member| shown(&member.path)));
        findings.notes.push(format!("These members do not compile alone: {names}."));
    }

    let (outline, peak) = match dependent.iter().find(|member| is_wanted(member)) {
        Some(UnityMember { part, path }) => {
            let activity = format!("compiling {} after the members before it", shown(path));
            let peak = experiments.with_text(&activity, unity, &unity.excerpt(part + 1, "", |_| true))?;
            (unity.within(*part, path, |_| true)?, peak)
        }
        None => {
            let heaviest = measured.first().filter(|_| dependent.is_empty());
            let &(member, peak) = measured.iter().find(|(member, _)| is_wanted(member)).or(heaviest)?;
            (unity.within(member.part, &member.path, is_a_header)?, peak)
        }
    };
    (!outline.parts.is_empty()).then_some((outline, peak))
}

/// Empty if the file is no unity file. The compiler runs in `cwd`.
fn members_of(unity: &Outline, cwd: &Path) -> Vec<UnityMember> {
    if !unity.parts.iter().all(SourcePart::is_include) {
        return Vec::new();
    }
    let member = |(part, include): (usize, &SourcePart)| {
        let name = include.included_source()?;
        let path = unity.beside(name).or_else(|| Some(cwd.join(name)).filter(|path| path.is_file()))?;
        Some(UnityMember { part, path })
    };
    unity.parts.iter().enumerate().filter_map(member).collect()
}
