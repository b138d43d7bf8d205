//! `--assemble`: the real build, with each sharded object taken from the shard that made it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::RawPath;
use jobserver_broker::store::Profile;
use serde::{Deserialize, Serialize};

use crate::console::{say, some};
use crate::context::{SharedList, SharedMap};
use crate::shard::plan::{Filter, Globs};
use crate::shard::store::{
    Ccache, CompileKey, Delivery, ObjectStore, ShardCompile, ShardedUnit, TemporaryTrees, delivery,
};

#[derive(Serialize, Deserialize)]
pub struct Assembly {
    pub began: SystemTime,
    pub filter: Filter,
    pub globs: Globs,
    ccache: Ccache,
    /// Each shard's objects, in order.
    stores: Vec<RawPath>,
    /// The files that count for `min_reuse`.
    sharded: usize,
    temporary: TemporaryTrees,
    /// In percent.
    min_reuse: f64,
}

#[derive(Serialize, Deserialize)]
struct MissedFile {
    source: String,
    why: String,
}

const ASSEMBLY: SharedMap<Assembly> = SharedMap::new("assembly");
/// By source: what the shards hold of it.
const CANDIDATES: SharedMap<Vec<ShardedUnit>> = SharedMap::new("candidates");
/// By source: the files of shards that another release has made.
const WITHOUT_PROOF: SharedMap<()> = SharedMap::new("without-proof");
/// How each sharded file has fared.
const REUSED: SharedList<String> = SharedList::new("reused");
const UNPROVEN: SharedList<String> = SharedList::new("unproven");
const MISSES: SharedList<MissedFile> = SharedList::new("misses");

/// Reads `90`, `90%` or `0.9` as a percentage.
pub fn percentage(text: &str) -> Result<f64> {
    let text = text.trim();
    let number = text.trim_end_matches('%').trim_end().parse::<f64>().ok();
    let is_fraction = |number: f64| number <= 1.0 && text.contains('.') && !text.ends_with('%');
    let percent = number.map(|number| if is_fraction(number) { number * 100.0 } else { number });
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .with_context(|| format!("min_reuse: {text:?} is not from 0% to 100%"))
}

impl Assembly {
    /// Checks all that can be checked before the build starts.
    pub fn begin(shared: &Path, deliveries: &[Delivery], ccache: Ccache, min_reuse: f64) -> Result<Self> {
        let began = super::create(shared)?;
        let header = deliveries.first().context("there is no shard")?.header();
        match (header.remote, &ccache.remote) {
            (true, None) => {
                bail!("the shards handed their objects to remote storage; set shard_storage as they did")
            }
            (false, Some(_)) => bail!("the shards left their objects in their folders; unset shard_storage"),
            _ => {}
        }
        let has_proof = |unit: &ShardedUnit| {
            deliveries
                .iter()
                .any(|delivery| delivery.header().shard.index == unit.owner && delivery.has_proof())
        };
        let (expected, unproven): (Vec<_>, Vec<_>) =
            delivery::expected(deliveries).into_iter().partition(has_proof);
        unproven.iter().try_for_each(|unit| WITHOUT_PROOF.put(shared, &unit.key.source, &()))?;
        let stores =
            deliveries.iter().map(|delivery| RawPath(delivery.folder.join(delivery::OBJECTS))).collect();
        let (filter, globs) = (header.filter, header.globs.clone());
        let (sharded, temporary) = (expected.len(), TemporaryTrees::from_now_on()?);
        let assembly = Self { began, filter, globs, ccache, stores, sharded, temporary, min_reuse };
        assembly.check_receipts(shared, deliveries)?;

        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for unit in deliveries
            .iter()
            .flat_map(|delivery| &delivery.manifest.units)
            .filter(|unit| unit.parcel.is_some() && has_proof(unit))
        {
            by_source.entry(&unit.key.source).or_default().push(unit);
        }
        let mut foreseen = Vec::new();
        for unit in expected.iter().filter(|unit| unit.parcel.is_none()) {
            let candidates = by_source.entry(&unit.key.source).or_default();
            candidates.push(unit);
            foreseen.push(MissedFile {
                source: unit.key.source.clone(),
                why: assembly.why_none_matches(&unit.key, candidates),
            });
        }
        assembly.judge(&foreseen)?;
        for idle in deliveries.iter().filter(|delivery| {
            delivery.manifest.units.iter().all(|unit| unit.owner != delivery.header().shard.index)
        }) {
            say(format_args!(
                "shard {} is empty, since the plan gave it no file; fewer shards would do",
                idle.header().shard
            ));
        }
        by_source.iter().try_for_each(|(source, candidates)| {
            CANDIDATES.put(shared, source, &candidates.iter().copied().cloned().collect())
        })?;
        ASSEMBLY.put(shared, "", &assembly)?;
        Ok(assembly)
    }

