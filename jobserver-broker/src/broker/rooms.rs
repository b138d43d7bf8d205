//! Turns the limits on each build into the scheduler's rooms.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::budget::{Limits, Reading};
use crate::cgroup::Placement;
use crate::event::Limit;
use crate::protocol::BuildSpec;
use crate::quantity::{BuildId, Bytes};
use crate::scheduler::Room;

/// Where one kill by the kernel ends the whole build, nothing can be retried, so only this share of
/// the room is used.
pub const FRAGILE_SHARE: f64 = 0.85;

/// The jobs of one build that are in one cgroup. The scheduler takes each seat for a build, so that
/// a compile obeys its own cgroups even where the build's other commands are elsewhere.
pub struct Seat {
    pub build: BuildId,
    pub limits: Limits,
    placement: Option<Placement>,
}

/// A seat that has jobs.
pub struct Tenant<'a> {
    pub seat: BuildId,
    pub spec: &'a BuildSpec,
    pub held: Bytes,
    pub stops_on_oom: bool,
}

pub struct Layout {
    pub rooms: Vec<Room>,
    /// The limit that binds each build.
    pub limits: BTreeMap<BuildId, Limit>,
    /// The limit with least memory free, and its cgroup if it has one. Nothing where a build has an
    /// explicit budget, which is authoritative.
    pub tightest: Option<(Option<PathBuf>, Bytes)>,
}

/// The machine, or a cgroup's directory.
type Place = Option<PathBuf>;

#[derive(Default)]
pub struct Seats {
    seats: BTreeMap<BuildId, Seat>,
    made: u64,
    memories: HashMap<Place, Memory>,
}

/// What is remembered of one limit between readings.
struct Memory {
    /// What other programs held when the jobs were last sampled.
    others: Bytes,
    least_swap: Bytes,
}

impl Seats {
    pub fn find(&mut self, build: BuildId, pid: i32) -> BuildId {
        let placement = Placement::of(Path::new("/"), &pid.to_string());
        if let Some((&id, _)) =
            self.seats.iter().find(|(_, seat)| seat.build == build && seat.placement == placement)
        {
            return id;
        }
        self.made += 1;
        let limits = Limits::of(pid, placement.as_ref());
        self.seats.insert(BuildId(self.made), Seat { build, limits, placement });
        BuildId(self.made)
    }

    pub fn get(&self, seat: BuildId) -> &Seat {
        &self.seats[&seat]
    }

    pub fn forget(&mut self, build: BuildId) {
        self.seats.retain(|_, seat| seat.build != build);
        if self.seats.is_empty() {
            self.memories.clear();
        }
    }

