//! Keeps the job's copy of a JSON file in step with the user's.
//!
//! Every change that the user makes reaches the job. Of the job's changes, only those to the listed keys
//! reach the user. That must happen at once: a refresh makes the old token useless.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;

/// Each value that is not an object, by the keys that lead to it.
type Leaves = BTreeMap<Vec<String>, Value>;
/// No value means that the key is removed.
type Changes = BTreeMap<Vec<String>, Option<Value>>;

pub struct SignIn {
    pub real: PathBuf,
    pub copy: PathBuf,
    /// The user's file as it was when last compared.
    pub base: PathBuf,
    pub keys: Vec<String>,
}

impl SignIn {
    pub fn sync(&self) -> Result<()> {
        // Runs in one project share the copy.
        let (bases, _) = Directory::around(&self.base)?;
        bases.file().lock()?;
        let real_path = ResolvedPath::of(&self.real).end;
        let (real, base) = (read(&real_path)?, read(&self.base)?);
        if real.is_none() && base.is_some() {
            // The user has signed out.
            return [&self.copy, &self.base]
                .into_iter()
                .try_for_each(|path| remove(path));
        }
        let Some(copy) = read(&self.copy)? else {
            return real.map_or(Ok(()), |real| {
                write(&self.copy, &real).and(write(&self.base, &real))
            });
        };
        let (real, base) = (real.unwrap_or_default(), base.unwrap_or_default());
        let (old, job) = (leaves(&base)?, leaves(&copy)?);
        let from_user = changes(&old, &leaves(&real)?);
        let mut from_job = changes(&old, &job);
        from_job.retain(|path, _| self.is_listed(path) && !from_user.contains_key(path));
        let mut new = real;
        if !from_job.is_empty() {
            new = apply(&new, &from_job)?;
            write(&real_path, &new)?;
        }
        if from_user
            .iter()
            .any(|(path, value)| job.get(path) != value.as_ref())
        {
            write(&self.copy, &apply(&copy, &from_user)?)?;
        }
        if new != base {
            write(&self.base, &new)?;
        }
        Ok(())
    }

    /// Like [`Self::sync`], but a copy that a job has spoilt is replaced with the user's file.
    pub fn start(&self) -> Result<()> {
        self.sync().or_else(|_| {
            remove(&self.copy)?;
            self.sync()
        })
    }

    /// Sets the top-level `key` to true in the job's copy, and keeps that from the user's.
    pub fn turn_on(&mut self, key: &str) -> Result<()> {
        self.keys.retain(|listed| listed != key);
        let text = read(&self.copy)?.unwrap_or_default();
        let new = apply(&text, &[(vec![key.into()], Some(true.into()))].into())?;
        if new != text {
            write(&self.copy, &new)?;
        }
        Ok(())
    }

    fn is_listed(&self, path: &[String]) -> bool {
        let is_plain = |key: &str| {
            key.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        self.keys.iter().any(|listed| {
            let mut keys = path.iter();
            (listed.split('.')).all(|part| {
                keys.next()
                    .is_some_and(|key| key == part || part == "*" && is_plain(key))
            })
        })
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match Directory::around(path).and_then(|(directory, name)| directory.read(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => {
            let text = String::from_utf8(bytes?)?;
            // A program that saves in place empties the file first.
            anyhow::ensure!(!text.trim().is_empty(), "it is empty");
            Ok(Some(text))
        }
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.replace(name, text.as_bytes())?)
}

fn remove(path: &Path) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.remove(name)?)
}

fn leaves(text: &str) -> Result<Leaves> {
    let root: Option<serde_json::Map<String, Value>> =
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .context("it is not a JSON object")?;
    let (mut leaves, mut ahead) = (
        Leaves::new(),
        vec![(Vec::new(), Value::Object(root.unwrap_or_default()))],
    );
    while let Some((path, value)) = ahead.pop() {
        match value {
            Value::Object(object) => ahead.extend(
                object
                    .into_iter()
                    .map(|(key, value)| ([&path[..], &[key]].concat(), value)),
            ),
            leaf => _ = leaves.insert(path, leaf),
        }
    }
    Ok(leaves)
}

fn changes(old: &Leaves, new: &Leaves) -> Changes {
    let changed = old
        .keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path));
    changed
        .map(|path| (path.clone(), new.get(path).cloned()))
        .collect()
}