    pub fn load(shared: &Path) -> Option<Self> {
        ASSEMBLY.get(shared, "")
    }

    /// Whether the compile's object is now in place. It is an error once too many are not.
    pub fn reuse(&self, compile: &ShardCompile<'_>) -> Result<bool> {
        let stop =
            || bail!("too few objects from the shards can be reused; the reasons follow the build's output");
        if self.judge(&MISSES.read(compile.shared)).is_err() {
            return stop();
        }
        let portable = compile.portable();
        let candidates: Vec<ShardedUnit> =
            CANDIDATES.get(compile.shared, &compile.unit.source).unwrap_or_default();
        let mut why = None;
        for candidate in candidates.iter().filter(|candidate| candidate.key == portable.key) {
            let Some((parcel, store)) =
                candidate.parcel.as_ref().zip(self.store(compile.shared, candidate.owner))
            else {
                continue;
            };
            match compile.take_over(&portable, parcel, &store, &self.temporary)? {
                Ok(()) => return REUSED.add(compile.shared, &compile.unit.source).map(|()| true),
                Err(cause) => why = Some(cause),
            }
        }
        if why.is_none() && WITHOUT_PROOF.has(compile.shared, &compile.unit.source) {
            return UNPROVEN.add(compile.shared, &compile.unit.source).map(|()| false);
        }
        let why = why
            .unwrap_or_else(|| self.why_none_matches(&portable.key, &candidates.iter().collect::<Vec<_>>()));
        log::debug!("{}: is compiled here, because {why}", compile.unit.source);
        MISSES.add(compile.shared, &MissedFile { source: compile.unit.source.clone(), why })?;
        if self.judge(&MISSES.read(compile.shared)).is_err() { stop() } else { Ok(false) }
    }

    /// `bypassing` names the compiles that were seen to bypass the shims.
    pub fn finish(&self, shared: &Path, bypassing: &[String], is_built: bool) -> Result<()> {
        let mut misses: Vec<MissedFile> = MISSES.read(shared);
        let was_sharded = |source: &&String| CANDIDATES.has(shared, source);
        let why = "it bypassed the shims";
        misses.extend(
            bypassing
                .iter()
                .filter(was_sharded)
                .map(|source| MissedFile { source: source.clone(), why: why.into() }),
        );
        self.judge(&misses)?;
        if !is_built {
            return Ok(());
        }
        let reused = REUSED.read(shared).len();
        let unproven = UNPROVEN.read(shared);
        if !unproven.is_empty() {
            say(format_args!(
                "compiled here, and not counted against min_reuse: {}: another release of ramjob made the shard, \
                 and did not record all that the compiler read and wrote",
                some(&unproven)
            ));
        }
        if reused + misses.len() == 0 && !unproven.is_empty() {
            return Ok(());
        } else if reused + misses.len() == 0 {
            say(format_args!(
                "the build asked for none of the {} sharded files: it was up to date, or its compiles bypass the shims",
                self.sharded
            ));
            return Ok(());
        }
        let asked = reused + misses.len();
        say(format_args!(
            "reused {reused} of {asked} sharded files ({}%) from {} shards",
            reused * 100 / asked,
            self.stores.len()
        ));
        if !misses.is_empty() {
            say(format_args!("compiled here: {}", reasons(&misses)));
        }
        Ok(())
    }

