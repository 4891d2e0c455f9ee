//! Host rules with a wildcard inside a label, or in place of a label other than the first.

use std::fmt;

use wildmatch::WildMatch;

use super::error::{PolicyError, policy_error, quoted};
use super::name::HostName;

/// A pattern such as `build-*.example.com` or `api.*.example.org`. A `*` never matches a dot,
/// except that a first label of `*` stands for one or more labels, as in `*.example.com`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    text: String,
    domain: Option<HostName>,
}

impl HostPattern {
    pub(super) fn parse(text: &str) -> Result<Self, PolicyError> {
        let shown = quoted(text);
        if text.contains("**") {
            return Err(policy_error!(
                "{shown} has `**`; write *.example.com for the names at any depth below a domain"
            ));
        }
        let mut labels = Vec::new();
        for label in text.strip_suffix('.').unwrap_or(text).split('.') {
            labels.push(match label.parse::<HostName>() {
                Ok(name) => name.to_string(),
                Err(_) => label.to_ascii_lowercase(),
            });
        }
        let text = labels.join(".");
        let example = text.replace('*', "0");
        // An international label is compared in Punycode, which has no equivalent of a part of it.
        let Some(example) = HostName::from_labels(example.split('.').map(str::as_bytes)) else {
            return Err(policy_error!(
                "{shown} is not a host pattern; write labels of ASCII letters, digits, `-`, `_` and `*`, as in build-*.example.com"
            ));
        };
        let after_wildcards = text.rsplit('*').next().unwrap_or_default();
        let domain = after_wildcards
            .split_once('.')
            .and_then(|(_, domain)| domain.parse().ok());
        if !text.contains(char::is_alphabetic) || domain.is_some() && example.is_numeric() {
            return Err(policy_error!(
                "{shown} is not a name, and an address takes no wildcard; write a network such as 10.0.0.0/8"
            ));
        }
        Ok(Self { text, domain })
    }

    /// The labels after the last wildcard. Every match is below this name.
    pub fn domain(&self) -> Option<&HostName> {
        self.domain.as_ref()
    }
}

/// Whether every name that `inner` matches is matched by `outer`. Each is a name or a pattern.
pub(super) fn covers(outer: &str, inner: &str) -> bool {
    let fits_depth = if is_any_depth(outer) {
        depth(inner) >= depth(outer)
    } else {
        depth(inner) == depth(outer) && !is_any_depth(inner)
    };
    fits_depth && label_pairs(outer, inner).all(|(outer, inner)| label_covers(outer, inner))
}

/// Whether some name matches both. Each is a name or a pattern.
pub(super) fn overlaps(a: &str, b: &str) -> bool {
    let reaches = |short, long| is_any_depth(short) && depth(short) < depth(long);
    (depth(a) == depth(b) || reaches(a, b) || reaches(b, a))
        && label_pairs(a, b).all(|(a, b)| labels_overlap(a, b))
}

fn is_any_depth(pattern: &str) -> bool {
    pattern.starts_with("*.")
}

fn depth(pattern: &str) -> usize {
    pattern.split('.').count()
}

fn label_pairs<'a>(a: &'a str, b: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    a.rsplit('.').zip(b.rsplit('.'))
}

/// A `*` in `inner` is matched as a plain character, so only a `*` in `outer` can cover it.
fn label_covers(outer: &str, inner: &str) -> bool {
    outer == inner || outer.contains('*') && WildMatch::new(outer).matches(inner)
}

fn labels_overlap(a: &str, b: &str) -> bool {
    fn ends(label: &str) -> Option<(&str, &str)> {
        Some((label.split_once('*')?.0, label.rsplit_once('*')?.1))
    }
    match (ends(a), ends(b)) {
        // Each one's wildcards can take in the middle of the other, so only their ends must agree.
        (Some(a), Some(b)) => {
            (a.0.starts_with(b.0) || b.0.starts_with(a.0))
                && (a.1.ends_with(b.1) || b.1.ends_with(a.1))
        }
        _ => label_covers(a, b) || label_covers(b, a),
    }
}

impl AsRef<str> for HostPattern {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Matches one character at a time, for the property tests to compare with.
#[cfg(test)]
pub fn matches_slowly(pattern: &str, name: &str) -> bool {
    fn rest_matches(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([b'*', rest @ ..], _) if rest_matches(rest, name) => true,
            ([b'*', ..], [first, name @ ..]) => *first != b'.' && rest_matches(pattern, name),
            ([wanted, pattern @ ..], [found, name @ ..]) => {
                wanted == found && rest_matches(pattern, name)
            }
            _ => pattern.is_empty() && name.is_empty(),
        }
    }
    let below = |(_, parent)| pattern.starts_with("*.") && matches_slowly(pattern, parent);
    pattern == "*"
        || rest_matches(pattern.as_bytes(), name.as_bytes())
        || name.split_once('.').is_some_and(below)
}
