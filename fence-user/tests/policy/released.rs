//! What users stored with the first release. Its `fence trust` wrote the record for the policy, and
//! neither file ever changes. `report.rs` opens that release's receipt and events.

use std::os::unix::ffi::OsStrExt;

use sha2::{Digest, Sha256};

use crate::User;

const POLICY: &str = include_str!("../samples/policy-v1.yaml");
const TRUST: &str = include_str!("../samples/trust-v1.json");

/// A project with the policy, and the record where that release put it.
fn upgraded_user() -> User {
    let user = User::new();
    let policy = user.write("fence.yaml", POLICY);
    let digest = Sha256::digest(policy.as_os_str().as_bytes());
    let name = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
    user.write(&format!("../.local/state/fence/trust/{name}.json"), TRUST);
    user
}

#[test]
fn a_trusted_version_1_policy_is_in_force_with_all_that_it_said_then() {
    let record: serde_json::Value = serde_json::from_str(TRUST).unwrap();
    let then: Vec<String> = serde_json::from_value(record["terms"].clone()).unwrap();
    let outcome = upgraded_user().fence(&["check"]);

    // A preset may gain hosts.
    let mut now = outcome.omits("proposed").in_force();
    now.retain(|term| !term.contains("gitlab") || then.iter().any(|it| it == term));
    assert_eq!(now, then);
}

#[test]
fn a_version_1_trust_record_shows_only_the_edit_as_new() {
    let user = upgraded_user();
    let edited = POLICY.replace("  - example.com\n", "  - new.test\n");
    user.write("fence.yaml", edited);
    user.verdicts(&[], &[], &["new.test", "api.example.com:443"]);

    let outcome = user.fence(&["trust", "--yes"]);
    let lines = outcome.exits(0).stdout.lines().map(str::trim);
    let is_change = |line: &&str| line.starts_with(['+', '-']) && !line.contains("gitlab");
    let mut changes = Vec::from_iter(lines.filter(is_change));
    changes.sort();
    assert_eq!(changes, ["+ allow new.test", "- allow example.com"]);
}
