//! `ramjob shard`: showing the plan and printing a CI matrix. Its hidden subcommands are run by a shard itself.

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
use crate::shard::plan::{Filter, Globs, Selection, SourceTree, Split, balance, filter, listing, shard_id};
use crate::tools::ninja::compdb;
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
        /// Print JSON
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
    /// Copy an object into ccache. ccache runs this as its compiler where there is no POSIX shell
    #[command(hide = true)]
    Copy { words: Vec<OsString> },
    /// Outlive a shard's supervisor, and clean up if the supervisor is killed
    #[command(hide = true)]
    Inherit { folder: PathBuf, run: String },
    /// Build and run the program that a placeholder stands for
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
    /// Use the settings of this package
    #[arg(long, value_name = "NAME")]
    package: Option<OsString>,
    /// The platform of the build, for sharding_platforms [default: this machine's]
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
}

/// What `shard list` prints. The names of the fields are those of its JSON. Times are `None` without a profile.
#[derive(Serialize)]
struct Division {
    version: u32,
    /// A lower bound on the time of the slowest shard, however the files are divided.
    bound_ms: Option<Millis>,
    shards: Vec<Share>,
}

/// The files of one shard.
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
            print(&if json { serde_json::to_string_pretty(&division)? + "\n" } else { as_text(&division)? })?;
        }
        ShardAction::Matrix { split } => {
            let (_, count) = split.resolve(None)?;
            ensure!(count <= 256, "a GitHub Actions matrix has at most 256 jobs; lower sharding");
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
    /// The settings, and the count of shards. The count is 1 on a platform outside `sharding_platforms`.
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

/// Divides the compiles of `build` as `count` shards would. Without a build, it divides the profile's files.
fn divide(settings: &Settings, count: u32, build: Option<PathBuf>) -> Result<Division> {
    let globs = Globs::of(settings);
    ensure!(
        Filter::resolve(&settings.shard_filter, &globs)? == Filter::Shim,
        "with shard_filter = source the build divides its own files, so there is no plan to list"
    );
    let selection = globs.compile()?;
    let profile = settings.profile.as_ref().map(Profile::read).transpose()?.unwrap_or_default();
    // A package that the profile does not name is planned by the measurements that name no package.
    let plan_for = |package: Option<String>| {
        let part = package
            .map(|name| profile.of_package(Some(&*name).filter(|name| profile.packages().contains(name))));
        Split::new(count, part.as_ref().unwrap_or(&profile), &selection)
    };
    let named_package = settings.package.as_deref().map(package::normalise);

    let is_listable = |dir: &PathBuf| compdb::is_build_dir(dir) || dir.join(listing::DATABASE).exists();
    let build = build.or_else(|| [".", "build"].map(PathBuf::from).into_iter().find(is_listable));
    let files = match build {
        Some(build) => {
            let listed =
                list(&build).with_context(|| format!("cannot list the compiles of {}", build.display()))?;
            globs.check_against(&listed.iter().map(|compile| compile.source.as_str()).collect::<Vec<_>>())?;
            let (dir, this_process) = (settings::working_dir().join(&build), ProcessId::current());
            let project = listed.first().map(|compile| &*compile.project);
            let place = Place { parent: this_process, top: Some(this_process), cwd: &dir, project };
            owners_of(&listed, &dir, &plan_for(named_package.or_else(|| place.package())), &selection)
        }
        None => plan_for(named_package)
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

/// Each selected file among the `listed` compiles of the build in `dir`, with the shard that `plan` gives it to.
fn owners_of(
    listed: &[listing::ListedCompile],
    dir: &Path,
    plan: &Split,
    selection: &Selection,
) -> Vec<(u32, FileShare)> {
    let tree = if compdb::is_build_dir(dir) && listing::may_be_a_part(dir, &[]) {
        SourceTree::around(listed, &settings::working_dir(), SystemTime::now(), selection)
    } else {
        None
    };
    let selected: Vec<_> = listed.iter().filter(|compile| selection.has(&compile.source)).collect();
    let sources: Vec<_> = selected.iter().map(|compile| compile.source.as_str()).collect();
    let times = plan.times(&sources);
    let file =
        |at: usize| FileShare { source: sources[at].into(), ms: times.as_ref().map(|times| times[at]) };
    plan.owners(&selected, tree.as_ref()).into_iter().zip((0..).map(file)).collect()
}

/// The compiles of `build`, which is a ninja build directory, a compilation database, or a directory with one.
fn list(build: &Path) -> Result<Vec<listing::ListedCompile>> {
    if compdb::is_build_dir(build) {
        return listing::of_ninja(
            &search::real("ninja".as_ref())?.path,
            &platform::files::resolve(build)?,
            &[],
        );
    }
    listing::of_database(&if build.is_dir() { build.join(listing::DATABASE) } else { build.to_owned() })
}

fn as_text(division: &Division) -> Result<String> {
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
