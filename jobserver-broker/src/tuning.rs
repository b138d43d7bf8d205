//! Every number that was chosen by measurement or by judgement, with its reason.
//!
//! A bare `f32` is a ratio, unless its comment says seconds or bytes. After changing a number, run
//! `examples/race.rs` on seeds that you did not tune on. The limits of file formats are with the formats.

/// How full a scope may get, as shares of the memory that other programs leave.
pub(crate) mod headroom {
    /// Forecasts may fill this share, which is the *budget*. The rest absorbs their errors.
    pub const PLANNED: f32 = 0.95;
    /// Tasks are paused early enough that they stay below this share.
    pub const GUARDED: f32 = 0.975;
    /// Past this, pausing is not enough, and a task is killed.
    pub const CRITICAL: f32 = 0.99;
    /// While all tasks' peaks together are within this share of the budget, forecasts are not checked over
    /// time.
    pub const AMPLE: f32 = 0.9;
    /// A task that grows by less than this within a reaction time is never paused for its speed.
    pub const CALM: f32 = 0.0005;
    /// Seconds. Readings of a scope that are closer together than this are too noisy to show a rate of
    /// change.
    pub const READING_SPACING: f64 = 0.004;
    /// Seconds that the kernel may take to free the memory of a large process that has exited.
    pub const TEARDOWN: f64 = 0.3;
}

/// Which waiting tasks start, and in what order.
pub(crate) mod admission {
    use std::time::Duration;

    /// A task starts if all forecasts, its own included, stay within this multiple of the budget.
    pub const START_LEEWAY: f32 = 1.0;
    /// Memory is reserved for a task from when all forecasts stay within this multiple of the budget. That
    /// time lies in the future, where forecasts are rougher.
    pub const RESERVATION_LEEWAY: f32 = 1.12;
    /// Replaces `RESERVATION_LEEWAY` for a paused task. The looser fit plans its memory for an earlier time, so
    /// that fewer new tasks get in its way.
    pub const PAUSED_LEEWAY: f32 = 1.3;
    /// A reservation tries one start time in this many, to keep decisions quick.
    pub const RESERVATION_STRIDE: usize = 3;
    /// Reserving leaves memory idle, so a task gets a reservation only after this many starts for each core
    /// have overtaken it.
    pub const RESERVE_AFTER: u64 = 8;
    /// Paused tasks keep their memory, so no task starts while more than this many are paused, or more than a
    /// quarter of the cores if that is larger.
    pub const MOST_PAUSED: usize = 16;
    /// A paused task's core is lent only to a task whose peak is within this fraction of one core's share of
    /// the budget.
    pub const SMALL_TASK: f32 = 0.5;
    /// After this many refusals in one decision, a task is tried only if its peak is below `CLEARLY_SMALLER`
    /// times the smallest refused peak.
    pub const MOST_REFUSED: usize = 24;
    pub const CLEARLY_SMALLER: f32 = 0.9;
    /// So that no task starves, none is overtaken by more than this many starts plus twice the length of the
    /// queue.
    pub const MOST_OVERTAKEN: u64 = 256;
    /// The peaks of tasks that cannot be paused may add up to this share of the free memory.
    pub const UNWATCHED_SHARE: f32 = 0.7;
    /// Replaces `UNWATCHED_SHARE` once such a task has been measured in its server.
    pub const MEASURED_SHARE: f32 = 0.85;
    /// Such a task with no history counts as this multiple of the largest peak so far.
    pub const UNWATCHED_MARGIN: f32 = 1.25;
    /// A build's tasks arrive one by one. A choice that depends on later arrivals is put off until no task
    /// has arrived for this long, but by no more than `LONGEST_ARRIVAL_WAIT` in all.
    pub const ARRIVAL_GAP: Duration = Duration::from_millis(40);
    pub const LONGEST_ARRIVAL_WAIT: Duration = Duration::from_millis(400);
    /// A build with history starts long tasks on this share of the cores at once. The other cores wait for
    /// later arrivals, which may be heavier.
    pub const EAGER_CORES: f32 = 0.25;
    /// Bytes assumed for each architecture of a file with no history. Most CUDA files need less.
    pub const UNKNOWN_ARCH: f32 = (1 << 30) as f32;
    /// A task's priority in the queue is its memory times its length, plus its length times this weight.
    pub const LENGTH_WEIGHT: f32 = 2.0;
    /// How much doubt in a forecast raises the task's priority, since a surprise is best met early.
    pub const DOUBT_WEIGHT: f32 = 4.0;
    /// Multiplies the priority of a task whose guide is cut short, since only a part of its cost is known.
    pub const UNFINISHED_WEIGHT: f32 = 3.0;
    /// After this many kills, by anyone, a task runs alone.
    pub const MOST_KILLS: u32 = 4;
    /// A task that met an OOM kill while using over this share of the memory is the likely cause, and is
    /// retried alone.
    pub const LIKELY_CAUSE: f32 = 0.5;
}

