//! When each target was tried or reached, as lanes to draw.

use std::collections::BTreeSet;

use fence_core::receipt::Time;

use super::overview::{Overview, Reached};
use super::words::counted;

/// Positions run from 0 at the start to this at the end. Rows that coincide at this resolution are
/// drawn once.
pub(super) const SCALE: u64 = 400;

/// Beyond this many lanes of one kind, the remaining targets share one lane.
const MAX_LANES: usize = 8;

pub(super) struct Timeline {
    /// To the end of the run, or else to the last thing recorded.
    pub millis: u64,
    pub lanes: Vec<Lane>,
}

pub(super) struct Lane {
    pub label: String,
    pub kind: LaneKind,
    /// The first and the last position of each row.
    pub spans: BTreeSet<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub(super) enum LaneKind {
    Denied,
    Quiet,
    Reached,
    Unanswered,
    Reload,
}

/// A label, and the first and last time of each of its rows.
type Track = (String, Vec<(Time, Time)>);

impl Timeline {
    pub fn of(overview: &Overview) -> Self {
        let receipt = overview.receipt;
        let refused = |quiet| -> Vec<Track> {
            let refused = overview.refused.iter().filter(|r| r.first().quiet == quiet);
            let track = refused.map(|refused| {
                let times = refused.rows.iter().map(|r| (r.first_seen, r.last_seen));
                (refused.target.clone(), times.collect())
            });
            track.collect()
        };
        let allowed = |reached: &Reached| -> Track {
            let times = reached
                .rows
                .iter()
                .filter_map(|r| r.first_seen.zip(r.last_seen));
            (reached.target.clone(), times.collect())
        };
        let reloads = receipt
            .reloads
            .iter()
            .map(|reload| (reload.time, reload.time));
        let groups: [(LaneKind, Vec<Track>); 5] = [
            (LaneKind::Denied, refused(false)),
            (LaneKind::Quiet, refused(true)),
            (
                LaneKind::Reached,
                overview.reached.iter().map(allowed).collect(),
            ),
            (
                LaneKind::Unanswered,
                overview.unanswered.iter().map(allowed).collect(),
            ),
            (
                LaneKind::Reload,
                vec![("policy reloaded".into(), reloads.collect())],
            ),
        ];

        let tracks = groups.iter().flat_map(|(_, tracks)| tracks);
        let ends = tracks.flat_map(|(_, times)| times).map(|&(_, last)| last);
        let since_start = |time: Time| time.millis_since(receipt.run.started);
        let millis = ends
            .chain(receipt.run.ended)
            .map(since_start)
            .max()
            .unwrap_or(0)
            .max(1);
        let position = |time| (since_start(time) * SCALE / millis).min(SCALE);

        let mut lanes = Vec::new();
        for (kind, tracks) in groups {
            let shown = merge_the_rest(tracks)
                .into_iter()
                .filter(|(_, t)| !t.is_empty());
            lanes.extend(shown.map(|(label, times)| {
                Lane {
                    label,
                    kind,
                    spans: times
                        .iter()
                        .map(|&(a, b)| (position(a), position(b)))
                        .collect(),
                }
            }));
        }
        Self { millis, lanes }
    }
}

fn merge_the_rest(mut tracks: Vec<Track>) -> Vec<Track> {
    if tracks.len() > MAX_LANES {
        let rest = tracks.split_off(MAX_LANES - 1);
        let label = counted(rest.len(), "other");
        tracks.push((
            label,
            rest.into_iter().flat_map(|(_, times)| times).collect(),
        ));
    }
    tracks
}
