//! Every number that was chosen by measurement or by judgement, with its reason.
//!
//! A bare `f32` is a ratio, unless its comment says seconds or bytes. After changing one, run the race
//! (tests/bench/README.md) on seeds that you did not tune on. The limits of file formats are with the formats.

/// How much of a scope's memory is used, as shares of it.
pub(crate) mod headroom {
    /// What forecasts may fill. The rest absorbs their errors.
    pub const PLANNED: f32 = 0.95;
    /// What running tasks may reach before a pause would take effect.
    pub const GUARDED: f32 = 0.975;
    /// Past this, pausing is not enough, and a task is killed.
    pub const CRITICAL: f32 = 0.99;
    /// While all peaks together are within this share of the budget, no forecast needs checking.
    pub const AMPLE: f32 = 0.9;
    /// A task that grows by less than this within a reaction time is never paused for its speed.
    pub const CALM: f32 = 0.0005;
    /// Seconds. Readings of a scope that are closer together than this are too noisy to show a rate.
    pub const READING_SPACING: f64 = 0.004;
    /// Seconds that the kernel may take to free the memory of a large process that has exited.
    pub const TEARDOWN: f64 = 0.3;
}

/// Which waiting tasks start, and in what order.
pub(crate) mod admission {
    use std::time::Duration;

    /// How far over the budget the forecasts may go with a task that starts now.
    pub const START_LEEWAY: f32 = 1.0;
    /// The same for a reservation. It lies in the future, where forecasts are rougher.
    pub const RESERVATION_LEEWAY: f32 = 1.12;
    /// A reservation tries one start time in this many, to keep decisions quick.
    pub const RESERVATION_STRIDE: usize = 3;
    /// Reserving leaves memory idle, so a task gets it only once this many starts for each core have passed it.
    pub const RESERVE_AFTER: u64 = 8;
    /// Paused tasks hold memory, so nothing starts past this many, or a quarter of the cores if that is more.
    pub const MOST_PAUSED: usize = 16;
    /// A paused task's core is lent only to a task within this much of one core's share of the budget.
    pub const SMALL_TASK: f32 = 0.5;
    /// After this many refusals in one decision, only tasks below `CLEARLY_SMALLER` times those are tried.
    pub const MOST_REFUSED: usize = 24;
    pub const CLEARLY_SMALLER: f32 = 0.9;
    /// So that no task starves, none is overtaken by more than this many starts, plus twice the queue.
    pub const MOST_OVERTAKEN: u64 = 256;
    /// Tasks that cannot be paused may fill only this much of the free memory, by their peaks, or the second
    /// share once their server is in sight. One with no history counts as this many times the largest so far.
    pub const UNWATCHED_SHARE: f32 = 0.7;
    pub const MEASURED_SHARE: f32 = 0.85;
    pub const UNWATCHED_MARGIN: f32 = 1.25;
    /// A build's tasks arrive one by one. A choice that depends on the rest waits until none has come for
    /// this long, but in all for no longer than `LONGEST_ARRIVAL_WAIT`.
    pub const ARRIVAL_GAP: Duration = Duration::from_millis(40);
    pub const LONGEST_ARRIVAL_WAIT: Duration = Duration::from_millis(400);
    /// The share of the cores that a build with history fills before its heaviest files can have arrived.
    pub const EAGER_CORES: f32 = 0.25;
    /// Bytes allowed for one architecture of a file with no history. Most CUDA files need less.
    pub const UNKNOWN_ARCH: f32 = (1 << 30) as f32;
    /// What a task's length counts in its place in the queue, beside its memory times its length.
    pub const LENGTH_WEIGHT: f32 = 2.0;
    /// How much earlier a task comes for doubt in its forecast, since a surprise is best met early.
    pub const DOUBT_WEIGHT: f32 = 4.0;
    /// The same for a task whose guide is unfinished, since only a part of its cost is known.
    pub const UNFINISHED_WEIGHT: f32 = 3.0;
    /// After this many kills, by anyone, a task runs alone.
    pub const MOST_KILLS: u32 = 4;
    /// A task that the kernel killed above this share of the memory is the likely cause, and then runs alone.
    pub const LIKELY_CAUSE: f32 = 0.5;
}

