//! Many runs at once: merged reports, baselines, one suggestion, and the list of runs.

mod baseline;
mod fleet;
mod merged;
mod runs;
mod search;
mod suggest;

use serde_json::{Value, json};

use crate::{Outcome, User};

/// The receipt of a finished run on that day of January.
struct Run(Value);

impl Run {
    fn on(day: u8) -> Self {
        let time = format!("2026-01-{day:02}T00:00:00.000Z");
        Self(json!({
            "version": 1, "mode": "enforce",
            "run": { "id": format!("202601{day:02}-000000-000aaaaa"), "command": ["make"], "started": time, "ended": time, "exit_code": 0 },
            "platform": { "os": "linux", "kernel": "6.1", "dns": "fenced" },
            "policy": { "sources": [], "allow": ["*"], "deny": [], "proposed": [] },
            "denials": [], "allowed": [], "events_lost": 0, "denials_omitted": 0, "limits": [],
        }))
    }

    /// `target` is `HOST:PORT`, and may be followed by `@ADDRESS`.
    fn reaches(self, target: &str, command: &str) -> Self {
        self.with_row("allowed", target, json!({ "commands": [[command]] }))
    }

    /// Without a port, it is a lookup.
    fn tries(self, target: &str, command: &str) -> Self {
        let kind = if target.contains(':') {
            "connect"
        } else {
            "dns"
        };
        let row = json!({ "kind": kind, "reason": "not_listed", "command": [command], "pid": 1 });
        self.with_row("denials", target, row)
    }

    fn with_row(mut self, list: &str, target: &str, mut row: Value) -> Self {
        let (target, address) = target
            .split_once('@')
            .map_or((target, None), |(it, at)| (it, Some(at)));
        let (host, port) = target
            .split_once(':')
            .map_or((target, None), |(it, port)| (it, Some(port)));
        (row["host"], row["address"]) = (
            json!(Some(host).filter(|it| !it.is_empty())),
            json!(address),
        );
        if let Some(port) = port {
            row["port"] = json!(port.trim_end_matches("/udp").parse::<u16>().unwrap());
            row["protocol"] = json!(if port.ends_with("/udp") { "udp" } else { "tcp" });
        }
        let time = &self.0["run"]["started"];
        (row["count"], row["first_seen"], row["last_seen"]) =
            (json!(1), time.clone(), time.clone());
        self.0[list].as_array_mut().unwrap().push(row);
        self
    }

    fn set(mut self, pointer: &str, value: Value) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap()[key] = value;
        self
    }

    fn save(&self, user: &User, path: &str) {
        user.write(path, format!("{:#}", self.0));
    }

    /// The lines of its events file.
    fn events(&self) -> Vec<String> {
        let receipt = &self.0;
        let run = &self.0["run"];
        let started = json!({
            "version": 1, "mode": receipt["mode"], "command": run["command"], "attached_to": run["attached_to"],
            "platform": receipt["platform"], "policy": receipt["policy"], "limits": [],
        });
        let rows = |list: &str, kind| {
            receipt[list]
                .as_array()
                .unwrap()
                .iter()
                .map(move |row| (kind, row.clone()))
        };
        let bodies = [("started", started)]
            .into_iter()
            .chain(rows("denials", "denial"))
            .chain(rows("allowed", "allowed"));
        let line = |(sequence, (kind, mut event)): (usize, (&str, Value))| {
            (event["type"], event["time"]) = (json!(kind), run["started"].clone());
            (event["run_id"], event["sequence"]) = (run["id"].clone(), json!(sequence));
            event["machine"] = receipt["platform"]["machine"].clone();
            format!("{event}\n")
        };
        bodies
            .chain([("ended", json!({ "exit_code": 0 }))])
            .enumerate()
            .map(line)
            .collect()
    }
}

impl User {
    /// `fence` with arguments that have no spaces.
    fn types(&self, line: &str) -> Outcome {
        self.fence(&Vec::from_iter(line.split(' ')))
    }
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

/// Each row of a list in a merged report, as `HOST:PORT`.
fn targets(rows: &Value) -> Vec<String> {
    let target = |row: &Value| {
        let port = row["port"]
            .as_u64()
            .map_or(String::new(), |port| format!(":{port}"));
        let udp = if row["protocol"] == "udp" { "/udp" } else { "" };
        format!("{}{port}{udp}", row["host"].as_str().unwrap())
    };
    rows.as_array().unwrap().iter().map(target).collect()
}
