//! What the readers of other tools' files share.

use std::path::Path;

use crate::policy::document::Value;
use crate::policy::error::{PolicyError, policy_error};
use crate::policy::reader::Reader;
use crate::policy::rule::{List, Rule, Target};
use crate::policy::table::Table;

/// One file being read.
pub(super) struct Import<'a, 'b> {
    pub reader: &'a mut Reader<'b>,
    pub project: &'a Path,
    /// The settings that have no meaning here, each with its line.
    pub ignored: Vec<(usize, String)>,
}

impl Import<'_, '_> {
    /// Adds a rule from a list that takes names and addresses alike.
    pub fn host(&mut self, line: usize, list: List, mut rule: Rule) -> Result<(), PolicyError> {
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

    pub fn ignore(&mut self, table: &mut Table, keys: &[&'static str]) {
        for key in keys {
            self.ignored.extend(
                table
                    .take_node(key)
                    .map(|node| (node.line, key.to_string())),
            );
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
