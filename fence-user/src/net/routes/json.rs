//! Walks the JSON of a server's reply.

use serde_json::{Map, Value};

/// Calls `visit` for each object in `value`, the outer ones first.
pub fn each_object(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Object(object) => {
            visit(object);
            for inner in object.values_mut() {
                each_object(inner, visit);
            }
        }
        Value::Array(items) => {
            for item in items {
                each_object(item, visit);
            }
        }
        _ => {}
    }
}
