//! The shard directory, and the checks that the assembly makes on it before the build starts.
//!
//! Each shard writes one folder, such as `shard-1-of-2`, with its manifest, its profile, its log and its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::digest;

use super::manifest::{self, Artifact, Manifest, ManifestHeader, ShardedUnit};
use crate::console::some;
use crate::shard::plan::{Filter, ShardId};

pub const OBJECTS: &str = "objects";
pub const PROFILE: &str = "profile.jsonl";
/// How many levels below the shard directory a shard's folder may be. CI systems put each artifact in a folder or
/// two of its own.
const DEEPEST: usize = 4;

/// One shard's folder, with its manifest read.
pub struct Delivery {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

pub fn folder_of(shard_dir: &Path, shard: ShardId) -> PathBuf {
    shard_dir.join(format!("shard-{}-of-{}", shard.index, shard.count))
}

/// The shard that `folder` is named after, if any.
fn shard_of(folder: &Path) -> Option<ShardId> {
    let (index, count) = folder.file_name()?.to_str()?.strip_prefix("shard-")?.split_once("-of-")?;
    ShardId::new(index.parse().ok()?, count.parse().ok()?).ok()
}

/// Lists the files of ccache's directory in a shard's `folder`, for the manifest. It also removes ccache's
/// `CACHEDIR.TAG` files.
pub fn artifacts(folder: &Path) -> Result<Vec<Artifact>> {
    let (mut pending, mut artifacts) = (vec![PathBuf::from(OBJECTS)], Vec::new());
    while let Some(path) = pending.pop() {
        if let Ok(entries) = fs::read_dir(folder.join(&path)) {
            pending.extend(entries.flatten().map(|entry| path.join(entry.file_name())));
        } else if !path.ends_with("CACHEDIR.TAG") {
            let content = fs::read(folder.join(&path))?;
            let (size, digest) = (content.len() as u64, digest::hex([content]));
            artifacts.push(Artifact {
                path: platform::files::with_slashes(&path.to_string_lossy()).into(),
                size,
                digest,
            });
        } else {
            // An archiver may be told to leave out any folder that has this tag.
            fs::remove_file(folder.join(path))?;
        }
    }
    artifacts.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(artifacts)
}

/// Reads every shard in `shard_dir`, and returns them in order. The error names each shard that is missing,
/// damaged, duplicated or made from another plan. `sharding` is the count of shards that the settings expect.
pub fn gather(shard_dir: &Path, sharding: Option<u32>) -> Result<Vec<Delivery>> {
    fs::read_dir(shard_dir).with_context(|| format!("--shard-dir {}", shard_dir.display()))?;
    let (mut deliveries, mut faults, mut named) = (Vec::new(), Vec::new(), BTreeSet::new());
    for folder in folders(shard_dir, DEEPEST) {
        match Manifest::read(&folder.join(manifest::FILE_NAME)) {
            Ok(manifest) => deliveries.push(Delivery { folder, manifest }),
            Err(problem) => {
                faults.push(unreadable(&folder, &problem));
                named.extend(shard_of(&folder).map(|shard| shard.index));
            }
        }
    }
    deliveries.sort_by_key(|delivery| delivery.header().shard.index);
    let usual = most_usual(&deliveries, |delivery| (terms(delivery.header()), 0)).map(Delivery::header);
    let Some(usual) = usual else {
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        bail!("there is no shard in {}; put there what each `--shard` run wrote", shard_dir.display());
    };
    let count = usual.shard.count;
    if let Some(wanted) = sharding.filter(|&wanted| wanted != count) {
        bail!("the shards were made from another plan: there are {count}, but sharding says {wanted}");
    }
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for delivery in &deliveries {
        let shard = delivery.header().shard;
        named.insert(shard.index);
        if let Some(((what, _), _)) = terms(delivery.header()).iter().zip(terms(usual)).find(|(a, b)| *a != b)
        {
            faults.push(format!("shard {shard} was made from another plan: its {what} differs"));
            continue;
        }
        copies.entry(shard.index).or_default().push(delivery.folder.display());
        faults.extend(delivery.fault().map(|fault| format!("shard {shard} {fault}")));
    }
    for (index, folders) in copies.into_iter().filter(|(_, folders)| folders.len() > 1) {
        faults.push(format!("shard {index}/{count} is duplicated, in {}", some(folders)));
    }
    let missing = (1..=count).filter(|index| !named.contains(index));
    faults.extend(missing.map(|index| format!("shard {index}/{count} is missing")));
    if faults.is_empty() {
        faults.extend(disagreements(&deliveries));
    }
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(deliveries)
}

/// The units that the build is expected to ask for, each once. Where shards differ on a unit, the version with a
/// parcel wins, and then the version with an obstacle.
pub fn expected(deliveries: &[Delivery]) -> Vec<ShardedUnit> {
    let all = || deliveries.iter().flat_map(|delivery| &delivery.manifest.units);
    let view = reference(deliveries).map_or(&[][..], |delivery| &delivery.manifest.units);
    let seen: BTreeSet<_> = view.iter().map(|unit| &unit.key.source).collect();
    let stored: BTreeMap<_, _> =
        all().filter(|unit| unit.parcel.is_some()).map(|unit| (&unit.key, unit)).collect();
    let hindered: BTreeMap<_, _> =
        all().filter(|unit| unit.obstacle.is_some()).map(|unit| (&unit.key, unit)).collect();
    let units = view.iter().chain(all().filter(|unit| !seen.contains(&unit.key.source)));
    let best =
        units.map(|unit| (&unit.key, *stored.get(&unit.key).or(hindered.get(&unit.key)).unwrap_or(&unit)));
    best.collect::<BTreeMap<_, _>>().into_values().cloned().collect()
}

impl Delivery {
    pub fn header(&self) -> &ManifestHeader {
        &self.manifest.header
    }

