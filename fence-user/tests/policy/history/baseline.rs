//! `fence report --baseline`.

use serde_json::json;

use super::{Run, targets};
use crate::User;

fn with_baseline() -> User {
    let user = User::new();
    let first = Run::on(1)
        .reaches("api.test:443@192.0.2.1", "git")
        .reaches(":5432@192.0.2.9", "psql");
    first.save(&user, "old/1.json");
    Run::on(2)
        .tries("ads.test", "node")
        .reaches("old.test:443", "wget")
        .save(&user, "old/2.json");
    user
}

#[test]
fn only_a_host_and_port_that_no_baseline_run_used_is_new() {
    let user = with_baseline();
    let today = || Run::on(9);
    for (run, new) in [
        (today().reaches("api.test:443@192.0.2.77", "other"), &[][..]),
        (
            today().tries("api.test", "git").tries("ads.test", "node"),
            &[],
        ),
        (
            today()
                .tries("api.test:443", "git")
                .reaches(":5432@::ffff:192.0.2.9", "psql"),
            &[],
        ),
        (
            today()
                .tries(":22@192.0.2.50", "sshd")
                .set("/denials/0/kind", json!("inbound")),
            &[],
        ),
        (today().reaches("api.test:80", "git"), &["api.test:80"]),
        (
            today().reaches("api.test:443/udp", "git"),
            &["api.test:443/udp"],
        ),
        (today().reaches("ads.test:443", "node"), &["ads.test:443"]),
        (
            today().reaches("api.test.evil.test:443@192.0.2.1", "git"),
            &["api.test.evil.test:443"],
        ),
        (today().tries("api.tes", "git"), &["api.tes"]),
        (today().tries(":443@192.0.2.1", "git"), &["192.0.2.1:443"]),
        (
            today()
                .tries("new.test", "git")
                .tries("new.test:443", "git"),
            &["new.test:443"],
        ),
    ] {
        run.save(&user, "today.json");
        let report = user.types("report today.json --format json --baseline old");
        assert_eq!(
            targets(&report.exits(i32::from(!new.is_empty())).json()["new"]),
            new
        );
    }
}

#[test]
fn every_format_shows_what_is_new_with_its_command_and_what_is_gone() {
    let user = with_baseline();
    let run = Run::on(9)
        .tries("api.test", "git")
        .tries("ads.test", "node")
        .reaches("new.test:443", "postinstall");
    run.save(&user, "today.json");
    for format in ["text", "markdown", "html"] {
        let report = user.types(&format!(
            "report today.json --baseline old/1.json old/2.json --format {format}"
        ));
        report
            .exits(1)
            .prints("1 new target and 2 gone in 1 run, against a baseline of 2 runs");
        let (new, gone) = report.stdout.split_once("Gone").unwrap();
        assert!(
            new.contains("new.test:443")
                && new.contains("postinstall")
                && !new.contains("old.test")
        );
        assert!(
            gone.contains("old.test:443") && !gone.contains("api.test"),
            "{gone}"
        );
    }
    let report = user
        .types("report today.json --baseline old/1.json --baseline old/2.json --format json")
        .json();
    assert_eq!(targets(&report["gone"]), ["192.0.2.9:5432", "old.test:443"]);
    assert_eq!(report["new"][0]["commands"], json!([["postinstall"]]));
}

#[test]
fn the_changing_address_of_an_attached_container_is_not_new() {
    let user = with_baseline();
    let run = Run::on(9)
        .set("/run/attached_to", json!("the host"))
        .set("/policy/allow", json!(["192.0.2.8"]));
    run.reaches(":5432@172.17.0.4", "psql")
        .reaches(":5432@192.0.2.8", "psql")
        .save(&user, "today.json");
    let report = user.types("report today.json --format json --baseline old");
    assert_eq!(targets(&report.json()["new"]), ["192.0.2.8:5432"]);
}

#[test]
fn a_comparison_does_not_pass_on_a_record_that_was_not_read() {
    let user = with_baseline();
    Run::on(9).save(&user, "today/quiet.json");
    user.write("old/torn.json", "{");
    user.types("report today --baseline old")
        .exits(0)
        .warns("old/torn.json");
    user.types("report today --baseline old/torn.json")
        .exits(125)
        .warns("--baseline");
    user.types("report today --baseline missing")
        .exits(125)
        .warns("--baseline");
    user.write("today/torn.json", "{");
    user.types("report today --baseline old")
        .exits(125)
        .warns("may have a new host");
}

#[test]
fn nor_on_a_damaged_line_or_a_full_receipt() {
    let user = with_baseline();
    let mut events = Run::on(9).tries("new.test", "node").events();
    events[1].replace_range(30.., "\n");
    user.write("today.jsonl", events.concat());
    user.types("report today.jsonl --baseline old")
        .exits(125)
        .warns("today.jsonl: no event could be read in 1 of its lines");

    let full = Run::on(9).set("/denials_omitted", json!(50));
    full.save(&user, "today.json");
    user.types("report today.json --baseline old")
        .exits(125)
        .warns("was full");
}

#[test]
fn a_run_that_is_in_its_own_baseline_gets_a_warning() {
    let user = with_baseline();
    user.types("report old/2.json --baseline old")
        .exits(0)
        .warns("in the baseline too");
    user.types("report old/2.json --baseline old/1.json")
        .exits(1)
        .omits("baseline too");
}

#[test]
fn another_of_githubs_storage_accounts_is_not_new_but_a_strangers_is() {
    let user = User::new();
    let reaches = |day, account: &str| {
        Run::on(day).reaches(&format!("{account}.blob.core.windows.net:443"), "node")
    };
    reaches(1, "productionresultssa3").save(&user, "old/1.json");
    reaches(2, "productionresultssa11").save(&user, "usual.json");
    reaches(3, "stranger").save(&user, "odd.json");
    user.types("report usual.json --baseline old").exits(0);
    user.types("report odd.json --baseline old")
        .exits(1)
        .prints("stranger.blob.core.windows.net:443");
}
