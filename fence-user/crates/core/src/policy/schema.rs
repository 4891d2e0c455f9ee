//! The JSON Schema of the policy file, and the test that the committed copy is current.

#![expect(
    clippy::disallowed_methods,
    reason = "the test reads and writes the committed file"
)]

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::native::{PolicyFile, PortRange, PresetName, Version};
use super::presets;
use super::table::{At, Many};

const COMMITTED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../../schema/policy.schema.json"
);

/// Gives a type that is read by hand a schema, written in place wherever the type is used.
macro_rules! describe {
    ($name:ident $(<$item:ident>)?, $schema:expr) => {
        impl$(<$item: JsonSchema>)? JsonSchema for $name$(<$item>)? {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn schema_id() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    };
}

describe!(At<T>, |generator| generator.subschema_for::<T>());
describe!(Many<T>, |generator| json_schema!({
    "anyOf": [generator.subschema_for::<Vec<Option<T>>>(), generator.subschema_for::<T>()]
}));
describe!(
    Version,
    |_| json_schema!({ "type": "integer", "enum": [1] })
);
describe!(PresetName, |_| json_schema!({
    "type": "string",
    "enum": presets::ALL.iter().map(|preset| preset.name).collect::<Vec<_>>()
}));
describe!(PortRange, |_| json_schema!({
    "type": ["integer", "string"],
    "minimum": 1,
    "maximum": 65535,
    "pattern": "^[0-9]+(-[0-9]+)?(/(tcp|udp))?$"
}));

fn generate() -> Schema {
    let mut schema = SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<PolicyFile>();
    if let Some(serde_json::Value::Object(keys)) = schema.get_mut("properties") {
        keys.insert("$schema".into(), serde_json::json!({ "type": "string" }));
    }
    schema
}

#[test]
fn the_committed_schema_is_current() {
    let generated = serde_json::to_string_pretty(&generate()).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(COMMITTED, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(COMMITTED).unwrap();
    assert!(
        committed == generated,
        "run `UPDATE_SCHEMA=1 cargo test schema`"
    );
}

#[test]
fn the_schema_and_the_reader_know_the_same_keys() {
    let schema = generate().to_value();
    for (pointer, document) in [
        ("/properties", "{ zzzzzzzzzzzz: 1 }"),
        (
            "/definitions/FileRules/properties",
            "files: { zzzzzzzzzzzz: 1 }",
        ),
        (
            "/definitions/OriginEntry/properties",
            "origins: { zzzzzzzzzzzz: 1 }",
        ),
        (
            "/definitions/EnvRules/properties",
            "env: { zzzzzzzzzzzz: 1 }",
        ),
        (
            "/definitions/DetailedRule/properties",
            "allow: { zzzzzzzzzzzz: 1 }",
        ),
        (
            "/definitions/DetailedSecret/properties",
            "secrets: { zzzzzzzzzzzz: 1 }",
        ),
        (
            "/definitions/DetailedRepo/properties",
            "repos: { zzzzzzzzzzzz: 1 }",
        ),
    ] {
        let root = super::document::parse(document).unwrap();
        let message = root.read::<PolicyFile>().err().unwrap().message;
        let mut read: Vec<_> = message
            .split_once("one of ")
            .unwrap()
            .1
            .split(", ")
            .collect();
        read.sort_unstable();
        let mut described: Vec<_> = schema
            .pointer(pointer)
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
            .collect();
        described.sort_unstable();
        assert_eq!(described, read);
    }
}