/// Which started tasks run, pause or are killed.
pub(crate) mod pacing {
    /// A task whose step will grow by less than this fraction keeps running, since it is about to give memory
    /// back.
    pub const SETTLED: f32 = 0.12;
    /// A running task is paused when the forecasts pass this multiple of the budget.
    pub const KEEP_LEEWAY: f32 = 1.04;
    /// A paused task is resumed when the forecasts fit in this multiple. The gap to `KEEP_LEEWAY` keeps a
    /// task from being paused and resumed in quick turns.
    pub const RESUME_LEEWAY: f32 = 1.0;
    /// For the same reason, a paused task's rate of growth counts this many times when it is to be resumed.
    pub const RESUME_MARGIN: f32 = 1.5;
    /// The first of the tasks that would be paused may run on until this share of the budget is spoken for.
    /// It is resumed below `ADVANCE_AGAIN`.
    pub const ADVANCE: f32 = 0.98;
    pub const ADVANCE_AGAIN: f32 = 0.92;
    /// A task that cannot be killed has this much less leeway, since a mistake cannot be undone.
    pub const UNKILLABLE_CAUTION: f32 = 0.08;
    /// Paused tasks *jam* a scope when they use over this share of its budget. A lower value gains no time, and
    /// triples the retries.
    pub const JAMMED: f32 = 0.5;
    /// A task that is run to break a deadlock gets this share of the scope for growth that nothing foretells.
    pub const DEADLOCK_MARGIN: f32 = 0.01;
    /// A task with guessed threads is killed this share of the scope before the limit, since its threads all
    /// grow at once.
    pub const THREADS_MARGIN: f32 = 0.1;
    /// Tasks that yield to a growing program are killed this share of the scope before the limit, since that
    /// program cannot be paused.
    pub const YIELD_MARGIN: f32 = 0.1;
}

/// Claims on host memory. A claim is the most that a task which cannot be killed is assumed to need.
pub(crate) mod claims {
    /// The claim of a task with no guide, as a share of the budget. Other unkillable tasks share the rest, so
    /// a higher value protects larger tasks, and lets fewer run at once.
    pub const UNKNOWN_CLAIM: f32 = 0.82;
    /// The least claim of a task that has only a similar task as its guide, as a share of the budget.
    pub const SIMILAR_CLAIM: f32 = 0.6;
    /// A task with history claims this multiple of its recorded peak.
    pub const HISTORY_MARGIN: f32 = 1.1;
    /// A task that has come to rest claims this multiple of the memory that it uses.
    pub const RESTING_MARGIN: f32 = 1.15;
    /// The share of its time limit for which a task may be delayed on a guess. Most tests have far more to
    /// spare.
    pub const GUESSED_WAIT: f32 = 0.1;
    /// The share of the budget that unkillable tasks may use together while another broker's tasks go first.
    /// Three brokers at this share leave `UNKNOWN_CLAIM` for a fourth.
    pub const FOLLOWER_SHARE: f32 = 0.06;
}

/// Scheduling each architecture of a compile by itself.
pub(crate) mod lanes {
    /// Queued lanes are shims or paused processes, which use some memory. No further compile with lanes starts while
    /// there are this many for each core, or while they use over `QUEUED_SHARE` of the budget.
    pub const QUEUED_PER_CORE: u32 = 3;
    pub const QUEUED_SHARE: f32 = 0.04;
    /// Seconds between samples while lanes may begin at any moment. A cicc takes about 10 MiB in this time.
    pub const FAN_OUT_INTERVAL: f32 = 0.02;
    /// A lane is sampled at intervals of this share of its age, which bounds how long its core lies idle
    /// after it ends.
    pub const LANE_AGE_PER_SAMPLE: f32 = 0.005;
    /// A step that names no architecture, and uses less than this share of its task's peak, is a helper and
    /// gets no lane.
    pub const HELPER_SHARE: f32 = 0.1;
    /// After this many kills a task gets one thread. One kill is not enough, since it may then outlast the build.
    pub const MOST_KILLS_IN_LANES: u32 = 2;
}

/// Turns between builds.
pub(crate) mod turns {
    use std::time::Duration;

    /// A build's turn goes by its present share to this extent, and by its recent share for the rest. A higher
    /// value spreads the cores more evenly, and gives a build under `nice` more than its due.
    pub const PRESENT_WEIGHT: f32 = 0.3;
    /// What a build has used fades by a factor of e within this many starts for each core.
    pub const REMEMBERED_STARTS: f32 = 16.0;
    /// A recent share below this is forgotten, so that a stream of new builds cannot always go first.
    pub const FORGOTTEN_SHARE: f32 = 0.002;
    /// Only this many builds get a reservation and a count of refusals of their own, to keep decisions quick.
    pub const MOST_BUILDS_TRIED: usize = 8;
    /// How often a command is checked for signs that a person is using it.
    pub const ATTENTION_PERIOD: Duration = Duration::from_millis(500);
}

/// Steps that have shims of their own, and so are held, killed and retried one by one.
pub(crate) mod steps {
    /// After this many kills of one step, a further kill costs the whole compile. So the step is spared wherever
    /// another can be killed, and in the end its task runs alone.
    pub const MOST_STEP_KILLS: u32 = 4;
    /// Such a step has this much more leeway before it is paused, since a mistake costs only that step.
    pub const BOLDNESS: f32 = 0.04;
    /// A step with no history may grow by this fraction with no warning. While less than that is free, the paused
    /// steps that use less than `SMALL_STEP` times that are killed.
    pub const SUDDEN_RISE: f32 = 0.16;
    pub const SMALL_STEP: f32 = 2.0;
}

