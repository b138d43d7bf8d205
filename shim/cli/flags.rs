//! The flags that set settings. Their help texts come from the settings' definitions.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use self::Takes::{List, Nothing, Number, Text};
use crate::settings::value::SettingValue;
use crate::settings::{Definition, Layer};

pub struct Flag {
    /// The flag's name, without its dashes.
    pub long: &'static str,
    pub setting: &'static str,
    takes: Takes,
}

/// What follows a flag on the command line. A variant that takes a value has that value's name in `--help`.
#[derive(Clone, Copy)]
enum Takes {
    /// The flag gives its setting this value.
    Nothing(bool),
    /// A leading `-` is taken as part of the value, so that `--budget -1G` is reported as a bad size.
    Number(&'static str),
    Text(&'static str),
    /// The flag may be repeated.
    List(&'static str),
}

const fn flag(long: &'static str, setting: &'static str, takes: Takes) -> Flag {
    Flag { long, setting, takes }
}

/// The flags under their headings in `--help`. The everyday flags have no heading, and come first.
const GROUPS: &[(Option<&str>, &[Flag])] = &[
    (
        None,
        &[
            flag("budget", "budget", Number("SIZE")),
            flag("jobs", "jobs", Number("N")),
            flag("nvcc-threads", "nvcc_threads", Number("N|auto")),
            flag("parallel-make", "parallel_make", Nothing(true)),
        ],
    ),
    (
        Some("GPU memory"),
        &[
            flag("gpu", "gpu_tasks", Nothing(true)),
            flag("gpu-budget", "gpu_budget", Number("SIZE")),
            flag("gpu-share", "gpu_share", Number("PERCENT")),
            flag("gpu-jobs", "gpu_jobs", Number("N")),
            flag("gpu-pause", "gpu_pause", Nothing(true)),
        ],
    ),
    (
        Some("Profiles and reports"),
        &[
            flag("profile", "profile", Text("FILE")),
            flag("report-json", "report_json", Text("FILE")),
            flag("label", "label", Text("NAME")),
            flag("package", "package", Text("NAME")),
            flag("against", "against", Text("BASELINE")),
            flag("gate", "gate", Nothing(true)),
            flag("gate-swap", "gate_swap", Number("SIZE")),
            flag("gate-available", "gate_available", Number("SIZE")),
            flag("gate-growth", "gate_growth", Number("PERCENT")),
            flag("gate-peak", "gate_peak", Number("SIZE")),
        ],
    ),
    (
        Some("Device code"),
        &[
            flag("compress", "compress_device_code", Nothing(true)),
            flag("no-compress", "compress_device_code", Nothing(false)),
        ],
    ),
    (
        Some("Building on several machines"),
        &[
            flag("shard", "shard", Number("M/N|auto")),
            flag("assemble", "assemble", Nothing(true)),
            flag("shard-dir", "shard_dir", Text("DIR")),
            flag("shard-filter", "shard_filter", List("seat|source")),
            flag("shard-storage", "shard_storage", Text("URL")),
            flag("min-reuse", "min_reuse", Number("PERCENT")),
        ],
    ),
];

impl Flag {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        GROUPS.iter().flat_map(|(_, flags)| *flags)
    }

    pub fn arg(&self) -> Arg {
        let arg = Arg::new(self.long).long(self.long);
        let arg = match self.takes {
            Nothing(_) => arg.action(ArgAction::SetTrue).help(Definition::of(self.setting).description()),
            // The value stays text, so that a flag, a variable and a file share one parser and its errors.
            Number(name) | Text(name) | List(name) => arg
                .value_name(name)
                .value_parser(value_parser!(OsString))
                .allow_hyphen_values(matches!(self.takes, Number(_)))
                .action(if matches!(self.takes, List(_)) { ArgAction::Append } else { ArgAction::Set })
                .help(help(self.setting)),
        };
        match self.long {
            "jobs" => arg.short('j'),
            "no-compress" => arg.conflicts_with("compress").help("Store all GPU code uncompressed"),
            _ => arg,
        }
    }

    /// The value that the flag gives its setting, or `None` if the flag is not on the command line.
    fn value(&self, matches: &ArgMatches) -> Option<SettingValue> {
        let text = match self.takes {
            Nothing(value) => matches.get_flag(self.long).then(|| value.to_string().into())?,
            Number(_) | Text(_) => matches.get_one::<OsString>(self.long)?.clone(),
            List(_) => {
                let items: Vec<OsString> = matches.get_many(self.long)?.cloned().collect();
                Some(items.join(",".as_ref())).filter(|list| !list.is_empty())?
            }
        };
        Some(SettingValue::new(text, &format!("--{}", self.long)))
    }
}

/// The help text of a flag that takes a value for `setting`.
pub fn help(setting: &str) -> String {
    let definition = Definition::of(setting);
    match (definition.default)().as_str() {
        "none" => definition.description().into(),
        default => format!("{} [default: {default}]", definition.description()),
    }
}

/// The settings that were given as flags of `ramjob run` or `ramjob doctor`.
pub struct Flags(pub Layer);

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        GROUPS.iter().fold(command, |command, &(heading, flags)| {
            command.args(flags.iter().map(|flag| flag.arg().help_heading(heading)))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Flag::all().filter_map(|flag| Some((flag.setting, flag.value(matches)?))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
