//! The live state of a fence, which the supervisor's tasks share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use fence_common::table::ProcessStamp;
use fence_core::decision::{Environment, Ruleset};
use fence_core::firewall::Settings;
use fence_core::policy::{Grants, HostName, Policy};
use fence_core::receipt::{Actor, Attempt, Exit};
use fence_helper::inspector::ContainerId;
use fence_wire::channel::Channel;
use fence_wire::helper::{Reply, Request};
use tokio::sync::Notify;

use super::ask::Questions;
use super::stop::StopRequests;
use crate::net::dns::{self, FollowedFiles, ResolvConf, Resolver, Stub};
use crate::net::kernel::{Firewall, KernelMaps, Rings};
use crate::os::{clock, interfaces};
use crate::record::{Finished, Log, Recorder};

/// A fence whose eBPF maps are filled, but whose recording has not started.
pub struct Installed {
    pub firewall: Firewall,
    pub config: ResolvConf,
    rings: Rings,
    files: FollowedFiles,
}

impl Installed {
    /// Adds this host's addresses to `environment`.
    pub fn new(
        (maps, rings): (KernelMaps, Rings),
        policy: &Policy,
        audit: bool,
        environment: Environment,
        stub: &Stub,
        mut files: FollowedFiles,
    ) -> Result<Self> {
        let (config, hosts) = files.read_first()?;
        let environment = Environment {
            own: interfaces::own_networks().context("cannot list this host's addresses")?,
            ..environment
        };
        let settings = Settings {
            audit,
            proxy_only: policy.proxy(),
            control: stub.control()?,
        };
        let ruleset = Ruleset::new(policy.clone(), environment);
        let mut firewall = Firewall::new(maps, ruleset, settings, hosts, clock::monotonic())?;
        firewall.set_resolvers(&config.server_addresses(), config.search_list())?;
        Ok(Self {
            firewall,
            config,
            rings,
            files,
        })
    }
}

pub struct Fence {
    pub firewall: RefCell<Firewall>,
    log: RefCell<Log>,
    pub rings: RefCell<Rings>,
    pub resolver: Resolver,
    pub files: RefCell<FollowedFiles>,
    pub own_name: Option<HostName>,
    /// Whether this is `fence attach`.
    pub is_attached: bool,
    pub helper: Channel<Request, Reply>,
    /// Wakes the proxy's connections when the policy has changed.
    pub reloaded: Notify,
    pub grants: RefCell<Grants>,
    pub questions: RefCell<Questions>,
    /// Wakes the tasks that wait for a question of `--ask`, or for its answer.
    pub questions_changed: Notify,
    /// Wakes the task that writes the record.
    pub unwritten: Notify,
    /// Wakes the task that has asked the helper whether the programs are still attached.
    pub verified: Notify,
    /// Wakes the task that follows containers and network namespaces.
    pub discovered: Notify,
    /// The names that an audit is asking a container's own server for.
    pub forwarded: RefCell<Vec<HostName>>,
    /// How many queries have been decided.
    pub lookups: Cell<u64>,
    /// `Some` under `fence start`.
    pub stop_requests: Option<Rc<StopRequests>>,
}

impl Fence {
    /// `init_pid` is that of the jail's first process, where there is a jail.
    pub fn new(
        installed: Installed,
        recorder: Recorder,
        helper: Channel<Request, Reply>,
        init_pid: Option<i32>,
        stop_requests: Option<Rc<StopRequests>>,
    ) -> Rc<Self> {
        let Installed {
            firewall,
            config,
            rings,
            files,
        } = installed;
        let log = Log::new(
            recorder,
            config.search_list(),
            init_pid.map(|pid| pid as u32),
        );
        Rc::new(Self {
            firewall: firewall.into(),
            log: log.into(),
            rings: rings.into(),
            resolver: Resolver::new(config),
            files: files.into(),
            own_name: dns::own_name(),
            is_attached: init_pid.is_none(),
            helper,
            reloaded: Notify::new(),
            grants: RefCell::default(),
            questions: RefCell::default(),
            questions_changed: Notify::new(),
            unwritten: Notify::new(),
            verified: Notify::new(),
            discovered: Notify::new(),
            forwarded: RefCell::default(),
            lookups: Cell::new(0),
            stop_requests,
        })
    }

    pub fn is_audit(&self) -> bool {
        self.firewall.borrow().is_audit()
    }

    /// Changes the log, and wakes the task that writes it out.
    pub fn record<T>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        self.unwritten.notify_one();
        self.peek(change)
    }

    pub fn deny(&self, attempt: Attempt) {
        self.record(|log| log.recorder.deny(attempt));
    }

    /// Accesses the log without waking the writer. Use it only if there will be nothing to write.
    pub fn peek<T>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        change(&mut self.log.borrow_mut())
    }

    /// Looks up the process `who`. Drains the ring buffer first, since its exec event may be in
    /// there.
    pub fn actor(&self, who: ProcessStamp) -> Arc<Actor> {
        self.drain_events();
        self.record(|log| log.processes.actor(who))
    }

    /// The container that `who` is in, under `fence attach`.
    pub fn container_of(&self, who: ProcessStamp) -> Option<ContainerId> {
        self.drain_events();
        self.peek(|log| log.recorder.origins()?.container(who.cgroup))
    }

    pub fn drain_events(&self) {
        self.read_events(Rings::CAPACITY);
    }

    /// Reads about `limit` events at most, and says whether that emptied the rings.
    pub fn read_events(&self, limit: usize) -> bool {
        let (firewall, log) = (self.firewall.borrow(), &mut *self.log.borrow_mut());
        let is_empty = (self.rings.borrow_mut()).drain(limit, |event| log.take(&firewall, &event));
        if log.has_discoveries() {
            self.discovered.notify_one();
        }
        is_empty
    }

    /// Closes the record, once the runtime's tasks have ended. Also returns whether
    /// `--fail-on-deny` applies.
    pub fn finish(self: Rc<Self>, exit: Exit) -> Result<(Finished, bool)> {
        self.drain_events();
        let fence = Rc::into_inner(self).context("a task has outlived the run")?;
        Ok((fence.log.into_inner()).finish(fence.firewall.into_inner().maps(), exit))
    }
}
