//! harden-runner's `allowed-endpoints`: `host[:port]` entries between white space.

use super::importer::Import;
use crate::net::Protocol;
use crate::policy::error::PolicyError;
use crate::policy::ports::Ports;
use crate::policy::rule::{List, Rule};

pub(super) const KEY: &str = "allowed-endpoints:";
const DEFAULT_PORT: u16 = 443;

impl Import<'_, '_> {
    pub(super) fn harden_runner(&mut self, text: &str) -> Result<(), PolicyError> {
        for (line, source) in (1..).zip(text.lines()) {
            // The key may have been pasted from the workflow along with its value.
            let source = match source.trim_start().strip_prefix(KEY) {
                Some(value) => value.trim_start_matches([' ', '>', '|', '-', '+']),
                None => source,
            };
            for entry in source
                .split_whitespace()
                .take_while(|word| !word.starts_with('#'))
            {
                let mut rule = Rule::parse(entry, None).map_err(|error| error.at(line))?;
                rule.ports.get_or_insert_with(|| {
                    Ports::range(Protocol::Tcp, DEFAULT_PORT..=DEFAULT_PORT)
                });
                self.host(line, List::Allow, rule)?;
            }
        }
        Ok(())
    }
}
