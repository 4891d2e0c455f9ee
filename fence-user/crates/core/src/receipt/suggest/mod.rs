//! `fence suggest`: from the records of runs to the rules that they needed.

mod needs;
mod paths;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use needs::{Entry, Need, Needs, already_allowed};
use paths::PathSuggestion;

use super::denial::Denial;
use super::limits::LimitId;
use super::model::Receipt;
use super::types::Mode;
use crate::policy::{Context, Draft, Policy, Rule, comment};
use crate::reason::Reason;

/// Collects what runs needed.
pub struct Suggester<'a> {
    context: &'a Context,
    /// Whether a `write` rule for a path would open a protected one.
    is_protected: fn(&Path) -> bool,
    /// Held back, since an enforced run that is alone gets only what to add.
    first: Option<Receipt>,
    needs: Needs,
    suggestion: Suggestion,
}

/// Its text is a policy: all that the runs needed, or for one enforced run, what to add.
#[derive(Default)]
pub struct Suggestion {
    runs: u64,
    /// The command and mode of the run, if there is only one.
    only_run: Option<(String, Mode)>,
    /// Whether what a policy file has was taken out.
    is_a_remainder: bool,
    skipped: Vec<String>,
    has_unfinished: bool,
    has_incomplete: bool,
    routes: BTreeSet<String>,
    entries: Vec<Entry>,
    wildcards: Vec<(Rule, usize)>,
    paths: PathSuggestion,
    /// Why a rule would not help, and the first command that it happened to.
    left_out: BTreeMap<(String, String), String>,
}

impl<'a> Suggester<'a> {
    pub fn new(context: &'a Context, is_protected: fn(&Path) -> bool) -> Self {
        Self {
            context,
            is_protected,
            first: None,
            needs: Needs::default(),
            suggestion: Suggestion::default(),
        }
    }

    pub fn add(&mut self, receipt: Receipt) {
        self.suggestion.runs += 1;
        if self.suggestion.runs == 1 {
            self.first = Some(receipt);
            return;
        }
        for receipt in self.first.take().into_iter().chain([receipt]) {
            if let Err(error) = self.absorb(&receipt, true) {
                let line = format!(
                    "run {} is left out, as its policy cannot be read: {error:#}",
                    receipt.run.id
                );
                self.suggestion.skipped.push(line);
            }
        }
    }

    /// For one enforced run, only what it was refused.
    pub fn finish(self) -> anyhow::Result<Suggestion> {
        let is_whole = self
            .first
            .as_ref()
            .is_none_or(|run| run.mode == Mode::Audit);
        self.finish_with(is_whole)
    }

    /// What the runs needed, less what `policy` already allows or denies.
    pub fn finish_beyond(self, policy: &Policy) -> anyhow::Result<Suggestion> {
        let mut suggestion = self.finish_with(true)?;
        suggestion.subtract(policy);
        Ok(suggestion)
    }

    fn finish_with(mut self, is_whole: bool) -> anyhow::Result<Suggestion> {
        if let Some(receipt) = self.first.take() {
            self.absorb(&receipt, is_whole)?;
            self.suggestion.only_run =
                Some((comment(&receipt.run.command.to_string()), receipt.mode));
        }
        self.suggestion.entries = self.needs.into_entries();
        self.suggestion.wildcards = wildcards::offers(&self.suggestion.rules(), self.context);
        Ok(self.suggestion)
    }

    /// `is_whole` asks for what the run was allowed, too.
    fn absorb(&mut self, receipt: &Receipt, is_whole: bool) -> anyhow::Result<()> {
        let (ruleset, all) = (receipt.ruleset()?, &mut self.suggestion);
        // An allow rule would undo the route.
        let is_routed = |rule: &Rule| receipt.policy.route_to(&rule.target).is_some();
        let mut needs = Vec::new();
        for denial in receipt.denials.iter().filter(|it| !receipt.fell_back(it)) {
            let command = denial.command.to_string();
            match denial.missing_rule().filter(|rule| !is_routed(rule)) {
                Some(rule) => needs.push(Need {
                    rule,
                    command,
                    address: denial.attempt.address,
                }),
                None if denial.quiet && denial.attempt.reason != Reason::Inbound => {}
                None => drop(
                    all.left_out
                        .entry(describe(denial))
                        .or_insert_with(|| comment(&command)),
                ),
            }
        }
        if is_whole {
            let allowed = already_allowed(receipt, &ruleset).into_iter();
            needs.extend(allowed.filter(|need| !is_routed(&need.rule)));
            all.routes.extend(
                receipt
                    .policy
                    .routes
                    .iter()
                    .map(|route| comment(&route.text)),
            );
        }
        for need in needs {
            self.needs.add(need, receipt.mode, &ruleset);
        }
        all.paths.add(receipt, self.context, self.is_protected);
        all.has_unfinished |= receipt.run.ended.is_none();
        all.has_incomplete |= receipt.events_lost > 0
            || receipt.denials_omitted > 0
            || receipt.refused_paths_omitted > 0
            || receipt.limit(LimitId::EventsMissing).is_some()
            || receipt.mode == Mode::Audit && receipt.lookups_omitted > 0
            || is_whole && receipt.allowed_omitted > 0;
        Ok(())
    }
}

