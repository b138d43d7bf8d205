//! `--shard M/N` within the build: compiling this shard's files, and standing in for the rest.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Result, bail};

use jobserver_broker::process::Process;
use jobserver_broker::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::callers::Callers;
use super::ccache::{Ccache, Store};
use super::filter::{Filter, Selection};
use super::job::Job;
use super::ledger::{Ledger, List, Shelf};
use super::listing::{self, Listed};
use super::manifest::{Header, Met};
use super::placeholder::{Placeholders, Shape};
use super::plan::Plan;
use super::sweep::Incomplete;
use super::{delivery, linkage, probe};

#[derive(Serialize, Deserialize)]
pub struct Seat {
    pub header: Header,
    pub began: SystemTime,

    pub run: Process,
    pub ccache: Ccache,
    /// This shard's folder in the shard directory.
    pub folder: RawPath,
}

/// A compile that a build tool has listed, and that the plan gives to this shard.
#[derive(Serialize, Deserialize)]
pub struct Due {
    pub source: String,
    pub output: RawPath,
    /// ninja lists what it will build, while CMake's database also holds targets that nobody asked for.
    pub is_certain: bool,
}

impl Seat {
    pub fn load(ledger: &Ledger) -> Option<Self> {
        ledger.get(Shelf::Seat, "")
    }

