//! The lists of a policy with `origins`: the shared one, and one for each set of entries that some
//! origin matches. Each has its own address rules and pins in the kernel.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fence_common::coverage::CgroupId;
use fence_common::lists::{ListId, State, Step, StepKey, StepKind};
use sha2::{Digest, Sha256};

use super::maps::Maps;
use super::matcher::{Matcher, Outcome};
use super::pins::{Pins, Place};
use super::srv::ServiceTargets;
use super::state::{Firewall, ListState};
use crate::decision::{HostsFile, Ruleset};
use crate::policy::{Policy, Selection};
use crate::receipt::Origin;

/// Each list has a copy of the shared rules, and this is the most that all lists may have together.
const MAX_RULES: usize = 250_000;

/// One list of a [`Firewall`], to decide by.
pub struct List<'a> {
    pub(super) id: ListId,
    pub(super) ruleset: &'a Ruleset,
    pub(super) service_targets: &'a ServiceTargets,
    pub(super) pins: &'a Pins,
    pub(super) hosts: &'a HostsFile,
    pub(super) audit: bool,
}

/// The lists that a policy needs, and the way to each.
pub(super) struct Plan {
    policies: HashMap<ListId, Arc<Policy>>,
    steps: Vec<(StepKey, Step)>,
    start: State,
    needs_container_names: bool,
}

impl<'a> List<'a> {
    pub fn id(&self) -> ListId {
        self.id
    }

    pub fn ruleset(&self) -> &'a Ruleset {
        self.ruleset
    }

    pub(super) fn place(&self, address: IpAddr) -> Place {
        let list = self.id;
        Place { list, address }
    }

    /// Whether what it would refuse is only recorded.
    pub fn is_audit(&self) -> bool {
        self.audit
    }
}

/// Fails if the kernel has no room for the `origins` of `policy`.
pub fn check_origins(policy: &Policy) -> Result<()> {
    Plan::of_origins(&Arc::new(policy.clone()), State::NONE).map(drop)
}

impl Plan {
    pub fn of_shared(policy: &Arc<Policy>) -> Self {
        Self {
            policies: [(ListId::SHARED, Arc::clone(policy))].into(),
            steps: Vec::new(),
            start: State::NONE,
            needs_container_names: false,
        }
    }

    /// The matcher's states are numbered from the one after `last_used`.
    pub fn of_origins(policy: &Arc<Policy>, last_used: State) -> Result<Self> {
        let mut plan = Self::of_shared(policy);
        let selectors = policy.selectors();
        if selectors.is_empty() {
            return Ok(plan);
        }
        let shared = Arc::new(policy.for_selection(&Selection::new()));
        plan.policies.insert(ListId::SHARED, shared);
        let unnamed = policy.for_unnamed_container();
        plan.policies.insert(ListId::UNNAMED, unnamed.into());

        let state_at = |index: usize| State(last_used.0 + 1 + index as u32);
        plan.start = state_at(0);
        plan.needs_container_names = selectors.iter().any(|it| it.is_for_containers());
        for (index, state) in Matcher::compile(&selectors)?.states.iter().enumerate() {
            let (kind, list) = match &state.outcome {
                Outcome::Other => (StepKind::DESCEND, ListId::SHARED),
                Outcome::Container if plan.needs_container_names => {
                    (StepKind::CONTAINER, ListId::UNNAMED)
                }
                Outcome::Container => (StepKind::LIST, ListId::SHARED),
                Outcome::Build => {
                    let selection = policy.selection_of(&Origin::of_build());
                    (StepKind::LIST, plan.add(policy, &selection)?)
                }
                Outcome::Unit(selection) => (StepKind::LIST, plan.add(policy, selection)?),
            };
            let key = |input| StepKey {
                state: state_at(index),
                input,
            };
            let next = State::NONE;
            plan.steps
                .push((key(StepKey::END), Step { kind, next, list }));
            for &(input, next) in &state.steps {
                let step = Step {
                    kind: StepKind::NEXT,
                    next: state_at(next),
                    list: ListId::SHARED,
                };
                plan.steps.push((key(input), step));
            }
        }
        Ok(plan)
    }

    fn add(&mut self, policy: &Policy, selection: &Selection) -> Result<ListId> {
        let id = id_of(policy, selection);
        if !self.policies.contains_key(&id) {
            let own = policy.for_selection(selection);
            let shared = self.policies[&ListId::SHARED].statements().len();
            ensure!(
                self.policies.len() * shared <= MAX_RULES,
                "each entry of `origins` gets a copy of the {shared} shared rules, and that makes more than {MAX_RULES}: move some into the entries that need them"
            );
            self.policies.insert(id, own.into());
        }
        Ok(id)
    }
}

fn id_of(policy: &Policy, selection: &Selection) -> ListId {
    if selection.is_empty() {
        return ListId::SHARED;
    }
    let mut hasher = Sha256::new();
    for selector in selection {
        hasher.update(format!("{} {}\0", selector.key(), selector.pattern()));
    }
    let id = ListId::of_hash(bytemuck::pod_read_unaligned(&hasher.finalize()[..4]));
    if policy.audits(selection) {
        id.audited()
    } else {
        id
    }
}