    /// Whether the shard has recorded its objects' inputs in the way that this release requires.
    pub fn has_proof(&self) -> bool {
        self.header().proof == manifest::PROOF
    }

    /// What is wrong with the first of the manifest's files that is not as listed.
    fn fault(&self) -> Option<String> {
        self.manifest.files.iter().find_map(|file| {
            let path = self.folder.join(&file.path);
            let state = match fs::metadata(&path) {
                Err(_) => "is not there",
                Ok(metadata) if !metadata.is_file() || metadata.len() != file.size => "has another size",
                Ok(_) if digest::hex(fs::read(&path)) != file.digest => "has changed",
                Ok(_) => return None,
            };
            let what = if artifacts_are_gone(&self.folder) { "empty" } else { "truncated" };
            Some(format!("is {what}: {} {state}", path.display()))
        })
    }
}

fn artifacts_are_gone(folder: &Path) -> bool {
    !fs::read_dir(folder.join(OBJECTS)).is_ok_and(|mut entries| entries.next().is_some())
}

/// The folders, down to `depth` levels below `folder`, that contain a manifest or are named like a shard's folder.
fn folders(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if folder.join(manifest::FILE_NAME).exists() || shard_of(folder).is_some() && !contains_a_shard(folder) {
        return vec![folder.to_owned()];
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| depth > 0);
    let children: BTreeSet<_> = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    children.iter().flat_map(|child| folders(child, depth - 1)).collect()
}

/// Whether a shard's folder is directly in `folder`. A CI artifact may be named after its shard, and so look like
/// the shard's folder that it contains.
fn contains_a_shard(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| shard_of(&entry.path()).is_some())
}

/// The message for a folder whose manifest could not be read because of `problem`.
fn unreadable(folder: &Path, problem: &str) -> String {
    let name = shard_of(folder)
        .map_or_else(|| format!("the shard in {}", folder.display()), |shard| format!("shard {shard}"));
    let path = folder.join(manifest::FILE_NAME);
    match fs::metadata(&path).map(|metadata| metadata.len()) {
        Err(_) if artifacts_are_gone(folder) => {
            format!("{name} is empty: {} contains nothing", folder.display())
        }
        Err(_) => format!("{name} is missing its manifest, so it did not finish"),
        Ok(0) => format!("{name} is empty: {} contains nothing", path.display()),
        Ok(_) if manifest::is_newer(&path) => format!("{name}: {problem}"),
        Ok(_) => format!("{name} is truncated or damaged: {}: {problem}", path.display()),
    }
}

