//! `ramjob doctor`, which shows the limits, GPUs, settings and tools that a build would meet, and what to change.
//! With `--self-test` it tries ramjob's mechanisms instead, and prints a report that is safe to publish.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::brokering::RELEASE;
use jobserver_broker::tuning::broker::FRAGILE_SHARE;
use platform::files::name_of;
use platform::gpus::{Gpu, GpuFilter, GpuReader, LIBRARY_PATH};
use platform::memory::Limits;
use platform::process::ProcessId;
use platform::{exit, files, memory, system};

use super::flags::Flags;
use super::shells::ShellKind;
use crate::compilers::CompilerCache;
use crate::console::{print, table};
use crate::context::{Anchor, BuildTool, Hook, NoHook, Session, search, shims};
use crate::self_test::{Check, CheckResult, Redaction, SelfTest};
use crate::settings::value::SettingValue;
use crate::settings::{self, Definition, Settings};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Try holding, measuring, pausing, killing and retrying on this machine, and print a report for a bug report
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: DoctorArgs) -> Result<ExitCode> {
    let settings = Settings::load(args.flags.0, &[])?;
    if args.self_test {
        return self_test(settings);
    }
    let session = Session::new(settings, &Anchor::own(), None)?;
    let hook = Hook::install(&session.address, &session.settings);
    let sections = [
        ("Limits", limits(&session)),
        ("GPUs", gpus(&session.settings, true)),
        ("Settings", all_settings(&session)),
        ("Tools", tools(&hook)),
        ("Not on this system", platform::LIMITATIONS.iter().map(|row| row.map(String::from)).collect()),
        ("To change", advice(&session, &hook)),
    ];
    print(&titled(&sections))?;
    Ok(ExitCode::SUCCESS)
}

/// The lines of one section: a subject, and what is said about it.
type Rows = Vec<[String; 2]>;

fn titled(sections: &[(&str, Rows)]) -> String {
    let shown = sections.iter().filter(|(_, rows)| !rows.is_empty());
    shown.map(|(title, rows)| format!("{title}\n{}", table(rows, &[]))).collect::<Vec<_>>().join("\n")
}

fn self_test(settings: Settings) -> Result<ExitCode> {
    let (began, given) = (Instant::now(), given_settings(&settings));
    let for_gpus = settings.clone();
    let gpus = in_background(move || gpus(&for_gpus, false));
    let limits = in_background(move || match Session::new(settings, &Anchor::own(), None) {
        Ok(session) => limits(&session),
        Err(error) => vec![["unknown".into(), format!("{error:#}")]],
    });
    let test = SelfTest::run();
    if let Some(request) = test.interruption {
        return Ok(exit::like(exit::on_request(request)));
    }
    let result_row = |(check, result): (Check, _)| {
        let text = match result {
            CheckResult::Passed(seen) => format!("ok: {seen}"),
            CheckResult::Failed(cause) => format!("FAILED: {cause}"),
            CheckResult::NotTried => "not tried, since another check has failed".into(),
        };
        [check.name().into(), text]
    };
    let system = format!("{}, {}", system::description(), env::consts::ARCH);
    let mut sections = [
        ("System", vec![["ramjob".into(), RELEASE.into()], ["system".into(), system]]),
        ("Limits", limits()),
        ("GPUs", gpus()),
        ("Settings", given),
        ("Tools", test.tools.clone()),
        ("Self-test", test.results().map(result_row).collect()),
    ];
    let redaction = Redaction::for_this_user();
    sections.iter_mut().flat_map(|(_, rows)| rows).for_each(|[_, text]| *text = redaction.apply(text));
    let verdict = if test.has_passed() { "Every check passed" } else { "Not every check passed" };
    print(&format!("{}\n{verdict}, in {:.1}s.\n", titled(&sections), began.elapsed().as_secs_f32()))?;
    Ok(ExitCode::from(u8::from(!test.has_passed())))
}

/// Begins to make a section on another thread, since a driver or a file system may hang. The result hardly waits.
fn in_background(section: impl FnOnce() -> Rows + Send + 'static) -> impl FnOnce() -> Rows {
    let (sender, rows) = mpsc::channel();
    // With no thread, the section is unknown too.
    let _ = thread::Builder::new().spawn(move || sender.send(section()));
    let unknown = |_| vec![["unknown".into(), "the system has not answered in time".into()]];
    move || rows.recv_timeout(Duration::from_millis(100)).unwrap_or_else(unknown)
}

