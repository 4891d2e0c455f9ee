//! The values of arguments: what they are once their variables are filled in, and how they are written.

use std::collections::{BTreeMap, BTreeSet};

use graphql_parser::query::{Value, VariableDefinition};
use serde_json::{Map, Value as Json};

use super::super::call::Refusal;

pub type Literal<'a> = Value<'a, &'a str>;

pub struct Variables<'a> {
    /// The type of each, and its value if it has one.
    defined: BTreeMap<&'a str, (String, Option<Json>)>,
    /// Those that were written. A server refuses a query that defines others.
    used: BTreeSet<&'a str>,
}

impl<'a> Variables<'a> {
    /// A default becomes the variable's value, so that the server has nothing to choose.
    pub fn new(definitions: &[VariableDefinition<'a, &'a str>], given: &Map<String, Json>) -> Self {
        let mut variables = Self {
            defined: BTreeMap::new(),
            used: BTreeSet::new(),
        };
        for definition in definitions {
            let default = || Some(variables.evaluate(definition.default_value.as_ref()?));
            let value = given.get(definition.name).cloned().or_else(default);
            let mut kind = definition.var_type.to_string();
            // Its default let it stand where a value is required.
            if definition.default_value.is_some()
                && value != Some(Json::Null)
                && !kind.ends_with('!')
            {
                kind.push('!');
            }
            variables.defined.insert(definition.name, (kind, value));
        }
        variables
    }

    pub fn evaluate(&self, literal: &Literal<'a>) -> Json {
        match literal {
            Value::Variable(name) => self
                .defined
                .get(name)
                .and_then(|it| it.1.clone())
                .unwrap_or_default(),
            Value::Int(number) => number.as_i64().into(),
            Value::Float(number) => (*number).into(),
            Value::String(text) => text.as_str().into(),
            Value::Boolean(value) => (*value).into(),
            Value::Null => Json::Null,
            Value::Enum(name) => (*name).into(),
            Value::List(items) => items.iter().map(|it| self.evaluate(it)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, it)| (*name, self.evaluate(it)))
                .collect(),
        }
    }

    /// Whether no variable occurs twice in `literals`, which could then stand for far more than the request.
    pub fn are_distinct<'b>(literals: impl Iterator<Item = &'b Literal<'a>>) -> bool
    where
        'a: 'b,
    {
        let mut seen = BTreeSet::new();
        let mut waiting = Vec::from_iter(literals);
        while let Some(literal) = waiting.pop() {
            match literal {
                Value::Variable(name) if !seen.insert(name) => return false,
                Value::List(items) => waiting.extend(items),
                Value::Object(fields) => waiting.extend(fields.values()),
                _ => {}
            }
        }
        true
    }

    /// A string in JSON is one in GraphQL too.
    pub fn write(&mut self, literal: &Literal<'a>) -> Result<String, Refusal> {
        Ok(match literal {
            Value::Variable(name) if self.defined.contains_key(name) => {
                self.used.insert(name);
                format!("${name}")
            }
            Value::Variable(name) => {
                return Err(Refusal::not_listed(format!(
                    "${name}, which is not defined"
                )));
            }
            Value::Enum(name) => (*name).into(),
            Value::List(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|it| self.write(it)).collect();
                format!("[{}]", items?.join(","))
            }
            Value::Object(fields) => {
                let field = |(name, it)| Ok(format!("{name}:{}", self.write(it)?));
                let fields: Result<Vec<_>, Refusal> = fields.iter().map(field).collect();
                format!("{{{}}}", fields?.join(","))
            }
            plain => self.evaluate(plain).to_string(),
        })
    }

    /// Those that were written so far.
    pub fn used(&self) -> BTreeSet<&'a str> {
        self.used.clone()
    }

    pub fn set_used(&mut self, used: BTreeSet<&'a str>) {
        self.used = used;
    }

    /// The definitions of the variables that were written, and their values.
    pub fn finish(mut self) -> (String, Map<String, Json>) {
        self.defined.retain(|name, _| self.used.contains(name));
        let definitions = self
            .defined
            .iter()
            .map(|(name, (kind, _))| format!("${name}:{kind}"));
        let definitions = parenthesised(&Vec::from_iter(definitions));
        let values = self
            .defined
            .into_iter()
            .filter_map(|(name, (_, value))| Some((name.into(), value?)));
        (definitions, values.collect())
    }
}

/// Nothing, if there are no `items`.
pub fn parenthesised(items: &[String]) -> String {
    if items.is_empty() {
        String::new()
    } else {
        format!("({})", items.join(","))
    }
}
