//! `fence report` of several records.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;

use super::{Run, targets};
use crate::User;

fn three_runs() -> [Run; 3] {
    [
        Run::on(1)
            .reaches("a.test:443@192.0.2.1", "git")
            .reaches("a.test:443@192.0.2.2", "git"),
        Run::on(3)
            .reaches("A.test.:443@192.0.2.3", "npm")
            .tries("b.test", "node")
            .tries("b.test:80", "node"),
        Run::on(2)
            .tries("a.test:443", "curl")
            .tries("c.test", "curl"),
    ]
}

#[test]
fn each_host_has_its_runs_its_times_and_its_commands() {
    let user = User::new();
    for (run, path) in three_runs()
        .iter()
        .zip(["all/1.json", "all/deep/2.json", "all/3.json"])
    {
        run.save(&user, path);
    }
    let merged = user.types("report all --format json").exits(0).json();
    assert_eq!(
        targets(&merged["hosts"]),
        ["a.test:443", "b.test:80", "c.test"]
    );
    let row = &merged["hosts"][0];
    let fields = [
        "runs",
        "runs_reached",
        "runs_denied",
        "connections",
        "denials",
    ];
    assert_eq!(fields.map(|it| row[it].as_u64().unwrap()), [3, 2, 1, 3, 1]);
    assert_eq!(row["first_seen"], "2026-01-01T00:00:00.000Z");
    assert_eq!(row["last_seen"], "2026-01-03T00:00:00.000Z");
    assert_eq!(row["last_run_id"], "20260103-000000-000aaaaa");
    assert_eq!(row["commands"], json!([["git"], ["curl"], ["npm"]]));
    let named = user.types("report all/1.json all/3.json all/deep --format json");
    assert_eq!(named.json(), merged);
    for format in ["text", "markdown", "html"] {
        let report = user.types(&format!("report all --format {format}"));
        for text in [
            "3 runs, 3 targets denied, 1 reached",
            "b.test:80",
            "node",
            "2026-01-03 00:00:00 UTC",
        ] {
            report.exits(0).prints(text);
        }
    }
}

#[test]
fn a_run_counts_once_in_whichever_forms_a_folder_has_it() {
    let user = User::new();
    let [first, second, third] = three_runs();
    for (run, path) in [
        (&first, "plain/1.json"),
        (&second, "plain/2.json"),
        (&third, "plain/3.json"),
    ] {
        run.save(&user, path);
    }
    first.save(&user, "mixed/a.json");
    user.write("mixed/a.jsonl", first.events().concat());
    user.write(
        "mixed/a copy.JSON",
        format!("\u{feff}{:#}\n", first.0).replace('\n', "\r\n"),
    );
    // A receipt from early in the run, and its events in rotated files.
    Run::on(3)
        .set("/run/ended", json!(null))
        .save(&user, "mixed/b.json");
    let events = second.events();
    user.write("mixed/events.jsonl", events[2..].concat());
    let mut rotated = GzEncoder::new(Vec::new(), Default::default());
    rotated.write_all(events[..2].concat().as_bytes()).unwrap();
    user.write("mixed/events.jsonl.1.gz", rotated.finish().unwrap());
    user.write("mixed/z.ndjson", third.events().concat().repeat(2));
    for other in ["mixed/README.md", "mixed/._a.json", "mixed/.git/x.json"] {
        user.write(other, "not a record");
    }

    let mixed = user.types("report mixed mixed/a.json --format json");
    assert_eq!(mixed.stderr, "");
    assert_eq!(
        mixed.json(),
        user.types("report plain --format json").json()
    );
}

#[test]
fn a_damaged_file_is_named_and_the_rest_are_read() {
    let user = User::new();
    let [first, second, _] = three_runs();
    first.save(&user, "all/good.json");
    user.write("all/torn.json", &second.0.to_string()[..200]);
    user.write("all/empty.jsonl", "");
    user.write("all/\x1b[2J.json", r#"{"version": 2}"#);
    for line in ["report all", "report all --format html", "suggest all"] {
        let outcome = user.types(line);
        outcome
            .exits(0)
            .warns("all/torn.json")
            .warns("all/empty.jsonl")
            .warns("upgrade fence")
            .omits("\x1b");
    }
    let merged = user.types("report all --format json").json();
    assert_eq!(targets(&merged["hosts"]), ["a.test:443"]);
    assert_eq!(merged["unreadable"].as_array().unwrap().len(), 3);

    user.write("none/notes.txt", "");
    for (line, cause) in [
        (
            "report all/torn.json all/empty.jsonl",
            "no record could be read",
        ),
        ("report none", "none has no .json"),
        (
            "report all typo.json",
            "there is no file, folder or run typo.json",
        ),
        ("report - --baseline -", "give - once"),
    ] {
        assert_eq!(user.types(line).exits(125).warns(cause).stdout, "");
    }
}

#[test]
fn one_file_of_many_runs_is_merged_for_people_but_stays_a_receipt_for_programs() {
    let user = User::new();
    let run = |day| Run::on(day).reaches("a.test:443", "git").events().concat();
    user.write("two.jsonl", String::from_iter((1..=2).map(run)));
    user.write("many.jsonl", String::from_iter((1..=30).rev().map(run)));
    user.types("report two.jsonl")
        .prints("run 20260101")
        .omits("2 runs");
    user.types("report two.jsonl --format html")
        .prints("2 runs");
    user.types("report two.jsonl --merge")
        .prints("reached in 2 runs");
    user.types("report many.jsonl").prints("reached in 30 runs");
    let last = user.types("report many.jsonl --format json");
    assert_eq!(
        last.warns("the last of 30 runs").json()["run"]["id"],
        "20260130-000000-000aaaaa"
    );
}

#[test]
fn rows_that_a_full_receipt_dropped_are_taken_from_its_events() {
    let user = User::new();
    let attached = || Run::on(1).set("/run/attached_to", json!("the host"));
    attached()
        .set("/denials_omitted", json!(1))
        .save(&user, "log/host.json");
    let mut events = attached()
        .tries("early.test", "curl")
        .tries("replaced.test", "curl")
        .events();
    let time = "2026-01-01T00:00:00.000Z";
    let summarised = json!({ "time": time, "type": "summarised", "denials_until": time, "run_id": "20260101-000000-000aaaaa", "sequence": 2 });
    events[2] = format!("{summarised}\n");
    user.write("log/host.jsonl", events.concat());
    user.types("report log/host.jsonl")
        .exits(0)
        .omits("early.test");
    let merged = user.types("report log --format json").json();
    assert_eq!(
        (targets(&merged["hosts"]), &merged["runs_incomplete"]),
        (vec!["early.test".into()], &json!(0))
    );
}
