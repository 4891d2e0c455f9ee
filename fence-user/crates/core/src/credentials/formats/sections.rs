//! INI or TOML in which a credential's host is on its line or in its section.

use super::lines::unquoted;
use crate::credentials::sieve::{Owner, Sieve};

/// How the key of a credential ends.
const SECRET_ENDS: [&str; 5] = ["key", "pass", "password", "secret", "token"];
const HOST_KEYS: [&str; 4] = ["endpoint", "host", "service", "url"];

pub fn sections(text: &str, sieve: &mut Sieve) -> String {
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let mut left = String::new();
    for section in lines.chunk_by(|_, next| !next.trim_start().starts_with('[')) {
        let header = section[0].trim();
        let plain = section
            .iter()
            .filter(|line| !line.contains('{') && !line.trim_start().starts_with(['#', ';']));
        let of_section = plain
            .copied()
            .find_map(host)
            .or_else(|| usual_owner(header));
        for line in section {
            let is_secret = |key: &str| {
                header == "[pypi-token]" || SECRET_ENDS.iter().any(|end| key.ends_with(end))
            };
            let has_secret = pairs(line).any(|(key, _)| is_secret(key));
            if !has_secret || sieve.keeps(host(line).or(of_section).unwrap_or(Owner::Unknown)) {
                left.push_str(line);
            }
        }
    }
    left
}

/// Whom a section is for if it names no host.
fn usual_owner(header: &str) -> Option<Owner<'static>> {
    match header {
        "[client]" | "[mysql]" | "[mysqldump]" => Some(Owner::At("localhost:3306")),
        "[pypi-token]" | "[http-basic.pypi]" => Some(Owner::Service("pypi")),
        _ => None,
    }
}

fn host(line: &str) -> Option<Owner<'_>> {
    let (_, value) = pairs(line).find(|(key, _)| HOST_KEYS.contains(key))?;
    Some(Owner::At(value))
}

/// The line's own key and value, and those of a table in braces.
fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = line
        .split(['{', ',', '}'])
        .filter_map(|part| part.split_once('='));
    pairs.map(|(key, value)| (unquoted(key), unquoted(value)))
}
