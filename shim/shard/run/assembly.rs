//! `--assemble`: the real build, in which each sharded object is taken from the shard that compiled it.
//!
//! A file whose object cannot be reused is compiled here, and is a *miss*. Misses make a build silently slow, so
//! the assembly fails once there are more than `min_reuse` allows. Whoever can write to the shard directory or to
//! the remote storage decides what goes into the binary.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::RawPath;
use jobserver_broker::store::Profile;
use serde::{Deserialize, Serialize};

use crate::console::{say, some};
use crate::shard::plan::{Filter, Globs};
use crate::shard::shared::{MissedFile, ShardFact, ShardNote, SharedDir};
use crate::shard::store::{
    Ccache, CompileKey, Delivery, ObjectStore, ShardCompile, ShardedUnit, TemporaryTrees, delivery, handover,
};

/// One `ramjob run --assemble`.
#[derive(Serialize, Deserialize)]
pub struct Assembly {
    /// When the assembly began, by the clock that dates files.
    pub began: SystemTime,
    pub filter: Filter,
    globs: Globs,
    ccache: Ccache,
    /// The folder of each shard's objects, in the order of the shards.
    stores: Vec<RawPath>,
    /// How many files count for `min_reuse`.
    sharded: usize,
    temporary: TemporaryTrees,
    /// The setting `min_reuse`, in percent.
    min_reuse: f64,
}

/// What the shards have delivered for one source.
#[derive(Default, Serialize, Deserialize)]
struct Candidates {
    /// One for each set of flags and each shard. A unit without a parcel can only explain a miss.
    units: Vec<ShardedUnit>,
    /// Whether the source belongs to a shard that another release of ramjob has made.
    is_unproven: bool,
}

