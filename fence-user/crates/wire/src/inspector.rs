//! The supervisor's requests to the inspector, a child that keeps root under `fence attach`.

use std::collections::BTreeMap;

use fence_common::engines::Engine;
use fence_sys::ip_socket::SocketKind;
use serde::{Deserialize, Serialize};

use crate::channel::{Fd, Sender};
use crate::outcome::Outcome;

/// GitHub's runner gives each step its id in this variable.
pub const STEP_VARIABLE: &str = "GITHUB_ACTION";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Namespaces {
        answer: Sender<Outcome<Namespaces>>,
    },
    /// Open the network namespace of a covered process.
    OpenNamespace {
        pid: i32,
        answer: Sender<Outcome<Fd>>,
    },
    /// Make `count` new sockets in `namespace`.
    Sockets {
        namespace: Fd,
        kind: SocketKind,
        count: usize,
        answer: Sender<Outcome<Vec<Fd>>>,
    },
    /// Start the engine's `inspect` command. The answer is the pipe that it writes to.
    Inspect {
        id: ContainerId,
        answer: Sender<Outcome<Fd>>,
    },
    /// Read [`STEP_VARIABLE`] of a covered process.
    Step {
        pid: i32,
        answer: Sender<Outcome<Option<String>>>,
    },
}

/// The inode of each network namespace that has a covered process, and one such process.
pub type Namespaces = BTreeMap<u64, i32>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContainerId {
    pub engine: Engine,
    /// 64 hexadecimal digits.
    pub digits: String,
}

impl ContainerId {
    pub fn is_valid(&self) -> bool {
        self.digits.len() == 64 && self.digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}
