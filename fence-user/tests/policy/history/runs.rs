//! `fence runs`.

use serde_json::json;

use super::Run;
use crate::User;

const RUNS: &str = "../.local/state/fence/runs";

#[test]
fn runs_are_listed_newest_first_and_their_ids_name_them() {
    let user = User::new();
    assert_eq!(user.types("runs --format json").exits(0).json(), json!([]));
    user.types("runs").exits(0).prints("No run is recorded");

    let first = Run::on(1)
        .reaches("a.test:443", "git")
        .reaches("a.test:80", "git")
        .tries("b.test", "curl");
    let first = first
        .set("/run/project", json!("/src/\x1b[2J\napp"))
        .set("/run/exit_code", json!(3));
    first.save(&user, &format!("{RUNS}/20260101-000000-000aaaaa.json"));
    let killed = Run::on(2).tries("c.test", "curl").events();
    user.write(
        &format!("{RUNS}/20260102-000000-000aaaaa.jsonl"),
        killed[..2].concat(),
    );
    user.write(&format!("{RUNS}/20260103-000000-000aaaaa.json"), "{");

    let runs = user
        .types("runs --format json")
        .exits(0)
        .warns("20260103")
        .json();
    let fields = ["run_id", "exit_code", "hosts_reached", "denials", "running"];
    let rows = runs
        .as_array()
        .unwrap()
        .iter()
        .map(|run| fields.map(|it| &run[it]));
    assert_eq!(
        json!(Vec::from_iter(rows)),
        json!([
            ["20260102-000000-000aaaaa", null, 0, 1, false],
            ["20260101-000000-000aaaaa", 3, 1, 1, false]
        ])
    );
    let table = user.types("runs");
    table
        .prints("2026-01-01 00:00:00 UTC")
        .prints("unfinished")
        .prints("app  make")
        .omits("\x1b");
    user.types("report 20260102 --baseline 20260101")
        .exits(1)
        .prints("c.test");
}

#[test]
fn keep_changes_what_is_kept_and_the_list_says_it() {
    let user = User::new();
    user.types("runs")
        .prints("1000 more with a denial for 365 days");
    user.types("runs --keep denied=5000,denied=730d").exits(0);
    user.types("runs --keep all=7d").exits(0);
    for wrong in ["denied", "old=3", "all=-1", "all=3w", "all=99999999999"] {
        user.types(&format!("runs --keep {wrong}"))
            .exits(125)
            .warns("as in denied=5000");
    }
    user.types("runs")
        .prints("500 runs for 7 days")
        .prints("5000 more with a denial for 730 days");
}
