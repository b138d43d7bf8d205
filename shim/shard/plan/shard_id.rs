//! Which shard this machine is. That is typed as `M/N`, or read from the variables of the *engine* that started the
//! job: a CI service or a cluster's scheduler.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use crate::report::model::MOST_SHARDS;

/// Shard `index` of `count`. Shards count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardId {
    pub index: u32,
    pub count: u32,
}

/// For each engine: the variable with a job's index, the index of the first job, and the variable with the count of
/// jobs. The engines are Slurm, Kubernetes, GitLab, Buildkite and CircleCI, and the first whose index is set wins.
/// GitHub Actions has no such variable, and uses `ramjob shard matrix` instead.
const ENGINES: [(&str, u32, Option<&str>); 5] = [
    ("SLURM_ARRAY_TASK_ID", 0, Some("SLURM_ARRAY_TASK_COUNT")),
    ("JOB_COMPLETION_INDEX", 0, None),
    ("CI_NODE_INDEX", 1, Some("CI_NODE_TOTAL")),
    ("BUILDKITE_PARALLEL_JOB", 0, Some("BUILDKITE_PARALLEL_JOB_COUNT")),
    ("CIRCLE_NODE_INDEX", 0, Some("CIRCLE_NODE_TOTAL")),
];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl ShardId {
    /// The only shard of a build that is not split.
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// Reads `M/N`, `M`, `auto` or `auto/N`. The count may come from the text, the engine or the `sharding`
    /// setting, and all that give one must agree.
    pub fn resolve(text: &str, sharding: Option<u32>, env: Environment<'_>) -> Result<Self> {
        let read = || {
            let number = |text: &str| {
                text.trim().parse::<u32>().ok().context("write M/N in whole numbers, such as 3/20, or auto")
            };
            let (index, count) = match text.split_once('/') {
                Some((index, count)) => (index, Some(number(count)?)),
                None => (text, None),
            };
            let (index, engine_count) =
                if index.trim() == "auto" { from_engine(env)? } else { (number(index)?, None) };
            let mut counts = [("it", count), ("the engine", engine_count), ("sharding", sharding)]
                .into_iter()
                .filter_map(|(who, count)| Some((who, count?)));
            let (first, count) = counts.next().context("the count is unknown; add /N, or set sharding")?;
            if let Some((second, other)) = counts.find(|&(_, other)| other != count) {
                bail!("{first} says {count} shards, but {second} says {other}");
            }
            Self::new(index, count)
        };
        read().with_context(|| format!("--shard {}", text.escape_debug()))
    }

    pub fn new(index: u32, count: u32) -> Result<Self> {
        check_count(count)?;
        ensure!((1..=count).contains(&index), "shards count from 1, so M is from 1 to {count}");
        Ok(Self { index, count })
    }
}

pub fn check_count(count: u32) -> Result<u32> {
    ensure!((1..=MOST_SHARDS).contains(&count), "the count of shards must be from 1 to {MOST_SHARDS}");
    Ok(count)
}

/// This job's index, counted from 1, and the count of jobs if the engine gives it.
fn from_engine(env: Environment<'_>) -> Result<(u32, Option<u32>)> {
    let number = |name: &str| {
        let value = env(name).filter(|value| !value.trim().is_empty());
        let parse =
            |value: String| value.trim().parse::<u32>().ok().with_context(|| format!("{name} is {value:?}"));
        value.map(parse).transpose()
    };
    for (name, base, count_name) in ENGINES {
        let Some(id) = number(name)? else { continue };
        let mut count = count_name.map(number).transpose()?.flatten();
        let (mut base, mut step) = (base, 1);
        // A Slurm array may start at any index, and go up in any step.
        if name.starts_with("SLURM") {
            base = number("SLURM_ARRAY_TASK_MIN")?.context("SLURM_ARRAY_TASK_MIN is not set")?;
            step = number("SLURM_ARRAY_TASK_STEP")?.unwrap_or(1).max(1);
            let last = number("SLURM_ARRAY_TASK_MAX")?;
            let span = last.map(|last| (last.saturating_sub(base) / step).saturating_add(1));
            count = count.or(span);
            ensure!(span.is_none() || span == count, "the Slurm array has gaps; give each task its M/N");
        }
        let offset = id.checked_sub(base).with_context(|| format!("{name} is {id}, but starts at {base}"))?;
        return Ok(((offset / step).saturating_add(1), count));
    }
    bail!("none of {} is set; write M/N instead", ENGINES.map(|(name, ..)| name).join(", "))
}

impl fmt::Display for ShardId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str, sharding: Option<u32>, variables: &str) -> String {
        let env = |name: &str| {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.rev().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        ShardId::resolve(text, sharding, &env)
            .map_or_else(|error| format!("{error:#}"), |shard| shard.to_string())
    }

    fn slurm(id: u32, min: u32, max: u32, step: u32, count: u32) -> String {
        [("ID", id), ("MIN", min), ("MAX", max), ("STEP", step), ("COUNT", count)]
            .map(|(name, value)| format!("SLURM_ARRAY_TASK_{name}={value}"))
            .join(" ")
    }

    #[test]
    fn each_engine_is_read_from_its_own_base() {
        for variables in [
            &slurm(2, 0, 3, 1, 4),
            &slurm(3, 1, 4, 1, 4),
            &slurm(30, 10, 40, 10, 4),
            "CI_NODE_INDEX=3 CI_NODE_TOTAL=4",
            "BUILDKITE_PARALLEL_JOB=2 BUILDKITE_PARALLEL_JOB_COUNT=4",
            "CI_NODE_INDEX= CIRCLE_NODE_INDEX=2 CIRCLE_NODE_TOTAL=4",
        ] {
            assert_eq!(resolve("auto", None, variables), "3/4", "{variables}");
        }
        assert_eq!(resolve("auto", Some(4), "JOB_COMPLETION_INDEX=2"), "3/4");
        assert_eq!(resolve("auto/4", None, "JOB_COMPLETION_INDEX=2"), "3/4");
        assert_eq!(resolve(" 3 ", Some(4), ""), "3/4");
    }

    #[test]
    fn an_impossible_shard_is_explained() {
        for (text, sharding, variables, expected) in [
            ("0/4", None, "", "count from 1"),
            ("5/4", None, "", "from 1 to 4"),
            ("1/0", None, "", "from 1 to 1000"),
            ("a/b", None, "", "whole numbers"),
            ("1/2/3", None, "", "whole numbers"),
            ("1/4", Some(8), "", "it says 4 shards, but sharding says 8"),
            ("auto", None, "", "none of SLURM_ARRAY_TASK_ID"),
            ("auto", None, "JOB_COMPLETION_INDEX=2", "set sharding"),
            ("auto", Some(8), "CI_NODE_INDEX=3 CI_NODE_TOTAL=4", "the engine says 4"),
            ("auto", None, "CI_NODE_INDEX=0 CI_NODE_TOTAL=4", "starts at 1"),
            ("auto", None, "CI_NODE_INDEX=x", "CI_NODE_INDEX is \"x\""),
            ("auto", None, &slurm(2, 1, 7, 1, 3), "has gaps"),
        ] {
            let error = resolve(text, sharding, variables);
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
