//! The compiler's side of its steps' shims: collects their states for the broker, and passes its orders on.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use jobserver_broker::brokering::Wire;
use jobserver_broker::model::{Route, ShimmedStep, StepOrder};
use platform::events::EventSource;
use platform::ipc::Listener;
use platform::process::{Control, Process, ProcessId};

use crate::compilers::{CompilerCall, Work};
use crate::context::hook::{Hook, NoHook};
use crate::context::{Session, variables};

/// Why a compiler's steps get no shims.
#[derive(Debug, thiserror::Error)]
enum NoStepShims {
    #[error("they run in a cache's server")]
    InAServer,
    #[error("the compile may run only once")]
    RunsOnce,
    #[error("a shard would take ramjob for one of the compile's inputs")]
    Sharded,
    #[error(transparent)]
    NoHook(#[from] NoHook),
    #[error("the compiler cannot load the exec hook")]
    CannotLoadHook,
    #[error("no socket can be made for them: {0}")]
    NoSocket(#[from] io::Error),
}

/// The steps' shims of one attempt. If this is dropped or this process dies, each kills its step and exits.
pub struct StepRelay {
    socket: PathBuf,
    listener: Listener,
    peers: Vec<Peer>,
    has_had_steps: bool,
}

/// The shim of one step.
struct Peer {
    process: Process,
    wire: Wire,
    /// `None` until the shim's first report.
    step: Option<ShimmedStep>,
}

impl StepRelay {
    /// Makes `command`, which runs `call`, start its steps through shims. `None` if they get none.
    pub fn attach(
        session: &Session,
        call: &CompilerCall,
        route: Route,
        command: &mut Command,
    ) -> Option<Self> {
        if call.toolchain.steps.is_empty() || call.work != Work::Compile {
            return None;
        }
        let log = |reason: &NoStepShims| {
            log::debug!("{}: its steps are not retried one by one, since {reason}", call.source_name())
        };
        Self::try_to_attach(session, call, route, command).inspect_err(log).ok()
    }

    fn try_to_attach(
        session: &Session,
        call: &CompilerCall,
        route: Route,
        command: &mut Command,
    ) -> Result<Self, NoStepShims> {
        match route {
            Route::Unwatched => return Err(NoStepShims::InAServer),
            Route::Once | Route::Adopted => return Err(NoStepShims::RunsOnce),
            Route::Shim if session.settings.shard.is_some() => return Err(NoStepShims::Sharded),
            Route::Shim => {}
        }
        let hook = match &session.hook {
            Err(NoHook::NotNeeded) => Hook::install(&session.address, &session.settings),
            hook => hook.clone(),
        }?;
        let socket = session.scratch.make()?.join(format!("steps-{}", ProcessId::current()));
        // A killed shim with the same process id may have left its socket.
        let _ = fs::remove_file(&socket);
        let relay =
            Self { listener: Listener::bind(&socket)?, socket, peers: Vec::new(), has_had_steps: false };
        if !hook.give_for_steps(command, call.toolchain) {
            return Err(NoStepShims::CannotLoadHook);
        }
        command.env(variables::STEPS, &relay.socket);
        Ok(relay)
    }

    pub fn sources(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.peers.iter().map(|peer| peer.wire.source()).chain([self.listener.source()]).map(Some)
    }

    /// Reads what the shims have reported, and returns the steps that have shims now. It never blocks.
    pub fn steps(&mut self) -> Vec<ShimmedStep> {
        while let Ok(connection) = self.listener.accept() {
            let (pid, wire) = (connection.peer, Wire::new(connection));
            // A server that the compile has started keeps the compile's environment, but works for others too.
            let is_below = pid.ancestry().any(|info| info.process.pid == ProcessId::current());
            match pid.info().filter(|_| is_below && !pid.is_detached()) {
                Some(info) => self.peers.push(Peer { process: info.process, wire, step: None }),
                None => _ = wire.send(&StepOrder::Release),
            }
        }
        self.peers.retain_mut(|peer| {
            let Ok(mut reports) = peer.wire.receive::<ShimmedStep>() else { return false };
            peer.step = reports.pop().or(peer.step.take());
            true
        });
        self.has_had_steps |= !self.peers.is_empty();
        self.peers.iter().filter_map(|peer| peer.step.clone()).collect()
    }

    /// `false` if the compiler has started no step in a way that the hook could see.
    pub fn has_had_steps(&self) -> bool {
        self.has_had_steps
    }

    /// Passes an order on, and returns the step that it is for. `None` if that step has ended meanwhile.
    pub fn order(&mut self, step: u32, order: StepOrder) -> Option<ShimmedStep> {
        let at = self.peers.iter().position(|peer| peer.step.as_ref().is_some_and(|own| own.id == step))?;
        // A shim that cannot be written to has exited, which the next read shows.
        let _ = self.peers[at].wire.send(&order);
        if order == StepOrder::Release { self.peers.remove(at).step } else { self.peers[at].step.clone() }
    }

    /// Lets every step go on as it would without ramjob.
    pub fn release_all(&mut self) {
        self.steps();
        self.peers.drain(..).for_each(|peer| _ = peer.wire.send(&StepOrder::Release));
    }

    /// Resumes the shims, but not their steps, after the whole compile has been paused. A shim does nothing unless
    /// it is told to, and must be able to kill its step at any time.
    pub fn resume_shims(&self) {
        self.peers.iter().for_each(|peer| _ = peer.process.control(Control::Resume));
    }
}

impl Drop for StepRelay {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}