/// Which started tasks run, pause or are killed.
pub(crate) mod pacing {
    /// A task whose step will grow by less than this keeps running, since it is about to give memory back.
    pub const SETTLED: f32 = 0.12;
    /// How far over the budget a forecast may go before a running task pauses, and for a paused one to
    /// resume. The gap between the two, and `RESUME_MARGIN` on its speed, keep a task from flickering.
    pub const KEEP_LEEWAY: f32 = 1.04;
    pub const RESUME_LEEWAY: f32 = 1.0;
    pub const RESUME_MARGIN: f32 = 1.5;
    /// The only task that is held back may grow to this share of the budget, and resumes below the second.
    pub const ADVANCE: f32 = 0.98;
    pub const ADVANCE_AGAIN: f32 = 0.92;
    /// A task that cannot be killed has this much less leeway, since a mistake cannot be undone.
    pub const UNKILLABLE_CAUTION: f32 = 0.08;
    /// A task that is run to break a deadlock gets this share of the scope for growth that nothing foretells.
    pub const DEADLOCK_MARGIN: f32 = 0.01;
    /// Threads that were a guess are taken back this much of the scope early, since they all grow at once.
    pub const THREADS_MARGIN: f32 = 0.1;
    /// Tasks that yield to a growing program are killed this much early, since nothing will pause that.
    pub const YIELD_MARGIN: f32 = 0.1;
}

/// The most that a task which cannot be killed is taken to need.
pub(crate) mod claims {
    /// Shares of the budget: if nothing is known of it, and if only similar tasks are. The other tasks of its
    /// kind have the rest, so a higher share saves larger tasks and costs width.
    pub const UNKNOWN_CLAIM: f32 = 0.82;
    pub const SIMILAR_CLAIM: f32 = 0.6;
    /// Times the peak in its own history.
    pub const HISTORY_MARGIN: f32 = 1.1;
    /// Times what it holds, once it has come to rest.
    pub const RESTING_MARGIN: f32 = 1.15;
    /// The share of its time limit for which a task may be held on a guess. Most tests have far more to spare.
    pub const GUESSED_WAIT: f32 = 0.1;
    /// What such tasks may hold together while another broker's go first. Three stages then leave `UNKNOWN_CLAIM`.
    pub const FOLLOWER_SHARE: f32 = 0.06;
}

/// Scheduling each architecture of a compile by itself.
pub(crate) mod lanes {
    /// Queued lanes are processes that hold some memory. No further compile with lanes starts while there are
    /// this many for each core, or while they hold this share of the budget.
    pub const QUEUED_PER_CORE: u32 = 6;
    pub const QUEUED_SHARE: f32 = 0.04;
    /// Seconds between samples while lanes may begin at any moment. A cicc takes about 10 MiB in this time.
    pub const FAN_OUT_INTERVAL: f32 = 0.02;
    /// The share of a lane's age for which its core may lie idle before its end is noticed.
    pub const LANE_AGE_PER_SAMPLE: f32 = 0.005;
    /// Beside the architectures, a step that names none and holds less than this share of the peak is a helper.
    pub const HELPER_SHARE: f32 = 0.1;
    /// After this many kills a task gets one thread. One kill is not enough, since it may then outlast the build.
    pub const MOST_KILLS_IN_LANES: u32 = 2;
}

/// How fast ramjob can react, and so how often it samples. Times are in seconds.
pub(crate) mod reaction {
    /// From a sample to a pause taking effect, with one more sample between, on a machine that keeps up.
    pub const REACTION: f32 = 0.015;
    /// Samples come no closer than this, plus `INTERVAL_PER_TASK` for what each task costs to sample.
    pub const SHORTEST_INTERVAL: f32 = 0.005;
    pub const INTERVAL_PER_TASK: f32 = 0.0002;
    /// Other programs may take memory at any time, so even a calm build is sampled this often.
    pub const LONGEST_INTERVAL: f32 = 0.25;
    /// This interval for each task takes about a hundredth of a core.
    pub const CHEAP_INTERVAL_PER_TASK: f32 = 0.003;
    /// The share of a scope that may be taken between two samples.
    pub const RISE_PER_SAMPLE: f32 = 0.02;
    /// The shares of a task's age, and of its expected length, that may pass if its recording is to be true.
    pub const AGE_PER_SAMPLE: f32 = 0.125;
    pub const LENGTH_PER_SAMPLE: f32 = 0.03;
    /// Bytes a second that one process can fault in. A calm task may start to at any moment.
    pub const FAULT_RATE: f32 = 1.5e9;
    /// How long a task's burst of growth, and the broker's own lateness, are remembered.
    pub const SURGE_MEMORY: f32 = 0.06;
    pub const LATENESS_MEMORY: f32 = 2.0;
}

