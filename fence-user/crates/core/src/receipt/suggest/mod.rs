//! `fence suggest`: from the records of runs to the rules that they needed.

mod needs;
mod paths;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use needs::{Entry, Need, Needs, Rows, already_allowed, granted};
use paths::PathSuggestion;

use super::denial::Denial;
use super::limits::LimitId;
use super::model::Receipt;
use super::types::Mode;
use crate::decision::{Environment, Ruleset};
use crate::origin::Origin;
use crate::policy::{
    Addition, Additions, Context, Draft, Policy, Rule, Selector, comment, parse_alone, presets,
};
use crate::reason::Reason;

/// Collects what runs needed.
pub struct Suggester<'a> {
    context: &'a Context,
    /// Whether a `write` rule for a path would open a protected one.
    is_protected: fn(&Path) -> bool,
    /// The first run, until a second comes. How much of it is suggested depends on whether it is alone.
    first: Option<Receipt>,
    /// By the entry of `origins` that is to have them. `None` is the shared list.
    needs: BTreeMap<Option<Selector>, Needs>,
    suggestion: Suggestion,
}

/// Its text is a policy: all that the runs needed, or for one enforced run, what to add.
#[derive(Default)]
pub struct Suggestion {
    runs: u64,
    /// The command and mode of the run, if there is only one.
    only_run: Option<(String, Mode)>,
    /// Whether it lists only what a policy file lacks.
    is_a_remainder: bool,
    skipped: Vec<String>,
    has_unfinished: bool,
    has_incomplete: bool,
    routes: BTreeSet<String>,
    /// Those of the runs. The hosts that they allow are not listed one by one.
    presets: BTreeSet<&'static str>,
    entries: Vec<Entry>,
    wildcards: Vec<(Rule, usize)>,
    paths: PathSuggestion,
    /// Each with the first command that it happened to.
    left_out: BTreeMap<LeftOut, String>,
}

/// A denial that an allow rule would not help with, in words that are safe in a YAML comment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LeftOut {
    /// What was refused, and why.
    what: String,
    instead: Option<String>,
}

/// How much of a run's traffic a suggestion lists.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// What to add to the run's policy.
    Refused,
    /// What the run was allowed too, for a policy that replaces the run's.
    Everything,
}

impl<'a> Suggester<'a> {
    pub fn new(context: &'a Context, is_protected: fn(&Path) -> bool) -> Self {
        Self {
            context,
            is_protected,
            first: None,
            needs: BTreeMap::new(),
            suggestion: Suggestion::default(),
        }
    }

    pub fn add(&mut self, receipt: Receipt) {
        self.suggestion.runs += 1;
        if self.suggestion.runs == 1 {
            self.first = Some(receipt);
            return;
        }
        if let Some(first) = self.first.take() {
            self.absorb_or_skip(&first);
        }
        self.absorb_or_skip(&receipt);
    }

    /// Returns what the runs needed. For a single enforced run, that is only what it was refused.
    pub fn finish(self) -> anyhow::Result<Suggestion> {
        match &self.first {
            Some(only) if only.mode == Mode::Enforce => self.finish_with(Extent::Refused),
            _ => self.finish_with(Extent::Everything),
        }
    }

    /// What the runs needed, less what `policy` already allows or denies.
    pub fn finish_beyond(self, policy: &Policy) -> anyhow::Result<Suggestion> {
        let mut suggestion = self.finish_with(Extent::Everything)?;
        let has = |name| {
            policy
                .statements()
                .iter()
                .any(|it| it.origin.preset == Some(name))
        };
        suggestion.presets.retain(|&name| !has(name));
        suggestion.subtract(policy);
        Ok(suggestion)
    }

