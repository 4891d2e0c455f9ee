//! `fence report --host` and `--since`, and what a merged report says besides hosts.

use serde_json::json;

use super::Run;
use crate::User;

#[test]
fn a_row_has_the_command_the_origin_and_the_machine() {
    let user = User::new();
    let platform =
        |machine| json!({ "machine": machine, "os": "linux", "kernel": "6.1", "dns": "fenced" });
    let mut first = Run::on(1)
        .tries("a.example.com:443", "curl")
        .set("/platform", platform("web1"));
    first.0["denials"][0]["origin"] = json!({ "unit": "app.service" });
    first.save(&user, "runs/1.json");
    let second = Run::on(2)
        .reaches("b.example.com:443", "git")
        .reaches("other.test:443", "node");
    second
        .set("/platform", platform("web2"))
        .save(&user, "runs/2.json");

    let found = user.types("report runs --host *.example.com");
    let lines = Vec::from_iter(found.exits(0).stdout.lines());
    assert_eq!(lines.len(), 3, "{lines:#?}");
    for (line, words) in lines[1..].iter().zip([
        ["reached", "web2", "git", "b.ex"],
        ["denied", "web1", "curl", "app.service"],
    ]) {
        assert!(words.iter().all(|word| line.contains(word)), "{line}");
    }
    for format in ["markdown", "html", "json"] {
        user.types(&format!("report runs --host a.* --format {format}"))
            .prints("app.service")
            .omits("web2");
    }
    for pattern in ["a.example.com:443", "a.*:443"] {
        user.types(&format!("report runs --host {pattern}"))
            .prints("app.service");
    }
    user.types("report runs --host a.example.com:80")
        .prints("No run tried");
    user.types("report runs --host * --since 7d")
        .prints("No run tried");
    user.types("report runs --since 7d")
        .exits(125)
        .warns("no run was going");
    user.types("report runs --since 36500d").prints("2 runs");
}

#[test]
fn a_merged_report_keeps_pushes_and_changes_to_protected_paths() {
    let user = User::new();
    let mut run = Run::on(1);
    run.0["pushes"] = json!([{ "url": "https://git.example.com/app", "ref": "refs/heads/fix", "old": "0", "new": "1" }]);
    run.0["protected_paths_changed"] = json!(["/src/app/.envrc"]);
    run.save(&user, "runs/1.json");
    Run::on(2).save(&user, "runs/2.json");
    for format in ["text", "markdown", "html", "json"] {
        let report = user.types(&format!("report runs --format {format}"));
        report.prints("refs/heads/fix").prints("/src/app/.envrc");
    }
}

#[test]
fn a_merged_report_tells_what_happened_in_the_order_of_time() {
    let user = User::new();
    for (day, file) in [(1, "runs/z.json"), (2, "runs/a.json")] {
        let mut run = Run::on(day);
        run.0["protected_paths_changed"] = json!([format!("/src/day-{day}")]);
        run.save(&user, file);
    }
    let report = user.types("report runs");
    let place = |path| report.stdout.find(path).unwrap();
    assert!(place("/src/day-1") < place("/src/day-2"));
}

#[test]
fn a_run_that_was_killed_before_it_began_is_no_damage_but_an_emptied_receipt_is() {
    let user = User::new();
    Run::on(1).tries("a.test", "git").save(&user, "runs/1.json");
    Run::on(2).tries("a.test", "git").save(&user, "old.json");
    user.write("runs/20260314-092800-000aaaaa.json", "");
    user.write("runs/20260314-092800-000aaaaa.jsonl", "");
    let compared = user.types("report runs --baseline old.json");
    assert_eq!(compared.exits(0).stderr, "");

    user.write("runs/receipt.json", "");
    user.types("report runs --baseline old.json")
        .exits(125)
        .warns("it is empty");
}

#[test]
fn a_cut_receipt_in_a_joined_file_says_that_the_rest_was_not_read() {
    let user = User::new();
    let [first, cut, last] = [1, 2, 3].map(|day| format!("{:#}\n", Run::on(day).0));
    user.write("joined", format!("{first}{}{last}", &cut[..100]));
    user.types("report --merge joined")
        .warns("nothing after the damage was read");
}

#[test]
fn receipts_and_events_can_be_joined_in_any_order() {
    let user = User::new();
    let events = Run::on(2).tries("b.test", "git").events().concat();
    let receipt = Run::on(1).tries("a.test", "git").0;
    for receipt in [format!("{receipt}\n"), format!("{receipt:#}\n")] {
        for joined in [format!("{receipt}{events}"), format!("{events}{receipt}")] {
            let path = user.write("joined", joined);
            let report = user.fence(&["report", "--merge", path.to_str().unwrap()]);
            report
                .exits(0)
                .prints("2 runs")
                .prints("a.test")
                .prints("b.test");
        }
    }
}

#[test]
fn an_event_of_many_megabytes_is_refused() {
    let user = User::new();
    let start = Run::on(1).events().remove(0);
    let long = format!(
        r#"{{"time":"x","type":"denial","command":[{}""]}}"#,
        r#""","#.repeat(6 << 20)
    );
    let path = user.write("long.jsonl", format!("{start}{long}\n"));
    user.fence(&["report", path.to_str().unwrap()])
        .exits(125)
        .warns("a line of over 16 MiB");
}

#[test]
fn a_path_given_as_a_host_is_called_a_path() {
    for path in ["/data", "./data", "~/data"] {
        User::new()
            .fence(&["check", path])
            .exits(125)
            .warns("--write");
    }
}