/// Recording a task's memory, and forecasting it.
pub(crate) mod forecast {
    /// Past this many steps, further ones extend the last, since a link can run thousands.
    pub const MOST_STEPS: usize = 96;
    /// A step that only one sample saw, below this share of the peak, is not worth storing.
    pub const NEGLIGIBLE: f32 = 0.01;
    /// The kernel's figure for a peak includes shared libraries, so it corrects the samples only past this.
    pub const MISSED_PEAK: f32 = 1.15;
    /// The latest share of a step's time, which shows where it is heading.
    pub const RECENT: f32 = 0.3;
    /// A step within this share of its highest level counts as being there.
    pub const NEAR_TOP: f32 = 0.9;
    /// A step that has fallen below this share of its highest level is past its peak.
    pub const FALLEN: f32 = 0.7;
    /// Within this share of its guide's peak, a task has arrived there, and is not expected to grow on.
    pub const ARRIVED: f32 = 0.05;

    /// Neighbouring segments of a curve that differ by less than this are merged, to keep curves short.
    pub const GRAIN: f32 = 0.02;
    /// A straight rise is drawn in this many segments.
    pub const RAMP_SEGMENTS: u8 = 8;
    /// Drawing costs time, so a curve is kept until the task's memory, or its time, has moved by this much.
    pub const STALE_MEMORY: f32 = 0.02;
    pub const STALE_TIME: f32 = 0.005;
    /// Each bucket of a timeline is this much wider than the last, as errors in timing grow with distance.
    pub const WIDENING: f32 = 1.06;

    /// How far a peak may pass its guide's: the same unit's history, and that of the source with other flags.
    pub const SAME_UNIT_DOUBT: f32 = 0.01;
    pub const NEAR_MISS_DOUBT: f32 = 0.05;
    /// The same where the guide is the task's own killed attempt, or its previous architecture.
    pub const RETRY_DOUBT: f32 = 0.05;
    pub const REPEAT_DOUBT: f32 = 0.05;
    /// A task that has passed a guide's peak by this much no longer follows it.
    pub const OUTGROWN: f32 = 1.35;
    /// One that has passed its history by this much has been rewritten, so similar tasks guide it instead.
    pub const REFUTED: f32 = 2.7;
    /// Only a step above this share of the guide's peak can show the guide to be wrong.
    pub const MAJOR_STEP: f32 = 0.5;

    /// A step with no guide is taken to rise for at most this many times as long as it has lasted.
    pub const PERSISTENCE: f32 = 10.0;
    /// It is taken to grow by at least the first factor, and by the second within `CORE_SHARES` cores' shares.
    pub const LEAST_GROWTH: f32 = 1.3;
    pub const MOST_GROWTH: f32 = 5.0;
    pub const CORE_SHARES: f32 = 2.0;
    /// The step after a GPU compiler's front end typically peaks at this many times the front end's peak.
    pub const AFTER_FRONT_END: f32 = 2.5;
    /// A mere guess may take only this share of the budget, so that two tasks still run, until the step has
    /// passed its front end by `PROVEN_HEAVY`.
    pub const MOST_GUESSED: f32 = 0.45;
    pub const PROVEN_HEAVY: f32 = 1.3;
    /// It stays at its peak for this share of the time that it took, and then keeps `AFTER_PEAK` of it.
    pub const TIME_AT_PEAK: f32 = 0.2;
    pub const AFTER_PEAK: f32 = 0.3;
    /// A step that has fallen from its peak rises again only to this share of it.
    pub const SECOND_RISE: f32 = 0.4;
}

/// Lining a running task up with its guide, and a build with its history.
pub(crate) mod alignment {
    /// A step that would skip more than this share of the guide is taken for one that the guide missed.
    pub const MOST_SKIPPED: f32 = 0.1;
    /// A step below this share of the guide's peak could be any shell or helper, so it skips nothing.
    pub const TINY_STEP: f32 = 0.005;
    /// What the earlier expectation weighs against the task's own steps, as shares of the guide.
    pub const PRIOR_PEAK: f32 = 0.05;
    pub const PRIOR_LENGTH: f32 = 0.1;
    /// A doubtful guide's small steps say less about its large ones, so the expectation weighs more.
    pub const PRIOR_DOUBT: f32 = 2.0;
    /// The error of a step's sampled peak, times the number of its samples.
    pub const SAMPLING_ERROR: f32 = 1.0;
    /// What an error in size, and one in time, count beside an error in shape.
    pub const SCALE_WEIGHT: f32 = 0.4;
    pub const TIME_WEIGHT: f32 = 0.3;

