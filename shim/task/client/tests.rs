//! The client's transitions, on a fake broker and fake work. Both write what is done to them to one journal.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use platform::process::Process;

use super::*;

type Journal = Rc<RefCell<Vec<&'static str>>>;
type FakeClient = BrokerClient<FakeWork, FakeLine>;

const GRANT: ToClient = ToClient::Grant { threads: 1 };
const CTRL_C: Notice = Notice { request: Control::End(EndRequest::Interrupt), from_terminal: false };
const CORE_WAITER: ClientRole = ClientRole::CoreWaiter { is_detached: false };

#[derive(Default)]
struct FakeLine {
    journal: Journal,
    is_connected: bool,
    refuses: bool,
    /// `None` once the broker has died.
    inbox: Option<Vec<ToClient>>,
}

impl BrokerLine for FakeLine {
    fn connect(&mut self) -> Result<(), NoBroker> {
        (self.is_connected, self.inbox) = (!self.refuses, Some(Vec::new()));
        if self.refuses {
            Err(NoBroker::CannotConnect(io::ErrorKind::PermissionDenied.into()))
        } else {
            Ok(())
        }
    }

    fn disconnect(&mut self) {
        self.is_connected = false;
    }

    fn is_connected(&self) -> bool {
        self.is_connected
    }

    fn send(&mut self, message: &ToBroker) {
        let entry = match message {
            ToBroker::Leave => "Leave",
            ToBroker::Exited(_) => "Exited",
            ToBroker::Close { status: 0 } => "request",
            _ => "request as running",
        };
        self.journal.borrow_mut().extend(self.is_connected.then_some(entry));
    }

    fn receive(&mut self) -> Result<Vec<ToClient>, NoBroker> {
        self.is_connected &= self.inbox.is_some();
        self.inbox.replace(Vec::new()).ok_or(NoBroker::Silent)
    }
}

#[derive(Default)]
struct FakeWork {
    journal: Journal,
    is_paused: bool,
    paused_steps: Vec<u32>,
    is_repeatable: bool,
    /// `None` where the build tool cannot park its commands, and has them end at once.
    parking: Option<Rc<Cell<ParkStatus>>>,
}

impl FakeWork {
    fn record(&self, entry: &'static str) {
        self.journal.borrow_mut().push(entry);
    }
}

impl ParkedCommand for Rc<Cell<ParkStatus>> {
    fn status(&self) -> ParkStatus {
        self.get()
    }
}

impl ScheduledWork for FakeWork {
    fn name(&self) -> &str {
        "fake"
    }

    /// The client does not read its request, so a short message stands in.
    fn request(&self, is_running: bool) -> ToBroker {
        ToBroker::Close { status: is_running.into() }
    }

    fn start(&mut self, _: u32) -> Result<()> {
        self.record("start");
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    fn pause_steps(&mut self, steps: &[u32]) {
        self.paused_steps = steps.to_vec();
    }

    fn forward(&mut self, _: &Notice) {
        self.record("signal");
    }

    fn kill(&mut self) {
        self.record("kill");
    }

    fn kill_survivors(&mut self) {
        self.record("kill survivors");
    }

    fn discard(&mut self) {
        self.record("discard");
    }

    fn may_retry_without_verdict(&self, was_killed_by_broker: bool) -> bool {
        self.is_repeatable || was_killed_by_broker
    }

    fn withdraw(&mut self, _: StoppingTool, may_park: bool) -> Option<Withdrawal> {
        match &self.parking {
            Some(parking) => may_park.then(|| Withdrawal::Park(Box::new(parking.clone()))),
            None => Some(Withdrawal::EndNow),
        }
    }

    fn go_without_broker(&mut self, _: NoBroker) {
        self.record("no broker");
    }
}

impl FakeClient {
    fn fake(role: ClientRole) -> Self {
        let work = FakeWork::default();
        let line = FakeLine { journal: work.journal.clone(), ..FakeLine::default() };
        let client = Self::new(role, work, line);
        client.work.journal.take();
        client
    }

    fn running(role: ClientRole) -> Self {
        let mut client = Self::fake(role);
        client.is_told([GRANT]).has_done(&["start"]);
        client
    }

    fn is_told(&mut self, messages: impl Into<Vec<ToClient>>) -> &mut Self {
        self.broker.inbox = Some(messages.into());
        self.hear().unwrap();
        self
    }

