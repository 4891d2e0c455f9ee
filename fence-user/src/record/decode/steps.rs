//! Which step of a CI job each process is part of.

use std::rc::Rc;
use std::sync::Arc;

use fence_core::printable::shorten;
use fence_core::receipt::caps;

use crate::os::inspector::Inspector;

pub struct Steps {
    /// The process that starts each step.
    runner: u32,
    inspector: Rc<Inspector>,
    /// The runner's last child, until it executes the step's program.
    starting: Option<u32>,
    current: Option<Arc<str>>,
}

impl Steps {
    pub fn new(runner: u32, inspector: Rc<Inspector>) -> Self {
        Self {
            runner,
            inspector,
            starting: None,
            current: None,
        }
    }

    pub(super) fn forked(&mut self, child: u32, parent: u32) {
        if parent == self.runner {
            self.starting = Some(child);
        }
    }

    /// The step of a process that has just executed a program. Only the environment that the runner
    /// itself gave counts, and it is unknown if the process has already exited.
    pub(super) fn executed(&mut self, pid: u32, inherited: Option<Arc<str>>) -> Option<Arc<str>> {
        if self.starting == Some(pid) {
            self.starting = None;
            let id = self.inspector.step(pid as i32);
            self.current = id.map(|id| shorten(&id, caps::STEP_ID).into());
            return self.current();
        }
        inherited.or_else(|| self.current())
    }

    pub(super) fn current(&self) -> Option<Arc<str>> {
        self.current.clone()
    }
}