    /// What a finished task counts in its build's drift, beside the one that finished after it.
    pub const DRIFT_FADING: f32 = 0.8;
    /// What a task's own history weighs against the drift, as a share of itself.
    pub const DRIFT_PRIOR: f32 = 0.2;
    /// One file that has changed by more than this factor says little about the others.
    pub const LARGEST_DRIFT: f32 = 2.5;
    /// Drifts are kept for this many groups, which is more than ever build at once.
    pub const MOST_DRIFTS: usize = 32;
}

/// Choosing a similar task as the guide for one that has no history. Similarity runs from 0 to 1.
pub(crate) mod similarity {
    /// From here on two tasks are of one kind. A task with none of its kind yet starts early.
    pub const ALIKE: f32 = 0.5;
    /// The later words of a path say the most, so a path with more than this many loses its first.
    pub const MOST_WORDS: usize = 24;
    /// How much similarity a source of quite another size loses, and one with other flags.
    pub const SIZE_WEIGHT: f32 = 0.1;
    pub const OPTIONS_WEIGHT: f32 = 0.15;
    /// What an unfinished example is marked down by: after it has shown its peak, and before.
    pub const UNFINISHED: f32 = 0.04;
    pub const STILL_RISING: f32 = 0.3;
    /// Like files sit together in a build, so a neighbour gains this much, halved at `NEIGHBOURHOOD` places.
    pub const NEIGHBOUR_BONUS: f32 = 0.03;
    pub const NEIGHBOURHOOD: f32 = 8.0;
    /// The doubt of an example with the same name, and what being wholly dissimilar adds to it.
    pub const LEAST_DOUBT: f32 = 0.02;
    pub const DISSIMILAR_DOUBT: f32 = 0.12;
    /// How many finished tasks are kept as examples. Each new task is compared with all of them.
    pub const MOST_EXAMPLES: usize = 192;
    /// A running task is offered as an example again when it has worked this many times as long.
    pub const REFRESH: f32 = 1.15;
    /// Tasks shorter than this many seconds come by the thousand, so only one in `BRIEF_STRIDE` is offered.
    pub const BRIEF: f32 = 0.1;
    pub const BRIEF_STRIDE: usize = 8;
}

/// Noticing that running tasks only wait, perhaps for one that ramjob holds back.
pub mod stall {
    use std::time::Duration;

    use crate::model::Bytes;

    /// After this long with no progress, the limit on cores is waived. Going over it costs only time.
    pub const SHORT_STALL: Duration = Duration::from_secs(2);
    /// After this long with no CPU or I/O at all, so is the limit on memory. A task may merely be asleep.
    pub const LONG_STALL: Duration = Duration::from_secs(12);
    /// Tasks that poll for a lock never stand quite still. They are given this many times as long.
    pub(crate) const POLLING_FACTOR: u32 = 5;
    /// A task that cannot be retried gets this long, whether it polls or not.
    pub const LONGEST_SLEEP: Duration = Duration::from_secs(25);
    /// A task that has been idle for this long is at rest, and no guess at its growth holds others back. That
    /// lasts once it has been so `MOST_RESTS` times, as a client has that waits for a paused server.
    pub const REST: Duration = Duration::from_millis(700);
    pub(crate) const MOST_RESTS: u32 = 3;
    /// A command is at rest too, busy or not, when its memory has been level for this long, and for as long as it had
    /// taken to rise. Each such wait adds to the pause of every command behind it.
    pub const LEVEL_STRETCH: Duration = Duration::from_millis(250);