/// How fast ramjob can react, and so how often it samples. Times are in seconds.
pub(crate) mod reaction {
    /// The time from a sample until a pause takes effect, with one more sample between, on a machine that
    /// keeps up.
    pub const REACTION: f32 = 0.015;
    /// Samples come no closer than this, plus `INTERVAL_PER_TASK` for what each task costs to sample.
    pub const SHORTEST_INTERVAL: f32 = 0.005;
    pub const INTERVAL_PER_TASK: f32 = 0.0002;
    /// Other programs may take memory at any time, so even a calm build is sampled this often.
    pub const LONGEST_INTERVAL: f32 = 0.25;
    /// Sampling takes about a hundredth of a core when the interval is this long for each task.
    pub const CHEAP_INTERVAL_PER_TASK: f32 = 0.003;
    /// Tasks may grow by at most this share of a scope between two samples.
    pub const RISE_PER_SAMPLE: f32 = 0.02;
    /// For a faithful recording, samples are at most this share of the task's age apart.
    pub const AGE_PER_SAMPLE: f32 = 0.125;
    /// A task with a guide may go this share of its expected length without a sample, if that is longer.
    pub const LENGTH_PER_SAMPLE: f32 = 0.03;
    /// Bytes a second that one process can fault in. Even a calm task may begin to grow this fast at any
    /// moment.
    pub const FAULT_RATE: f32 = 1.5e9;
    /// The time constant with which a task's burst of growth is forgotten.
    pub const SURGE_MEMORY: f32 = 0.06;
    /// The time constant with which the broker's own lateness is forgotten.
    pub const LATENESS_MEMORY: f32 = 2.0;
}

/// Recording a task's memory, and forecasting it.
pub(crate) mod forecast {
    /// A recording has at most this many steps. Further ones are added to the last, since a link can run
    /// thousands.
    pub const MOST_STEPS: usize = 96;
    /// A step that only one sample saw, below this share of the peak, is not worth storing.
    pub const NEGLIGIBLE: f32 = 0.01;
    /// A step's rate of growth is measured over this last share of its time.
    pub const RECENT: f32 = 0.3;
    /// A step above this share of its highest level counts as being at that level.
    pub const NEAR_TOP: f32 = 0.9;
    /// A step that has fallen below this share of its highest level is past its peak.
    pub const FALLEN: f32 = 0.7;
    /// Within this share of its guide's peak, a task has arrived there, and is not expected to grow on.
    pub const ARRIVED: f32 = 0.05;

    /// Neighbouring segments of a curve that differ by less than this are merged, to keep curves short.
    pub const GRAIN: f32 = 0.02;
    /// A straight rise is drawn in this many segments.
    pub const RAMP_SEGMENTS: u8 = 8;
    /// Drawing a curve costs time, so a curve is kept until the task's memory has changed by this fraction,
    /// or its time by `STALE_TIME`.
    pub const STALE_MEMORY: f32 = 0.02;
    pub const STALE_TIME: f32 = 0.005;
    /// Each bucket of a timeline is this many times as long as the one before, as errors in timing grow with
    /// distance.
    pub const BUCKET_GROWTH: f32 = 1.06;

    /// *Doubt* is the fraction by which a task's peak may well pass its guide's. This is for the unit's own
    /// history.
    pub const SAME_UNIT_DOUBT: f32 = 0.01;
    /// The doubt in the history of an edited source, or of the same source with other flags.
    pub const NEAR_MISS_DOUBT: f32 = 0.05;
    /// The doubt in the task's own killed attempt.
    pub const RETRY_DOUBT: f32 = 0.05;
    /// The doubt in the task's own previous architecture.
    pub const REPEAT_DOUBT: f32 = 0.05;
    /// A task that has reached this multiple of its guide's peak no longer follows the guide.
    pub const OUTGROWN: f32 = 1.35;
    /// A task that has reached this multiple of its recorded peak is assumed to be rewritten, and similar
    /// tasks guide it instead.
    pub const REFUTED: f32 = 2.7;
    /// A task's early steps may scale its guide up to this share of the budget. A higher guess would fit beside
    /// nothing, and the task would stay paused until all smaller ones had run.
    pub const MOST_SCALED: f32 = 0.85;
    /// Only a step above this share of the guide's peak can show the guide to be wrong.
    pub const MAJOR_STEP: f32 = 0.5;
    /// A step that is about to peak is scaled by its own size to this extent, and by its task's earlier steps for the
    /// rest. A step that is higher than its guide may only be faster.
    pub const OWN_RISE_WEIGHT: f32 = 0.5;

    /// A step with no guide is assumed to keep rising for at most this many times as long as it has lasted.
    pub const PERSISTENCE: f32 = 10.0;
    /// The guessed peak of such a step is at least this multiple of its present memory.
    pub const LEAST_GROWTH: f32 = 1.3;
    /// The guess is this multiple of the present memory, but at most `CORE_SHARES` cores' shares of the
    /// budget.
    pub const MOST_GROWTH: f32 = 5.0;
    pub const CORE_SHARES: f32 = 2.0;
    /// The step after a GPU compiler's front end typically peaks at this many times the front end's peak.
    pub const AFTER_FRONT_END: f32 = 2.5;
    /// A guessed peak is at most this share of the budget, so that two tasks still run. The cap is lifted
    /// once the step uses `PROVEN_HEAVY` times its front end's peak.
    pub const MOST_GUESSED: f32 = 0.45;
    pub const PROVEN_HEAVY: f32 = 1.3;
    /// A step with no guide is assumed to stay at its peak for this share of the time that it took to get
    /// there, and then to fall to `AFTER_PEAK` of the peak.
    pub const TIME_AT_PEAK: f32 = 0.2;
    pub const AFTER_PEAK: f32 = 0.3;
    /// A step that has fallen from its peak is assumed to rise again only to this share of the peak.
    pub const SECOND_RISE: f32 = 0.4;
}

