//! Compares JSON files value by value, and edits them in place.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

/// The keys that lead to a value, outermost first.
pub type KeyPath = Vec<String>;
/// Each value that is not an object.
pub type Leaves = BTreeMap<KeyPath, Value>;
/// No value means that the key is removed.
pub type Changes = BTreeMap<KeyPath, Option<Value>>;

pub fn leaves(text: &str) -> Result<Leaves> {
    let root: Option<serde_json::Map<String, Value>> =
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .context("it is not a JSON object")?;
    let mut leaves = Leaves::new();
    let mut ahead = vec![(KeyPath::new(), root.unwrap_or_default())];
    while let Some((above, object)) = ahead.pop() {
        for (key, value) in object {
            let path = [&above[..], &[key]].concat();
            if let Value::Object(inner) = value {
                ahead.push((path, inner));
            } else {
                leaves.insert(path, value);
            }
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
    // Removals come first, since a new value may take the place of an object.
    changes.sort_by_key(|(_, value)| value.is_some());
    for (path, value) in changes {
        change(&root.object_value_or_set(), path, value.as_ref());
    }
    Ok(root.to_string())
}

fn change(object: &CstObject, path: &[String], value: Option<&Value>) {
    let [key, rest @ ..] = path else {
        return;
    };
    let old = object.get(key);
    if old.is_none() && value.is_none() {
        return;
    }
    if !rest.is_empty() {
        let inner = object.object_value_or_set(key);
        change(&inner, rest, value);
        if inner.properties().is_empty() {
            change(object, &path[..1], None);
        }
        return;
    }
    match (old, value) {
        (Some(old), Some(value)) => old.set_value(input(value)),
        (Some(old), None) => old.remove(),
        (None, Some(value)) => {
            object.append(key, input(value));
        }
        (None, None) => {}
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
