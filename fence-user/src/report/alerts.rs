//! What a reader of a report must know before trusting its tables.

use fence_core::receipt::{Dns, Limit, LimitClass, LimitId, Mode};

use super::overview::{Note, Overview};
use super::words::{bytes, counted};

/// Beside the incidents, the limits that are shown above the tables. The first two are incidents, but earlier
/// releases gave no limit a class.
const ALERTING_LIMITS: [LimitId; 6] = [
    LimitId::FenceRemoved,
    LimitId::PushUnconfirmed,
    LimitId::AuditedOrigins,
    LimitId::WritableRootPaths,
    LimitId::ContainersUnseen,
    LimitId::NoLockdown,
];

impl Overview<'_> {
    pub fn alerts(&self) -> Vec<Note> {
        let mut alerts = Vec::from_iter(self.changed_paths());
        alerts.extend(self.gaps_in_the_fence().into_iter().map(Note::plain));
        alerts.extend(self.gaps_in_the_record().into_iter().map(Note::plain));
        alerts
    }

    pub fn changed_paths(&self) -> Option<Note> {
        const TEXT: &str = "A protected path appeared or changed, and is not held. Other programs \
                            execute what is there, so check it:";
        let paths = self.receipt.changed_and_not_held();
        if paths.is_empty() {
            return None;
        }
        Some(Note::new(TEXT, paths))
    }

    fn gaps_in_the_fence(&self) -> Vec<&str> {
        let receipt = self.receipt;
        let mut gaps = Vec::new();
        let is_alerting = |limit: &&Limit| {
            // The record's gaps say more of missing events.
            let is_incident =
                limit.class == Some(LimitClass::Incident) && limit.id != LimitId::EventsMissing;
            is_incident || ALERTING_LIMITS.contains(&limit.id)
        };
        gaps.extend(
            receipt
                .limits
                .iter()
                .filter(is_alerting)
                .map(|limit| limit.text.as_str()),
        );
        if receipt.run.ended.is_none() && !self.is_live {
            gaps.push("This record is unfinished: the run still goes on, or fence was killed.");
            if receipt.run.attached_to.is_none() {
                gaps.push("Changes that are held are not listed here: `fence diff` shows them.");
            }
        }
        if receipt.mode == Mode::Audit {
            gaps.push("This was an audit: host and address rules were not enforced.");
        }
        if receipt.platform.dns == Dns::Partial {
            gaps.push("Some lookups could bypass the fence, and are not recorded.");
        }
        gaps
    }

    fn gaps_in_the_record(&self) -> Vec<String> {
        let receipt = self.receipt;
        let mut gaps = Vec::new();
        if receipt.events_lost > 0 {
            let lost = counted(receipt.events_lost, "event");
            gaps.push(format!(
                "The kernel could not deliver {lost}, so denials may be missing."
            ));
        }
        if receipt.denials_omitted > 0 {
            let omitted = counted(receipt.denials_omitted, "more denial");
            gaps.push(format!(
                "The receipt was full: {omitted} counted, but not listed."
            ));
        }
        if receipt.allowed_omitted > 0 {
            let omitted = counted(receipt.allowed_omitted, "more allowed connection");
            let size = bytes(receipt.bytes_omitted);
            gaps.push(format!(
                "The receipt was full: {omitted} ({size}) counted, but not listed."
            ));
        }
        if receipt.lookups_omitted > 0 {
            let omitted = counted(receipt.lookups_omitted, "more lookup");
            gaps.push(format!("The receipt was full: {omitted} under a wildcard went upstream, but are not listed."));
        }
        if receipt.refused_paths_omitted > 0 {
            let omitted = counted(receipt.refused_paths_omitted, "more refusal");
            gaps.push(format!(
                "The list of refused paths is incomplete: {omitted} counted, but not listed."
            ));
        }
        if receipt.pushes_omitted > 0 {
            let omitted = counted(receipt.pushes_omitted, "more pushed ref");
            gaps.push(format!("The receipt was full: {omitted} not listed."));
        }
        if receipt.entries_omitted > 0 {
            let omitted = counted(receipt.entries_omitted, "more item");
            gaps.push(format!("The receipt was full: {omitted} (commands, pull requests, grants, reloads, processes, paths) not listed."));
        }
        if receipt.limit(LimitId::EventsMissing).is_some() {
            let text = "Events are missing from this file, so counts may be low. If it was rotated, join the \
                        files: `zcat -f FILE* | fence report -`.";
            gaps.push(text.into());
        }
        gaps
    }
}