/// Lining a running task up with its guide, and a build with its history.
pub(crate) mod alignment {
    /// A running step is not matched with a recorded one that lies over this share of the guide's length
    /// ahead. It is taken for a step that the guide missed.
    pub const MOST_SKIPPED: f32 = 0.1;
    /// A step below this share of the guide's peak could be any shell or helper, so it can match only the
    /// guide's next step.
    pub const TINY_STEP: f32 = 0.005;
    /// A task's scaling is a weighted mean of what was expected and what its steps have shown. The
    /// expectation weighs as much as this share of the guide's peak, and `PRIOR_LENGTH` of the guide's
    /// length.
    pub const PRIOR_PEAK: f32 = 0.05;
    pub const PRIOR_LENGTH: f32 = 0.1;
    /// A doubtful guide's small steps say less about its large ones, so this multiple of the doubt is added
    /// to `PRIOR_PEAK`.
    pub const PRIOR_DOUBT: f32 = 2.0;
    /// The relative error of a step's sampled peak is this, divided by the number of its samples.
    pub const SAMPLING_ERROR: f32 = 1.0;
    /// The weights of an error in size and of an error in time, where an error in shape weighs 1.
    pub const SCALE_WEIGHT: f32 = 0.4;
    pub const TIME_WEIGHT: f32 = 0.3;

    /// Each time a task finishes, the weight of the earlier ones in their build's drift is multiplied by
    /// this.
    pub const DRIFT_FADING: f32 = 0.8;
    /// The drift is damped as if a task of this share of the present one's size had matched its history
    /// exactly.
    pub const DRIFT_PRIOR: f32 = 0.2;
    /// One file that has changed by more than this factor says little about the others.
    pub const LARGEST_DRIFT: f32 = 2.5;
    /// Drifts are kept for this many groups, which is more than ever build at once.
    pub const MOST_DRIFTS: usize = 32;
}

/// Choosing a similar task as the guide for one that has no history. Similarity runs from 0 to 1.
pub(crate) mod similarity {
    /// Two tasks with at least this similarity are of one kind. The first task of each kind starts early.
    pub const ALIKE: f32 = 0.5;
    /// A task also starts early while every started task is this many times as unlike it as its neighbour in the
    /// build is. Two words of difference in a path are about 1.8 times as unlike as one.
    pub const CLEARLY_FURTHER: f32 = 1.4;
    /// Only this many words from the end of a path are compared, since the last words say the most.
    pub const MOST_WORDS: usize = 24;
    /// The share of similarity that is lost for a source of quite another size, and for one with other flags.
    pub const SIZE_WEIGHT: f32 = 0.1;
    pub const OPTIONS_WEIGHT: f32 = 0.15;
    /// Subtracted from the similarity of an example that is still running, but has passed its peak.
    pub const UNFINISHED: f32 = 0.04;
    /// Subtracted from the similarity of an example that has not reached its peak.
    pub const STILL_RISING: f32 = 0.3;
    /// An example that is still rising loses nothing once it has reached this multiple of the present guide's peak.
    pub const CLEARLY_HIGHER: f32 = 1.2;
    /// An example is no use to a task that has reached this multiple of its peak. Below that, its shape still
    /// tells more than a guess does.
    pub const TOO_SMALL: f32 = 1.7;
    /// Like files are next to each other in a build, so an example that arrived next to the task gains this
    /// much. The bonus is halved at a distance of `NEIGHBOURHOOD` arrivals.
    pub const NEIGHBOUR_BONUS: f32 = 0.03;
    pub const NEIGHBOURHOOD: f32 = 8.0;
    /// The doubt in an example is this, plus `DISSIMILAR_DOUBT` times its lack of similarity.
    pub const LEAST_DOUBT: f32 = 0.02;
    pub const DISSIMILAR_DOUBT: f32 = 0.12;
    /// How many finished tasks are kept as examples. Each new task is compared with all of them.
    pub const MOST_EXAMPLES: usize = 192;
    /// A running task's example is renewed when the task has worked this many times as long as the example
    /// shows.
    pub const REFRESH: f32 = 1.15;
    /// Tasks shorter than this many seconds come by the thousand, so only one in `BRIEF_STRIDE` is compared
    /// with the tasks in the queue. Their recordings need only one sample in this time.
    pub const BRIEF: f32 = 0.1;
    pub const BRIEF_STRIDE: usize = 8;
}

/// Noticing that the running tasks only wait, perhaps for a task that ramjob has held or paused.
pub mod stall {
    use std::time::Duration;

    use crate::model::Bytes;

    /// After this long with no progress, the limit on cores is waived. Going over it costs only time.
    pub const SHORT_STALL: Duration = Duration::from_secs(2);
    /// After this long with no CPU use or I/O at all, the limit on memory is waived too. The wait is long
    /// because a task may merely be asleep.
    pub const LONG_STALL: Duration = Duration::from_secs(12);
    /// Tasks that poll for a lock always use a little CPU. They get this multiple of `LONG_STALL`.
    pub(crate) const POLLING_FACTOR: u32 = 5;
    /// Replaces `LONG_STALL` for a task that cannot be retried, whether it polls or not.
    pub const LONGEST_SLEEP: Duration = Duration::from_secs(25);
    /// A task that has been idle for this long is *at rest*, and a guess at its growth no longer delays other
    /// tasks.
    pub const REST: Duration = Duration::from_millis(700);
    /// A task that has come to rest this often stays at rest. A client that waits for a paused server behaves
    /// like that.
    pub(crate) const MOST_RESTS: u32 = 3;
    /// A command that is no compile is at rest too, busy or not, once its memory has been level for this
    /// long, and for as long as it took to rise. The time is short because each such wait adds to the pause
    /// of every command behind.
    pub const LEVEL_STRETCH: Duration = Duration::from_millis(250);

