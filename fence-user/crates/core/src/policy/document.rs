//! Parses YAML or JSON into a tree with line numbers, within limits on size and depth.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use super::error::{PolicyError, policy_error, printable};
use super::text::without_json_comments;

const MAX_DEPTH: usize = 32;
/// The parser's id for the anchor of a value that has none.
const NO_ANCHOR: usize = 0;
/// The limit on the tree with its aliases expanded.
const MAX_SIZE: Size = Size {
    values: 1_000_000,
    text_bytes: 16 << 20,
};

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    text_bytes: usize,
}

/// A value and the line that it starts on.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// Nothing, null, or a blank string.
    Empty,
    /// Any scalar, trimmed. Its key decides its type, so `no` can be a host and `"true"` a boolean.
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

/// A list or a map whose end has not been read yet.
struct Unfinished {
    line: usize,
    anchor: usize,
    size_before: Size,
    children: Vec<Node>,
}

/// Parses the one document in `text`.
pub(super) fn parse(text: &str) -> Result<Node, PolicyError> {
    let text = without_json_comments(text);
    let mut open: Vec<Unfinished> = Vec::new();
    let mut anchors: HashMap<usize, (Value, Size)> = HashMap::new();
    let mut size = Size::default();
    let mut root = Node {
        line: 1,
        value: Value::Empty,
    };
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| syntax(&error, &text))?;
        let mut line = span.start.line();
        let mut size_before = size;
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(policy_error!("`!` starts a YAML tag, and a policy has none; quote a path pattern, and to exclude a host, list it under `deny`").at(line));
        }
        let (value, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if open.len() == MAX_DEPTH {
                    return Err(too_deep().at(line));
                }
                open.push(Unfinished {
                    line,
                    anchor: anchor_id,
                    size_before,
                    children: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(done) = open.pop() else { continue };
                line = done.line;
                size_before = done.size_before;
                let value = if matches!(event, Event::SequenceEnd { .. }) {
                    Value::List(done.children.into())
                } else {
                    let (pairs, _) = done.children.as_chunks();
                    Value::Map(
                        pairs
                            .iter()
                            .cloned()
                            .map(|[key, value]| (key, value))
                            .collect(),
                    )
                };
                (value, done.anchor)
            }
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                size.text_bytes += value.len();
                (
                    scalar(&value, style).map_err(|error| error.at(line))?,
                    anchor_id,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let (value, added) = anchors.get(&anchor_id).ok_or_else(|| {
                    policy_error!("an alias is used inside its own anchor; write the value out")
                        .at(line)
                })?;
                size.values += added.values;
                size.text_bytes += added.text_bytes;
                (value.clone(), NO_ANCHOR)
            }
            _ => continue,
        };
        size.values += 1;
        if size.values > MAX_SIZE.values || size.text_bytes > MAX_SIZE.text_bytes {
            return Err(policy_error!(
                "the file is too large once its aliases are expanded; use fewer entries and aliases"
            )
            .at(line));
        }
        if anchor != NO_ANCHOR {
            let added = Size {
                values: size.values - size_before.values,
                text_bytes: size.text_bytes - size_before.text_bytes,
            };
            anchors.insert(anchor, (value.clone(), added));
        }
        let node = Node { line, value };
        match (open.last_mut(), &root.value, &node.value) {
            (Some(parent), ..) => parent.children.push(node),
            (None, Value::Empty, _) => root = node,
            (None, _, Value::Empty) => {}
            (None, ..) => {
                return Err(policy_error!(
                    "a second document starts here; remove the `---` and merge the two"
                )
                .at(line));
            }
        }
    }
    Ok(root)
}

fn scalar(text: &str, style: ScalarStyle) -> Result<Value, PolicyError> {
    match text.trim() {
        "~" | "null" | "Null" | "NULL" if matches!(style, ScalarStyle::Plain { .. }) => {
            Ok(Value::Empty)
        }
        text => Value::of_text(text),
    }
}

impl Value {
    pub fn of_text(text: &str) -> Result<Self, PolicyError> {
        match text.trim() {
            "" => Ok(Self::Empty),
            text if text.contains(char::REPLACEMENT_CHARACTER) => Err(policy_error!(
                "this value is neither UTF-8 nor UTF-16; save the file as UTF-8"
            )),
            text => Ok(Self::Text(text.into())),
        }
    }
}

/// Words the parser's error in terms of what the author most likely meant.
fn syntax(error: &ScanError, text: &str) -> PolicyError {
    let line = error.marker().line();
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let unquoted = |starts: fn(&str) -> bool| {
        let mut words = source.split([' ', '\t', ',']);
        let word =
            words.find(|word| starts(word) || starts(word.strip_prefix('[').unwrap_or("")))?;
        let word = if starts(word) { word } else { &word[1..] };
        Some(printable(
            &word
                .trim_end_matches([']', '}'])
                .chars()
                .take(300)
                .collect::<String>(),
        ))
    };
    let needs_quotes = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep().at(line),
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => {
            unquoted(|word| word.starts_with('*'))
        }
        _ => unquoted(|word| {
            word.starts_with('@')
                || word.starts_with('[') && !word.starts_with("[[") && word.contains("]:")
        }),
    };
    let error = match needs_quotes {
        Some(word) => policy_error!(
            "YAML gives the first character of {word} a meaning of its own; put it in quotes: \"{word}\""
        ),
        None if source.trim_start_matches(' ').starts_with('\t') => {
            policy_error!("YAML does not take a tab as indentation; indent with spaces")
        }
        None => policy_error!(
            "not valid YAML or JSON: {}; check the indentation, quotes and brackets",
            printable(&error.info())
        ),
    };
    error.at(line)
}

fn too_deep() -> PolicyError {
    policy_error!("values are nested more than {MAX_DEPTH} deep; a policy needs only a few levels")
}