/// The settings that are set. Only numbers and switches are shown, since a text or a path may be a secret.
fn given_settings(settings: &Settings) -> Rows {
    let shown = serde_json::to_value(settings).unwrap_or_default();
    let row = |(&name, value): (&&str, &SettingValue)| {
        let is_harmless = shown[name].is_number() || shown[name].is_boolean();
        [
            name.into(),
            if is_harmless { value.words.join(", ".as_ref()).to_string_lossy().into() } else { "set".into() },
        ]
    };
    settings.sources.iter().filter(|(name, _)| !shown[**name].is_null()).map(row).collect()
}

fn limits(session: &Session) -> Rows {
    let (limits, build, mut rows) = (Limits::own(), &session.build, Rows::new());
    let mut row = |name: &str, fact: String| rows.push([name.into(), fact]);
    if let Some(budget) = &build.budget {
        row("budget", format!("{budget}, whatever is free"));
    }
    let mut readings: Vec<_> = limits.read().collect();
    readings.sort_by_key(|reading| reading.available());
    for (index, reading) in readings.iter().enumerate() {
        row(
            if index == 0 { "memory" } else { "also" },
            format!("{}, {} available", reading.limit, reading.available()),
        );
    }
    let systemd_unit =
        || memory::service_that_stops_on_oom(ProcessId::current()).map(|unit| format!("OOMPolicy of {unit}"));
    if let Some(cause) =
        limits.oom_group().map(|dir| format!("memory.oom.group in {}", dir.display())).or_else(systemd_unit)
    {
        let spare = (1.0 - FRAGILE_SHARE) * 100.0;
        row(
            "margin",
            format!("{spare:.0}% more is left free, since one OOM kill would end the build ({cause})"),
        );
    }
    let origin =
        session.settings.jobs.map_or("what this process may use".into(), |_| session.settings.origin("jobs"));
    row("cores", format!("{} ({origin})", build.cores));
    if let Some(ceiling) = &build.ceiling {
        row("ceiling", ceiling.to_string());
    }
    rows
}

fn gpus(settings: &Settings, shows_ids: bool) -> Rows {
    let gpus = match GpuReader::default().read(&env::var_os(LIBRARY_PATH).unwrap_or_default()) {
        Ok(gpus) => gpus,
        Err(reason) => return vec![["none".into(), reason]],
    };
    let (visible, limits) = (GpuFilter::inherited().apply(&gpus), settings.gpu_limits());
    let row = |gpu: &Gpu| {
        let free = gpu.total.map(|total| total - gpu.used);
        let size = gpu
            .total
            .zip(free)
            .map_or(format!("{} used", gpu.used), |(total, free)| format!("{free} free of {total}"));
        let plan = match limits.budget.or(free) {
            _ if !visible.contains(&gpu) => "hidden by CUDA_VISIBLE_DEVICES or its like".into(),
            Some(available) => format!("tasks may fill {}", limits.planned(available)),
            None => "set RAMJOB_GPU_BUDGET to its size".into(),
        };
        let id = if shows_ids { format!("; {}", gpu.id) } else { String::new() };
        [gpu.name(), format!("{size}; {plan}{id}")]
    };
    gpus.iter().map(row).collect()
}

fn all_settings(session: &Session) -> Rows {
    let row = |setting: &Definition| {
        let fact = match session.settings.sources.get(setting.name) {
            Some(value) => {
                let text = value.words.join(", ".as_ref());
                format!("{} ({})", without_credentials(&text.to_string_lossy()), value.origin)
            }
            None => format!("{} (default)", (setting.default)()),
        };
        [setting.name.into(), fact]
    };
    let origin = if env::var_os("RAMJOB_STATE_DIR").is_some() { "RAMJOB_STATE_DIR" } else { "default" };
    let state = ["state_dir".into(), format!("{} ({origin})", session.address.state.path().display())];
    settings::DEFINITIONS.iter().map(row).chain([state]).collect()
}

/// Hides the user and password of a URL such as `shard_storage`, since people paste this output into bug reports.
fn without_credentials(text: &str) -> String {
    match (text.split_once("://"), text.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://…@{host}"),
        _ => text.into(),
    }
}

