//! Which program, on which machine, tried the hosts that match a pattern.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use wildmatch::WildMatch;

use super::destination::Destination;
use crate::origin::Origin;
use crate::receipt::denial::Kind;
use crate::receipt::model::Receipt;
use crate::receipt::time::Time;
use crate::receipt::types::Mode;

pub struct Sightings {
    pattern: WildMatch,
    rows: BTreeMap<Who, Seen>,
}

/// One command's dealings with one host and port.
#[derive(Serialize)]
pub struct Sighting {
    #[serde(flatten)]
    pub who: Who,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Who {
    #[serde(flatten)]
    pub destination: Destination,
    pub outcome: Outcome,
    pub command: String,
    /// More than one if several used an allowed host, since a receipt does not say which ran what.
    pub origins: Vec<Origin>,
    pub machine: Option<String>,
}

#[derive(Serialize)]
pub struct Seen {
    pub last_seen: Time,
    pub last_run_id: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Denied,
    WouldBeDenied,
    Reached,
    NoAnswer,
    LookedUp,
}

impl Sightings {
    /// In `pattern`, `*` matches any characters. It is matched against names and addresses, with and
    /// without their ports.
    pub fn of_hosts(pattern: &str) -> Self {
        Self {
            pattern: WildMatch::new_case_insensitive(pattern.trim_end_matches('.')),
            rows: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, receipt: &Receipt) {
        let mut note = |destination: Option<Destination>,
                        address: Option<IpAddr>,
                        outcome,
                        command,
                        origins,
                        last_seen| {
            let Some(destination) = destination else {
                return;
            };
            if !spellings(&destination, address).any(|it| self.pattern.matches(&it)) {
                return;
            }
            let who = Who {
                destination,
                outcome,
                command,
                origins,
                machine: receipt.platform.machine.clone(),
            };
            if self
                .rows
                .get(&who)
                .is_none_or(|known| known.last_seen <= last_seen)
            {
                let last_run_id = receipt.run.id.clone();
                self.rows.insert(
                    who,
                    Seen {
                        last_seen,
                        last_run_id,
                    },
                );
            }
        };
        for row in receipt
            .denials
            .iter()
            .filter(|row| row.attempt.kind != Kind::Inbound)
        {
            let it = &row.attempt;
            let destination =
                Destination::new(it.host.as_deref(), it.address, it.port, it.protocol);
            let was_let_through =
                it.audited || receipt.mode == Mode::Audit && !it.kind.is_of_a_route();
            let outcome = if was_let_through {
                Outcome::WouldBeDenied
            } else {
                Outcome::Denied
            };
            let origins = Vec::from_iter(row.origin.clone());
            note(
                destination,
                it.address,
                outcome,
                row.command.to_string(),
                origins,
                row.last_seen,
            );
        }
        for row in &receipt.allowed {
            let destination = Destination::new(
                row.host.as_deref(),
                row.address,
                Some(row.port),
                Some(row.protocol),
            );
            let outcome = if row.is_reached() {
                Outcome::Reached
            } else {
                Outcome::NoAnswer
            };
            let last_seen = row.last_seen.unwrap_or(receipt.run.started);
            let mut commands = Vec::from_iter(row.commands.iter().map(ToString::to_string));
            if commands.is_empty() || row.more_commands {
                commands.push("(not recorded)".into());
            }
            for command in commands {
                note(
                    destination.clone(),
                    row.address,
                    outcome,
                    command,
                    row.origins.clone(),
                    last_seen,
                );
            }
        }
        for lookup in &receipt.looked_up {
            if receipt
                .allowed
                .iter()
                .all(|row| row.host.as_ref() != Some(&lookup.host))
            {
                let destination = Destination::new(Some(&lookup.host), None, None, None);
                // A receipt has no time for a lookup.
                let time = receipt.run.started;
                note(
                    destination,
                    None,
                    Outcome::LookedUp,
                    lookup.command.to_string(),
                    Vec::new(),
                    time,
                );
            }
        }
    }

    /// The most recent first.
    pub fn into_rows(self) -> Vec<Sighting> {
        let mut rows = Vec::from_iter(
            self.rows
                .into_iter()
                .map(|(who, seen)| Sighting { who, seen }),
        );
        rows.sort_by_key(|row| Reverse(row.seen.last_seen));
        rows
    }
}

/// The ways in which a user may write `destination`, or the `address` that it had.
fn spellings(destination: &Destination, address: Option<IpAddr>) -> impl Iterator<Item = String> {
    let by_address = Destination::new(None, address, destination.port, destination.protocol);
    by_address
        .into_iter()
        .chain([destination.clone()])
        .flat_map(|whole| {
            let with_any_protocol = Destination {
                protocol: None,
                ..whole.clone()
            };
            [whole.to_string(), with_any_protocol.to_string(), whole.host]
        })
}
