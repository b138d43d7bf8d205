//! Messages on their way to clients. Any part of the broker queues them, and `connections` delivers them.

use std::sync::mpsc::{self, Receiver, Sender};

use crate::brokering::protocol::ToClient;
use crate::model::TaskId;

#[derive(Clone)]
pub struct Outbox(Sender<(TaskId, ToClient)>);

impl Outbox {
    pub fn new() -> (Self, Receiver<(TaskId, ToClient)>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, client: TaskId, message: ToClient) {
        // The receiver is dropped only when the broker exits.
        let _ = self.0.send((client, message));
    }
}
