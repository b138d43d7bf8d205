//! `ramjob shard`.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::Millis;
use jobserver_broker::store::Profile;
use platform::exit;
use platform::process::ProcessId;
use serde::Serialize;

use crate::console::{count, plain, print};
use crate::context::Place;
use crate::context::search;
use crate::project::package;
use crate::settings::Settings;
use crate::settings::value::SettingValue;
use crate::shard::plan::{Filter, Globs, SourceTree, Split, balance, filter, listing, shard_id};
use crate::{settings, shard};

#[derive(clap::Args)]
pub struct ShardArgs {
    #[command(subcommand)]
    action: ShardAction,
}

#[derive(clap::Subcommand)]
enum ShardAction {
    /// Show which shard compiles which file, and how long each shard should take
    List {
        /// A directory with a build.ninja, or a compile_commands.json [default: . or build, else the profile's units]
        build: Option<PathBuf>,
        /// Balance by the times in this profile
        #[arg(long, value_name = "FILE")]
        profile: Option<OsString>,
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        split: SplitFlags,
    },
    /// Print a GitHub Actions matrix with one entry for each shard
    Matrix {
        #[command(flatten)]
        split: SplitFlags,
    },
    /// What ccache runs to take in an object, where there is no POSIX shell
    #[command(hide = true)]
    Copy { words: Vec<OsString> },
    /// What outlives a shard's supervisor, to clear up if that is killed
    #[command(hide = true)]
    Inherit { folder: PathBuf, run: String },
    /// What the placeholder of a program runs
    #[command(hide = true)]
    Revive {
        shared: PathBuf,
        id: String,
        #[arg(last = true)]
        args: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct SplitFlags {
    /// How many shards there are [default: the sharding setting]
    #[arg(long, visible_alias = "shards", value_name = "N")]
    sharding: Option<OsString>,
    /// Whose per-package settings apply
    #[arg(long, value_name = "NAME")]
    package: Option<OsString>,
    /// The platform of the build, for sharding_platforms [default: this machine's]
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
}

#[derive(Serialize)]
struct Division {
    version: u32,
    /// No division's slowest shard is faster.
    bound_ms: Option<Millis>,
    shards: Vec<Share>,
}

#[derive(Serialize)]
struct Share {
    shard: String,
    ms: Option<Millis>,
    files: Vec<FileShare>,
}

#[derive(Serialize)]
struct FileShare {
    source: String,
    ms: Option<Millis>,
}

pub fn run(args: ShardArgs) -> Result<ExitCode> {
    match args.action {
        ShardAction::List { build, profile, json, split } => {
            let (settings, count) = split.resolve(profile)?;
            let division = divide(&settings, count, build)?;
            print(&if json { serde_json::to_string_pretty(&division)? + "\n" } else { listing(&division)? })?;
        }
        ShardAction::Matrix { split } => {
            let (_, count) = split.resolve(None)?;
            ensure!(count <= 256, "a GitHub Actions matrix holds at most 256 jobs; lower sharding");
            let entry = |index| serde_json::json!({ "shard": format!("{index}/{count}"), "index": index });
            print(&format!(
                "{}\n",
                serde_json::json!({ "include": Vec::from_iter((1..=count).map(entry)) })
            ))?;
        }
        ShardAction::Copy { .. } => {
            std::io::Write::write_all(&mut std::io::stdout(), &shard::copy_parcel()?)?
        }
        ShardAction::Inherit { folder, run } => shard::inherit(&folder, &run)?,
        ShardAction::Revive { shared, id, args } => {
            return shard::build_on_demand(&shared, &id, &args).map(exit::like);
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl SplitFlags {
    fn resolve(self, profile: Option<OsString>) -> Result<(Settings, u32)> {
        let flags = [("sharding", self.sharding), ("package", self.package), ("profile", profile)];
        let given = |(name, text): (&'static str, Option<_>)| {
            Some((name, SettingValue::new(text?, &format!("--{name}"))))
        };
        let settings = Settings::load(flags.into_iter().filter_map(given).collect(), &[])?;
        let count = settings
            .sharding
            .context("the count of shards is unknown; give --sharding N, or set sharding")?;
        let count = shard_id::check_count(count).with_context(|| settings.origin("sharding"))?;
        let is_sharded = filter::covers(
            &settings.sharding_platforms,
            &self.platform.unwrap_or_else(filter::this_platform),
        )?;
        Ok((settings, if is_sharded { count } else { 1 }))
    }
}

fn divide(settings: &Settings, count: u32, build: Option<PathBuf>) -> Result<Division> {
    let globs = Globs::of(settings);
    let is_ours = Filter::resolve(&settings.shard_filter, &globs)? == Filter::Shim;
    ensure!(
        is_ours,
        "with shard_filter = source the build divides its own files, so there is no plan to list"
    );
    let selection = globs.compile()?;
    let profile = settings.profile.as_ref().map(Profile::read).transpose()?;
    let profile = profile.unwrap_or_default();
    let plan_for = |package: Option<String>| {
        let own = package
            .map(|name| profile.of_package(Some(&*name).filter(|name| profile.packages().contains(name))));
        Split::new(count, own.as_ref().unwrap_or(&profile), &selection)
    };
    let named = settings.package.as_deref().map(package::normalise);

    let is_listable =
        |folder: &PathBuf| ["build.ninja", listing::DATABASE].iter().any(|file| folder.join(file).exists());
    let files: Vec<(u32, FileShare)> = match build
        .or_else(|| [".", "build"].map(PathBuf::from).into_iter().find(is_listable))
    {
        Some(build) => {
            let listed =
                list(&build).with_context(|| format!("cannot list the compiles of {}", build.display()))?;
            globs.check_against(&listed.iter().map(|listed| listed.source.as_str()).collect::<Vec<_>>())?;
            let (here, folder) = (settings::working_dir(), settings::working_dir().join(&build));
            let project = listed.first().map(|listed| &*listed.project);
            let place = Place {
                parent: ProcessId::current(),
                top: Some(ProcessId::current()),
                cwd: &folder,
                project,
            };
            let plan = plan_for(named.or_else(|| place.package()));
            let is_a_ninja = folder.join("build.ninja").exists() && listing::may_be_a_part(&folder, &[]);
            let tree = is_a_ninja
                .then(|| SourceTree::around(&listed, &here, SystemTime::now(), &selection))
                .flatten();
            let chosen: Vec<_> = listed.iter().filter(|listed| selection.has(&listed.source)).collect();
            let sources: Vec<_> = chosen.iter().map(|listed| listed.source.as_str()).collect();
            let times = plan.times(&sources);
            let file = |at: usize| FileShare {
                source: sources[at].into(),
                ms: times.as_ref().map(|times| times[at]),
            };
            plan.owners(&chosen, tree.as_ref()).into_iter().zip((0..).map(file)).collect()
        }
        None => plan_for(named)
            .measured()
            .map(|(source, unit)| (unit.owner, FileShare { source: source.into(), ms: Some(unit.time) }))
            .collect(),
    };
    ensure!(
        !files.is_empty(),
        "there is no file to divide; name a configured build directory, or give --profile FILE"
    );

    let costs: Option<Vec<_>> = files.iter().map(|(_, file)| Some(file.ms?.0)).collect();
    let empty = |index| Share {
        shard: format!("{index}/{count}"),
        ms: costs.as_ref().map(|_| Millis(0)),
        files: Vec::new(),
    };
    let mut shards: Vec<_> = (1..=count).map(empty).collect();
    for (owner, file) in files {
        let share = &mut shards[owner as usize - 1];
        share.ms = share.ms.zip(file.ms).map(|(sum, time)| Millis(sum.0 + time.0));
        share.files.push(file);
    }
    shards.iter_mut().for_each(|share| share.files.sort_by(|a, b| a.source.cmp(&b.source)));
    Ok(Division {
        version: 1,
        bound_ms: costs.map(|costs| Millis(balance::bound(&costs, count as usize))),
        shards,
    })
}

fn list(build: &Path) -> Result<Vec<listing::ListedCompile>> {
    if build.join("build.ninja").exists() {
        return listing::of_ninja(
            &search::real("ninja".as_ref())?.path,
            &platform::files::resolve(build)?,
            &[],
        );
    }
    listing::of_database(&if build.is_dir() { build.join(listing::DATABASE) } else { build.to_owned() })
}

fn listing(division: &Division) -> Result<String> {
    let mut text = String::new();
    for Share { shard, ms, files } in &division.shards {
        let time = ms.map(|time| format!(", {time}")).unwrap_or_default();
        writeln!(text, "shard {shard}: {}{time}", count(files.len(), "file"))?;
        for FileShare { source, ms } in files {
            writeln!(
                text,
                "  {}{}",
                ms.map(|time| format!("{time:>7}  ")).unwrap_or_default(),
                plain(source)
            )?;
        }
    }
    match division.shards.iter().filter_map(|share| share.ms).max().zip(division.bound_ms) {
        Some((slowest, bound)) => writeln!(
            text,
            "The slowest shard compiles for {slowest} of one core; no division beats {bound}."
        )?,
        None => writeln!(
            text,
            "No profile knows these files, so like files are spread evenly, and times are unknown."
        )?,
    }
    Ok(text)
}