    /// A task that spins on a lock looks busy, and only its steady memory gives it away. After this long of
    /// steady memory, a paused task may run in the memory that is really free.
    pub const FIRST_TURN: Duration = Duration::from_secs(6);
    /// After this long of steady memory, one more task gets a core. A further one does each time that the
    /// wait has doubled.
    pub const FIRST_CORE_WAIT: Duration = Duration::from_secs(15);
    /// After this long of steady memory, a busy task may be killed to make room for a paused one. The time
    /// doubles with each kill.
    pub const LONG_SPIN: Duration = Duration::from_secs(30);
    /// Replaces `LONG_SPIN` for a task that cannot be retried, since waiving the limit may end in an OOM
    /// kill.
    pub const LONGEST_SPIN: Duration = Duration::from_secs(600);
    /// Memory that swings, but reaches no new peak, counts as steady after this many times as long.
    pub(crate) const RESTLESS_FACTOR: u32 = 10;
    /// How often processor time is read. The kernel counts it in hundredths of a second.
    pub(crate) const ACTIVITY_PERIOD: Duration = Duration::from_millis(400);
    /// Reading costs the broker time, so idle processes are read less and less often, down to once in this
    /// time.
    pub(crate) const LONGEST_ACTIVITY_PERIOD: Duration = Duration::from_secs(2);
    /// Polling uses some processor time, so a task makes progress only if it uses this share of a core.
    pub(crate) const BUSY_SHARE: f32 = 0.5;
    /// On an overloaded machine a working task gets less than that share, so being runnable in this many
    /// readings in a row counts as progress too.
    pub(crate) const RUNNABLE_READINGS: u32 = 3;
    /// A task whose memory changes by this much is working. That of a shell loop that polls changes less.
    pub(crate) const WORKING_MOVEMENT: Bytes = Bytes::mib(2);
}

/// The broker.
pub mod broker {
    use std::time::Duration;

    /// Only this share of a limit is used where one OOM kill ends the whole build, since no retry is possible
    /// then. The same goes for Windows' commit limit: memory is charged all at once, and ninja may be the
    /// process that is refused.
    pub const FRAGILE_SHARE: f64 = 0.85;
    /// A process that has had children, and uses less than this share of its task's peak, is the compiler's
    /// driver.
    pub(crate) const DRIVER_SHARE: f64 = 0.1;
    /// A task is not sampled for this long after its start. A tiny compile is over by then, and one sample
    /// would cost more than all else that the broker does for it.
    pub(crate) const FIRST_SAMPLE_DELAY: Duration = Duration::from_millis(25);
    /// A task that met an OOM kill below this share of the limit was *displaced*: other programs took its
    /// memory.
    pub(crate) const SMALL_BESIDE_LIMIT: f64 = 0.5;
    /// A task is displaced too below this share of the largest budget that its build has had.
    pub(crate) const SMALL_BESIDE_BUDGET: f64 = 0.85;
    /// How often a displaced task is retried although it ran alone.
    pub(crate) const MOST_DISPLACEMENTS: u32 = 3;
    /// How often the list of all processes is searched for a compiler cache's server, while none is known.
    pub(crate) const SERVER_SEARCH_PERIOD: Duration = Duration::from_millis(100);
    /// A broker stops yielding to another when free memory has changed by less than the fraction
    /// `YIELD_MOVEMENT` for this long, as happens if the other's container is frozen.
    pub(crate) const LONGEST_YIELD: Duration = Duration::from_secs(60);
    pub(crate) const YIELD_MOVEMENT: f64 = 0.03;
    /// Even while free memory changes, unkillable tasks wait for another broker's tasks for no longer than
    /// this.
    pub(crate) const LONGEST_FOLLOWING: Duration = Duration::from_secs(600);
    /// A client that hears nothing from its broker pings it this often.
    pub const PULSE_PERIOD: Duration = Duration::from_secs(3);
    /// After this many pings with no answer the broker is taken to be frozen, and is replaced.
    pub(crate) const MOST_MISSED_PULSES: u32 = 4;
    /// How long a client may take to kill its task. Freeing a hundred GiB takes a few seconds.
    pub(crate) const KILL_PATIENCE: Duration = Duration::from_secs(10);
    /// History may be on a slow network disk. After this long the build goes on without it.
    pub(crate) const HISTORY_PATIENCE: Duration = Duration::from_secs(5);
    /// A build with no supervisor is over when it has been idle for this long.
    pub(crate) const LONGEST_BUILD_GAP: Duration = Duration::from_secs(30);
    /// An aborted build stays open, and refuses new tasks, for this long, since some requests were already on
    /// their way.
    pub(crate) const ABORT_LINGER: Duration = Duration::from_secs(3);
    /// The broker outlives its last build by this much, since another often follows.
    pub(crate) const IDLE_EXIT: Duration = Duration::from_secs(2);
    /// How often logs are flushed and ended builds are noticed. The live view can lag by this much.
    pub(crate) const UPKEEP_PERIOD: Duration = Duration::from_millis(200);
    /// A broker that is stuck for this many seconds exits, so that no useless process stays behind.
    pub(crate) const MOST_STUCK_SECONDS: u32 = 20;
    /// Connections and samplers leave this many open files for reading limits and writing logs.
    pub(crate) const SPARE_FILES: u64 = 256;
}

