//! How many recipes make may run at once.
//!
//! Many makefiles are right only in the order of a serial make, even those that CMake generates:
//! `make all install` is the usual example. So ramjob runs make in parallel only if somebody has asked for
//! that.
//!
//! | make is called with | and runs |
//! |---|---|
//! | no `-j` | serially, or from an inherited jobserver; under `parallel_make`, at the build's width |
//! | `-j1` | serially, unless that is a packager's guess |
//! | `-jN` | N recipes at once, whose compiles still wait for memory and cores |
//! | `-j` | enough recipes to keep the scheduler supplied; a sub-make keeps its lack of a limit |
//! | a packager's guess, on CMake's makefiles | at the build's width |
//!
//! A make that is widened on CMake's makefiles also gets look-ahead, where that is safe. `--jobs` is a
//! ceiling on every row, and never makes a serial make parallel.

use std::cell::OnceCell;
use std::env;

use jobserver_broker::model::Event;

use super::args::MakeArgs;
use super::look_ahead;
use crate::context::{Jobs, JobserverOffer, Makeflags, queries};
use crate::tools::call::BuildCall;
use crate::tools::cmake::makefiles;
use crate::tools::look_ahead::affordable;
use crate::tools::plan::{Declined, JobserverPlan};

pub fn choose(call: &BuildCall<'_>) -> Result<JobserverPlan, Declined> {
    let inherited = Makeflags::inherited();
    let make = MakeCall {
        call,
        args: MakeArgs::read(&call.rest),
        is_cut_off: inherited.is_cut_off(),
        inherited,
        is_generated: OnceCell::new(),
    };
    match call.jobs.or_else(|| make.exported_jobs()) {
        None => make.without_jobs(),
        Some(Jobs::Count(1)) => make.with_one_job(),
        Some(Jobs::Count(count)) => make.with_several_jobs(count),
        Some(Jobs::Unlimited) => make.without_a_limit(),
    }
}

struct MakeCall<'a> {
    call: &'a BuildCall<'a>,
    args: MakeArgs,
    inherited: Makeflags,
    /// `MAKEFLAGS` names a jobserver of ramjob's whose descriptors this process has not inherited.
    is_cut_off: bool,
    /// Whether CMake has generated the makefile, once that has been read.
    is_generated: OnceCell<bool>,
}

