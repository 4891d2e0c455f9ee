//! What a report says, whatever its format.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::net::IpAddr;

use fence_core::printable::{Length, shorten};
use fence_core::receipt::{
    Allowed, AuditedLookups, CommandLine, Denial, LimitId, Mode, Push, Receipt, Time,
};
use nix::sys::signal::Signal;

use super::words::{counted, duration, grouped};

/// The most that is shown of each parent in a chain.
const PARENT_CHARS: usize = 60;

pub(super) struct Overview<'a> {
    pub receipt: &'a Receipt,
    /// Whether the run is known to be still going.
    pub is_live: bool,
    /// In the order of their first attempts, the quiet ones last.
    pub refused: Vec<Refused<'a>>,
    /// Sorted by bytes sent, largest first.
    pub reached: Vec<Reached<'a>>,
    /// The allowed targets that accepted no connection.
    pub unanswered: Vec<Reached<'a>>,
}

/// The denials of one target for one reason, whichever command tried.
pub(super) struct Refused<'a> {
    pub target: String,
    /// Never empty.
    pub rows: Vec<&'a Denial>,
    attempts: u64,
}

/// The traffic with one host and port, at whichever address.
pub(super) struct Reached<'a> {
    pub target: String,
    pub rows: Vec<&'a Allowed>,
}

/// A sentence written by fence, and the values from the record that follow it.
pub(super) struct Note {
    pub text: String,
    pub values: Vec<String>,
}

impl<'a> Overview<'a> {
    pub const NO_ANSWER: &'static str = "Allowed, but no answer";

    pub fn of(receipt: &'a Receipt) -> Self {
        let refused = Refused::all_of(receipt);
        let mut reached: Vec<_> = group(&receipt.allowed, Allowed::target)
            .map(|rows| Reached {
                target: rows[0].target(),
                rows,
            })
            .collect();
        reached.sort_by_cached_key(|reached| Reverse(reached.sent()));
        let (reached, unanswered) = reached
            .into_iter()
            .partition(|target| target.rows.iter().any(|row| row.is_reached()));
        Self {
            receipt,
            is_live: false,
            refused,
            reached,
            unanswered,
        }
    }

