//! The sections of a report that are lists of sentences.

use std::collections::{BTreeMap, BTreeSet};

use fence_core::receipt::{Command, Detached, GrantedBy, Requester};

use super::overview::{Note, Overview};
use super::words::{counted, duration};

impl Overview<'_> {
    /// What else happened during the run.
    pub fn changes(&self) -> Vec<Note> {
        let mut timed = Vec::new();
        for reload in &self.receipt.reloads {
            let at = self.offset(reload.time);
            let note = |what: &str, rules| {
                (
                    reload.time,
                    Note::new(
                        format!(
                            "A reload at {at}{} {what}",
                            by(reload.requested_by.as_ref())
                        ),
                        rules,
                    ),
                )
            };
            if !reload.widened.is_empty() {
                timed.push(note("widened the policy:", &reload.widened));
            }
            if !reload.narrowed.is_empty() {
                timed.push(note("narrowed the policy:", &reload.narrowed));
            }
            if reload.widened.is_empty() && reload.narrowed.is_empty() {
                timed.push(note("changed no rule.", &reload.widened));
            }
        }
        for grant in &self.receipt.grants {
            let how = match grant.by {
                GrantedBy::Allow => "fence allow",
                GrantedBy::Ask => "The command of --ask",
                GrantedBy::Other(_) => "A grant",
            };
            let wanted_by = grant
                .command
                .as_ref()
                .map(|command| format!(" (for {command})"));
            let text = format!(
                "{how}{} widened the policy at {}:",
                by(grant.requested_by.as_ref()),
                self.offset(grant.granted)
            );
            let rule = grant.rule.clone() + &wanted_by.unwrap_or_default();
            timed.push((grant.granted, Note::new(text, [rule])));
        }
        if let Some(Detached { time, requested_by }) = &self.receipt.detached {
            let text = format!(
                "Detached at {}{}.",
                self.offset(*time),
                by(requested_by.as_ref())
            );
            timed.push((*time, Note::plain(text)));
        }
        timed.sort_by_key(|(time, _)| *time);
        let mut notes = Vec::from_iter(timed.into_iter().map(|(_, note)| note));
        let ended = &self.receipt.ended_processes;
        if !ended.is_empty() {
            let count = counted(ended.len(), "process");
            let list = ended
                .iter()
                .map(|p| format!("{} (pid {})", p.command, p.pid));
            notes.push(Note::new(format!("Ended {count} left running:"), list));
        }
        notes
    }

    /// Each `fence exec`, and how it went.
    pub fn commands(&self) -> Vec<Note> {
        let note = |exec: &Command| {
            let outcome = match exec.exit_code.zip(exec.ended) {
                Some((code, ended)) => format!(
                    "exit {code} after {}",
                    duration(ended.millis_since(exec.started))
                ),
                None => "unfinished".to_owned(),
            };
            let text = format!("At {}, {outcome}:", self.offset(exec.started));
            Note::new(text, [exec.command.to_string()])
        };
        self.receipt.commands.iter().map(note).collect()
    }

    /// What each unit and container was denied, and what it reached.
    pub fn origins(&self) -> Vec<Note> {
        #[derive(Default)]
        struct Targets {
            denied: BTreeSet<String>,
            reached: BTreeSet<String>,
            unanswered: BTreeSet<String>,
        }
        let mut by_origin = BTreeMap::<_, Targets>::new();
        for row in &self.receipt.denials {
            if let Some(origin) = &row.origin {
                by_origin
                    .entry(origin)
                    .or_default()
                    .denied
                    .insert(row.target());
            }
        }
        for row in &self.receipt.allowed {
            for origin in &row.origins {
                let targets = by_origin.entry(origin).or_default();
                if row.is_reached() {
                    targets.reached.insert(row.target());
                } else {
                    targets.unanswered.insert(row.target());
                }
            }
        }
        let denied = self.denied_heading().to_lowercase();
        let mut notes = Vec::new();
        for (origin, targets) in by_origin {
            notes.push(Note::new(format!("{origin}, {denied}:"), targets.denied));
            notes.push(Note::new(format!("{origin}, reached:"), targets.reached));
            notes.push(Note::new(
                format!("{origin}, got no answer from:"),
                targets.unanswered,
            ));
        }
        notes.retain(|note| !note.values.is_empty());
        notes
    }

    /// The names that were looked up, and that the job did not connect to.
    pub fn lookups(&self) -> Vec<Note> {
        let connected = BTreeSet::from_iter(self.receipt.allowed.iter().flat_map(|row| &row.host));
        let (unresolved, resolved): (Vec<_>, Vec<_>) = self
            .receipt
            .looked_up
            .iter()
            .filter(|lookup| !connected.contains(&lookup.host))
            .partition(|lookup| lookup.unresolved);
        let mut notes = vec![
            Note::new("Resolved:", resolved.iter().map(|lookup| &lookup.host)),
            Note::new("Not found:", unresolved.iter().map(|lookup| &lookup.host)),
        ];
        notes.retain(|note| !note.values.is_empty());
        notes
    }

    /// The well-known credentials that were there, by name.
    pub fn credentials(&self) -> Vec<Note> {
        let credentials = &self.receipt.credentials;
        let mut notes = vec![
            Note::new("Hidden:", &credentials.hidden),
            Note::new("Visible:", &credentials.visible),
        ];
        notes.retain(|note| !note.values.is_empty());
        notes
    }

    pub fn policy(&self) -> Vec<Note> {
        let policy = &self.receipt.policy;
        let sources = policy.sources.iter().map(|source| match &source.path {
            Some(path) => format!("{}: {path}", source.layer),
            None => source.layer.clone(),
        });
        let mut notes = vec![
            Note::new("Allow:", &policy.allow),
            Note::new("Deny:", &policy.deny),
            Note::new("Listen:", &policy.listen),
            Note::new("Routes:", policy.routes.iter().map(|route| &route.text)),
            Note::new(
                "Proposed, not in force until fence trust:",
                &policy.proposed,
            ),
            Note::new("From:", sources),
        ];
        for origin in &policy.origins {
            let allow = origin.allow.iter().map(|rule| format!("allow {rule}"));
            let deny = origin.deny.iter().map(|rule| format!("deny {rule}"));
            let audit = origin.audit.then(|| "audit".into());
            notes.push(Note::new(
                format!("For {}:", origin.selector),
                allow.chain(deny).chain(audit),
            ));
        }
        notes.retain(|note| !note.values.is_empty());
        if policy.allow.is_empty() && policy.origins.is_empty() {
            notes.insert(0, Note::plain("No rule allows any host."));
        }
        notes
    }
}

fn by(requester: Option<&Requester>) -> String {
    requester
        .map(|it| format!(" (by {it})"))
        .unwrap_or_default()
}