impl Candidates {
    fn of(shared: &SharedDir, source: &str) -> Self {
        shared.get(ShardFact::Candidates(source)).unwrap_or_default()
    }
}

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
    /// Checks all that can be checked before the build starts, and leaves each source's [`Candidates`] for the
    /// shims.
    pub fn begin(
        shared: &SharedDir,
        deliveries: &[Delivery],
        ccache: Ccache,
        min_reuse: f64,
    ) -> Result<Self> {
        let began = shared.create()?;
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
        let stores =
            deliveries.iter().map(|delivery| RawPath(delivery.folder.join(delivery::OBJECTS))).collect();
        let (filter, globs) = (header.filter, header.globs.clone());
        let (sharded, temporary) = (expected.len(), TemporaryTrees::from_now_on()?);
        let assembly = Self { began, filter, globs, ccache, stores, sharded, temporary, min_reuse };
        assembly.check_receipts(shared, deliveries)?;

        let mut by_source = BTreeMap::<&str, Candidates>::new();
        for unit in &unproven {
            by_source.entry(&unit.key.source).or_default().is_unproven = true;
        }
        for unit in deliveries
            .iter()
            .flat_map(|delivery| &delivery.manifest.units)
            .filter(|unit| unit.parcel.is_some() && has_proof(unit))
        {
            by_source.entry(&unit.key.source).or_default().units.push(unit.clone());
        }
        let mut foreseen = Vec::new();
        for unit in expected.iter().filter(|unit| unit.parcel.is_none()) {
            let candidates = &mut by_source.entry(&unit.key.source).or_default().units;
            candidates.push(unit.clone());
            let why = assembly.why_none_matches(&unit.key, candidates);
            foreseen.push(MissedFile { source: unit.key.source.clone(), why });
        }
        assembly.check_reuse(&foreseen)?;
        for Delivery { manifest, .. } in deliveries {
            let shard = manifest.header.shard;
            if manifest.units.iter().all(|unit| unit.owner != shard.index) {
                say(format_args!(
                    "shard {shard} is empty, since the plan gave it no file; fewer shards would do"
                ));
            }
        }
        for (source, candidates) in &by_source {
            shared.put(ShardFact::Candidates(source), candidates)?;
        }
        Ok(assembly)
    }

    /// Puts a shard's object at the compile's output, if one can be reused, and returns whether it has. Once there
    /// are too many misses for `min_reuse`, every further call fails, so that the build stops early.
    pub fn reuse(&self, compile: &ShardCompile<'_>) -> Result<bool> {
        let (shared, source) = (compile.shared, &compile.unit.source);
        if !self.globs.compile()?.has(source) {
            return Ok(false);
        }
        self.stop_if_too_many_missed(shared)?;
        let (portable, candidates) = (compile.portable(), Candidates::of(shared, source));
        let mut mismatch = None;
        for unit in candidates.units.iter().filter(|unit| unit.key == portable.key) {
            let (Some(parcel), Some(store)) = (&unit.parcel, self.store(shared, unit.owner)) else {
                continue;
            };
            match handover::reuse(compile, &portable, parcel, &store, &self.temporary)? {
                Ok(()) => return shared.note(ShardNote::Reused).map(|()| true),
                Err(cause) => mismatch = Some(cause),
            }
        }
        let why = match mismatch {
            Some(mismatch) => mismatch.to_string(),
            None if candidates.is_unproven => {
                return shared.note(ShardNote::Unproven(source.clone())).map(|()| false);
            }
            None => self.why_none_matches(&portable.key, &candidates.units),
        };
        log::debug!("{source}: is compiled here, because {why}");
        shared.note_miss(MissedFile { source: source.clone(), why })?;
        self.stop_if_too_many_missed(shared)?;
        Ok(false)
    }

    /// Reports how much was reused, and fails if that is too little. `bypassing` has the sources that the
    /// supervisor saw being compiled without a shim. `is_built` says that the build's command has succeeded.
    pub fn finish(&self, shared: &SharedDir, bypassing: &[String], is_built: bool) -> Result<()> {
        let notes = shared.notes();
        let (reused, unproven, mut misses) = (notes.reused, notes.unproven, notes.misses);
        for source in bypassing.iter().filter(|source| !Candidates::of(shared, source).units.is_empty()) {
            misses.push(MissedFile { source: source.clone(), why: "it bypassed the shims".into() });
        }
        self.check_reuse(&misses)?;
        if !is_built {
            return Ok(());
        }
        if !unproven.is_empty() {
            say(format_args!(
                "compiled here, and not counted against min_reuse: {}: another release of ramjob made the shard, \
                 and did not record all that the compiler read and wrote",
                some(&unproven)
            ));
        }
        let asked = reused + misses.len();
        if asked == 0 {
            if unproven.is_empty() {
                say(format_args!(
                    "the build asked for none of the {} sharded files: it was up to date, or its compiles bypass \
                     the shims",
                    self.sharded
                ));
            }
            return Ok(());
        }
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

    /// Whether `min_reuse` allows this many misses.
    fn allows(&self, missed: usize) -> bool {
        let sharded = self.sharded.max(missed);
        (sharded - missed) as f64 * 100.0 + 1e-6 >= self.min_reuse * sharded as f64
    }

    fn stop_if_too_many_missed(&self, shared: &SharedDir) -> Result<()> {
        ensure!(
            self.allows(shared.miss_count()),
            "too few objects from the shards can be reused; the reasons follow the build's output"
        );
        Ok(())
    }

    /// Fails, with the reasons, if there are more `misses` than `min_reuse` allows.
    fn check_reuse(&self, misses: &[MissedFile]) -> Result<()> {
        let (missed, sharded) = (misses.len(), self.sharded.max(misses.len()));
        ensure!(
            self.allows(missed),
            "{missed} of {sharded} sharded files cannot be reused, so reuse is below min_reuse ({}%): {}",
            self.min_reuse,
            reasons(misses)
        );
        Ok(())
    }

    /// Each shard stores a receipt before it compiles, so one look-up shows whether its store can be read from
    /// here.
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

    /// Explains a miss, by comparing the compile's `key` with the most similar of the shards' `candidates`.
    fn why_none_matches(&self, key: &CompileKey, candidates: &[ShardedUnit]) -> String {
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

/// Writes the shards' measurements as one profile, by which the next run can be balanced.
pub fn merge_profiles(deliveries: &[Delivery], into: &Path) -> Result<()> {
    let mut merged = Profile::default();
    for delivery in deliveries {
        merged.merge(Profile::read(delivery.folder.join(delivery::PROFILE))?);
    }
    Ok(merged.write(into)?)
}

/// The sources of the `misses`, grouped by cause, for at most eight causes.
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
