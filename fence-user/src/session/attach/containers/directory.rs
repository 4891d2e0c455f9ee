//! The covered containers that are running: their names, and the addresses that are open for them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use fence_common::coverage::CgroupId;
use fence_core::receipt::{Limit, Origin};
use fence_core::warning::Warning;
use fence_wire::inspector::ContainerId;
use ipnet::IpNet;
use tokio::task::spawn_local;

use super::inspection::Inspection;
use crate::os::inspector::Inspector;
use crate::os::{clock, interfaces};
use crate::record::id_of;
use crate::session::live::fence::Fence;
use crate::session::live::lookups::Lookups;

pub struct Directory {
    pub fence: Rc<Fence>,
    pub lookups: Rc<Lookups>,
    pub inspector: Rc<Inspector>,
    /// Whether this is `attach --host`.
    pub is_host: bool,
    /// Recorded once there is a container.
    limits: Vec<Limit>,
    containers: RefCell<HashMap<ContainerId, Container>>,
    /// When a network interface last came or went, as one does when a container joins or leaves a
    /// network.
    pub links_changed: Cell<Duration>,
}

struct Container {
    cgroup: PathBuf,
    cgroup_id: CgroupId,
    inspection: Option<Inspection>,
    /// When its engine was last asked. `None` until that has answered or failed.
    inspected: Option<Duration>,
}

impl Directory {
    pub fn new(
        lookups: &Rc<Lookups>,
        inspector: Rc<Inspector>,
        is_host: bool,
        limits: Vec<Limit>,
    ) -> Rc<Self> {
        Rc::new(Self {
            fence: Rc::clone(&lookups.fence),
            lookups: Rc::clone(lookups),
            inspector,
            is_host,
            limits,
            containers: RefCell::default(),
            links_changed: Cell::default(),
        })
    }

    /// Asks the engines about the containers that have appeared.
    pub fn catch_up(self: &Rc<Self>) {
        self.fence.drain_events();
        let new = self
            .fence
            .peek(|recorder| Some(std::mem::take(&mut recorder.origins()?.new_containers)));
        for (id, cgroup) in new.into_iter().flatten() {
            self.remove_stopped();
            let Some(cgroup_id) = id_of(&cgroup) else {
                // It has stopped already, but what it did still needs a name.
                spawn_local(Rc::clone(self).inspect(id));
                continue;
            };
            let container = Container {
                cgroup_id,
                cgroup,
                inspection: None,
                inspected: None,
            };
            self.containers.borrow_mut().insert(id.clone(), container);
            // One that restarts has its name already, and need not wait for its engine.
            if self.origin_of(&id).is_some() {
                self.give_list(&id);
            }
            for limit in &self.limits {
                self.fence.record(|recorder| recorder.limit(limit.clone()));
            }
            spawn_local(Rc::clone(self).inspect(id));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.containers.borrow().is_empty()
    }

    /// Closes the addresses of stopped containers, which an uncovered one could be given next.
    pub fn remove_stopped(&self) {
        let has_stopped = |_: &_, it: &mut Container| id_of(&it.cgroup) != Some(it.cgroup_id);
        let stopped = Vec::from_iter(self.containers.borrow_mut().extract_if(has_stopped));
        for (_, container) in &stopped {
            // No other cgroup gets its id.
            let _ = self
                .fence
                .firewall_mut()
                .remove_container(container.cgroup_id);
        }
        if !stopped.is_empty() {
            self.open_addresses();
        }
    }

    /// Returns when the engines have answered about every container that is running.
    pub async fn wait_for_engines(self: &Rc<Self>) {
        self.catch_up();
        while self.is_waiting() {
            self.fence.inspected.notified().await;
        }
    }

    /// Asks again about the containers whose details may have been out of date at `time`.
    pub fn refresh(self: &Rc<Self>, time: Duration) {
        let mut containers = self.containers.borrow_mut();
        let valid_from = time.min(self.links_changed.get());
        for (id, container) in containers.iter_mut() {
            if container.inspected.take_if(|at| *at < valid_from).is_some() {
                spawn_local(Rc::clone(self).inspect(id.clone()));
            }
        }
    }

    /// Whether an engine has yet to answer about some container.
    pub fn is_waiting(&self) -> bool {
        self.containers
            .borrow()
            .values()
            .any(|container| container.inspected.is_none())
    }

    /// The addresses of the containers that `asker` knows as `name`.
    pub fn addresses(&self, name: &str, asker: &ContainerId) -> Vec<IpAddr> {
        let containers = self.containers.borrow();
        let Some(asker) = containers.get(asker).and_then(|it| it.inspection.as_ref()) else {
            return Vec::new();
        };
        let known = containers.values().flat_map(|it| &it.inspection);
        known.flat_map(|it| it.addresses_for(name, asker)).collect()
    }

    /// Under `--host` every container on an engine's bridge is covered, so the whole subnet is open,
    /// even before the engine has answered.
    pub fn open_addresses(&self) {
        // Mark a bridge's own address as this host's first, or its subnet would open it.
        self.lookups.host.follow_addresses();
        let mut open = Vec::new();
        if self.is_host {
            open = interfaces::container_bridges().unwrap_or_default();
        }
        let containers = self.containers.borrow();
        let known = containers.values().flat_map(|it| &it.inspection);
        open.extend(known.flat_map(Inspection::addresses).map(IpNet::from));
        open.sort();
        if let Err(error) = self.fence.firewall_mut().set_containers(open) {
            tracing::warn!("cannot open the containers' addresses: {error:#}");
        }
    }

    async fn inspect(self: Rc<Self>, id: ContainerId) {
        let asked = clock::monotonic();
        let inspection = Inspection::of(&id, &self.inspector)
            .await
            .inspect_err(|error| tracing::debug!("cannot inspect {}: {error:#}", id.digits))
            .ok();
        self.fence.record(|recorder| {
            if let Some(origins) = recorder.origins() {
                origins.name(&id, inspection.as_ref().map(Inspection::origin));
            }
            recorder.record_named();
        });
        if let Some(container) = self.containers.borrow_mut().get_mut(&id) {
            container.inspection = inspection.or(container.inspection.take());
            container.inspected = Some(asked);
        }
        self.give_list(&id);
        self.open_addresses();
        self.fence.inspected.notify_waiters();
    }

    fn origin_of(&self, id: &ContainerId) -> Option<Origin> {
        self.fence
            .peek(|recorder| recorder.origins()?.of_container(id))
    }

    /// Tells the kernel the list of the container `id`, if that is still running.
    fn give_list(&self, id: &ContainerId) {
        let Some(cgroup) = self.containers.borrow().get(id).map(|it| it.cgroup_id) else {
            return;
        };
        let origin = self.origin_of(id);
        let added = self
            .fence
            .firewall_mut()
            .add_container(cgroup, origin, clock::monotonic());
        if let Err(error) = added {
            let text = format!(
                "cannot give the container {} its list: {error:#}",
                id.digits
            );
            self.fence.warn(Warning::Notice(text));
        }
    }
}
