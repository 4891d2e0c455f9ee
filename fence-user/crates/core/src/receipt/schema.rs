//! Keeps the committed JSON Schemas equal to what the types say.

#![expect(
    clippy::disallowed_methods,
    reason = "the tests read and write the committed files"
)]

use std::fs;
use std::path::Path;

use schemars::{Schema, schema_for};
use serde_json::{Value, json};

use super::event::Event;
use super::history::History;
use super::json::to_json;
use super::model::Receipt;

#[test]
fn the_receipt_schema_is_current() {
    assert_current("receipt", &schema_for!(Receipt));
}

#[test]
fn the_history_schema_is_current() {
    assert_current("history", &schema_for!(History));
}

#[test]
fn the_event_schema_is_current() {
    let mut schema = schema_for!(Event);
    let types = schema
        .get_mut("oneOf")
        .and_then(Value::as_array_mut)
        .unwrap();
    let known = types
        .iter()
        .map(|each| &each["properties"]["type"]["const"]);
    let later = json!({
        "description": "An event of a later release.",
        "type": "object",
        "properties": { "type": { "type": "string", "not": { "enum": Vec::from_iter(known) } } },
        "required": ["type"],
    });
    types.push(later);
    assert_current("event", &schema);
}

fn assert_current(name: &str, schema: &Schema) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../../schema/{name}.schema.json"));
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, to_json(schema)).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap();
    assert!(
        committed == to_json(schema),
        "run `UPDATE_SCHEMA=1 cargo test schema`"
    );
}