impl<M: Maps> Firewall<M> {
    /// The rules that all share, which are all that a job has.
    pub fn shared(&self) -> List<'_> {
        self.list(ListId::SHARED)
    }

    /// The list `id`, or the shared one if a reload has removed that.
    pub fn list(&self, id: ListId) -> List<'_> {
        let Some(state) = self.lists.get(&id) else {
            return self.shared();
        };
        List {
            id,
            ruleset: &state.ruleset,
            service_targets: &state.service_targets,
            pins: &self.pins,
            hosts: &self.hosts,
            audit: self.audit || id.is_audited(),
        }
    }

    /// Whether a process's list depends on its origin.
    pub fn has_origins(&self) -> bool {
        self.control.matcher != State::NONE
    }

    /// Whether a container's list depends on what its engine says.
    pub fn needs_container_names(&self) -> bool {
        self.needs_container_names
    }

    /// The list that the kernel gives the processes of `origin`. `None` is an origin of which
    /// nothing is known, such as a container that its engine has not named.
    pub fn list_of(&self, origin: Option<&Origin>) -> ListId {
        match origin {
            _ if !self.has_origins() => ListId::SHARED,
            Some(origin) => *self
                .lists_by_origin
                .borrow_mut()
                .get_or_insert_ref(origin, || {
                    id_of(&self.policy, &self.policy.selection_of(origin))
                }),
            None if self.needs_container_names() => ListId::UNNAMED,
            None => ListId::SHARED,
        }
    }

    /// Gives the container in `cgroup` its list. `origin` is `None` if its engine did not name it.
    pub fn add_container(
        &mut self,
        cgroup: CgroupId,
        origin: Option<Origin>,
        now: Duration,
    ) -> Result<()> {
        let list = self.list_of(origin.as_ref());
        if let Some(origin) = &origin
            && !self.lists.contains_key(&list)
        {
            let policy = self.policy.for_origin(origin);
            self.set_list(list, policy.into())?;
            self.pin_hosts_file(now)?;
        }
        self.containers.insert(cgroup, origin);
        self.tables.maps.set_container(cgroup, Some(list))
    }

    pub fn remove_container(&mut self, cgroup: CgroupId) -> Result<()> {
        match self.containers.remove(&cgroup) {
            Some(_) => self.tables.maps.set_container(cgroup, None),
            None => Ok(()),
        }
    }

    /// The lists of `policy`, those of the running containers included.
    pub(super) fn plan(&self, policy: &Arc<Policy>) -> Result<Plan> {
        if !self.follows_origins {
            return Ok(Plan::of_shared(policy));
        }
        let last_used = self.steps.iter().map(|key| key.state.0).max();
        let mut plan = Plan::of_origins(policy, State(last_used.unwrap_or(0)))?;
        for origin in self.containers.values().flatten() {
            plan.add(policy, &policy.selection_of(origin))?;
        }
        Ok(plan)
    }

    /// Puts the lists of `plan` beside those in force. The kernel turns to them at the next
    /// generation, after which [`Self::remove_unplanned`] removes the others.
    pub(super) fn add_planned(&mut self, plan: &Plan) -> Result<()> {
        for (&id, policy) in &plan.policies {
            self.set_list(id, Arc::clone(policy))?;
        }
        for &(key, step) in &plan.steps {
            self.steps.insert(key);
            self.tables.maps.set_step(key, Some(step))?;
        }
        self.control.matcher = plan.start;
        self.needs_container_names = plan.needs_container_names;
        self.lists_by_origin.get_mut().clear();
        for (&cgroup, origin) in &self.containers {
            let list = self.list_of(origin.as_ref());
            self.tables.maps.set_container(cgroup, Some(list))?;
        }
        Ok(())
    }

    pub(super) fn remove_unplanned(&mut self, plan: &Plan) -> Result<()> {
        let planned: HashSet<_> = plan.steps.iter().map(|(key, _)| *key).collect();
        for key in Vec::from_iter(self.steps.difference(&planned).copied()) {
            self.tables.maps.set_step(key, None)?;
            self.steps.remove(&key);
        }
        let mut gone = Vec::from_iter(self.lists.keys().copied());
        gone.retain(|id| !plan.policies.contains_key(id));
        for id in gone {
            self.tables.remove_networks(id)?;
            self.lists.remove(&id);
        }
        self.pins
            .retain_lists(&mut self.tables, |id| self.lists.contains_key(&id))
    }

    pub(super) fn set_list(&mut self, id: ListId, policy: Arc<Policy>) -> Result<()> {
        let ruleset = Ruleset::new(policy, self.environment.clone());
        let stored = self.tables.set_networks(id, &ruleset);
        let service_targets = match self.lists.remove(&id) {
            Some(before) => before.service_targets,
            None => ServiceTargets::new(),
        };
        let state = ListState {
            ruleset,
            service_targets,
        };
        self.lists.insert(id, state);
        stored
    }
}