/// Noticing that measuring, pausing or killing does not work.
pub mod mechanisms {
    use std::time::Duration;

    /// How often a task whose samples are zero is searched for a process that they miss. Two searches take less than
    /// `stall::SHORT_STALL`, after which such a task would lose its core.
    pub(crate) const WITNESS_PERIOD: Duration = Duration::from_millis(300);
    /// The time between two readings of a process that has been paused or killed.
    pub const EFFECT_PERIOD: Duration = Duration::from_millis(100);
    /// A pause has failed if the process has worked in `SIGNS_OF_NO_PAUSE` of this many readings.
    pub const PAUSE_READINGS: u32 = 12;
    pub const SIGNS_OF_NO_PAUSE: u32 = 3;
    /// A kill has failed if the process has freed no memory in this many readings.
    pub const SIGNS_OF_NO_KILL: u32 = 25;
}

/// The commands that wait outside the scheduler, when there are very many.
pub(crate) mod backlog {
    use std::time::Duration;

    use crate::model::Millis;

    /// The scheduler chooses among this many waiting tasks for each core, or `LEAST_CHOICE` if that is more.
    pub const CHOICE_PER_CORE: usize = 8;
    pub const LEAST_CHOICE: usize = 32;
    /// A command that is known to take this long skips the backlog. It should not start last, and the broker's time
    /// is nothing beside its own.
    pub const WORTH_ORDERING: Millis = Millis(2000);
    /// A client in the backlog pings this much later than others do. So it notices a frozen broker later too.
    pub const PING_DELAY: Duration = Duration::from_secs(30);
}

/// The shims and the supervisor.
pub mod shim {
    use std::time::Duration;

    use crate::model::Bytes;

    /// ninja may start this many commands ahead for each core, or `LEAST_LOOK_AHEAD` if that is more, so
    /// that the scheduler has a choice of small and long compiles.
    pub const LOOK_AHEAD_PER_CORE: u32 = 8;
    pub const LEAST_LOOK_AHEAD: u32 = 64;
    /// A build tool starts at most one command ahead for each such amount of memory, so that waiting commands
    /// use only a few percent of the memory.
    pub const MEMORY_PER_WAITER: Bytes = Bytes::mib(16);
    pub const MEMORY_PER_WAITING_CCACHE: Bytes = Bytes::mib(256);
    /// Asking ninja what it has to do takes about 5 µs for each edge. A command is worth starting early if it
    /// takes 40 times as long as that query.
    pub const LONG_COMMAND_PER_EDGE: Duration = Duration::from_micros(200);
    /// In a tree with fewer edges than this the query is cheap, and is always made.
    pub const FEWEST_EDGES_TO_MATTER: usize = 1000;
    /// The graph is read only from manifests that are smaller than this share of the available memory. Reading takes
    /// a few times their size, and the allocator keeps much of that while ninja runs.
    pub const LARGEST_MANIFEST_SHARE: f64 = 0.03;
    /// The processes of one running compile: a shell, the shim, the driver and a few steps.
    pub const PROCESSES_PER_COMPILE: u64 = 6;
    /// Other builds may start at the same time, so waiting commands take only one in this many of the
    /// processes that the limit on processes leaves.
    pub const PROCESS_MARGIN: u64 = 4;
    /// The open files that ninja and the broker need, apart from those for waiting commands.
    pub const RESERVED_FILES: u64 = 64;

    /// The supervisor scans for compilers and heavy commands this often. It slows down as far as
    /// `SLOWEST_SCAN` to use at most a hundredth of a core.
    pub const QUICKEST_SCAN: Duration = Duration::from_millis(15);
    pub const SLOWEST_SCAN: Duration = Duration::from_millis(100);
    /// Under a small limit the supervisor scans before all cores together could have faulted in this share of
    /// the limit. It then uses up to a tenth of a core, and scans at most every `HURRIED_SCAN`.
    pub const RISE_PER_SCAN: f64 = 0.05;
    pub const FAULT_RATE: f64 = crate::tuning::reaction::FAULT_RATE as f64;
    pub const HURRIED_SCAN: Duration = Duration::from_millis(5);
    /// The processes that are too light to be tasks may use this share of the limit together. That sets the
    /// size from which a process is *heavy*, between `LEAST_HEAVY` and `SURELY_HEAVY`.
    pub const LIGHT_SHARE: f64 = 0.125;
    pub const LEAST_HEAVY: Bytes = Bytes::mib(8);
    pub const SURELY_HEAVY: Bytes = Bytes::mib(128);
    /// A fork of a heavy process becomes a task at this share of the heavy size.
    pub const WORKER_SHARE: f64 = 0.25;
    /// An adopted process that ends within this time of an OOM kill may be the victim.
    pub const KILL_LAG: Duration = Duration::from_millis(300);
    /// A heavy process that has stopped growing ceases to be a task once it has run a build tool, or other
    /// heavy processes, for this long.
    pub const RUNNER_PATIENCE: Duration = Duration::from_millis(250);
    /// Replaces `RUNNER_PATIENCE` for a process that only waits for a compile, since such a process may well
    /// grow on.
    pub const CALLER_PATIENCE: Duration = Duration::from_secs(2);
    /// The share of the memory that tests may fill, by their known peaks, with no need for a pause.
    pub const TESTS_SHARE: f64 = 0.85;
    /// A crash counts as a failed allocation only if it left less than this share of the limit free.
    pub const SHORT_SHARE: f64 = 0.15;
    /// The supervisor finds a compiler up to this long after it began, by when a quick one may have written its output.
    pub const ADOPTION_LAG: Duration = Duration::from_millis(500);

