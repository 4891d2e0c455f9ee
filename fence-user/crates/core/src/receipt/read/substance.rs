//! What a run's receipt and its events must agree on.
//!
//! It leaves out the wording, which a later release may give differently, and it allows for a receipt
//! that turned rows into counts for lack of room.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::receipt::model::Receipt;

#[derive(Clone, Copy)]
pub(super) struct Substance {
    denials: u64,
    connections: u64,
    outline: u64,
    /// `None` if some traffic has no row.
    rows: Option<u64>,
}

impl Substance {
    pub fn of(receipt: &Receipt) -> Self {
        let outline = hash((
            (
                receipt.mode as u8,
                receipt.run.exit_code,
                receipt.events_lost,
            ),
            (&receipt.run.command, receipt.run.uid, &receipt.run.commit),
            (
                &receipt.policy.allow,
                &receipt.policy.deny,
                &receipt.policy.digest,
            ),
            Vec::from_iter(receipt.pushes.iter().map(|it| (&it.url, &it.name, &it.new))),
            Vec::from_iter(receipt.pull_requests.iter().map(|it| &it.url)),
            Vec::from_iter(receipt.grants.iter().map(|it| &it.rule)),
            Vec::from_iter(receipt.limits.iter().map(|it| String::from(it.id.clone()))),
            (receipt.reloads.len(), &receipt.protected_paths_changed),
        ));
        let denials = receipt.denials.iter();
        let allowed = receipt.allowed.iter();
        let has_all_rows = receipt.denials_omitted == 0 && receipt.allowed_omitted == 0;
        let rows = has_all_rows.then(|| {
            hash((
                Vec::from_iter(denials.clone().map(|it| (it.key(), it.count))),
                Vec::from_iter(
                    allowed
                        .clone()
                        .map(|it| (it.endpoint(), it.count, it.bytes_sent)),
                ),
            ))
        });
        Self {
            denials: denials.fold(receipt.denials_omitted, |sum, it| {
                sum.saturating_add(it.count)
            }),
            connections: allowed.fold(receipt.allowed_omitted, |sum, it| {
                sum.saturating_add(it.count)
            }),
            outline,
            rows,
        }
    }

    pub fn agrees_with(self, other: Self) -> bool {
        let has_same_rows = self
            .rows
            .zip(other.rows)
            .is_none_or(|(own, other)| own == other);
        has_same_rows
            && (self.denials, self.connections, self.outline)
                == (other.denials, other.connections, other.outline)
    }

    /// Whether it has traffic that `whole` cannot account for.
    pub fn exceeds(self, whole: Self) -> bool {
        self.denials > whole.denials || self.connections > whole.connections
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
