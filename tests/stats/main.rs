//! What a state directory keeps over many builds: `ramjob stats`, the removal of old logs, and `ramjob clean`.

mod clean;
mod estimate;
mod totals;

use harness::Project;
use serde_json::Value;

fn stats(project: &Project) -> Value {
    serde_json::from_str(&project.sh("ramjob stats --json").ok().stdout).unwrap()
}