    /// When this many brokers in a row have died without answering, the next would too, so no more are
    /// started.
    pub const MOST_BROKERS: u32 = 8;
    /// How long the supervisor waits for the broker's answer. The broker may be saving history to a slow
    /// disk.
    pub const BROKER_PATIENCE: Duration = Duration::from_secs(20);
    /// The first wait before connecting again to a broker whose queue of connections is full.
    pub const BUSY_BROKER_WAIT: Duration = Duration::from_millis(5);
    /// How long a report waits for the broker to save the latest events, before it shows the log as it is.
    pub const SAVING_PATIENCE: Duration = Duration::from_secs(2);
    /// How long a compiler may take to print its version. A wrapper script may wait for a lock that a paused
    /// compile has.
    pub const VERSION_PATIENCE: Duration = Duration::from_secs(15);
    /// How long a shim waits for the answer to a question that another shim is putting to the same tool.
    pub const SHARED_ANSWER_PATIENCE: Duration = Duration::from_secs(5);
    /// How long a compiler has to clean up when its build is gone. The supervisor waits a little longer.
    pub const COMPILER_GRACE: Duration = Duration::from_secs(2);
    pub const BUILD_GRACE: Duration = Duration::from_secs(3);
    /// With no broker, a compile waits no longer than this for another, which may be frozen or spinning.
    pub const LONGEST_TURNSTILE_WAIT: Duration = Duration::from_secs(600);
    /// When a build is cancelled, its compilers may be signalled this long before or after their shims are.
    pub const CANCELLATION_LAG: Duration = Duration::from_millis(200);
    /// A waiting command leaves the queue when another command fails. It rejoins the queue if ninja has not
    /// seen that failure after this long.
    pub const FAILURE_PATIENCE: Duration = Duration::from_secs(5);
}

/// GPU memory. A pause frees no GPU memory, so it is handed out with more care than the host's.
pub mod gpu {
    use std::time::Duration;

    use crate::model::Bytes;

    /// A task claims this multiple of its peak, which varies little from run to run.
    pub const MARGIN: f64 = 1.02;
    /// Replaces `MARGIN` for a lower bound, and for the peak of the same command with other arguments.
    pub const RETRY_MARGIN: f64 = 1.25;

    /// The share of the planned memory that the first tasks with no history claim. Two such claims fit, and
    /// with the headroom each task can take half of the device.
    pub const FIRST_GUESS: f64 = 0.45;
    /// Replaces `FIRST_GUESS` for a process that is held at the device and cannot be retried, as a pool's worker. Two
    /// such claims do not fit, so the first shows its size before the second starts.
    pub const LONE_GUESS: f64 = 0.75;
    /// Later guesses are at least this share of the planned memory.
    pub const LEAST_GUESS: f64 = 0.05;
    /// Replaces `LEAST_GUESS` where a task that cannot be retried is at risk.
    pub const LEAST_CAREFUL_GUESS: f64 = 0.15;
    /// How many tasks may have a guessed claim at once on one GPU.
    pub const MOST_LEARNING: u32 = 8;
    /// How many of the latest measured peaks the guesses draw on.
    pub const MOST_REMEMBERED: usize = 64;
    /// A task has shown its size when it has not grown by this factor for `SETTLING`.
    pub const GROWTH: f64 = 1.01;
    pub const SETTLING: Duration = Duration::from_secs(1);
    /// Replaces `SETTLING` for a task that cannot be retried.
    pub const SETTLING_WITH_CARE: Duration = Duration::from_secs(2);
    /// Replaces `SETTLING` for a task that uses so little that its real work may well be still to come.
    pub const SETTLING_UNSEEN: Duration = Duration::from_secs(8);
    /// A process that has only set CUDA up uses less than this. torch's context takes 612 MiB on an H100.
    pub const BARE_CONTEXT: Bytes = Bytes::mib(700);

    /// How many started tasks may wait for a claim on one GPU. Each uses host memory meanwhile.
    pub const MOST_AHEAD: u32 = 32;
    /// Replaces `MOST_AHEAD` where there are several GPUs, since starting a task fixes its GPU.
    pub const MOST_AHEAD_WITH_A_CHOICE: u32 = 2;
    /// After this many other tasks have been given a claim, a waiting task goes first whatever its size.
    pub const MOST_OVERTAKEN: u32 = 128;
    /// A task that cannot be retried may have run out because of others, if those have used this share of the device.
    pub const CROWDING: f64 = 0.1;
    /// A task is retried this often: with more room, alone, and once more if a stall gave it company even then.
    pub const MOST_SHORTAGES: u32 = 3;

    /// A task may be moved to host memory once this share of the headroom is full. The rest of the headroom
    /// covers the time that the move takes.
    pub const MOVE_MARK: f64 = 0.5;

