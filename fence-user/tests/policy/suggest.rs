//! `fence suggest`, on receipts written here.

use serde_json::{Value, json};

use crate::{Outcome, User};

const TIME: &str = "2026-01-01T00:00:00Z";

/// A denial of `command`; `target` is a host or an address, and port 0 stands for a lookup.
fn denial(target: &str, port: u16, reason: &str, command: &str) -> Value {
    let mut row = json!({
        "kind": "dns", "reason": reason, "command": command.split(' ').collect::<Vec<_>>(),
        "pid": 1, "count": 1, "first_seen": TIME, "last_seen": TIME,
    });
    let is_address = target.parse::<std::net::IpAddr>().is_ok();
    row[if is_address { "address" } else { "host" }] = target.into();
    if port != 0 {
        row["kind"] = "connect".into();
        row["port"] = port.into();
        row["protocol"] = if port == 123 { "udp" } else { "tcp" }.into();
    }
    row
}

fn suggest(user: &User, mode: &str, denials: &[Value]) -> Outcome {
    let receipt = json!({
        "version": 1, "mode": mode,
        "run": { "id": "1", "command": ["make"], "started": TIME, "ended": TIME, "exit_code": 0 },
        "platform": { "os": "linux", "kernel": "6.1", "dns": "fenced" },
        "policy": { "sources": [], "allow": ["listed.test"], "deny": ["denied.test"], "proposed": [] },
        "denials": denials,
        "allowed": [
            { "host": "listed.test", "address": "192.0.2.9", "port": 443, "protocol": "tcp", "count": 1, "commands": [["git", "fetch"]] },
        ],
        "looked_up": if mode == "audit" { json!([{ "host": "listed.test", "command": ["git"] }]) } else { json!([]) },
        "events_lost": 0, "denials_omitted": 0, "limits": [],
    });
    user.write("receipt.json", receipt.to_string());
    user.fence(&["suggest", "receipt.json"])
}

#[test]
fn an_audit_gives_a_whole_policy_with_ports_and_commands() {
    let user = User::new();
    let outcome = suggest(
        &user,
        "audit",
        &[
            denial("a.test", 0, "not_listed", "curl a"),
            denial("a.test", 8443, "not_listed", "curl a"),
            denial("a.test", 8443, "not_listed", "wget a"),
            denial("time.test", 123, "not_listed", "sntp"),
            denial("lookup.test", 0, "not_listed", "dig"),
            denial("raw.test", 443, "not_listed", "nc"),
            denial("raw.test", 443, "unknown_protocol", "nc"),
            denial("2001:db8::1", 22, "not_listed", "ssh"),
            denial("127.0.0.1", 5432, "host_service", "psql"),
            denial("denied.test", 443, "denied", "curl denied"),
        ],
    );
    outcome
        .exits(0)
        .prints("a.test:8443 # curl a; wget a")
        .prints("listed.test:443 # git fetch")
        .prints("#   denied.test");
    assert_eq!(
        user.check_file(&outcome.stdout, &[]).in_force(),
        [
            "allow a.test:8443",
            "allow listed.test:443",
            "allow localhost:5432",
            "allow lookup.test:443",
            "allow time.test:123/udp",
            "allow { host: \"raw.test\", ports: [443], check_name: false }",
            "allow [2001:db8::1]:22",
        ]
    );
}

#[test]
fn a_lookup_does_not_bring_back_a_port_that_was_denied() {
    let user = User::new();
    let outcome = suggest(
        &user,
        "audit",
        &[denial("listed.test", 443, "denied", "git")],
    );
    outcome
        .exits(0)
        .prints("#   listed.test port 443")
        .omits("- listed.test");
}

#[test]
fn an_enforced_run_gives_only_what_to_add() {
    let user = User::new();
    let outcome = suggest(
        &user,
        "enforce",
        &[
            denial("a.test", 0, "not_listed", "curl"),
            denial("listed.test", 22, "port_not_listed", "ssh"),
        ],
    );
    assert_eq!(
        user.check_file(&outcome.stdout, &[]).in_force(),
        ["allow a.test", "allow listed.test:22"]
    );
    suggest(&user, "enforce", &[])
        .exits(0)
        .prints("nothing to add");
}

#[test]
fn a_job_cannot_write_rules_of_its_own_into_the_suggestion() {
    let user = User::new();
    let outcome = suggest(
        &user,
        "enforce",
        &[
            denial(
                "a.test",
                443,
                "not_listed",
                "sh \n  - evil.test\r\u{2028}\x1b[2J",
            ),
            denial("*.evil.test", 0, "not_listed", "dig"),
            denial("b.test\n  - evil.test", 0, "not_listed", "dig"),
            denial("127.1", 0, "not_listed", "dig"),
        ],
    );
    assert_eq!(
        user.check_file(&outcome.omits("\x1b").stdout, &[])
            .in_force(),
        ["allow a.test:443"]
    );
}

#[test]
fn without_a_record_it_says_how_to_make_one() {
    User::new()
        .fence(&["suggest"])
        .exits(125)
        .warns("fence run");
}
