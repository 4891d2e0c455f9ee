//! Has systemd hold the resolver's sockets while its unit restarts.
//!
//! A query that is sent meanwhile then waits in its socket, and the next run answers it. With the
//! socket closed, the lookup would fail at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::Result;
use fence_common::table::Control;

use crate::net::dns::Stub;
use crate::os::service::{self, Manager};

const PREFIX: &str = "resolver-";

/// The default keeps nothing.
#[derive(Default)]
pub struct KeptSockets {
    manager: Option<Rc<Manager>>,
    /// What the last run left, by the cookie of its network namespace.
    left: RefCell<HashMap<u64, Vec<OwnedFd>>>,
}

impl KeptSockets {
    pub fn receive(manager: Option<Rc<Manager>>) -> Result<Self> {
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let mut left: HashMap<_, Vec<_>> = HashMap::new();
        for (number, name) in service::passed_descriptors().zip(names.split(':')) {
            if let Some(Ok(namespace)) = name.strip_prefix(PREFIX).map(str::parse) {
                left.entry(namespace)
                    .or_default()
                    .push(fence_sys::fd::copy(number, 0)?);
                fence_sys::fd::release(&[number])?;
            }
        }
        Ok(Self {
            manager: manager.filter(|_| service::is_main_process()),
            left: left.into(),
        })
    }

    /// The last run's resolver in the network namespace `cookie`, if there was one.
    pub fn take(&self, cookie: u64) -> Option<Stub> {
        Stub::from_sockets(self.left.borrow_mut().remove(&cookie)?)
    }

    /// Like [`Self::take`], if it listens where `control` says.
    pub fn take_matching(&self, cookie: u64, control: &Control) -> Option<Stub> {
        let stub = self.take(cookie)?;
        let its_own = stub.control().ok()?;
        ((its_own.stub_port, its_own.stub_v6) == (control.stub_port, control.stub_v6))
            .then_some(stub)
    }

    /// A failure only means that lookups fail during the next restart.
    pub fn keep(&self, cookie: u64, stub: &Stub) {
        self.forget(cookie);
        if let Some(manager) = &self.manager {
            let _ = manager.keep(&format!("{PREFIX}{cookie}"), &stub.sockets());
        }
    }

    pub fn forget(&self, cookie: u64) {
        if let Some(manager) = &self.manager {
            let _ = manager.stop_keeping(&format!("{PREFIX}{cookie}"));
        }
    }

    /// Lets go of the namespaces that have no process any more.
    pub fn forget_the_rest(&self) {
        for cookie in self.left.take().into_keys() {
            self.forget(cookie);
        }
    }
}
