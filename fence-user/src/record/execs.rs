//! The running commands of a started fence, and what each is to be told on its standard error.

use std::collections::{BTreeMap, HashSet};

use fence_core::receipt::{Denial, ExecId, caps};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// What a `fence exec` is to print.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Denial(Box<Denial>),
    Notice(String),
}

#[derive(Default)]
pub(super) struct Execs {
    running: BTreeMap<ExecId, Exec>,
    started: usize,
}

struct Exec {
    messages: UnboundedSender<Message>,
    sent: usize,
    /// The rows of the receipt that it has been told of.
    rows: HashSet<usize>,
}

impl Execs {
    pub fn start(&mut self) -> (ExecId, UnboundedReceiver<Message>) {
        let id = ExecId(self.started);
        let (messages, receiver) = unbounded_channel();
        self.started += 1;
        self.running.insert(
            id,
            Exec {
                messages,
                sent: 0,
                rows: HashSet::new(),
            },
        );
        (id, receiver)
    }

    /// Returns whether it was still running.
    pub fn end(&mut self, id: ExecId) -> bool {
        self.running.remove(&id).is_some()
    }

    pub fn running(&self) -> Vec<ExecId> {
        self.running.keys().copied().collect()
    }

    /// Tells the command `id` of the receipt's row `row`, the first time that it adds to that row.
    pub fn denied(&mut self, id: Option<ExecId>, row: usize, denial: &Denial) {
        if let Some(exec) = id.and_then(|id| self.running.get_mut(&id))
            && !denial.quiet
            && exec.rows.insert(row)
        {
            exec.send(|| Message::Denial(abridged(denial).into()));
        }
    }

    pub fn notify_all(&mut self, text: &str) {
        for exec in self.running.values_mut() {
            exec.send(|| Message::Notice(text.into()));
        }
    }
}

impl Exec {
    fn send(&mut self, message: impl FnOnce() -> Message) {
        self.sent += 1;
        if self.sent <= caps::MESSAGES_PER_EXEC {
            let _ = self.messages.send(message());
        }
    }
}

/// As much of `denial` as its line on standard error shows.
fn abridged(denial: &Denial) -> Denial {
    Denial {
        command: denial.command.abridged(caps::MESSAGE_COMMAND_BYTES),
        parents: Vec::new(),
        ..denial.clone()
    }
}