    fn finish_with(mut self, extent: Extent) -> anyhow::Result<Suggestion> {
        if let Some(receipt) = self.first.take() {
            self.absorb(&receipt, extent)?;
            self.suggestion.only_run = Some((comment(&receipt.run.subject()), receipt.mode));
        }
        for (origin, needs) in self.needs {
            for entry in needs.into_entries() {
                let origin = origin.clone();
                self.suggestion.entries.push(Entry { origin, ..entry });
            }
        }
        if !self.suggestion.presets.is_empty() {
            let policy = parse_alone(self.suggestion.presets_line().as_bytes(), self.context)?;
            self.suggestion
                .entries
                .retain(|entry| entry.origin.is_some() || !entry.is_covered_by(&policy));
        }
        let mut rules = Vec::from_iter(self.suggestion.entries.iter().map(|it| it.rule.clone()));
        rules.sort_by_cached_key(Rule::to_string);
        rules.dedup();
        self.suggestion.wildcards = wildcards::offers(&rules, self.context);
        Ok(self.suggestion)
    }

    fn absorb_or_skip(&mut self, receipt: &Receipt) {
        if let Err(error) = self.absorb(receipt, Extent::Everything) {
            self.suggestion.skipped.push(format!(
                "run {} is left out, as its policy cannot be read: {error:#}",
                receipt.run.id
            ));
        }
    }

    fn absorb(&mut self, receipt: &Receipt, extent: Extent) -> anyhow::Result<()> {
        let ruleset = receipt.ruleset()?;
        let suggestion = &mut self.suggestion;
        // An allow rule would undo the route.
        let is_routed = |rule: &Rule| receipt.policy.route_to(&rule.target).is_some();
        let is_by_origin = receipt.is_of_many_services();
        let list_of =
            |origin: Option<&Origin>| origin.filter(|_| is_by_origin).and_then(Selector::lasting);
        let mut needs = Vec::new();
        let is_wanted = |denial: &&Denial| !receipt.fell_back(denial) && !denial.is_background();
        for denial in receipt.denials.iter().filter(is_wanted) {
            let command = denial.command.to_string();
            if let Some(rule) = denial.missing_rule()
                && !is_routed(&rule)
            {
                let address = denial.attempt.address;
                let need = Need {
                    rule,
                    command,
                    address,
                    // A list of only what was refused needs no mark.
                    was_denied: extent == Extent::Everything
                        && receipt.mode == Mode::Enforce
                        && !denial.attempt.audited,
                };
                needs.push((list_of(denial.origin.as_ref()), need));
            } else if !denial.quiet || denial.attempt.reason == Reason::Inbound {
                let first_command = suggestion.left_out.entry(LeftOut::of(denial));
                first_command.or_insert_with(|| comment(&command));
            }
        }
        if extent == Extent::Refused {
            needs.extend(granted(receipt).map(|need| (None, need)));
        } else {
            let known = presets::ALL.iter().map(|preset| preset.name);
            suggestion
                .presets
                .extend(known.filter(|name| receipt.policy.presets.contains(*name)));
            let rows = if is_by_origin {
                Rows::Shared
            } else {
                Rows::All
            };
            let allowed = already_allowed(receipt, &ruleset, rows).into_iter();
            needs.extend(
                allowed
                    .filter(|need| !is_routed(&need.rule))
                    .map(|need| (None, need)),
            );
            let origins = BTreeSet::from_iter(receipt.allowed.iter().flat_map(|row| &row.origins));
            for origin in origins
                .into_iter()
                .filter(|_| !receipt.policy.origins.is_empty())
            {
                let own = Ruleset::new(ruleset.policy().for_origin(origin), Environment::default());
                let allowed = already_allowed(receipt, &own, Rows::Of(origin, &ruleset));
                needs.extend(
                    allowed
                        .into_iter()
                        .map(|need| (list_of(Some(origin)), need)),
                );
            }
            for route in &receipt.policy.routes {
                suggestion.routes.insert(comment(&route.text));
            }
        }
        for (list, need) in needs {
            self.needs
                .entry(list)
                .or_default()
                .add(need, receipt.mode, &ruleset);
        }
        suggestion
            .paths
            .add(receipt, self.context, self.is_protected);
        suggestion.has_unfinished |= receipt.run.ended.is_none();
        suggestion.has_incomplete |= receipt.events_lost > 0
            || receipt.denials_omitted > 0
            || receipt.refused_paths_omitted > 0
            || receipt.limit(LimitId::EventsMissing).is_some()
            || receipt.mode == Mode::Audit && receipt.lookups_omitted > 0
            || extent == Extent::Everything && receipt.allowed_omitted > 0;
        Ok(())
    }
}