    pub fn loud(&self) -> impl Iterator<Item = &Refused<'a>> {
        self.refused.iter().filter(|refused| !refused.first().quiet)
    }

    /// The lists of allowed traffic that have rows, each with its heading.
    pub fn allowed(&self) -> impl Iterator<Item = (&'static str, &[Reached<'a>])> {
        let lists = [
            ("Reached", &self.reached[..]),
            (Self::NO_ANSWER, &self.unanswered[..]),
        ];
        lists.into_iter().filter(|(_, list)| !list.is_empty())
    }

    /// `Denied`, or `Would be denied` in audit mode.
    pub fn denied_heading(&self) -> &'static str {
        // A route refuses in an audit too.
        let is_real = |denial: &Denial| denial.attempt.kind.is_of_a_route() && !denial.quiet;
        let has_real = self.receipt.denials.iter().any(is_real);
        match self.receipt.mode {
            Mode::Enforce if self.receipt.denials.iter().any(|it| it.attempt.audited) => {
                "Denied, or would be"
            }
            Mode::Enforce => "Denied",
            Mode::Audit if has_real => "Denied, or would be",
            Mode::Audit => "Would be denied",
        }
    }

    /// The run in a line: `2 targets denied (5 attempts), 3 hosts reached`.
    pub fn verdict(&self) -> String {
        let denied = self.denied_heading().to_lowercase();
        let unlisted = self.receipt.denials_omitted;
        let attempts = self.receipt.loud_attempts();
        let targets: HashSet<_> = self.loud().map(|refused| &refused.target).collect();
        let mut parts = vec![match (targets.len(), unlisted) {
            (0, 0) if self.receipt.events_lost > 0 => "no denial recorded".to_owned(),
            (0, 0) if !self.refused.is_empty() => "only quiet denials".to_owned(),
            (0, 0) => format!("nothing {denied}"),
            (0, _) => format!("{} {denied}", counted(attempts, "attempt")),
            (targets, _) => format!(
                "{}{} {denied} ({})",
                if unlisted > 0 { "at least " } else { "" },
                counted(targets, "target"),
                counted(attempts, "attempt"),
            ),
        }];
        parts.push(format!(
            "{} reached",
            counted(self.receipt.hosts_reached(), "host")
        ));
        if !self.unanswered.is_empty() {
            let targets = counted(self.unanswered.len(), "target");
            parts.push(format!("{targets} did not answer"));
        }
        if self.receipt.limit(LimitId::ContainersUnseen).is_some() {
            parts.push("containers' traffic not seen (see fence attach)".to_owned());
        }
        if self.receipt.limit(LimitId::FenceRemoved).is_some() {
            parts.push("but the fence was removed".to_owned());
        }
        if self.receipt.run.ended.is_none() {
            parts.push(self.without_end().to_owned());
        }
        parts.join(", ")
    }

    /// What the job did at its forges: each pull request, then what may have happened, then each branch, as
    /// in `pushed 3 times to agent/fix of https://git.example.com/team/app`. The job chose the names, so
    /// they need escaping.
    pub fn at_forges(&self) -> Vec<String> {
        let opened = self.receipt.pull_requests.iter();
        let opened = opened.map(|it| format!("opened {} ({} into {})", it.url, it.head, it.base));
        let unconfirmed = self.receipt.unconfirmed.iter();
        let unconfirmed = unconfirmed
            .map(|it| format!("sent {} to {}, with no answer on record", it.what, it.url));
        let line = |pushes: Vec<&Push>| {
            let Push { name, url, .. } = pushes[0];
            let branch = name.strip_prefix("refs/heads/").unwrap_or(name);
            match pushes.len() {
                1 => format!("pushed once to {branch} of {url}"),
                count => format!("pushed {count} times to {branch} of {url}"),
            }
        };
        let by_branch = group(&self.receipt.pushes, |push| (&push.url, &push.name));
        opened
            .chain(unconfirmed)
            .chain(by_branch.map(line))
            .collect()
    }

    /// `exit 0 after 4.2 s`
    pub fn outcome(&self) -> String {
        let run = &self.receipt.run;
        let Some(ended) = run.ended else {
            return self.without_end().to_owned();
        };
        let how = match (run.signal, run.exit_code) {
            (Some(number), _) => match Signal::try_from(number) {
                Ok(signal) => format!("killed by {signal}"),
                Err(_) => format!("killed by signal {number}"),
            },
            (None, Some(code)) => format!("exit {code}"),
            (None, None) => "ended".to_owned(),
        };
        format!("{how} after {}", self.offset(ended))
    }

    fn without_end(&self) -> &'static str {
        if self.is_live {
            "still running"
        } else {
            "unfinished"
        }
    }

    /// The project of a run that had a job. The path needs escaping.
    pub fn project(&self) -> Option<&str> {
        let run = &self.receipt.run;
        run.project.as_deref().filter(|_| run.attached_to.is_none())
    }

    /// How far into the run `time` is.
    pub fn offset(&self, time: Time) -> String {
        duration(time.millis_since(self.receipt.run.started))
    }
}

impl<'a> Refused<'a> {
    fn all_of(receipt: &'a Receipt) -> Vec<Self> {
        let lookups = AuditedLookups::of(receipt);
        let is_followed = |row: &&'a Denial| lookups.connection_after(row).is_some();
        let by_target = |row: &'a Denial| {
            let row = lookups.connection_after(row).unwrap_or(row);
            (row.target(), &row.why, &row.fix, row.quiet)
        };

