//! The stored form of a limit, and the manual's table of them.

#![expect(
    clippy::disallowed_methods,
    reason = "a test reads and writes the committed manual"
)]

use std::fs;
use std::path::Path;

use serde_json::json;

use super::table::{Limit, LimitId, MANUAL_ROWS, fence_removed};

const TABLE_HEAD: &str = "| Id | Class | Appears | Means |\n|---|---|---|---|\n";

#[test]
fn the_manuals_table_of_limits_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../SECURITY.md");
    let committed = fs::read_to_string(&path).unwrap();
    let (before, rest) = committed.split_once(TABLE_HEAD).unwrap();

    let mut current = format!("{before}{TABLE_HEAD}");
    for (id, class, appears, means) in MANUAL_ROWS {
        let class = json!(class);
        let class = class.as_str().unwrap();
        current += &format!("| `{id}` | {class} | {appears} | {means} |\n");
    }
    let after = rest.split_inclusive('\n');
    current.extend(after.skip_while(|line| line.starts_with('|')));

    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == current,
        "run `UPDATE_SCHEMA=1 cargo test -p fence-core`"
    );
}

#[test]
fn a_limit_is_stored_with_its_id_and_class() {
    let limit = fence_removed();
    let stored = json!({ "id": "fence_removed", "class": "incident", "text": limit.text });
    assert_eq!(json!(limit), stored);
    assert_eq!(serde_json::from_value::<Limit>(stored).unwrap(), limit);
}

#[test]
fn a_limit_of_another_release_is_read_whole() {
    let earlier = json!({ "id": "fence_removed", "text": "Gone." });
    let later = json!({ "id": "weather", "class": "seasonal", "text": "It rained." });
    for (stored, id) in [
        (earlier, LimitId::FenceRemoved),
        (later, LimitId::Other("weather".into())),
    ] {
        let limit: Limit = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(limit.id, id);
        assert_eq!(json!(limit), stored);
    }
}
