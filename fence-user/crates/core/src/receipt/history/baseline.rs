//! What is new, and what is gone.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::destination::Destination;
use super::usage::Usage;
use crate::policy::presets::{self, Preset};

pub(super) type Hosts = BTreeMap<Destination, Usage>;

/// How the runs differ from those of a baseline.
#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    pub baseline_runs: u64,
    /// The rows of `hosts` that no run of the baseline reached or tried.
    pub new: Vec<Usage>,
    /// The baseline's rows that none of the runs reached or tried.
    pub gone: Vec<Usage>,
}

impl Comparison {
    pub(super) fn of(hosts: &Hosts, baseline: &Hosts, baseline_runs: u64) -> Self {
        let new = hosts.values().filter(|it| !has(baseline, &it.destination));
        // A refused lookup does not tell the port, so the job may still want any that it used before.
        let is_gone = |it: &Destination| !has(hosts, it) && !hosts.contains_key(&it.without_port());
        let gone = baseline.values().filter(|it| is_gone(&it.destination));
        Self {
            baseline_runs,
            new: new.cloned().collect(),
            gone: gone.cloned().collect(),
        }
    }
}

/// Whether `hosts` has `destination`, or a host that stands for it.
fn has(hosts: &Hosts, destination: &Destination) -> bool {
    let accounts = storage_accounts();
    if !accounts.clone().any(|account| account == destination.host) {
        return has_exactly(hosts, destination);
    }
    let at = |account: &str| Destination {
        host: account.into(),
        ..destination.clone()
    };
    accounts.map(at).any(|other| has_exactly(hosts, &other))
}

/// GitHub sends a job's caches and artifacts to any one of these.
fn storage_accounts() -> impl Iterator<Item = &'static str> + Clone {
    let preset = presets::ALL
        .iter()
        .filter(|preset| preset.name == "github-actions");
    let rules = preset.flat_map(Preset::entries).map(|(rule, _)| rule);
    rules
        .filter_map(|rule| rule.strip_suffix(":443"))
        .filter(|host| host.ends_with(".blob.core.windows.net"))
}

/// A name that was only looked up matches that name on any port.
fn has_exactly(hosts: &Hosts, destination: &Destination) -> bool {
    let next = hosts.range(destination..).next();
    next.is_some_and(|(found, _)| match destination.port {
        Some(_) => found == destination,
        None => found.host == destination.host,
    })
}
