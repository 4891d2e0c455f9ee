//! Compares JSON files value by value, and edits them in place.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

/// Each value that is not an object, by the keys that lead to it.
pub type Leaves = BTreeMap<Vec<String>, Value>;
/// No value means that the key is removed.
pub type Changes = BTreeMap<Vec<String>, Option<Value>>;

pub fn leaves(text: &str) -> Result<Leaves> {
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

pub fn changes(old: &Leaves, new: &Leaves) -> Changes {
    let changed = old
        .keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path));
    changed
        .map(|path| (path.clone(), new.get(path).cloned()))
        .collect()
}

/// Edits the text, so that its comments and its order stay.
pub fn apply(text: &str, changes: &Changes) -> Result<String> {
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
