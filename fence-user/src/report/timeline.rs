//! When each target was tried or reached, as lanes to draw.

use std::collections::BTreeSet;

use fence_core::receipt::Time;

use super::overview::{Overview, Reached, Refused};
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

/// A lane before it is scaled.
struct Track {
    label: String,
    /// The first and the last time of each row.
    times: Vec<(Time, Time)>,
}

impl Timeline {
    pub fn of(overview: &Overview) -> Self {
        let receipt = overview.receipt;
        let quiet = overview
            .refused
            .iter()
            .filter(|refused| refused.first().quiet);
        let reloads = Track {
            label: "policy reloaded".into(),
            times: receipt
                .reloads
                .iter()
                .map(|reload| (reload.time, reload.time))
                .collect(),
        };
        let groups: [(LaneKind, Vec<Track>); 5] = [
            (
                LaneKind::Denied,
                overview.loud().map(Track::of_refused).collect(),
            ),
            (LaneKind::Quiet, quiet.map(Track::of_refused).collect()),
            (
                LaneKind::Reached,
                overview.reached.iter().map(Track::of_reached).collect(),
            ),
            (
                LaneKind::Unanswered,
                overview.unanswered.iter().map(Track::of_reached).collect(),
            ),
            (LaneKind::Reload, vec![reloads]),
        ];

        let since_start = |time: Time| time.millis_since(receipt.run.started);
        let tracks = groups.iter().flat_map(|(_, tracks)| tracks);
        let ends = tracks.flat_map(|track| &track.times).map(|&(_, last)| last);
        let end = ends.chain(receipt.run.ended).max();
        let millis = end.map_or(0, since_start).max(1);
        let position = |time| u64::min(since_start(time) * SCALE / millis, SCALE);

        let mut lanes = Vec::new();
        for (kind, tracks) in groups {
            for Track { label, times } in merge_the_rest(tracks) {
                if !times.is_empty() {
                    let spans = times
                        .iter()
                        .map(|&(first, last)| (position(first), position(last)));
                    lanes.push(Lane {
                        label,
                        kind,
                        spans: spans.collect(),
                    });
                }
            }
        }
        Self { millis, lanes }
    }
}

impl Track {
    fn of_refused(refused: &Refused) -> Self {
        let times = refused
            .rows
            .iter()
            .map(|row| (row.first_seen, row.last_seen));
        Self {
            label: refused.target.clone(),
            times: times.collect(),
        }
    }

    fn of_reached(reached: &Reached) -> Self {
        let times = reached
            .rows
            .iter()
            .filter_map(|row| row.first_seen.zip(row.last_seen));
        Self {
            label: reached.target.clone(),
            times: times.collect(),
        }
    }
}

/// Leaves at most [`MAX_LANES`] tracks, the last of which stands for all that did not fit.
fn merge_the_rest(mut tracks: Vec<Track>) -> Vec<Track> {
    if tracks.len() > MAX_LANES {
        let rest = tracks.split_off(MAX_LANES - 1);
        tracks.push(Track {
            label: counted(rest.len(), "other"),
            times: rest.into_iter().flat_map(|track| track.times).collect(),
        });
    }
    tracks
}
