//! A plain list of hosts to allow: one to a line, with `#` comments.

use super::importer::{Import, parse_portless};
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::rule::List;

impl Import<'_, '_> {
    pub(super) fn host_list(&mut self, text: &str) -> Result<(), PolicyError> {
        for (line, entry) in entries(text) {
            // Read as hosts, harden-runner's entries would get every port instead of 443, and the
            // names in a blocklist of the form `0.0.0.0 NAME` would be allowed.
            if entry.contains(char::is_whitespace) {
                return Err(policy_error!(
                    "{} is more than one word; write one host to a line, or for a list of endpoints pass --policy-format harden-runner",
                    quoted(entry)
                )
                .at(line));
            }
            let rule = parse_portless(entry, List::Allow).map_err(|error| error.at(line))?;
            self.host(line, List::Allow, rule)?;
        }
        Ok(())
    }
}

/// Each line that has more than a comment, with its number.
pub(super) fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let entries = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(entries).filter(|(_, entry)| !entry.is_empty())
}