        let mut all = Vec::new();
        for mut rows in group(&receipt.denials, by_target) {
            rows.sort_by_key(is_followed);
            let counted = rows.iter().filter(|row| !is_followed(row));
            let attempts = total(counted.map(|row| row.count));
            let target = rows[0].target();
            all.push(Self {
                target,
                rows,
                attempts,
            });
        }
        all.sort_by_key(|refused| refused.first().quiet);
        all
    }

    /// One row for each process that tried, however many addresses it tried.
    pub fn by_process(&self) -> Vec<&'a Denial> {
        let mut seen = HashSet::new();
        let rows = self.rows.iter().copied();
        rows.filter(|row| seen.insert((row.pid, &row.command, &row.origin)))
            .collect()
    }

    /// The first denial, whose reason the others share, and whose fix allows them all.
    pub fn first(&self) -> &Denial {
        self.rows[0]
    }

    pub fn attempts(&self) -> u64 {
        self.attempts
    }
}

impl Reached<'_> {
    pub fn connections(&self) -> u64 {
        total(self.rows.iter().map(|row| row.count))
    }

    /// ` (2 unanswered)` if only some of the connections were accepted, and else nothing.
    pub fn unanswered_note(&self) -> String {
        let unanswered = total(self.rows.iter().map(|row| row.unanswered));
        if (1..self.connections()).contains(&unanswered) {
            format!(" ({} unanswered)", grouped(unanswered))
        } else {
            String::new()
        }
    }

    pub fn sent(&self) -> u64 {
        total(self.rows.iter().map(|row| row.bytes_sent))
    }

    pub fn received(&self) -> u64 {
        total(self.rows.iter().map(|row| row.bytes_received))
    }

    /// The addresses behind a name.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let named = self.rows.iter().filter(|row| row.host.is_some());
        named.filter_map(|row| row.address)
    }

    /// Each recorded command once.
    pub fn commands(&self) -> Vec<&CommandLine> {
        let mut seen = HashSet::new();
        let all = self.rows.iter().flat_map(|row| &row.commands);
        all.filter(|command| seen.insert(*command)).collect()
    }

    pub fn has_more_commands(&self) -> bool {
        self.rows.iter().any(|row| row.more_commands)
    }
}

impl Note {
    /// A sentence with no values.
    pub fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            values: Vec::new(),
        }
    }

    pub fn new(
        text: impl Into<String>,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            text: text.into(),
            values: values.into_iter().map(Into::into).collect(),
        }
    }
}

/// The origin and parents to print before a denial's own command, as in `agent > npm install > `.
pub(super) fn parents(denial: &Denial) -> String {
    origin(denial) + &String::from_iter(denial.parents.iter().map(parent_prefix))
}

fn origin(denial: &Denial) -> String {
    match &denial.origin {
        Some(origin) => format!("{origin}: "),
        None => String::new(),
    }
}

/// A denial's parents and command in short form: of many parents, only the outermost and the
/// nearest.
pub(super) fn chain(denial: &Denial) -> String {
    match &denial.parents[..] {
        [outermost, _, _, .., nearest] => {
            format!(
                "{}{}… > {}{}",
                origin(denial),
                parent_prefix(outermost),
                parent_prefix(nearest),
                denial.command
            )
        }
        _ => format!("{}{}", parents(denial), denial.command),
    }
}

fn parent_prefix(parent: &CommandLine) -> String {
    format!(
        "{} > ",
        shorten(&parent.to_string(), Length::Chars(PARENT_CHARS))
    )
}

pub(super) fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

/// The rows with equal keys, in the order in which the keys first appear.
fn group<'a, T, K: Hash + Eq>(
    rows: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = Vec<&'a T>> {
    let mut index = HashMap::new();
    let mut groups: Vec<Vec<&T>> = Vec::new();
    for row in rows {
        let at = *index.entry(key(row)).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Vec::new());
        }
        groups[at].push(row);
    }
    groups.into_iter()
}
