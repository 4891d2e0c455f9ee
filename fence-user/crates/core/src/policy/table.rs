//! Reads typed values from a document's tree, and rejects unknown keys.

use std::collections::HashSet;

use super::document::{Node, Value};
use super::error::{PolicyError, choices, policy_error, quoted};

/// A type that can be read from a node.
pub(super) trait FromNode: Sized {
    fn from_node(node: &Node) -> Result<Self, PolicyError>;
}

/// A value with its line.
#[derive(Clone)]
pub(super) struct At<T> {
    pub line: usize,
    pub value: T,
}

/// A list, or one value in place of it. Empty entries are dropped.
pub(super) struct Many<T>(pub Vec<At<T>>);

/// A map whose keys are taken one by one. [`Table::finish`] refuses those that are left.
pub(super) struct Table {
    entries: Vec<(At<String>, Node)>,
    known: Vec<&'static str>,
    case: KeyCase,
}

#[derive(Clone, Copy, PartialEq)]
enum KeyCase {
    Exact,
    Any,
}

impl Node {
    pub fn read<T: FromNode>(&self) -> Result<T, PolicyError> {
        T::from_node(self).map_err(|error| error.at(self.line))
    }

    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Empty => true,
            Value::Text(_) => false,
            Value::List(items) => items.iter().all(|item| matches!(item.value, Value::Empty)),
            Value::Map(entries) => entries.is_empty(),
        }
    }

    /// The value of `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        let named = |node: &Node| matches!(&node.value, Value::Text(text) if &**text == key);
        entries
            .iter()
            .find(|entry| named(&entry.0))
            .map(|entry| &entry.1)
    }

    fn is_not(&self, expected: &str) -> PolicyError {
        let found = match &self.value {
            Value::Empty => "nothing".into(),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        policy_error!("found {found}; write {expected} here")
    }
}

impl Table {
    /// Reads a map of fence's own, where keys may be in any case.
    pub fn any_case(node: &Node) -> Result<Self, PolicyError> {
        Self::new(node, KeyCase::Any)
    }

    /// The value of `key`, unless it is absent or empty.
    pub fn take<T: FromNode>(&mut self, key: &'static str) -> Result<Option<T>, PolicyError> {
        let node = self
            .take_node(key)
            .filter(|node| !matches!(node.value, Value::Empty));
        node.map(|node| node.read()).transpose()
    }

    pub fn list<T: FromNode>(&mut self, key: &'static str) -> Result<Many<T>, PolicyError> {
        Ok(self.take(key)?.unwrap_or_default())
    }

    /// The keys and values of the map under `key`.
    pub fn entries<T: FromNode>(
        &mut self,
        key: &'static str,
    ) -> Result<Vec<(At<String>, T)>, PolicyError> {
        let entries = self
            .take::<Self>(key)?
            .into_iter()
            .flat_map(Self::into_entries);
        entries
            .map(|(key, value)| Ok((key, value.read()?)))
            .collect()
    }

    /// Adds the entries of `other`, in place of any with the same key.
    pub fn override_with(&mut self, other: Self) {
        self.entries
            .retain(|(key, _)| other.entries.iter().all(|new| new.0.value != key.value));
        self.entries.extend(other.entries);
    }

    /// Takes the entries that `wanted` picks, and returns their keys.
    pub fn take_if(&mut self, wanted: fn(&str, &Node) -> bool) -> Vec<At<String>> {
        let taken = self
            .entries
            .extract_if(.., |(key, value)| wanted(&key.value, value));
        taken.map(|(key, _)| key).collect()
    }

    /// The raw node of `key`. An empty node gets the key's line number.
    pub fn take_node(&mut self, key: &'static str) -> Option<Node> {
        self.known.push(key);
        let index = self.entries.iter().position(|(name, _)| {
            name.value == key || self.case == KeyCase::Any && name.value.eq_ignore_ascii_case(key)
        })?;
        let (name, mut node) = self.entries.remove(index);
        if node.is_empty() {
            node.line = name.line;
        }
        Some(node)
    }

    pub fn finish(self) -> Result<(), PolicyError> {
        match self.entries.first() {
            Some((At { line, value: key }, _)) => {
                Err(
                    policy_error!("unknown key {}; {}", quoted(key), choices(key, &self.known))
                        .at(*line),
                )
            }
            None => Ok(()),
        }
    }

    /// The entries that have not been taken.
    pub fn into_entries(self) -> Vec<(At<String>, Node)> {
        self.entries
    }

    fn new(node: &Node, case: KeyCase) -> Result<Self, PolicyError> {
        let pairs = match &node.value {
            Value::Empty => &[][..],
            Value::Map(pairs) => pairs,
            _ => return Err(node.is_not("`key: value` lines").at(node.line)),
        };
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (key, value) in pairs {
            let key: At<String> = key.read()?;
            let identity = if case == KeyCase::Any {
                key.value.to_ascii_lowercase()
            } else {
                key.value.clone()
            };
            if !seen.insert(identity) {
                return Err(policy_error!(
                    "duplicate key {}; merge the two into one",
                    quoted(&key.value)
                )
                .at(key.line));
            }
            entries.push((key, value.clone()));
        }
        Ok(Self {
            entries,
            known: Vec::new(),
            case,
        })
    }
}

impl FromNode for Table {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        Self::new(node, KeyCase::Exact)
    }
}

impl FromNode for String {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match &node.value {
            Value::Text(text) => Ok(text.to_string()),
            _ => Err(node.is_not("one value (in quotes, if it has brackets or a colon)")),
        }
    }
}

impl FromNode for bool {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match String::from_node(node)
            .unwrap_or_default()
            .to_ascii_lowercase()
            .as_str()
        {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(node.is_not("true or false")),
        }
    }
}

impl<T: FromNode> FromNode for At<T> {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        Ok(Self {
            line: node.line,
            value: node.read()?,
        })
    }
}

impl<T: FromNode> FromNode for Many<T> {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        let items = match &node.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(node),
        };
        let filled = items.iter().filter(|item| !item.is_empty());
        filled.map(Node::read).collect::<Result<_, _>>().map(Self)
    }
}

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> IntoIterator for Many<T> {
    type Item = At<T>;
    type IntoIter = std::vec::IntoIter<At<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
