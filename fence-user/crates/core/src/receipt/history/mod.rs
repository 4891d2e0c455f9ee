//! Many runs summed up by host and port, and compared with a baseline.

mod baseline;
mod destination;
mod notable;
mod sightings;
mod usage;

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use baseline::Comparison;
use baseline::Hosts;
pub use destination::Destination;
pub use notable::NotableRun;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
pub use sightings::{Outcome, Sighting, Sightings};
pub use usage::{RunCounts, Usage};

use super::denial::Kind;
use super::limits::LimitId;
use super::model::{Receipt, VERSION};
use super::time::Time;
use super::verdicts::lists_address;

/// The most runs that are named as incomplete, and as notable.
const MAX_NAMED: usize = 200;

/// What many runs reached and tried.
#[derive(Default, Serialize, JsonSchema)]
pub struct History {
    #[serde(serialize_with = "version")]
    #[schemars(with = "u32", extend("const" = VERSION))]
    version: (),
    pub runs: u64,
    pub first_started: Option<Time>,
    pub last_started: Option<Time>,
    /// How many runs each machine had. Records without a machine are not in it.
    pub machines: BTreeMap<String, u64>,
    /// A row for each host, port and protocol.
    #[serde(serialize_with = "values")]
    #[schemars(with = "Vec<Usage>")]
    hosts: Hosts,
    /// How many runs may have reached or tried more than their records say.
    pub runs_incomplete: u64,
    /// The first 200 of those.
    pub incomplete: Vec<IncompleteRun>,
    /// How many runs had an incident, did something at a forge, or changed a protected path.
    pub runs_notable: u64,
    /// The first 200 of those.
    pub notable: Vec<NotableRun>,
    /// For each file that could not be read, its name and the cause.
    pub unreadable: Vec<String>,
    /// Present under `--baseline`.
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    /// Whether a receipt was full or lost events.
    #[serde(skip)]
    has_unlisted_traffic: bool,
    /// The hashes of the runs' ids.
    #[serde(skip)]
    ids: HashSet<u64>,
}

/// A run whose record may lack a host.
#[derive(Serialize, JsonSchema)]
pub struct IncompleteRun {
    pub run_id: String,
    pub machine: Option<String>,
    pub why: String,
}

impl History {
    pub fn add(&mut self, receipt: &Receipt) {
        let run = &receipt.run;
        let machine = &receipt.platform.machine;
        self.runs += 1;
        self.has_unlisted_traffic |= receipt.has_unlisted_traffic();
        self.ids
            .insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(&run.id));
        if self.first_started.is_none_or(|first| run.started < first) {
            self.first_started = Some(run.started);
        }
        self.last_started = self.last_started.max(Some(run.started));
        if let Some(machine) = machine {
            *self.machines.entry(machine.clone()).or_default() += 1;
        }
        if let Some(why) = incompleteness(receipt) {
            self.runs_incomplete += 1;
            if self.incomplete.len() < MAX_NAMED {
                self.incomplete.push(IncompleteRun {
                    run_id: run.id.clone(),
                    machine: machine.clone(),
                    why,
                });
            }
        }
        if let Some(notable) = NotableRun::of(receipt) {
            self.runs_notable += 1;
            // A run's id starts with its time.
            let place = self.notable.partition_point(|it| it.run_id <= run.id);
            self.notable.insert(place, notable);
            self.notable.truncate(MAX_NAMED);
        }
        for (destination, usage) in usage_of(receipt) {
            if let Some(total) = self.hosts.get_mut(&destination) {
                total.absorb(usage);
            } else {
                self.hosts.insert(destination, usage);
            }
        }
    }

    pub fn shares_a_run_with(&self, other: &Self) -> bool {
        !self.ids.is_disjoint(&other.ids)
    }

    pub fn compare_with(&mut self, mut baseline: Self) {
        self.comparison = Some(Comparison::of(&self.hosts, &baseline.hosts, baseline.runs));
        self.unreadable.append(&mut baseline.unreadable);
    }

    /// Whether it was compared, and has a host and port that the baseline lacks.
    pub fn has_news(&self) -> bool {
        let comparison = self.comparison.as_ref();
        comparison.is_some_and(|comparison| !comparison.new.is_empty())
    }

    /// Fails if a receipt was incomplete, since a comparison could then miss a new host.
    pub fn ensure_all_is_listed(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.has_unlisted_traffic,
            "a receipt was full or lost events, so a new host may be missing from it: see its report"
        );
        Ok(())
    }

    /// By host, then port.
    pub fn hosts(&self) -> impl Iterator<Item = &Usage> {
        self.hosts.values()
    }
}

/// The rows of one run.
fn usage_of(receipt: &Receipt) -> Hosts {
    let mut rows = BTreeMap::<_, Usage>::new();
    let mut add = |usage: Usage| {
        if let Some(total) = rows.get_mut(&usage.destination) {
            total.absorb_rows(usage);
        } else {
            rows.insert(usage.destination.clone(), usage);
        }
    };
    for row in receipt.denials.iter().filter(|row| !row.is_background()) {
        // A caller from the network is not a host that the job tried, nor is HTTP/3 another target.
        if row.attempt.kind != Kind::Inbound
            && !receipt.fell_back(row)
            && let Some(usage) = Usage::of_denial(row, receipt)
        {
            add(usage);
        }
    }

    let ruleset = LazyCell::new(|| receipt.ruleset_of_all_origins().ok());
    for row in receipt.allowed.iter().filter(|row| !row.is_background()) {
        // A container's address changes between runs, so it counts only if a rule lists it.
        if receipt.may_be_a_container(row)
            && let Some(ruleset) = &*ruleset
            && !lists_address(ruleset, row)
        {
            continue;
        }
        if let Some(usage) = Usage::of_allowed(row, receipt) {
            add(usage);
        }
    }

    // The lookup that came before a connection adds nothing to it.
    let with_port = rows.keys().filter(|it| it.port.is_some());
    let looked_up: HashSet<_> = with_port.map(Destination::without_port).collect();
    rows.retain(|destination, _| !looked_up.contains(destination));
    rows
}

/// Why a receipt may lack a host, if it may.
fn incompleteness(receipt: &Receipt) -> Option<String> {
    let limit = [
        LimitId::RecordsDisagree,
        LimitId::EventsMissing,
        LimitId::FenceRemoved,
    ]
    .into_iter()
    .find_map(|id| receipt.limit(id));
    Some(match limit {
        Some(limit) => limit.text.clone(),
        None if receipt.events_lost > 0 => "The kernel could not deliver some events.".into(),
        None if receipt.has_unlisted_traffic() => "Its receipt was full.".into(),
        None if receipt.run.ended.is_none() => "It is unfinished.".into(),
        None => return None,
    })
}

fn version<S: Serializer>((): &(), serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u32(VERSION)
}

fn values<S: Serializer>(hosts: &Hosts, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hosts.values())
}
