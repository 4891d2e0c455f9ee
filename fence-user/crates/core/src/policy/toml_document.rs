//! Parses TOML into the same tree as YAML and JSON.

use toml::de::{DeTable, DeValue};

use super::document::{Node, Value};
use super::error::{PolicyError, policy_error, printable};

/// The offset of each line's end.
struct Lines(Vec<usize>);

pub(super) fn parse(text: &str) -> Result<Node, PolicyError> {
    let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
    let table = DeTable::parse(text).map_err(|error| {
        policy_error!(
            "not valid TOML: {}; check the quotes and brackets",
            printable(error.message())
        )
        .at(lines.at(error.span().map_or(0, |span| span.start)))
    })?;
    lines.node(0, &DeValue::Table(table.into_inner()))
}

impl Lines {
    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }

    fn node(&self, offset: usize, value: &DeValue) -> Result<Node, PolicyError> {
        let line = self.at(offset);
        let text = |text: String| Value::Text(text.into());
        let value = match value {
            DeValue::String(string) => Value::of_text(string).map_err(|error| error.at(line))?,
            DeValue::Integer(number) => text(number.to_string()),
            DeValue::Float(number) => text(number.to_string()),
            DeValue::Boolean(switch) => text(switch.to_string()),
            DeValue::Datetime(time) => text(time.to_string()),
            DeValue::Array(items) => {
                let items = items
                    .iter()
                    .map(|item| self.node(item.span().start, item.get_ref()));
                Value::List(items.collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let mut entries = Vec::from_iter(table);
                entries.sort_by_key(|(key, _)| key.span().start);
                let mut pairs = Vec::new();
                for (key, value) in entries {
                    let at = key.span().start;
                    let name = DeValue::String(key.get_ref().clone());
                    pairs.push((self.node(at, &name)?, self.node(at, value.get_ref())?));
                }
                Value::Map(pairs.into())
            }
        };
        Ok(Node { line, value })
    }
}
