//! `gradle.properties`, in which each build chooses the names of its credentials.

use crate::credentials::sieve::{Owner, Sieve};
use crate::credentials::table::TABLE;

/// How the name of a credential ends, in lower case.
const SECRET_ENDS: [&str; 8] = [
    "apikey",
    "key",
    "pass",
    "passphrase",
    "password",
    "pwd",
    "secret",
    "token",
];
/// How the name of its host ends, after the same start: `repoPassword` is for `repoUrl`.
const HOST_ENDS: [&str; 3] = ["contexturl", "host", "url"];

struct Property<'a> {
    /// As it is in the file, with its continuation lines and its line end.
    raw: &'a str,
    /// In lower case, and without a comment sign.
    name: String,
    value: &'a str,
    is_comment: bool,
}

/// A credential's name stays, with no value, since a build that names a missing property fails.
pub fn properties(text: &str, sieve: &mut Sieve) -> String {
    let properties = parse(text);
    let mut left = String::new();
    for property in &properties {
        if owner(property, &properties).is_none_or(|owner| sieve.keeps(owner)) {
            left.push_str(property.raw);
        } else {
            let start = property.raw.trim_end().strip_suffix(property.value);
            left.push_str(start.unwrap_or_default());
            left.push('\n');
        }
    }
    left
}

/// `None` for a setting.
fn owner<'a>(property: &Property, all: &[Property<'a>]) -> Option<Owner<'a>> {
    let name = &property.name;
    let start = SECRET_ENDS.iter().find_map(|end| name.strip_suffix(end))?;
    if ["", "true", "false"].contains(&property.value) {
        return None;
    }
    if property.is_comment {
        return Some(Owner::Unknown);
    }
    let is_its_host = |other: &&Property| {
        let end = other.name.strip_prefix(start);
        !other.is_comment && end.is_some_and(|end| HOST_ENDS.contains(&end))
    };
    if let Some(host) = all.iter().rfind(is_its_host) {
        return Some(Owner::At(host.value));
    }
    // GitHub's guide calls its package registry `gpr`.
    let start = start.replace("gpr.", "github");
    let mut services = TABLE.services.keys();
    let service = services.find(|service| start.starts_with(service.as_str()));
    Some(service.map_or(Owner::Unknown, |service| Owner::Service(service)))
}

fn parse(text: &str) -> Vec<Property<'_>> {
    let mut properties = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        let raw = &text[start..end];
        let is_comment = raw.trim_start().starts_with(['#', '!']);
        let backslashes = line.trim_end_matches(['\r', '\n']).bytes().rev();
        let is_continued = backslashes.take_while(|byte| *byte == b'\\').count() % 2 == 1;
        if is_continued && !is_comment && end < text.len() {
            continue;
        }
        let setting = raw.trim().trim_start_matches(['#', '!']).trim_start();
        let (name, value) = setting
            .split_once(['=', ':', ' ', '\t'])
            .unwrap_or((setting, ""));
        properties.push(Property {
            raw,
            name: name.to_lowercase(),
            value: value.trim_start_matches(['=', ':', ' ', '\t']),
            is_comment,
        });
        start = end;
    }
    properties
}