/// Edits the text, so that its comments and its order stay.
fn apply(text: &str, changes: &Changes) -> Result<String> {
    let root = CstRootNode::parse(text, &Default::default())?;
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|(_, value)| value.is_some());
    for (path, value) in changes {
        change(&root.object_value_or_set(), path, value.as_ref());
    }
    Ok(root.to_string())
}

fn change(object: &CstObject, path: &[String], value: Option<&Value>) {
    match (path, value, path.first().and_then(|key| object.get(key))) {
        ([], ..) | (_, None, None) => {}
        ([_], None, Some(old)) => old.remove(),
        ([_], Some(value), Some(old)) => old.set_value(input(value)),
        ([key], Some(value), None) => _ = object.append(key, input(value)),
        ([key, rest @ ..], ..) => {
            let inner = object.object_value_or_set(key);
            change(&inner, rest, value);
            if inner.properties().is_empty() {
                change(object, &path[..1], None);
            }
        }
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(object) => CstInputValue::Object(
            object
                .iter()
                .map(|(key, value)| (key.clone(), input(value)))
                .collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    fn files(real: &str) -> (tempfile::TempDir, SignIn) {
        let top = tempfile::tempdir().unwrap();
        let path = |name| top.path().canonicalize().unwrap().join(name);
        let keys = ["account", "*.token"].map(String::from).into();
        let file = SignIn {
            real: path("real"),
            copy: path("copy"),
            base: path("base"),
            keys,
        };
        fs::write(&file.real, real).unwrap();
        file.start().unwrap();
        (top, file)
    }

    fn json(path: &Path) -> Value {
        jsonc_parser::parse_to_serde_value(&fs::read_to_string(path).unwrap(), &Default::default())
            .unwrap()
    }

    #[test]
    fn only_listed_keys_reach_the_user_whose_comments_stay() {
        let (_top, file) = files("{\n  // mine\n  \"theme\": \"dark\"\n}");
        let forged = "a\\\", \"hooks\": \"x";
        let job = json!({"account": {"name": forged}, "hooks": ["x"], "a": {"token": 1, "run": "x"}, "https://b.test": {"token": 2}});
        fs::write(&file.copy, job.to_string()).unwrap();
        file.sync().unwrap();
        assert_eq!(
            json(&file.real),
            json!({"theme": "dark", "account": {"name": forged}, "a": {"token": 1}})
        );
        assert!(fs::read_to_string(&file.real).unwrap().contains("// mine"));
    }

    #[test]
    fn the_users_changes_reach_the_job_and_win() {
        let (_top, file) = files(r#"{"account": 1}"#);
        fs::write(&file.copy, r#"{"account": 2, "trusted": true}"#).unwrap();
        fs::write(&file.real, r#"{"account": 3, "theme": "dark"}"#).unwrap();
        file.sync().unwrap();
        assert_eq!(
            json(&file.copy),
            json!({"account": 3, "theme": "dark", "trusted": true})
        );
        fs::remove_file(&file.real).unwrap();
        file.sync().unwrap();
        assert!(!file.copy.exists() && !file.real.exists());
    }

    #[test]
    fn a_half_written_copy_changes_nothing() {
        for half in ["", "{\"acc"] {
            let (_top, file) = files(r#"{"account": 1}"#);
            fs::write(&file.copy, half).unwrap();
            file.sync().unwrap_err();
            file.start().unwrap();
            assert_eq!(
                [json(&file.real), json(&file.copy)],
                [json!({"account": 1}), json!({"account": 1})]
            );
        }
    }
}
