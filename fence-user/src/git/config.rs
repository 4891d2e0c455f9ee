//! The settings in one git configuration file, and edits that leave the rest of its text alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, anyhow, ensure};
use bstr::BStr;
use gix_config::File;
use gix_config::file::SectionRef;

/// The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
}

/// Each key with its values, in order. In a set of changes, no value means that the key is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<Key, Vec<Vec<u8>>>);

impl Settings {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut settings = Self::default();
        for section in parse(text)?.sections() {
            let names = section.value_names().map(|name| name.to_ascii_lowercase());
            for name in BTreeSet::from_iter(names) {
                let values = match section.value_implicit(&name) {
                    // A name with no `=` means true.
                    Some(None) => vec![b"true".into()],
                    _ => section.values(&name).into_iter().map(Vec::from).collect(),
                };
                settings
                    .0
                    .entry(key(&section, name))
                    .or_default()
                    .extend(values);
            }
        }
        Ok(settings)
    }

    /// Adds the values of a file that git reads later.
    pub fn extend(&mut self, later: Self) {
        for (key, values) in later.0 {
            self.0.entry(key).or_default().extend(values);
        }
    }

    /// Empty if `key` is not set.
    pub fn get(&self, key: &Key) -> &[Vec<u8>] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// The values of `name` in `section`, under any subsection.
    pub fn values(&self, section: &str, name: &str) -> Vec<String> {
        let entries = self
            .0
            .iter()
            .filter(|(key, _)| key.section == section && key.name == name);
        let values = entries.flat_map(|(_, values)| values);
        values
            .map(|it| String::from_utf8_lossy(it).into())
            .collect()
    }

    /// Only the `insteadOf` rules.
    pub fn url_rules(&self) -> Self {
        let mut rules = self.clone();
        rules.0.retain(|key, _| key.section == "url");
        rules
    }

    /// The URLs of the remotes, each as written and as every `insteadOf` rule would rewrite it.
    pub fn remote_urls(&self) -> Vec<String> {
        let values = |section: &'static str, names: [&'static str; 2]| {
            let entries = self
                .0
                .iter()
                .filter(move |(key, _)| key.section == section && names.contains(&&*key.name));
            entries.flat_map(|(key, values)| values.iter().map(move |value| (key, value)))
        };
        let mut urls = Vec::new();
        for (_, url) in values("remote", ["url", "pushurl"]) {
            urls.push(url.clone());
            for (rule, short) in values("url", ["insteadof", "pushinsteadof"]) {
                if let Some((long, rest)) =
                    rule.subsection.as_ref().zip(url.strip_prefix(&short[..]))
                {
                    urls.push([long, rest].concat());
                }
            }
        }
        let text = |url: &Vec<u8>| String::from_utf8_lossy(url).into();
        urls.iter().map(text).collect()
    }

    pub fn changes_from(&self, old: &Self) -> Self {
        let keys = self.0.keys().chain(old.0.keys());
        let changed = keys.filter(|key| self.0.get(key) != old.0.get(key));
        let values = |key: &Key| (key.clone(), self.0.get(key).cloned().unwrap_or_default());
        Self(changed.map(values).collect())
    }

    /// Makes these changes to the file `text`.
    pub fn apply_to(&self, text: &[u8]) -> Result<Vec<u8>> {
        let mut file = parse(text)?;
        let mut expected = Self::parse(text)?;
        for (wanted, values) in &self.0 {
            let holds = |section: &SectionRef| key(section, wanted.name.clone()) == *wanted;
            let ids = file
                .sections_and_ids()
                .filter(|(section, _)| holds(section))
                .map(|(_, id)| id);
            for id in Vec::from_iter(ids) {
                let is_empty = file.section_mut_by_id(id).is_some_and(|mut section| {
                    while section.remove(&wanted.name).is_some() {}
                    section.to_bstring().trim_ascii_end().ends_with(b"]")
                        && section.value_names().next().is_none()
                });
                if is_empty && values.is_empty() {
                    file.remove_section_by_id(id);
                }
            }
            for value in values {
                let subsection = wanted.subsection.as_deref().map(Into::into);
                file.section_mut_or_create_new(&wanted.section, subsection as Option<&BStr>)
                    .and_then(|mut section| {
                        section.push(&wanted.name, Some(BStr::new(value))).map(drop)
                    })
                    .map_err(|error| anyhow!("cannot set {wanted}: {error}"))?;
            }
            expected.0.insert(wanted.clone(), values.clone());
        }
        expected.0.retain(|_, values| !values.is_empty());
        let text = Vec::from(file.to_bstring());
        ensure!(
            Self::parse(&text)? == expected,
            "the edited file would not read back the same"
        );
        Ok(text)
    }
}

fn parse(text: &[u8]) -> Result<File> {
    let metadata = gix_config::file::Metadata::api();
    File::from_bytes_no_includes(text, metadata, Default::default())
        .map_err(|error| anyhow!("it is not a git configuration: {error}"))
}

fn key(section: &SectionRef, name: String) -> Key {
    let header = section.header();
    Key {
        section: header.name().to_string().to_ascii_lowercase(),
        subsection: header.subsection_name().map(|name| name.to_vec()),
        name,
    }
}

impl Key {
    /// Another key of the same section.
    pub fn with_name(&self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let middle = self.subsection.as_deref().map(String::from_utf8_lossy);
        let parts = [Some(&*self.section), middle.as_deref(), Some(&*self.name)];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_comments_and_other_keys() {
        let text = b"# mine\n[core]\n\tbare\n\t; yes\n[branch \"a\"]\n\tremote = origin\n";
        let new = b"[core]\nbare = true\n[User]\nName = \"A #\\\"B\"\n";
        let changes = Settings::parse(new)
            .unwrap()
            .changes_from(&Settings::parse(text).unwrap());
        assert_eq!(
            String::from_utf8(changes.apply_to(text).unwrap()).unwrap(),
            "# mine\n[core]\n\tbare\n\t; yes\n[user]\n\tname = \"A #\\\"B\"\n"
        );
    }
}