impl Suggestion {
    /// The rules for hosts and addresses.
    pub fn rules(&self) -> Vec<Rule> {
        self.entries
            .iter()
            .map(|entry| entry.rule.clone())
            .collect()
    }

    /// A line for each run that was left out. It needs escaping.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// Whether it has rules for paths or sockets.
    pub fn has_path_rules(&self) -> bool {
        self.paths.has_rules()
    }

    /// Drops the rules that `policy` already has the effect of, and those that it denies.
    fn subtract(&mut self, policy: &Policy) {
        self.entries.retain(
            |Entry {
                 rule,
                 reasons,
                 is_private,
                 is_lookup,
             }| {
                if *is_lookup && policy.opens_a_port_of(&rule.target) {
                    return false;
                }
                let is_denied = policy.closes(rule);
                if is_denied {
                    let why = (format!("{rule}: the file denies it"), String::new());
                    self.left_out
                        .insert(why, reasons.first().map_or(String::new(), |it| comment(it)));
                }
                !is_denied
                    && !policy.opens(&Rule {
                        private: *is_private,
                        ..rule.clone()
                    })
            },
        );
        self.wildcards.retain(|(rule, _)| !policy.opens(rule));
        self.is_a_remainder = true;
    }

    fn heading(&self) -> String {
        match &self.only_run {
            _ if self.is_a_remainder => "What the policy file lacked".to_owned(),
            None => format!("The hosts that these {} runs used", self.runs),
            Some((command, Mode::Audit)) => {
                format!("The hosts that this audited run used: {command}")
            }
            Some((command, _)) if self.entries.is_empty() && !self.has_path_rules() => {
                format!("There is nothing to add for this run: {command}")
            }
            Some((command, _)) => {
                format!("What to add to the policy, so that this run is not refused: {command}")
            }
        }
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}", self.heading())?;
        let (article, lower) = if self.only_run.is_some() {
            ("The", "the")
        } else {
            ("A", "its")
        };
        if self.has_unfinished {
            writeln!(f, "# {article} run had not ended, so it may need more.")?;
        }
        if self.has_incomplete {
            writeln!(
                f,
                "# {article} record is incomplete, so {lower} run may need more."
            )?;
        }
        for route in &self.routes {
            writeln!(f, "# Keep this route too: {route}")?;
        }
        let mut draft = Draft::default();
        for Entry { rule, reasons, .. } in &self.entries {
            reasons.iter().for_each(|reason| draft.allow(rule, reason));
        }
        write!(f, "version: 1\n{draft}{}", self.paths)?;
        if !self.wildcards.is_empty() {
            writeln!(
                f,
                "\n# A wildcard could replace many names, but allows all others like them too:"
            )?;
        }
        for (rule, names) in &self.wildcards {
            writeln!(f, "#   - \"{rule}\" # for {names} names")?;
        }
        if !self.left_out.is_empty() {
            writeln!(f, "\n# Left out, because an allow rule would not help:")?;
        }
        (self.left_out.iter())
            .try_for_each(|((what, fix), command)| writeln!(f, "#   {what} ({command}){fix}"))
    }
}

/// What was refused and why, and then what to do instead.
fn describe(denial: &Denial) -> (String, String) {
    let clients = (denial.attempt.reason == Reason::Inbound).then(|| "clients on".to_owned());
    let what = clients
        .or(denial.attempt.host.clone())
        .or(denial.attempt.address.map(|address| address.to_string()))
        .or(denial.attempt.detail.clone());
    let port = denial
        .attempt
        .port
        .map(|port| format!(" port {port}"))
        .unwrap_or_default();
    let fix = denial.fix.as_ref().filter(|_| {
        matches!(
            denial.attempt.reason,
            Reason::UnsafeAddress | Reason::Inbound
        ) || denial.attempt.path.is_some()
            || denial.missing_rule().is_some()
    });
    let fix = fix.map_or(String::new(), |fix| format!("; instead: {}", comment(fix)));
    let what = format!(
        "{}{port}{}: {}",
        comment(&what.unwrap_or_else(|| denial.attempt.kind.to_string())),
        (denial.attempt.path.as_ref()).map_or(String::new(), |path| format!(" {}", comment(path))),
        comment(&denial.why),
    );
    (what, fix)
}
