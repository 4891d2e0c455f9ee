//! Which names to ask about, and which have been asked. Does no I/O.

use std::collections::{HashMap, VecDeque};

use fence_core::decision::Ruleset;
use fence_core::policy::{HostName, Rule, Target};
use fence_core::receipt::CommandLine;

const MAX_QUESTIONS: usize = 50;

#[derive(Default)]
pub struct Questions {
    /// False without `--ask`, and once the job has ended.
    is_open: bool,
    /// Every name that was asked about or is queued, and whether it has had its answer.
    is_answered: HashMap<HostName, bool>,
    queue: VecDeque<(HostName, CommandLine)>,
}

impl Questions {
    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn close(&mut self) {
        self.is_open = false;
    }

    /// The name to ask about for a lookup of `name`: the name that the program most likely gave its
    /// resolver, so that all the search domains that the resolver appends share one question.
    ///
    /// A resolver tries a name with at least `ndots` dots as it is first, so by the time of its
    /// expansions it has been asked about or denied. With fewer dots, the expansions come first.
    pub fn subject(&self, name: &HostName, ruleset: &Ruleset, ndots: usize) -> HostName {
        let is_known = |name: &HostName| self.is_answered.contains_key(name);
        if !self.is_open || is_known(name) {
            return name.clone();
        }
        let mut bases = ruleset.environment().search.base_names(name);
        bases.sort_by_key(|base| base.as_str().len());
        bases.dedup();
        let expands_first = |base: &HostName| base.as_str().matches('.').count() < ndots;
        // The program's own name may end in a search domain too, so a base name can have one.
        let shorter = |base| self.subject(base, ruleset, ndots);
        let mut subjects = bases.iter().map(|base| (base, shorter(base)));
        subjects
            .find(|(base, subject)| {
                is_known(subject) || expands_first(base) || !is_grantable(base, ruleset)
            })
            .map_or_else(|| name.clone(), |(_, subject)| subject)
    }

    /// Whether a lookup of `subject` has to wait: no rule decides it, and an answer may yet come.
    pub fn must_wait(&self, subject: &HostName, ruleset: &Ruleset) -> bool {
        self.is_open
            && (self.is_answered.get(subject)).map_or(!self.is_full(), |answered| !answered)
            && !subject.is_localhost()
            // A yes would undo the route.
            && (ruleset.policy().routes().servers().iter()).all(|it| it.host.name() != Some(subject))
            && ruleset.decide_name(subject, None).is_unlisted()
            && is_grantable(subject, ruleset)
            && (ruleset.environment().search.expansions(subject))
                .all(|it| is_grantable(&it, ruleset))
    }

    /// Queues a question, unless `subject` has had one. Returns whether it was the last that fits.
    pub fn add(&mut self, subject: &HostName, command: CommandLine) -> bool {
        if self.is_answered.contains_key(subject) {
            return false;
        }
        self.is_answered.insert(subject.clone(), false);
        self.queue.push_back((subject.clone(), command));
        self.is_full()
    }

    pub fn next(&mut self) -> Option<(HostName, CommandLine)> {
        self.queue.pop_front()
    }

    pub fn set_answered(&mut self, subject: HostName) {
        self.is_answered.insert(subject, true);
    }

    fn is_full(&self) -> bool {
        self.is_answered.len() >= MAX_QUESTIONS
    }
}

fn is_grantable(name: &HostName, ruleset: &Ruleset) -> bool {
    ruleset
        .policy()
        .check_grant(&rule_for(name.clone()))
        .is_ok()
}

/// What a yes grants.
pub fn rule_for(name: HostName) -> Rule {
    Rule::new(Target::Name(name), None)
}