    /// A task that spins on a lock looks busy, and only its steady memory shows it. After this long of that, a
    /// paused task gets a turn in the memory that is really free.
    pub const FIRST_TURN: Duration = Duration::from_secs(6);
    /// After this long one more task gets a core, and a further one each time that this has doubled.
    pub const FIRST_CORE_WAIT: Duration = Duration::from_secs(15);
    /// After this long it may be killed for the paused task's sake, and after twice as long the next time.
    pub const LONG_SPIN: Duration = Duration::from_secs(30);
    /// One that cannot be retried is waited for this long, since all that is left is a kill by the kernel.
    pub const LONGEST_SPIN: Duration = Duration::from_secs(600);
    /// Memory that swings, but reaches no new peak, counts as steady after this many times as long.
    pub(crate) const RESTLESS_FACTOR: u32 = 10;
    /// How often processor time is read. The kernel counts it in hundredths of a second.
    pub(crate) const ACTIVITY_PERIOD: Duration = Duration::from_millis(400);
    /// Reading costs the broker time, so processes that stand still are read less and less often, up to this.
    pub(crate) const LONGEST_ACTIVITY_PERIOD: Duration = Duration::from_secs(2);
    /// Polling uses some processor time, so progress takes this share of a core.
    pub(crate) const BUSY_SHARE: f32 = 0.5;
    /// On an overloaded machine work gets less, so being runnable in this many readings in a row counts too.
    pub(crate) const RUNNABLE_READINGS: u32 = 3;
    /// A task whose memory moves by this much is working. A shell loop that polls moves less.
    pub(crate) const WORKING_MOVEMENT: Bytes = Bytes::mib(2);
}

/// The broker.
pub mod broker {
    use std::time::Duration;

    /// Where one kill by the kernel ends the whole build, nothing can be retried, so only this share is used.
    /// The same goes for Windows' commit limit: memory is charged in one step, and ninja may be the one refused.
    pub const FRAGILE_SHARE: f64 = 0.85;
    /// A process that has had children, and holds less than this share of its task's peak, is the driver.
    pub(crate) const DRIVER_SHARE: f64 = 0.1;
    /// A tiny compile is over in this time, and its first sample would cost more than all else that it needs.
    pub(crate) const FIRST_SAMPLE_DELAY: Duration = Duration::from_millis(25);
    /// A task that was killed below these shares of the limit, or of the largest budget that its build has
    /// had, lost its memory to another program. It is retried up to `MOST_DISPLACEMENTS` times.
    pub(crate) const SMALL_BESIDE_LIMIT: f64 = 0.5;
    pub(crate) const SMALL_BESIDE_BUDGET: f64 = 0.85;
    pub(crate) const MOST_DISPLACEMENTS: u32 = 3;
    /// How often the list of all processes is searched for a compiler cache's server, while none is known.
    pub(crate) const SERVER_SEARCH_PERIOD: Duration = Duration::from_millis(100);
    /// A broker stops yielding to another when free memory has moved by less than `YIELD_MOVEMENT` for this
    /// long, as happens if the other's container is frozen.
    pub(crate) const LONGEST_YIELD: Duration = Duration::from_secs(60);
    pub(crate) const YIELD_MOVEMENT: f64 = 0.03;
    /// Even while it moves, tasks that cannot be killed are held for another broker's no longer than this.
    pub(crate) const LONGEST_FOLLOWING: Duration = Duration::from_secs(600);
    /// A client that hears nothing asks this often whether its broker is there. After so many questions with no
    /// answer, that is taken to be frozen, and is replaced.
    pub const PULSE_PERIOD: Duration = Duration::from_secs(3);
    pub(crate) const MOST_MISSED_PULSES: u32 = 4;
    /// How long a client may take to kill its task. Freeing a hundred GiB takes a few seconds.
    pub(crate) const KILL_PATIENCE: Duration = Duration::from_secs(10);
    /// History may be on a slow network disk. After this long the build goes on without it.
    pub(crate) const HISTORY_PATIENCE: Duration = Duration::from_secs(5);
    /// A build with no supervisor is over when it has been idle for this long.
    pub(crate) const LONGEST_BUILD_GAP: Duration = Duration::from_secs(30);
    /// An aborted build refuses new tasks for this long, since some were on their way.
    pub(crate) const ABORT_HOLD: Duration = Duration::from_secs(3);
    /// The broker outlives its last build by this much, since another often follows.
    pub(crate) const IDLE_EXIT: Duration = Duration::from_secs(2);
    /// How often logs are flushed and ended builds noticed. The live view is no fresher than this.
    pub(crate) const UPKEEP_PERIOD: Duration = Duration::from_millis(200);
    /// A broker that is stuck for this many seconds ends itself, so that nothing of it is left.
    pub(crate) const MOST_STUCK_SECONDS: u32 = 20;
    /// Connections and samplers leave this many open files for reading limits and writing logs.
    pub(crate) const SPARE_FILES: u64 = 256;
}

