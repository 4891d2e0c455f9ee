//! What a merged report says, whatever its format.

use std::cmp::Reverse;

use fence_core::receipt::{History, RunCounts, Usage};

use crate::report::overview::{Note, Overview};
use crate::report::words::counted;

/// The most runs or files that a warning names.
const NAMED: usize = 20;

pub(super) struct Summary<'a>(pub &'a History);

/// A table of hosts.
pub(super) struct Section<'a> {
    pub heading: &'static str,
    pub tone: Tone,
    pub rows: Vec<&'a Usage>,
}

/// Whether something needs the reader's attention.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tone {
    Good,
    Bad,
}

impl<'a> Summary<'a> {
    /// The runs in a line: `12 runs on 3 machines, 2 targets denied, 5 reached`.
    pub fn verdict(&self) -> String {
        let history = self.0;
        let mut runs = counted(history.runs, "run");
        if history.machines.len() > 1 {
            runs += &format!(" on {}", counted(history.machines.len(), "machine"));
        }
        let count =
            |runs: fn(&RunCounts) -> u64| history.hosts().filter(|it| runs(&it.counts) > 0).count();
        match &history.comparison {
            Some(comparison) => format!(
                "{} and {} gone in {runs}, against a baseline of {}",
                counted(comparison.new.len(), "new target"),
                comparison.gone.len(),
                counted(comparison.baseline_runs, "run"),
            ),
            None => format!(
                "{runs}, {} denied, {} reached",
                counted(count(|it| it.runs_denied), "target"),
                count(|it| it.runs_reached)
            ),
        }
    }

    pub fn tone(&self) -> Tone {
        if self
            .sections()
            .iter()
            .any(|section| section.tone == Tone::Bad)
        {
            Tone::Bad
        } else {
            Tone::Good
        }
    }

    /// When the first and the last run started.
    pub fn period(&self) -> String {
        let [first, last] = [self.0.first_started, self.0.last_started]
            .map(|it| it.map(|it| it.calendar()).unwrap_or_default());
        if first == last {
            format!("started {first}")
        } else {
            format!("started from {first} to {last}")
        }
    }

    /// The tables that have rows. In each, the hosts that the fewest runs used come first.
    pub fn sections(&self) -> Vec<Section<'a>> {
        let section = |heading, tone, rows| Section {
            heading,
            tone,
            rows,
        };
        let mut sections = match &self.0.comparison {
            Some(comparison) => vec![
                section("New", Tone::Bad, comparison.new.iter().collect()),
                section("Gone", Tone::Good, comparison.gone.iter().collect()),
            ],
            None => {
                let (denied, allowed): (Vec<_>, Vec<_>) =
                    self.0.hosts().partition(|it| it.counts.runs_denied > 0);
                let (unanswered, reached) = allowed
                    .into_iter()
                    .partition(|it| it.counts.is_unanswered());
                vec![
                    section("Denied, or would be", Tone::Bad, denied),
                    section("Reached", Tone::Good, reached),
                    section(Overview::NO_ANSWER, Tone::Good, unanswered),
                ]
            }
        };
        for section in &mut sections {
            section
                .rows
                .sort_by_key(|it| (it.counts.runs, Reverse(it.last_seen)));
        }
        sections
            .into_iter()
            .filter(|it| !it.rows.is_empty())
            .collect()
    }

    /// Whether the runs were on more than one machine.
    pub fn has_machines(&self) -> bool {
        self.0.machines.len() > 1
    }

    /// What each machine's runs were denied, and what they reached.
    pub fn machines(&self) -> Vec<Note> {
        if !self.has_machines() {
            return Vec::new();
        }
        let mut notes = Vec::new();
        for (machine, &runs) in &self.0.machines {
            let title = format!("{machine}, {}", counted(runs, "run"));
            let used = self
                .0
                .hosts()
                .filter_map(|it| Some((it.destination.to_string(), it.machines.get(machine)?)));
            let (denied, allowed): (Vec<_>, Vec<_>) =
                used.partition(|(_, counts)| counts.runs_denied > 0);
            if denied.is_empty() && allowed.is_empty() {
                notes.push(Note::plain(format!("{title}, no traffic.")));
            }
            let (unanswered, reached) = allowed
                .into_iter()
                .partition(|(_, counts)| counts.is_unanswered());
            for (verb, rows) in [
                ("denied", denied),
                ("reached", reached),
                ("got no answer from", unanswered),
            ] {
                if !rows.is_empty() {
                    let targets = rows.into_iter().map(|(target, _)| target);
                    notes.push(Note::new(format!("{title}, {verb}:"), targets));
                }
            }
        }
        notes
    }

    /// The incidents, pull requests, pushes and changes to protected paths, run by run.
    pub fn happenings(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        for run in &self.0.notable {
            let title = |what| format!("Run {}, {what}:", run.run_id);
            let opened = run.pull_requests.iter().map(|it| &it.url);
            let pushed = run
                .pushes
                .iter()
                .map(|it| format!("{} of {}", it.name, it.url));
            notes.extend([
                Note::new(title("incidents"), run.incidents.iter().map(|it| &it.text)),
                Note::new(
                    title("changed protected paths, which are not held"),
                    &run.protected_paths_changed,
                ),
                Note::new(title("opened"), opened),
                Note::new(
                    title("pushed"),
                    std::collections::BTreeSet::from_iter(pushed),
                ),
                Note::new(
                    title("held changes to protected paths"),
                    &run.protected_paths_held,
                ),
            ]);
        }
        notes.retain(|note| !note.values.is_empty());
        if let more @ 1.. = self.0.runs_notable - self.0.notable.len() as u64 {
            notes.push(Note::plain(format!(
                "And {}.",
                counted(more, "more such run")
            )));
        }
        notes
    }

    /// What a reader must know before trusting the tables.
    pub fn alerts(&self) -> Vec<Note> {
        let history = self.0;
        let mut alerts = Vec::new();
        if !history.unreadable.is_empty() {
            let text = format!(
                "{} could not be read:",
                counted(history.unreadable.len(), "file")
            );
            alerts.push(Note::new(text, history.unreadable.iter().take(NAMED)));
        }
        if history.runs_incomplete > 0 {
            let runs = history.incomplete.iter().take(NAMED).map(|run| {
                let machine = run
                    .machine
                    .as_ref()
                    .map_or(String::new(), |it| format!(" on {it}"));
                format!("{}{machine}: {}", run.run_id, run.why)
            });
            let text = format!(
                "{} may have used more hosts than these:",
                counted(history.runs_incomplete, "run")
            );
            alerts.push(Note::new(text, runs));
        }
        alerts
    }
}

/// `reached in 3 runs, denied in 1 run`
pub(super) fn outcome(usage: &Usage) -> String {
    if usage.counts.is_unanswered() {
        return format!("no answer in {}", counted(usage.counts.runs, "run"));
    }
    let counts = [
        ("reached", usage.counts.runs_reached),
        ("denied", usage.counts.runs_denied),
    ];
    let parts = counts.into_iter().filter(|(_, runs)| *runs > 0);
    Vec::from_iter(parts.map(|(verb, runs)| format!("{verb} in {}", counted(runs, "run"))))
        .join(", ")
}