    fn judge(&self, misses: &[MissedFile]) -> Result<()> {
        let (missed, sharded) = (misses.len(), self.sharded.max(misses.len()));
        ensure!(
            (sharded - missed) as f64 * 100.0 + 1e-6 >= self.min_reuse * sharded as f64,
            "{missed} of {sharded} sharded files cannot be reused, so reuse is below min_reuse ({}%): {}",
            self.min_reuse,
            reasons(misses)
        );
        Ok(())
    }

    /// Each shard files a receipt first, so one look-up shows whether its store can be read from here.
    fn check_receipts(&self, shared: &Path, deliveries: &[Delivery]) -> Result<()> {
        let mut faults = Vec::new();
        for header in deliveries.iter().filter(|delivery| delivery.has_proof()).map(Delivery::header) {
            let Some(store) = self.store(shared, header.shard.index) else { continue };
            if store.get(&header.run)?.is_none() {
                faults.push(if header.ccache == self.ccache.version {
                    format!("shard {} is empty: its storage cannot be reached, or has lost its objects", header.shard)
                } else {
                    let (theirs, ours) = (&header.ccache, &self.ccache.version);
                    format!("shard {} used ccache {theirs}, whose objects ccache {ours} does not find; use one version", header.shard)
                });
            }
        }
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(())
    }

    fn store<'a>(&'a self, shared: &'a Path, shard: u32) -> Option<ObjectStore<'a>> {
        let folder = self.stores.get((shard as usize).checked_sub(1)?)?.0.clone();
        Some(ObjectStore { ccache: &self.ccache, folder, scratch: shared })
    }

    fn why_none_matches(&self, key: &CompileKey, candidates: &[&ShardedUnit]) -> String {
        let same = candidates.iter().find(|unit| unit.key == *key);
        if let Some(obstacle) = same.and_then(|unit| unit.obstacle.as_ref()) {
            return format!("{obstacle}; list it in shard_exclude");
        }
        let stored = candidates.iter().filter(|unit| unit.parcel.is_some());
        let nearest = stored.max_by_key(|unit| unit.key.flags == key.flags).or(same).or(candidates.first());
        let Some(ShardedUnit { key: theirs, owner, .. }) = nearest else { return "no shard met it".into() };
        let shard = format!("shard {owner}/{}", self.stores.len());
        if theirs.compiler != key.compiler {
            format!("{shard} had another compiler ({}, not {})", theirs.compiler, key.compiler)
        } else if theirs.text != key.text {
            format!("{shard} had another version of the source")
        } else if theirs.flags != key.flags {
            format!("{shard} had other flags, or another path in a -D value")
        } else {
            format!("{shard} never got to it")
        }
    }
}

/// Joins the shards' measurements, for the next run's plan.
pub fn merge_profiles(deliveries: &[Delivery], into: &Path) -> Result<()> {
    let mut merged = Profile::default();
    for delivery in deliveries {
        merged.merge(Profile::read(delivery.folder.join(delivery::PROFILE))?);
    }
    Ok(merged.write(into)?)
}

fn reasons(misses: &[MissedFile]) -> String {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    misses.iter().for_each(|miss| by_cause.entry(&miss.why).or_default().push(&miss.source));
    let causes: Vec<_> =
        by_cause.into_iter().map(|(why, sources)| format!("{}: {why}", some(sources))).collect();
    causes[..causes.len().min(8)].join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_read_however_it_is_spelt() {
        for (text, percent) in
            [("90", 90.0), (" 90 %", 90.0), ("0.5", 50.0), ("1.0", 100.0), ("0.5%", 0.5), ("0", 0.0)]
        {
            assert_eq!(percentage(text).unwrap(), percent, "{text}");
        }
        assert!(["101", "-1", "most", "nan", ""].iter().all(|text| percentage(text).is_err()));
    }
}