fn tools(hook: &Result<Hook, NoHook>) -> Rows {
    let mut rows = match hook {
        Ok(hook) => vec![["exec hook".into(), format!("{}: loads", hook.library().display())]],
        Err(NoHook::NotOnThisSystem) => Rows::new(),
        Err(reason) => vec![["exec hook".into(), reason.to_string()]],
    };
    let installed = shims::installed_tools();
    let shims_in_path = search::dirs().iter().any(|dir| shims::layout::is_bin(dir));
    for (name, real) in &installed {
        let verdict = match search::first(name) {
            Some(first) if search::is_shim(&first) => "intercepted",
            _ if hook.is_ok() && shims_in_path => {
                "intercepted under `ramjob run`, and below a build tool's shim"
            }
            _ if hook.is_ok() => "intercepted under `ramjob run`",
            _ if platform::hook::IS_POSSIBLE || !shims::can_have_a_shim(name) => {
                "only adopted under `ramjob run`"
            }
            _ if shims::could_break_nvcc(name) => {
                "beside CUDA, intercepted only by a launcher, or in a ninja build that only compiles and links"
            }
            _ if shims_in_path => "NOT intercepted by this PATH; it is under `ramjob run`",
            _ if BuildTool::of(name).is_some() => "intercepted under `ramjob run`",
            _ => "intercepted under `ramjob run`, where ninja, make or a Python package calls it by name",
        };
        rows.push([name.clone(), format!("{}: {verdict}", real.display())]);
    }
    let absent = ["nvcc", "ninja", "cmake", "make"].into_iter().filter(|name| !installed.contains_key(*name));
    rows.extend(absent.map(|name| [name.into(), "not in PATH".into()]));
    if let Some(cl) = (!installed.contains_key("cl")).then(platform::msvc::installed).flatten() {
        let verdict = "not in PATH, so its compiles are only adopted; start from a developer prompt";
        rows.push(["cl".into(), format!("{}: {verdict}", cl.display())]);
    }
    rows
}

fn advice(session: &Session, hook: &Result<Hook, NoHook>) -> Rows {
    let mut rows = Rows::new();
    let mut advise = |subject: &str, text: String| rows.push([subject.into(), text]);
    let activation = ShellKind::of_caller().activation();
    let ahead_of_shims: Vec<_> = shims::installed_tools()
        .into_keys()
        .filter(|name| {
            shims::can_have_a_shim(name)
                && !shims::could_break_nvcc(name)
                && search::first(name).is_some_and(|first| !search::is_shim(&first))
        })
        .collect();
    if !search::dirs().iter().any(|dir| shims::layout::is_bin(dir)) {
        advise("PATH", format!("has no shims. Use `ramjob run -- COMMAND`, or `{activation}`"));
    } else if !ahead_of_shims.is_empty() {
        advise(
            "PATH",
            format!(
                "finds {} before any shim. Run `{activation}` after whatever else changes PATH",
                ahead_of_shims.join(", ")
            ),
        );
    }
    for name in ["CC", "CXX", "CUDACXX", "NVCC", "HIPCXX"] {
        let value = env::var(name).unwrap_or_default();
        let program = value.split_whitespace().next().unwrap_or_default();
        if hook.is_err()
            && files::is_path(program)
            && !search::is_shim(program.as_ref())
            && name_of(&program) != "ramjob"
        {
            let bare = name_of(&program);
            advise(
                name,
                format!(
                    "is a path, which bypasses the shims in a makefile: its compiles can be paused, but not retried. Set {name}={bare}, with its directory in PATH"
                ),
            );
        }
    }
    let home = env::var_os("CUDA_HOME").filter(|home| !home.is_empty());
    if let Some(home) = home.filter(|home| files::program_at(Path::new(home).join("bin/nvcc")).is_none()) {
        advise(
            "CUDA_HOME",
            format!("has no bin/nvcc in {}. Point it at the toolkit, or unset it", home.display()),
        );
    }
    let uses_sccache = |(_, value): &(OsString, OsString)| {
        value.to_str().is_some_and(|value| {
            value.split([' ', ';']).any(|word| CompilerCache::of(word) == Some(CompilerCache::Sccache))
        })
    };
    // ccache is no alternative for Rust, and `_` is only the shell's record of the last command.
    for (name, _) in
        env::vars_os().filter(uses_sccache).filter(|(name, _)| name != "RUSTC_WRAPPER" && name != "_")
    {
        advise(
            &name.to_string_lossy(),
            "uses sccache, whose compiles cannot be paused, so fewer run at once. ccache has no such limit"
                .into(),
        );
    }
    if let Some(ceiling) = session.build.ceiling.as_ref().filter(|ceiling| ceiling.jobs < session.build.cores)
    {
        advise(
            &ceiling.origin.to_string(),
            format!(
                "limits builds to {} of {} cores. Remove it to let memory decide",
                ceiling.jobs, session.build.cores
            ),
        );
    }
    if settings::is_disabled() {
        advise(settings::DISABLE, "is set, so ramjob is off, and only runs the real tools".into());
    }
    let state = session.address.state.path();
    if let Err(error) = files::make_private(state).and_then(|()| tempfile::tempfile_in(state)) {
        advise("RAMJOB_STATE_DIR", format!("must name a writable directory for history to be kept: {error}"));
    }
    for name in settings::stray_variables() {
        advise(&name, "is not a setting, and is ignored".into());
    }
    rows
}