/// The values that all shards must agree on, each with its name for messages.
fn terms(header: &ManifestHeader) -> [(&'static str, String); 5] {
    [
        ("count", header.shard.count.to_string()),
        ("shard_filter", format!("{:?}", header.filter)),
        ("shard_include or shard_exclude", format!("{:?}", header.globs)),
        ("profile or release of ramjob", header.plan.clone()),
        ("shard_storage", header.remote.to_string()),
    ]
}

/// The first delivery that has the most common feature. `of` gives each delivery's feature, and a weight that
/// breaks ties.
fn most_usual<'a, T: Ord>(
    deliveries: &'a [Delivery],
    of: impl Fn(&'a Delivery) -> (T, usize),
) -> Option<&'a Delivery> {
    let mut tally = BTreeMap::new();
    for (at, delivery) in deliveries.iter().enumerate() {
        let (feature, weight) = of(delivery);
        tally.entry(feature).or_insert((0, weight, std::cmp::Reverse(at))).0 += 1;
    }
    tally.into_values().max().map(|(.., at)| &deliveries[at.0])
}

/// The shard whose list of units and owners is shared by the most shards.
fn reference(deliveries: &[Delivery]) -> Option<&Delivery> {
    most_usual(deliveries, |delivery| {
        let view: BTreeSet<_> = delivery.manifest.units.iter().map(|unit| (&unit.key, unit.owner)).collect();
        let size = view.len();
        (view, size)
    })
}

/// The faults that show only when the shards' lists of units are compared.
fn disagreements(deliveries: &[Delivery]) -> Vec<String> {
    let owners = |delivery: &Delivery| -> BTreeSet<_> {
        delivery
            .manifest
            .units
            .iter()
            .map(|unit| (unit.key.source.clone(), unit.key.flags.clone(), unit.owner))
            .collect()
    };
    let Some(reference) = reference(deliveries) else { return Vec::new() };
    let (agreed, whole) = (owners(reference), expected(deliveries));
    let sources: BTreeSet<_> = whole.iter().map(|unit| &unit.key.source).collect();
    let known: BTreeSet<_> = agreed.iter().map(|(source, ..)| source).collect();
    let fault = |delivery: &Delivery| {
        let ManifestHeader { shard, filter, .. } = delivery.header();
        let units = &delivery.manifest.units;
        if *filter == Filter::Source {
            let own: BTreeSet<_> = units.iter().map(|unit| &unit.key.source).collect();
            let is_all = shard.count > 1 && own == sources && units.len() >= whole.len();
            return is_all.then(|| {
                format!("shard {shard} compiled every file, so the source filter excludes nothing; the build must select by RAMJOB_SHARD_INDEX and RAMJOB_SHARD_COUNT")
            });
        }
        let own = owners(delivery);
        let disputed = own.difference(&agreed).find_map(|(source, flags, owner)| {
            let mut others =
                agreed.range((source.clone(), flags.clone(), 0)..=(source.clone(), flags.clone(), u32::MAX));
            Some((source, owner, others.next()?.2))
        });
        if let Some((source, owner, other)) = disputed {
            let by = reference.header().shard;
            return Some(format!(
                "shard {shard} was made from another plan: it gives {source} to shard {owner}, but shard {by} gives it to shard {other}"
            ));
        }
        if !units.iter().any(|unit| known.contains(&unit.key.source)) {
            return Some(format!(
                "shard {shard} met none of the files that the others met: it built something else, or the build selects its own sources too, which is two filters at once"
            ));
        }
        None
    };
    deliveries.iter().filter_map(fault).collect()
}