/// The shims and the supervisor.
pub mod shim {
    use std::time::Duration;

    use crate::model::Bytes;

    /// ninja may start this many commands ahead for each core, or `LEAST_LOOK_AHEAD` if that is more, so
    /// that the scheduler has a choice of small and long compiles.
    pub const LOOK_AHEAD_PER_CORE: u32 = 8;
    pub const LEAST_LOOK_AHEAD: u32 = 64;
    /// It starts at most one for each such amount of memory, so that waiting commands take a few percent of it.
    pub const MEMORY_PER_WAITER: Bytes = Bytes::mib(16);
    pub const MEMORY_PER_WAITING_CCACHE: Bytes = Bytes::mib(256);
    /// Asking ninja what it has to do takes about 5 µs for each edge. A command is worth starting early if it
    /// takes 40 times as long as that question. In a tree with few edges the question is always asked.
    pub const LONG_COMMAND_PER_EDGE: Duration = Duration::from_micros(200);
    pub const FEWEST_EDGES_TO_MATTER: usize = 1000;
    /// What one running compile needs: a shell, its shim, the driver and a step or two.
    pub const PROCESSES_PER_COMPILE: u64 = 6;
    /// Other builds may start at the same time, so waiting commands take one in this many spare processes.
    pub const PROCESS_MARGIN: u64 = 4;
    /// The open files that ninja and the broker need, apart from those for waiting commands.
    pub const RESERVED_FILES: u64 = 64;

    /// The supervisor looks for compilers and heavy commands this often, or less often to stay within a hundredth of a core.
    pub const QUICKEST_SCAN: Duration = Duration::from_millis(15);
    pub const SLOWEST_SCAN: Duration = Duration::from_millis(100);
    /// In a small limit it looks before every core could have faulted in this share, within a tenth of a core.
    pub const RISE_PER_SCAN: f64 = 0.05;
    pub const FAULT_RATE: f64 = crate::tuning::reaction::FAULT_RATE as f64;
    pub const HURRIED_SCAN: Duration = Duration::from_millis(5);
    /// The processes that are too light to be tasks may hold this share of the limit together. Within these
    /// bounds, that sets the size from which one is heavy.
    pub const LIGHT_SHARE: f64 = 0.125;
    pub const LEAST_HEAVY: Bytes = Bytes::mib(8);
    pub const SURELY_HEAVY: Bytes = Bytes::mib(128);
    /// The share of that size from which a fork of a heavy process is a task.
    pub const WORKER_SHARE: f64 = 0.25;
    /// An adopted process that ends within this time of a kill by the kernel may be its victim.
    pub const KILL_LAG: Duration = Duration::from_millis(300);
    /// A heavy process that has stopped growing is no task once it has run a build tool or other heavy processes for
    /// this long. If it only waits for a compile it may well grow on, so that takes longer.
    pub const RUNNER_PATIENCE: Duration = Duration::from_millis(250);
    pub const CALLER_PATIENCE: Duration = Duration::from_secs(2);
    /// The share of the memory that tests may fill, by their known peaks, with no need for a pause.
    pub const TESTS_SHARE: f64 = 0.85;
    /// A crash counts as a failed allocation only if it left less than this share of the limit free.
    pub const SHORT_SHARE: f64 = 0.15;
    /// The supervisor finds a compiler up to this long after it began, by when a quick one may have written its output.
    pub const ADOPTION_LAG: Duration = Duration::from_millis(500);

    /// When this many brokers in a row have died without a word, the next would too, and none is started.
    pub const MOST_BROKERS: u32 = 8;
    /// How long the supervisor waits for the broker's answer. It may be saving history to a slow disk.
    pub const BROKER_PATIENCE: Duration = Duration::from_secs(20);
    /// How long a compiler may take to say its version. A wrapper may wait for a paused compile's lock.
    pub const VERSION_PATIENCE: Duration = Duration::from_secs(15);
    /// How long a compiler has to clean up when its build is gone. The supervisor waits a little longer.
    pub const COMPILER_GRACE: Duration = Duration::from_secs(2);
    pub const BUILD_GRACE: Duration = Duration::from_secs(3);
    /// With no broker, a compile waits no longer than this for another, which may be frozen or spinning.
    pub const LONGEST_TURNSTILE_WAIT: Duration = Duration::from_secs(600);
    /// When a build is cancelled, its compilers may be signalled this long before or after their shims are.
    pub const CANCELLATION_LAG: Duration = Duration::from_millis(200);
    /// A command that stood back for a failure rejoins the queue if ninja has not had that failure by then.
    pub const FAILURE_PATIENCE: Duration = Duration::from_secs(5);
}