impl MakeCall<'_> {
    fn without_jobs(&self) -> Result<JobserverPlan, Declined> {
        let session = self.call.session;
        if self.shares_a_jobserver() {
            return Err(Declined::SharesAJobserver);
        }
        if session.settings.parallel_make && !self.args.cleans_first() && session.build.width() > 1 {
            return Ok(self.widened(1, Some(JobserverOffer::ToAllMakefiles)));
        }
        if !session.settings.parallel_make && !is_a_sub_make() {
            // The summary then suggests `--parallel-make`, if cores were idle.
            session.log(Event::SerialMake);
        }
        Err(Declined::Serial)
    }

    fn with_one_job(&self) -> Result<JobserverPlan, Declined> {
        // A hand-written makefile further down must stay serial. Its make needs a shim for that, and only the
        // hook is sure to give it one.
        if self.call.tool.hook.is_some() && self.may_widen_a_guess() {
            return Ok(self.widened(1, Some(JobserverOffer::ToCmakeMakefiles)));
        }
        self.call.note_if_a_package_is_serial();
        Err(Declined::Serial)
    }

    fn with_several_jobs(&self, count: u32) -> Result<JobserverPlan, Declined> {
        if self.may_widen_a_guess() {
            // Without the hook, only the list of commands that allows look-ahead proves that the compiles wait.
            let plan = self.widened(count, None);
            if self.call.tool.hook.is_some() || plan.runs_ahead {
                return Ok(plan);
            }
        }
        if self.call.jobs.is_none() && self.is_cut_off {
            // The count describes the lost jobserver, and a new one takes its place.
            return Ok(lowered(count, None));
        }
        match self.call.session.cap {
            Some(cap) if count > cap => Ok(lowered(cap, None)),
            _ => Err(Declined::WithinTheCeiling),
        }
    }

    fn without_a_limit(&self) -> Result<JobserverPlan, Declined> {
        let session = self.call.session;
        // A sub-make with a bare `-j` means to leave its caller's jobserver, and prints a warning that says
        // so. The makes below it inherit the bare `-j`.
        let is_handed_down = self.call.jobs.is_none() && is_a_sub_make();
        let leaves_a_jobserver =
            self.inherited.offer().is_none() && (self.inherited.has_jobserver() || is_handed_down);
        if leaves_a_jobserver && session.cap.is_none() {
            return Err(Declined::SubMakeWithoutLimit);
        }
        let jobs = session.cap.unwrap_or_else(|| session.build.width() + affordable(session, false));
        // Without ramjob this make would have no jobserver, so its links must not find one.
        Ok(lowered(jobs, Some(JobserverOffer::InPlaceOfNoLimit)))
    }

    /// A jobserver for the build's width and any look-ahead, or for the `asked` jobs if those are more.
    fn widened(&self, asked: u32, offer: Option<JobserverOffer>) -> JobserverPlan {
        let session = self.call.session;
        let mut ahead = None;
        if self.is_generated() {
            match look_ahead::find(self.call, &self.args) {
                Ok(recipes) => ahead = Some(recipes),
                Err(why) => log::debug!("make: does not run ahead, since {why}"),
            }
        }
        let allowed = session.cap.map_or(asked, |cap| asked.min(cap));
        let jobs = allowed.max(session.build.width() + ahead.unwrap_or(0));
        JobserverPlan { jobs, offer, runs_ahead: ahead.is_some(), is_lowered: jobs < asked }
    }

    /// The `-j` in `MAKEFLAGS` or `GNUMAKEFLAGS`. A `-j` that only describes a working jobserver does not
    /// count.
    fn exported_jobs(&self) -> Option<Jobs> {
        let jobs =
            self.inherited.jobs().filter(|_| !self.inherited.has_jobserver() || self.needs_a_new_jobserver());
        jobs.or(Makeflags::of("GNUMAKEFLAGS").jobs())
    }

    /// Whether this make has lost ramjob's jobserver, but would have been parallel without ramjob. It would
    /// then have had no limit, or from make 4.4 on a named jobserver, which cannot be lost.
    fn needs_a_new_jobserver(&self) -> bool {
        self.is_cut_off
            && match self.inherited.offer() {
                Some(offer) => offer == JobserverOffer::InPlaceOfNoLimit,
                None => queries::is_at_least(self.call.session, &self.call.tool.real, [4, 4]),
            }
    }

    /// Whether this make has inherited a jobserver that it may use.
    fn shares_a_jobserver(&self) -> bool {
        match self.inherited.offer() {
            Some(_) if self.is_cut_off => false,
            Some(JobserverOffer::ToAllMakefiles | JobserverOffer::InPlaceOfNoLimit) => true,
            Some(JobserverOffer::ToCmakeMakefiles) => self.is_generated(),
            None => self.inherited.has_jobserver(),
        }
    }

    /// Whether the `-j` on the command line is a packager's guess, for makefiles that are safe at any width.
    fn may_widen_a_guess(&self) -> bool {
        self.call.session.build.width() > 1
            && self.call.jobs.is_some_and(BuildCall::is_a_guess)
            && self.is_generated()
    }

    fn is_generated(&self) -> bool {
        *self.is_generated.get_or_init(|| makefiles::is_generated(&self.args.makefile_text()))
    }
}

fn lowered(jobs: u32, offer: Option<JobserverOffer>) -> JobserverPlan {
    JobserverPlan { jobs, offer, runs_ahead: false, is_lowered: true }
}

fn is_a_sub_make() -> bool {
    env::var_os("MAKELEVEL").is_some()
}