    /// How long a task waits for other programs to leave it room. Then the task runs, as it would have
    /// without ramjob.
    pub const TENANT_PATIENCE: Duration = Duration::from_secs(60);
    /// When all tasks on a GPU have been idle for this long, another task may start if its memory is really
    /// free.
    pub const STALL: Duration = Duration::from_secs(60);
    /// Replaces `STALL` where those tasks have given most of their memory back.
    pub const EMPTY_STALL: Duration = Duration::from_secs(8);
    /// The time between two orders to free kept memory, in which the readings show what the first has done.
    pub const RECLAIM_PERIOD: Duration = Duration::from_secs(1);
    /// A worker gets this many such orders before the next worker's turn. It obeys two, and may miss one.
    pub const ORDERS_IN_A_ROW: u32 = 3;
    /// After this long of idleness, another task starts whatever is free, and despite `RAMJOB_GPU_JOBS`.
    pub const LONGEST_STALL: Duration = Duration::from_secs(600);

    /// A process that has been idle for this long is taken to wait for its children, or for its next job.
    pub const RESTING: Duration = Duration::from_secs(1);
    /// One wait stops a test runner's clock for no longer than this, if the test's time limit is unknown.
    pub const LONGEST_STANDSTILL: Duration = Duration::from_secs(3600);
    /// A test that is this far past its time limit gives up its GPU memory to the tests that wait.
    pub const OVERDUE_GRACE: Duration = Duration::from_secs(1);

    /// The time between readings. It must be well below the time that CUDA takes from opening the device to
    /// its first allocation.
    pub const READING_PERIOD: Duration = Duration::from_millis(20);
    /// A driver that has not answered after this long is taken to hang, and GPU memory is no longer
    /// scheduled.
    pub const READING_PATIENCE: Duration = Duration::from_secs(30);
    /// The memory of processes that exit together may seem to be another program's for this long.
    pub const TEARDOWN: Duration = Duration::from_secs(2);
    /// A process that uses this share of a device may have taken the memory in advance. JAX takes 75%.
    pub const IN_ADVANCE: f64 = 0.7;
}

/// `ramjob plan`.
pub(crate) mod estimate {
    /// A build with longer compiles is simulated at a higher speed, so that a typical compile lasts this many
    /// seconds.
    pub const TYPICAL_SECONDS: f64 = 5.0;
    /// A larger build is represented by this many files for each core, within the bounds below.
    pub const FILES_PER_CORE: usize = 16;
    pub const FEWEST_FILES: usize = 300;
    pub const MOST_FILES: usize = 2048;
    /// No compile takes just as long as it did before, so the simulated history is off by up to this much.
    pub const JITTER: f64 = 0.1;
}

/// Ordering a build's commands by their longest remaining chains.
pub mod chains {
    use std::time::Duration;

    use crate::model::Millis;

    /// A second of a task's tail raises its priority by this much. That is as much as a second of its own length,
    /// by `admission::LENGTH_WEIGHT`. More would leave the long files of the last library until too late.
    pub(crate) const TAIL_WEIGHT: f32 = 2.0;
    /// Where nothing has been measured, each command of a tail counts as this many typical tasks, since the
    /// longest chain runs through the longest of many commands.
    pub(crate) const DEPTH_WEIGHT: f32 = 2.0;
    /// Memory is reserved at once for a task whose tail passes the shortest in the queue by this multiple of its
    /// own length.
    pub(crate) const CRITICAL_LEAD: f32 = 0.5;
    /// Seconds by which a measured chain must be longer than another, for a core to be kept for it.
    pub(crate) const CLEARLY_LONGER: f32 = 0.1;
    /// Replaces `CLEARLY_LONGER` for guessed chains, in commands.
    pub(crate) const CLEARLY_DEEPER: f32 = 0.75;
    /// Bytes. A smaller source may do nothing but instantiate a heavy template, so its size says nothing.
    pub(crate) const SMALL_SOURCE: u64 = 4 << 10;
    /// Each doubling of a larger source adds this much to its guessed length, since headers are most of a compile.
    pub(crate) const LENGTH_PER_DOUBLING: f32 = 0.25;

    /// Commands are no longer expected when none has arrived for this long, or after `LONGEST_EXPECTATION`.
    pub(crate) const EXPECTED_GAP: Duration = Duration::from_millis(150);
    pub(crate) const LONGEST_EXPECTATION: Duration = Duration::from_millis(600);
    /// After a wait in vain, nothing is expected for this many times as long. That bounds the time for which a wrong
    /// graph leaves cores idle.
    pub(crate) const DISTRUST: u32 = 20;

    /// A command that is no task leaves the cores to tasks with longer chains for at most this long, since those tasks
    /// may be spinning until it has run.
    pub(crate) const LONGEST_YIELDING: Duration = Duration::from_secs(60);

    /// A build tool with this share of its jobs in ramjob's queue may have none to spare, since some run unseen.
    pub const FULL_WINDOW: f32 = 0.75;
    /// A report takes a build tool to wait for a dependency once it has begun nothing for this long, with slots to
    /// spare. On a busy machine, the tool may need nearly as long just to start its next command.
    pub const SHORTEST_STALL: Millis = Millis(80);
    /// A tree with more timings forgets those that the last build did not measure, since outputs get renamed.
    pub(crate) const MOST_TIMINGS: usize = 100_000;

    /// The usual look-ahead is multiplied by the depth of the graph less one, up to this many commands. A command can
    /// only be put first once ninja has started it, and ninja knows no times.
    pub const DEEPEST_LOOK_AHEAD: u32 = 512;
}