    /// Reads every limit afresh. `just_sampled` says that the tenants' holdings are as fresh.
    pub fn lay_out(&mut self, tenants: &[Tenant<'_>], just_sampled: bool) -> Layout {
        let mut places: BTreeMap<Place, (Reading, Vec<&Tenant<'_>>)> = BTreeMap::new();
        for tenant in tenants {
            for (dir, reading) in self.seats[&tenant.seat].limits.read() {
                places.entry(dir.map(Path::to_owned)).or_insert((reading, Vec::new())).1.push(tenant);
            }
        }
        let free = places.iter().map(|(place, (reading, _))| (place.clone(), reading.available()));
        let has_budget = tenants.iter().any(|tenant| tenant.spec.budget.is_some());
        let least_free = free.min_by_key(|(_, free)| *free).filter(|_| !has_budget);
        let mut sensed = Vec::new();
        for (place, (reading, inside)) in places {
            let others = reading.used - inside.iter().map(|tenant| tenant.held).sum();
            let memory = self.memories.entry(place).or_insert(Memory { others, least_swap: reading.swap });
            let size = memory.room(&reading, others, just_sampled);
            let is_fragile = |tenant: &&Tenant<'_>| {
                tenant.stops_on_oom || self.seats[&tenant.seat].limits.oom_group().is_some()
            };
            let share = if inside.iter().any(is_fragile) { FRAGILE_SHARE } else { 1.0 };
            sensed.push((size.scaled(share), reading.limit, inside));
        }
        let mut slurm_jobs = BTreeMap::<_, (_, Vec<_>)>::new();
        for tenant in tenants {
            if let Some(job) = self.seats[&tenant.seat].limits.slurm() {
                slurm_jobs.entry(&job.job).or_insert((&job.reading, Vec::new())).1.push(tenant);
            }
        }
        for (reading, inside) in slurm_jobs.into_values() {
            sensed.push((reading.available().scaled(FRAGILE_SHARE), reading.limit.clone(), inside));
        }
        // An explicit budget is authoritative, even over the kernel's limits.
        sensed.retain(|(.., inside)| inside.iter().any(|tenant| tenant.spec.budget.is_none()));

        let tightest = |tenant: &Tenant<'_>| match &tenant.spec.budget {
            Some(budget) => Some(budget.clone()),
            None => {
                let around =
                    sensed.iter().filter(|(.., inside)| inside.iter().any(|other| other.seat == tenant.seat));
                around.min_by_key(|(size, ..)| *size).map(|(_, limit, _)| limit.clone())
            }
        };
        // Builds at once share the largest of their budgets and core counts, rather than adding them up.
        let budgets = tenants.iter().filter_map(|tenant| Some(tenant.spec.budget.as_ref()?.size));
        let memory = budgets.chain(sensed.iter().map(|(size, ..)| *size)).max().unwrap_or_default();
        let cores = tenants.iter().map(|tenant| tenant.spec.cores).max().unwrap_or(1).max(1);

        let mut rooms = Vec::new();
        add_room(&mut rooms, tenants.iter(), memory, cores);
        for (size, _, inside) in &sensed {
            add_room(&mut rooms, inside.iter().copied(), *size, cores);
        }
        let mut limits = BTreeMap::new();
        for tenant in tenants {
            let own = tenant.spec.budget.as_ref().map_or(memory, |budget| budget.size);
            if own < memory || tenant.spec.width() < cores {
                let siblings = tenants.iter().filter(|other| other.spec.id == tenant.spec.id);
                add_room(&mut rooms, siblings, own, tenant.spec.width());
            }
            limits.extend(tightest(tenant).map(|limit| (tenant.spec.id, limit)));
        }
        Layout { rooms, limits, tightest: least_free }
    }
}

impl Memory {
    /// What the jobs under this limit can hold together.
    fn room(&mut self, reading: &Reading, others: Bytes, just_sampled: bool) -> Bytes {
        if just_sampled {
            self.others = others;
        }
        self.least_swap = self.least_swap.min(reading.swap);
        // Between samples a job that has shrunk must not pass for room that another program gave up.
        // What has gone to swap will want to come back, so it is no room either.
        reading.limit.size - self.others.max(others) - (reading.swap - self.least_swap)
    }
}

/// Adds a room, or tightens the one that has the same tenants.
fn add_room<'a>(
    rooms: &mut Vec<Room>,
    tenants: impl Iterator<Item = &'a Tenant<'a>>,
    memory: Bytes,
    cores: u32,
) {
    let builds: Vec<_> = tenants.map(|tenant| tenant.seat).collect();
    match rooms.iter_mut().find(|room| room.builds == builds) {
        Some(room) => (room.memory, room.cores) = (room.memory.min(memory), room.cores.min(cores)),
        None => rooms.push(Room { builds, memory, cores }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(memory: &mut Memory, others: u64, swap: u64, just_sampled: bool) -> Bytes {
        let limit = Limit { size: Bytes::gib(16), origin: String::new() };
        memory.room(
            &Reading { limit, used: Bytes::ZERO, swap: Bytes::gib(swap) },
            Bytes::gib(others),
            just_sampled,
        )
    }

    #[test]
    fn room_shrinks_at_once_but_grows_only_with_a_fresh_sample() {
        let memory = &mut Memory { others: Bytes::gib(2), least_swap: Bytes::ZERO };
        assert_eq!(room(memory, 6, 0, false), Bytes::gib(10));
        assert_eq!(room(memory, 1, 0, false), Bytes::gib(14));
        assert_eq!(room(memory, 1, 0, true), Bytes::gib(15));
    }

    #[test]
    fn new_swap_narrows_the_room_and_old_swap_does_not() {
        let memory = &mut Memory { others: Bytes::ZERO, least_swap: Bytes::gib(5) };
        assert_eq!(room(memory, 0, 5, true), Bytes::gib(16));
        assert_eq!(room(memory, 0, 8, true), Bytes::gib(13));
    }
}