    fn broker_dies(&mut self) -> &mut Self {
        self.broker.inbox = None;
        self.hear().unwrap();
        self
    }

    fn exits(&mut self, success: bool) -> &mut Self {
        self.attempt_ended(AttemptExit { success, ..AttemptExit::default() });
        self
    }

    /// Checks the journal's entries since the last check.
    #[track_caller]
    fn has_done(&mut self, entries: &[&str]) -> &mut Self {
        assert_eq!(self.work.journal.take(), entries);
        self
    }

    #[track_caller]
    fn has_ended(&self, ending: TaskEnding) {
        assert_eq!(self.ending(), Some(ending));
    }

    fn has_anything_paused(&self) -> bool {
        self.work.is_paused || !self.work.paused_steps.is_empty()
    }
}

fn withdraw() -> ToClient {
    ToClient::Withdraw(Process::current().into())
}

fn after_the_grace() -> Instant {
    Instant::now() + 2 * COMPILER_GRACE
}

#[test]
fn a_killed_attempt_runs_again_and_an_error_stands() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.is_told([ToClient::Kill]).exits(false).has_done(&["kill", "kill survivors", "Exited"]);
    client.is_told([ToClient::Again, GRANT]).has_done(&["discard", "start"]);
    assert_eq!(client.exits(false).has_done(&["Exited"]).ending(), None);
    client.is_told([ToClient::Final]).has_ended(TaskEnding::AsLastAttempt);
}

#[test]
fn a_new_broker_takes_over_a_running_attempt_which_is_resumed_first() {
    for role in [ClientRole::Parent, ClientRole::Adopter] {
        let mut client = FakeClient::running(role);
        assert!(client.is_told([ToClient::Pause, ToClient::PauseSteps(vec![7])]).work.is_paused);
        assert!(!client.broker_dies().has_done(&["request as running"]).has_anything_paused());
        client.exits(true).has_done(&["Exited"]).has_ended(TaskEnding::AsLastAttempt);
    }
}

#[test]
fn the_grant_of_a_new_broker_starts_no_second_attempt() {
    FakeClient::running(ClientRole::Parent).broker_dies().is_told([GRANT]).has_done(&["request as running"]);
}

#[test]
fn a_kill_by_a_dead_broker_is_not_reported_to_the_next_as_a_failure() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.is_told([ToClient::Kill]).broker_dies().has_done(&["kill", "request as running"]);
    client.exits(false).has_done(&["Leave", "discard", "request"]);
    client.is_told([GRANT]).exits(false).has_done(&["start", "Exited"]);
}

#[test]
fn a_failure_with_no_verdict_is_retried_only_if_the_work_allows_it() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.exits(false).broker_dies().has_done(&["Exited"]).has_ended(TaskEnding::AsLastAttempt);

    let mut client = FakeClient::running(ClientRole::Parent);
    client.exits(false).is_told([ToClient::Kill]).broker_dies();
    client.has_done(&["Exited", "kill", "discard", "request"]);
}

#[test]
fn a_failure_stands_if_brokers_keep_dying() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.work.is_repeatable = true;
    client.broker_dies().broker_dies().exits(false).broker_dies().has_ended(TaskEnding::AsLastAttempt);
}

#[test]
fn only_so_many_silent_brokers_are_started() {
    let mut client = FakeClient::fake(ClientRole::Parent);
    for _ in 1..MOST_BROKERS {
        client.broker_dies().has_done(&["request"]);
    }
    assert!(client.broker_dies().has_done(&["no broker"]).waits_without_broker());
    client.start(1).unwrap();
    client.exits(false).has_ended(TaskEnding::AsLastAttempt);
}

#[test]
fn messages_behind_ask_again_are_dropped_with_their_connection() {
    FakeClient::fake(ClientRole::Parent).is_told([ToClient::AskAgain, GRANT]).has_done(&["request"]);
}

#[test]
fn ctrl_c_resumes_a_paused_attempt_and_its_failure_is_not_retried() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.is_told([ToClient::Pause]).interrupt(&CTRL_C);
    assert!(!client.is_told([ToClient::Pause, ToClient::PauseSteps(vec![7])]).has_anything_paused());
    client.exits(false).has_done(&["signal", "Leave"]).has_ended(TaskEnding::AsLastAttempt);
}

