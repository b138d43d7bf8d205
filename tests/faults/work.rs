//! The kinds of work that a build under a fault may be made of.

use harness::Project;

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Shimmed,
    /// Compilers that are called by their paths, with the exec hook turned off.
    Adopted,
    /// Scripts whose heavy processes are found by their size.
    Generated,
    Exec,
}

pub const UNSHIMMED: [WorkKind; 3] = [WorkKind::Adopted, WorkKind::Generated, WorkKind::Exec];

pub const FAULTS_OF_ANY_WORK: [Fault; 8] = [
    Fault::KillBroker,
    Fault::KillCompiler,
    Fault::KillBuildTool,
    Fault::KillRun,
    Fault::CtrlC,
    Fault::CtrlZ,
    Fault::KillGroup,
    Fault::SharedLock,
];

impl WorkKind {
    /// What goes in front of `-c SOURCE -o OBJECT`.
    pub fn command(self, project: &Project) -> String {
        // Without ramjob too, make takes an output for good that a killed script has half written.
        let whole_or_nothing = r#"[ "$1" != --version ] || exec echo 1.0
            for word; do source=$before before=$object object=$word; done
            $CHECKOUT/tests/data/scripted-compiler $source -o $object.$$ && mv $object.$$ $object"#;
        project.script("tools/g++", whole_or_nothing).script("generate", whole_or_nothing);
        match self {
            Self::Shimmed => "g++".into(),
            Self::Adopted => project.path("tools/g++").display().to_string(),
            Self::Generated => "./generate".into(),
            Self::Exec => "ramjob exec --retry -- ./generate".into(),
        }
    }
}
