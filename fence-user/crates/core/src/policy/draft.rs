//! Writing a policy file for a person to review: each rule with its reasons beside it.

use crate::printable::{Length, shorten};
use std::collections::BTreeMap;
use std::fmt;

use super::error::printable;
use super::rule::Rule;
use super::selector::Selector;
use super::target::Target;

/// The most characters of a reason.
const MAX_REASON_LENGTH: usize = 100;

/// The allow lists of a policy. Its text is YAML, in a stable order.
#[derive(Default)]
pub struct Draft {
    /// Key, then the rule's text, then its reasons.
    lists: BTreeMap<&'static str, BTreeMap<String, Vec<String>>>,
    origins: BTreeMap<Selector, Draft>,
}

impl Draft {
    /// The most reasons that one rule lists.
    pub const MAX_REASONS: usize = 3;

    pub fn allow(&mut self, rule: &Rule, reason: &str) {
        let key = match rule.target {
            Target::Network(_) => "allow_addresses",
            _ => "allow",
        };
        let text = rule.to_string();
        let is_plain =
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '{') && text != "null";
        self.add(
            key,
            if is_plain {
                text
            } else {
                format!("\"{text}\"")
            },
            reason,
        );
    }

    /// The entry of `origins` for `selector`.
    pub fn origin(&mut self, selector: &Selector) -> &mut Self {
        self.origins.entry(selector.clone()).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    fn add(&mut self, key: &'static str, entry: String, reason: &str) {
        let reasons = self.lists.entry(key).or_default().entry(entry).or_default();
        let reason = comment(reason);
        if reasons.len() <= Self::MAX_REASONS && !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
}

/// Makes text from a job or a tool safe for a YAML comment. An unescaped line break would let it
/// inject a rule.
pub fn comment(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
    shorten(&text, Length::Chars(MAX_REASON_LENGTH)).into_owned()
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            writeln!(f, "allow: []")?;
        }
        for (key, entries) in &self.lists {
            writeln!(f, "{key}:")?;
            for (entry, reasons) in entries {
                let (listed, rest) = reasons.split_at(reasons.len().min(Self::MAX_REASONS));
                let more = if rest.is_empty() { "" } else { "; and others" };
                writeln!(f, "  - {entry} # {}{more}", listed.join("; "))?;
            }
        }
        if !self.origins.is_empty() {
            writeln!(f, "origins:")?;
        }
        for (selector, draft) in &self.origins {
            writeln!(f, "  - {}", selector.to_yaml())?;
            for line in draft.to_string().lines() {
                writeln!(f, "    {line}")?;
            }
        }
        Ok(())
    }
}