    pub fn placeholders<'a>(&self, ledger: &'a Ledger) -> Placeholders<'a> {
        Placeholders::new(ledger, &self.header.run)
    }

    pub fn incomplete<'a>(&self, ledger: &'a Ledger) -> Incomplete<'a> {
        Incomplete { placeholders: self.placeholders(ledger), ledger, began: self.began }
    }

    pub fn store<'a>(&'a self, ledger: &'a Ledger) -> Store<'a> {
        Store { ccache: &self.ccache, folder: self.folder.join(delivery::OBJECTS), scratch: ledger.path() }
    }

    /// Gives the compiler's status, or nothing if a placeholder has answered.
    pub fn compile(&self, job: &Job<'_>, callers: &Callers) -> Result<Option<ExitStatus>> {
        let Job { call, ledger, unit, source, .. } = *job;
        let selection = self.header.globs.compile()?;
        ledger.add(List::Sources, &unit.source)?;
        self.note_places(ledger, callers)?;
        if selection.has(&unit.source) {
            let request = job.request()?;
            let obstacle =
                request.obstacle.as_ref().map(|flag| format!("{flag} keeps it from being handed over"));
            let mut met = Met {
                key: request.key.clone(),
                owner: self.owner(job, callers, &selection)?,
                parcel: None,
                obstacle,
            };
            let is_selected = self.header.filter == Filter::Source;
            if met.owner == self.header.shard.index && met.obstacle.is_none() {
                // It is swept too, so that the next shard in this tree meets every file again.
                ledger.add(List::Outputs, &RawPath(call.output.clone()))?;
                ledger.add(List::Started, &RawPath(call.output.clone()))?;
                let compiled = job.compile()?;
                if !compiled.status.success() {
                    return Ok(Some(compiled.status));
                }
                match job.hand_over(&request, &compiled, &self.store(ledger))? {
                    Ok(parcel) => met.parcel = Some(parcel),
                    Err(obstacle) => met.obstacle = Some(obstacle),
                }
                if is_selected {
                    self.incomplete(ledger).note_selected(&call.output)?;
                }
                ledger.add(List::Met, &met)?;
                ledger.add(List::Done, &RawPath(call.output.clone()))?;
                return Ok(Some(compiled.status));
            }
            ledger.add(List::Met, &met)?;
        }
        if probe::might_say_no(call, source, callers) {
            return (job.proceed)(job.invocation).map(Some);
        }
        self.placeholders(ledger).write(call, Shape::Object, false)?;
        job.write_depfile(&[source.to_owned()])?;
        Ok(None)
    }

    /// Any call that makes no single object. Gives whether a placeholder has answered it.
    pub fn other(
        &self,
        ledger: &Ledger,
        call: &Call,
        sources: &[PathBuf],
        callers: &Callers,
    ) -> Result<bool> {
        if call.makes_objects() || call.makes_other_code() {
            let mut shardable = sources.iter().filter(|source| listing::is_shardable(source));
            return shardable
                .try_for_each(|source| {
                    ledger.add(List::Undivided, &format!("{} (not one object)", source.display()))
                })
                .map(|()| false);
        }
        let (incomplete, mut is_incomplete) = (self.incomplete(ledger), false);
        linkage::rewrite(call, |input| {
            is_incomplete = is_incomplete || incomplete.is(input);
            None
        });
        if !is_incomplete {
            return Ok(false);
        }
        self.note_places(ledger, callers)?;
        let mut shape = linkage::shape(call);
        if shape == Shape::Library && callers.nearest().is_some_and(|caller| caller.is_python()) {
            shape = Shape::Gap;
        } else if shape == Shape::Library && callers.any_installs() {
            ledger.add(List::Links, &Shape::Gap)?;
            bail!("a shard must not install {}; build a wheel instead", call.output.display());
        }
        ledger.add(List::Links, &shape)?;
        self.placeholders(ledger).write(call, shape, true).map(|()| true)
    }

    fn note_places(&self, ledger: &Ledger, callers: &Callers) -> Result<()> {
        let Some(caller) = callers.nearest() else {
            return callers.places().try_for_each(|place| ledger.add(List::Places, &RawPath(place)));
        };
        ledger.once(Shelf::Caller, caller.process.number().to_string(), || {
            ledger.add(List::UnderPython, &callers.any_is_python())?;
            callers.places().try_for_each(|place| ledger.add(List::Places, &RawPath(place)))
        })
    }

    fn owner(&self, job: &Job<'_>, callers: &Callers, selection: &Selection) -> Result<u32> {
        if self.header.filter == Filter::Source {
            return Ok(self.header.shard.index);
        }
        let ledger = job.ledger;
        // A build that cannot be listed on one machine cannot be on any, and is hashed on all of them.
        if let Some(ninja) = callers.ninja() {
            ledger.once(Shelf::Divided, ninja.process.number().to_string(), || {
                let listed =
                    listing::of_ninja(&ninja.program, &ninja.cwd, ninja.args.get(1..).unwrap_or_default());
                self.divide(ledger, &listed.unwrap_or_default(), selection, true)
            })?;
        } else if let Some(database) = listing::cmake_database(&job.call.cwd) {
            ledger.once(Shelf::Divided, &database, || {
                self.divide(ledger, &listing::of_database(&database).unwrap_or_default(), selection, false)
            })?;
        }
        match ledger.get(Shelf::Owner, &job.call.output) {
            Some(owner) => Ok(owner),
            None => Ok(plan(ledger)?.owner(job.unit)),
        }
    }

    fn divide(
        &self,
        ledger: &Ledger,
        listed: &[Listed],
        selection: &Selection,
        is_certain: bool,
    ) -> Result<()> {
        let named = listed.iter().map(|listed| (listed.source.clone(), &listed.output));
        // A list that overlaps an earlier one divides only what is new.
        let is_new = |output: &Path| !ledger.file(Shelf::Owner, output).exists();
        let named: Vec<_> =
            named.filter(|(source, output)| selection.has(source) && is_new(output)).collect();
        let sources: Vec<_> = named.iter().map(|(source, _)| source.as_str()).collect();
        sources.first().map_or(Ok(()), |_| ledger.add(List::Listed, &true))?;
        for ((source, output), owner) in named.iter().zip(plan(ledger)?.owners(&sources)) {
            ledger.put(Shelf::Owner, output, &owner)?;
            if owner == self.header.shard.index {
                ledger.add(
                    List::Due,
                    &Due { source: source.clone(), output: RawPath((*output).clone()), is_certain },
                )?;
            }
        }
        Ok(())
    }
}

fn plan(ledger: &Ledger) -> Result<Plan> {
    ledger
        .get(Shelf::Plan, "")
        .ok_or_else(|| anyhow::anyhow!("the plan in {} is gone", ledger.path().display()))
}