#[test]
fn ctrl_c_ends_a_waiting_task_although_its_grant_has_come() {
    let mut client = FakeClient::fake(ClientRole::Parent);
    client.interrupt(&CTRL_C);
    client.is_told([GRANT]).end_if_interrupted();
    client.has_done(&["signal", "Leave"]).has_ended(TaskEnding::Interrupted(EndRequest::Interrupt));
}

#[test]
fn an_attempt_that_handles_ctrl_c_is_paused_again() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.is_told([ToClient::Pause]).interrupt(&CTRL_C);
    client.check_grace(after_the_grace());
    assert!(client.has_done(&["signal"]).work.is_paused && client.interruption().is_none());
}

#[test]
fn an_attempt_that_outlives_an_abort_is_killed() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.is_told([ToClient::Abort]).check_grace(Instant::now());
    client.has_done(&["signal"]).interrupt(&CTRL_C);
    client.check_grace(after_the_grace());
    client.has_done(&["signal", "kill"]);
}

#[test]
fn ctrl_z_leaves_the_broker_unless_a_verdict_is_due() {
    let mut client = FakeClient::running(ClientRole::Parent);
    client.suspend();
    client.has_done(&["Leave"]).rejoin();
    client.has_done(&["request as running"]).exits(false).suspend();
    client.rejoin();
    assert!(client.has_done(&["Exited"]).broker.is_connected());
}

#[test]
fn only_work_that_has_not_begun_is_withdrawn() {
    for role in [ClientRole::Parent, CORE_WAITER] {
        FakeClient::fake(role)
            .is_told([withdraw(), GRANT])
            .has_done(&["Leave"])
            .has_ended(TaskEnding::Withdrawn);
    }
    assert!(FakeClient::running(ClientRole::Parent).is_told([withdraw()]).has_done(&[]).is_running());
}

#[test]
fn a_parked_command_ends_with_its_tool_or_queues_again_for_good() {
    let parked_until = |status| {
        let (mut client, parking) =
            (FakeClient::fake(ClientRole::Parent), Rc::new(Cell::new(ParkStatus::Pending)));
        client.work.parking = Some(parking.clone());
        client.is_told([withdraw(), GRANT]).check_parking();
        assert!(!client.has_done(&["Leave"]).waits_without_broker());
        parking.set(status);
        client.check_parking();
        client
    };
    parked_until(ParkStatus::ToolHasEnded).has_done(&[]).has_ended(TaskEnding::Withdrawn);
    parked_until(ParkStatus::CalledOff).is_told([withdraw(), GRANT]).has_done(&["request", "start"]);
}

#[test]
fn an_adopted_process_is_never_killed_or_left_paused() {
    let mut client = FakeClient::fake(ClientRole::Adopter);
    client.is_told([ToClient::Pause, ToClient::Kill, ToClient::Abort]).has_done(&[]);
    assert!(client.is_running() && !client.has_anything_paused());
    assert!(!client.is_told([ToClient::Pause]).exits(false).is_told([ToClient::Pause]).has_anything_paused());
    client.broker_dies().has_done(&["Exited"]).has_ended(TaskEnding::AsLastAttempt);
}

#[test]
fn a_test_runs_again_when_told_and_unscheduled_when_its_broker_dies() {
    let mut client = FakeClient::running(ClientRole::TestWorker);
    client.exits(false).is_told([ToClient::Pause, ToClient::Again, GRANT]);
    assert!(!client.has_done(&["Exited", "discard", "start"]).has_anything_paused());
    client.broker_dies().has_done(&["no broker"]).has_ended(TaskEnding::Released);
}

#[test]
fn a_command_that_waits_for_a_core_runs_unless_its_build_is_aborted() {
    FakeClient::fake(CORE_WAITER).is_told([GRANT, ToClient::Abort]).has_ended(TaskEnding::Released);
    FakeClient::fake(CORE_WAITER).is_told([ToClient::Abort]).has_ended(TaskEnding::Withdrawn);
    let detached = ClientRole::CoreWaiter { is_detached: true };
    FakeClient::fake(detached).is_told([ToClient::Abort]).has_ended(TaskEnding::Released);

    let mut client = FakeClient::fake(CORE_WAITER);
    client.broker.refuses = true;
    client.broker_dies().has_ended(TaskEnding::Released);
}