/// GPU memory. A pause frees none of it, so it is handed out with more care than the host's.
pub mod gpu {
    use std::time::Duration;

    use crate::model::Bytes;

    /// A task claims this much more than its peak, which varies little from run to run.
    pub const MARGIN: f64 = 1.02;
    /// The same over a lower bound, or over the peak of a task with other arguments.
    pub const RETRY_MARGIN: f64 = 1.25;

    /// What a task with no history claims, as shares of the planned memory. At first two fit, and with the headroom
    /// each can take half of the device.
    pub const FIRST_GUESS: f64 = 0.45;
    pub const LEAST_GUESS: f64 = 0.05;
    pub const LEAST_CAREFUL_GUESS: f64 = 0.15;
    /// How many tasks may hold a guess at once on one GPU, and how many learnt peaks the guesses draw on.
    pub const MOST_LEARNING: u32 = 8;
    pub const MOST_REMEMBERED: usize = 64;
    /// A task has shown its size when it has not grown by this factor for so long.
    pub const GROWTH: f64 = 1.01;
    pub const SETTLING: Duration = Duration::from_secs(1);
    /// That is longer if it cannot be retried, and longer again if its real work may well be still to come.
    pub const SETTLING_WITH_CARE: Duration = Duration::from_secs(2);
    pub const SETTLING_UNSEEN: Duration = Duration::from_secs(8);
    /// A process that has only set CUDA up holds less than this. torch's holds 612 MiB on an H100.
    pub const BARE_CONTEXT: Bytes = Bytes::mib(700);

    /// How many started tasks may wait for a claim on one GPU. Each holds host memory.
    pub const MOST_AHEAD: u32 = 32;
    pub const MOST_AHEAD_WITH_A_CHOICE: u32 = 2;
    /// After this many others have had a claim, a task goes first whatever its size.
    pub const MOST_OVERTAKEN: u32 = 128;
    /// A task is retried this often: with more room, alone, and once more if a stall gave it company even then.
    pub const MOST_SHORTAGES: u32 = 3;

    /// A task may be moved to host memory once this part of the headroom is full. The rest is for the time that takes.
    pub const MOVE_MARK: f64 = 0.5;

    /// How long a task waits for other programs to leave it room. Then it runs, as it would have without ramjob.
    pub const TENANT_PATIENCE: Duration = Duration::from_secs(60);
    /// When all tasks on a GPU have been idle for this long, another may have what is really free.
    pub const STALL: Duration = Duration::from_secs(60);
    /// After this long it runs whatever is free, and whatever the cap.
    pub const LONGEST_STALL: Duration = Duration::from_secs(600);

    /// The time between readings. It must be well below the time that CUDA takes from opening the device to
    /// its first allocation.
    pub const READING_PERIOD: Duration = Duration::from_millis(20);
    /// A driver that has not answered by then is taken to hang, and tasks run without a GPU scope.
    pub const READING_PATIENCE: Duration = Duration::from_secs(30);
    /// The memory of processes that exit together may seem to be another program's for this long.
    pub const TEARDOWN: Duration = Duration::from_secs(2);
    /// A process that holds this share of a device may have taken it in advance. JAX takes 75%.
    pub const IN_ADVANCE: f64 = 0.7;
}

/// `ramjob plan`.
pub(crate) mod estimate {
    /// A longer build is played faster, so that a typical compile lasts this many seconds.
    pub const TYPICAL_SECONDS: f64 = 5.0;
    /// A larger build is represented by this many files for each core, within the bounds below.
    pub const FILES_PER_CORE: usize = 16;
    pub const FEWEST_FILES: usize = 300;
    pub const MOST_FILES: usize = 2048;
    /// No compile takes just as long as it did before, so the simulated history is off by up to this much.
    pub const JITTER: f64 = 0.1;
}