impl Suggestion {
    /// The rules for hosts and addresses, by the entry of `origins` that is to have them.
    pub fn rules(&self) -> Additions {
        let mut rules = Additions::new();
        for entry in &self.entries {
            rules
                .entry(entry.origin.clone())
                .or_default()
                .push(Addition {
                    rule: entry.rule.clone(),
                    was_denied: entry.was_denied,
                });
        }
        rules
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
        let mut lists = BTreeMap::new();
        for entry in std::mem::take(&mut self.entries) {
            let policy = match &entry.origin {
                Some(selector) => lists
                    .entry(selector.clone())
                    .or_insert_with(|| policy.for_origin(&selector.example())),
                None => policy,
            };
            let rule = &entry.rule;
            if entry.is_covered_by(policy) {
                continue;
            }
            if policy.closes(rule) {
                let left_out = LeftOut {
                    what: format!("{rule}: the file denies it"),
                    instead: None,
                };
                let command = entry.reasons.first().map_or("", String::as_str);
                self.left_out.insert(left_out, comment(command));
                continue;
            }
            self.entries.push(entry);
        }
        self.wildcards.retain(|(rule, _)| !policy.opens(rule));
        self.is_a_remainder = true;
    }

    /// The presets that the runs had, and that the policy is to have too.
    pub fn presets(&self) -> Vec<&str> {
        self.presets.iter().copied().collect()
    }

    fn presets_line(&self) -> String {
        if self.presets.is_empty() {
            return String::new();
        }
        format!("presets: [{}]\n", self.presets().join(", "))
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
        let is_one_run = self.only_run.is_some();
        if self.has_unfinished {
            let run = if is_one_run { "The run" } else { "A run" };
            writeln!(f, "# {run} had not ended, so it may need more.")?;
        }
        if self.has_incomplete && is_one_run {
            writeln!(f, "# The record is incomplete, so the run may need more.")?;
        } else if self.has_incomplete {
            writeln!(f, "# A record is incomplete, so its run may need more.")?;
        }
        for route in &self.routes {
            writeln!(f, "# Keep this route too: {route}")?;
        }
        let mut draft = Draft::default();
        for entry in &self.entries {
            let list = match &entry.origin {
                Some(selector) => draft.origin(selector),
                None => &mut draft,
            };
            if entry.was_denied {
                list.allow(&entry.rule, "DENIED in an enforced run");
            }
            for reason in &entry.reasons {
                list.allow(&entry.rule, reason);
            }
        }
        write!(
            f,
            "version: 1\n{}{draft}{}",
            self.presets_line(),
            self.paths
        )?;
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
            writeln!(
                f,
                "\n# Left out, because an allow rule would not help, or you declined:"
            )?;
        }
        for (left_out, command) in &self.left_out {
            write!(f, "#   {} ({command})", left_out.what)?;
            if let Some(instead) = &left_out.instead {
                write!(f, "; instead: {instead}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl LeftOut {
    fn of(denial: &Denial) -> Self {
        let attempt = &denial.attempt;
        let mut what = if attempt.reason == Reason::Inbound {
            "clients on".to_owned()
        } else if let Some(host) = &attempt.host {
            comment(host)
        } else if let Some(address) = attempt.address {
            address.to_string()
        } else if let Some(detail) = &attempt.detail {
            comment(detail)
        } else {
            comment(&attempt.kind.to_string())
        };
        if let Some(port) = attempt.port {
            what += &format!(" port {port}");
        }
        if let Some(path) = &attempt.path {
            what += &format!(" {}", comment(path));
        }
        what += &format!(": {}", comment(&denial.why));

        let has_other_fix = matches!(attempt.reason, Reason::UnsafeAddress | Reason::Inbound)
            || attempt.path.is_some()
            || denial.missing_rule().is_some();
        let instead = match &denial.fix {
            Some(fix) if has_other_fix => Some(comment(fix)),
            _ => None,
        };
        Self { what, instead }
    }
}
