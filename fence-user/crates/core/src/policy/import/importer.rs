//! What the readers of other tools' files share.

use std::path::Path;

use super::unknown_keys::is_harmless;
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::path_list::PathEntry;
use crate::policy::policy_path::{PathSyntax, PolicyPath};
use crate::policy::reader::Reader;
use crate::policy::rule::{List, Rule};
use crate::policy::statement::Term;
use crate::policy::table::{At, FromNode, Many, Table};
use crate::policy::target::Target;

pub(super) const NEEDS_PLAIN_TEXT: &str =
    "it acts on decrypted requests, and fence never opens TLS";

/// What happens to whatever no list names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fallback {
    Allow,
    Deny,
}

/// One file being read.
pub(super) struct Import<'a, 'b> {
    pub reader: &'a mut Reader<'b>,
    pub project: &'a Path,
    /// The settings that have no meaning here, each with its line.
    pub ignored: Vec<(usize, String)>,
    /// Whether the tool takes `*` in its list of allowed hosts.
    pub allows_star: bool,
}

impl Import<'_, '_> {
    /// Adds a rule from a list that takes names and addresses alike.
    pub fn host(&mut self, line: usize, list: List, mut rule: Rule) -> Result<(), PolicyError> {
        if list == List::Allow && rule.target == Target::Everything && self.allows_star {
            self.reader.allow_every_name(line, rule.ports);
            return Ok(());
        }
        if list == List::Allow && rule.target.is_localhost() && rule.ports.is_none() {
            self.reader.warn(
                line,
                "`localhost` with no port opens every TCP service of this host; give the port",
            );
            rule.ports = Some(rule.opens());
        }
        let list = match (list, &rule.target) {
            (List::Allow, Target::Network(_)) => List::AllowAddresses,
            _ => list,
        };
        self.reader.rule(line, list, rule)
    }

    /// Reads a list in which only `**` matches at any depth.
    pub fn paths(
        &mut self,
        paths: Many<String>,
        base: &Path,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        let entries = paths.into_iter().map(|At { line, value }| PathEntry {
            line,
            written: value,
            base,
            syntax: PathSyntax::Anchored,
            has_negation: false,
        });
        self.reader.path_entries(entries, term)
    }

    /// Ends a table of sandbox settings. Fails on a remaining key that may be a restriction.
    pub fn finish(&mut self, mut table: Table) -> Result<(), PolicyError> {
        let harmless = table.take_if(is_harmless).into_iter();
        self.ignored
            .extend(harmless.map(|key| (key.line, key.value)));
        table.finish()
    }

    /// Ends a table whose remaining keys configure the agent, and not its sandbox.
    pub fn ignore_rest(&mut self, table: Table, prefix: &str) {
        let rest = table.into_entries().into_iter();
        self.ignored
            .extend(rest.map(|(key, _)| (key.line, format!("{prefix}{}", key.value))));
    }

    pub fn ignore(&mut self, table: &mut Table, keys: &[&'static str]) {
        for key in keys {
            if let Some(node) = table.take_node(key) {
                self.ignored.push((node.line, key.to_string()));
            }
        }
    }
}

/// Fails if any of `keys` is enabled. An empty section or `false` counts as disabled.
pub(super) fn refuse(
    table: &mut Table,
    keys: &[&'static str],
    why: &str,
) -> Result<(), PolicyError> {
    for key in keys {
        let Some(node) = table.take_node(key) else {
            continue;
        };
        // `"tlsTerminate": {}` turns the feature on, with its defaults.
        let is_switch = *key == "tlsTerminate" && matches!(node.value, Value::Map(_));
        if is_switch || !(node.is_empty() || matches!(node.read(), Ok(false))) {
            return Err(policy_error!(
                "fence cannot enforce `{key}`: {why}; remove the key to run without it"
            )
            .at(node.line));
        }
    }
    Ok(())
}

/// Reads a rule of a list that has no ports, where IPv6 needs no brackets.
pub(super) fn parse_portless(text: &str, list: List) -> Result<Rule, PolicyError> {
    let list = list.denies().then_some(list);
    if text.matches(':').count() > 1 && !text.starts_with('[') && !text.contains("://") {
        Rule::parse(&format!("[{text}]"), list)
    } else {
        Rule::parse(text, list)
    }
}

impl FromNode for Fallback {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match node.read::<String>()?.as_str() {
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            other => Err(policy_error!(
                "unknown default {}; write \"deny\" or \"allow\"",
                quoted(other)
            )),
        }
    }
}
