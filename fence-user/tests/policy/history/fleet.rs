//! The events of several machines in one file, as a collector may deliver them.

use serde_json::json;

use super::{Run, targets};
use crate::User;

fn fleet() -> [Vec<String>; 3] {
    let on = |day, machine| {
        Run::on(day)
            .set("/platform/machine", json!(machine))
            .reaches("api.test:443", "git")
    };
    [
        on(1, "web-1"),
        on(2, "web-2").tries("evil.test", "node"),
        on(3, "web-3").tries("evil.test", "sh"),
    ]
    .map(|run| run.events())
}

#[test]
fn order_and_retries_change_nothing_and_the_report_is_by_machine() {
    let user = User::new();
    user.write("clean.jsonl", fleet().concat().concat());
    let clean = user
        .types("report clean.jsonl --merge --format json")
        .json();
    assert_eq!(
        clean["machines"],
        json!({ "web-1": 1, "web-2": 1, "web-3": 1 })
    );
    let machines = clean["hosts"][1]["machines"].as_object().unwrap();
    assert_eq!(Vec::from_iter(machines.keys()), ["web-2", "web-3"]);

    for seed in 0..8 {
        let mut lines = [fleet().concat(), fleet().concat()].concat();
        fastrand::Rng::with_seed(seed).shuffle(&mut lines);
        user.write("mixed.jsonl", lines.concat());
        let mut mixed = user
            .types("report mixed.jsonl --merge --format json")
            .json();
        mixed["hosts"][1]["commands"]
            .as_array_mut()
            .unwrap()
            .sort_by_key(ToString::to_string);
        assert_eq!(mixed, clean);
    }
    let report = user.types("report mixed.jsonl");
    report
        .prints("3 runs on 3 machines")
        .prints("web-2, 1 run, denied: evil.test")
        .prints("on: web-2, web-3");
}

#[test]
fn a_gap_is_reported_with_its_run_and_machine_and_hides_no_other_event() {
    let user = User::new();
    for lost in [0, 2] {
        let mut fleet = fleet();
        fleet[1].remove(lost);
        fleet[2].clear();
        user.write("gap.jsonl", fleet.concat().concat());
        let report = user.types("report gap.jsonl");
        report
            .exits(0)
            .prints("20260102-000000-000aaaaa on web-2: 1 of this run's events are missing");
        let merged = user.types("report gap.jsonl --merge --format json").json();
        assert_eq!(targets(&merged["hosts"]), ["api.test:443", "evil.test"]);
    }
}

#[test]
fn events_as_other_programs_save_them_give_the_same_report() {
    let user = User::new();
    let merged = |bytes: &[u8]| {
        user.write("saved.jsonl", bytes);
        let mut report = user
            .types("report saved.jsonl --merge --format json")
            .json();
        let unreadable = report["unreadable"].take().as_array().unwrap().len();
        (report, unreadable)
    };
    let text = fleet().concat().concat();
    let (clean, _) = merged(text.as_bytes());

    let marked = String::from_iter(fleet().map(|run| format!("\u{feff}{}", run.concat())));
    let utf_16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    let tagged_later = text.replace(r#""kernel":"6.1","machine""#, r#""kernel":"6.1","other""#);
    assert_ne!(tagged_later, text);
    for saved in [marked.as_bytes(), &utf_16, tagged_later.as_bytes()] {
        assert_eq!(merged(saved), (clean.clone(), 0));
    }
    for first_line in ["Starting the collector", r#"{"time": "20"#] {
        let saved = format!("{first_line}\n{text}");
        assert_eq!(merged(saved.as_bytes()), (clean.clone(), 1));
    }
}
