//! The history of real runs, and the merged report in a real browser.

use fence_lab::*;
use serde_json::{Value, json};

fn json_of(job: &Job) -> Value {
    serde_json::from_str(&job.run().succeeds().stdout).unwrap()
}

/// Runs each `sh` block of the manual's page.
#[test]
fn the_manuals_commands_work_on_real_runs_and_find_a_new_host() {
    let lab = Lab::new();
    lab.dns().add("example.com", [ALLOWED]);
    let _servers = [
        lab.http((ALLOWED, 80)),
        lab.http((OTHER, 80)),
        lab.http((spare(20), 80)),
    ];
    // A job's own server has another port each time, and is no host.
    let job = "python3 -c 'import socket; s = socket.create_server((\"127.0.0.1\", 0)); socket.create_connection(s.getsockname())'
               curl -4fs http://example.com/";
    lab.write("job", job);
    let record = |name: &str| {
        let run = format!(
            "mkdir -p receipts last-week; fence run --audit --receipt {name}.json -- sh -e job"
        );
        lab.sh(run).run().succeeds();
    };
    record("last-week/1");
    record("receipts/1");
    lab.dns().add("example.com", [spare(20)]);
    record("today");
    for commands in [
        manual::block("docs/history.md", "Past runs"),
        manual::block("docs/history.md", "What is kept"),
        manual::block("docs/history.md", "One report for many"),
        manual::block("docs/history.md", "What is new"),
        manual::block("docs/history.md", "One list for many"),
    ] {
        lab.command(["sh", "-ec", &commands]).run().succeeds();
    }
    assert!(lab.read("fence.yaml").contains("example.com:80"));

    lab.write("job", format!("{job}; curl -4fs http://other.test/"));
    record("today");
    let news = lab.fence("report --baseline last-week receipts").run();
    news.exits(1)
        .prints("1 new target and 0 gone")
        .prints("by: curl -4fs http://other.test/");

    let runs = json_of(&lab.fence("runs --format json"));
    let newest = ["project", "hosts_reached", "exit_code"].map(|field| &runs[0][field]);
    assert_eq!(json!(newest), json!([ALICE.project(), 2, 0]));
    let machine = lab.sh("uname -n").run().stdout;
    let events = lab.sh("cat ~/.local/state/fence/runs/*.jsonl").run().stdout;
    let machine_of = |line| serde_json::from_str::<Value>(line).unwrap()["machine"].take();
    assert!(
        events
            .lines()
            .all(|line| machine_of(line) == machine.trim())
    );
    let all = json_of(&lab.sh("fence report ~/.local/state/fence/runs --format json"));
    assert_eq!(
        all["machines"],
        json!({ machine.trim(): runs.as_array().unwrap().len() })
    );
}

#[test]
fn empty_runs_do_not_prune_one_with_a_denial() {
    let lab = Lab::new();
    for who in [Who::User, Who::Root] {
        lab.fence("runs --keep all=2").by(who).run().succeeds();
        let script =
            "fence run -- probe resolve other.test; for n in 1 2 3 4; do fence run -- true; done";
        lab.sh(script).by(who).run().succeeds();
        let runs = json_of(&lab.fence("runs --format json").by(who));
        let denials = runs
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["denials"] != 0);
        assert_eq!(Vec::from_iter(denials), [false, false, true]);
    }
    let change = "fence runs --keep denied=0 || rm ~/.local/state/fence/retention.json";
    lab.sh(change).fenced("").run().fails();
}

#[test]
fn report_asks_a_run_that_keeps_its_record_in_another_users_home() {
    let lab = Lab::new();
    lab.sh("chmod 755 ~ .").by(Who::Root).run().succeeds();
    lab.start_fence(Who::Root, "--user bob --name bobs");
    lab.probe("resolve other.test")
        .entering("bobs")
        .by(Who::Root)
        .run();
    lab.fence("report bobs")
        .by(Who::Root)
        .run()
        .succeeds()
        .prints("other.test");
}

#[test]
fn in_a_browser_the_merged_page_filters_by_column_and_shows_hostile_text_as_text() {
    const HOSTILE: &str = r#"</code></table></script><script>alert(1)</script><img src=//other.test onerror=alert(2)>"'&lt;<!--"#;
    let lab = Lab::new();
    let time = "2026-01-01T00:00:00Z";
    let rows = [
        ("one.test", "npm", "web"),
        ("two.test", "npm one.test", "db"),
        ("three.test", "pip", "web"),
    ];
    for (host, command, container) in rows {
        let text = |start: &str| format!("{start}{HOSTILE}");
        let receipt = json!({
            "version": 1, "mode": "enforce",
            "run": { "id": text(host), "command": [HOSTILE], "started": time, "ended": time },
            "platform": { "machine": text(&host[..3]), "os": HOSTILE, "kernel": HOSTILE, "dns": HOSTILE },
            "policy": { "sources": [], "allow": [], "deny": [], "proposed": [] },
            "denials": [{
                "kind": HOSTILE, "host": text(host), "reason": HOSTILE, "command": [command, HOSTILE],
                "origin": { "container": text(container), "image": HOSTILE, "step": HOSTILE },
                "pid": 2, "count": 1, "first_seen": time, "last_seen": time,
            }],
            "allowed": [], "events_lost": 0, "denials_omitted": 0,
            "limits": [{ "id": "events_missing", "text": HOSTILE }],
        });
        lab.write(format!("all/{host}.json"), receipt.to_string());
    }
    lab.write("all/<img src=x>.json", "");
    lab.write("browser.py", include_str!("programs/browser.py"));
    let seen = json_of(&lab.sh(
        "fence report all --format html >page.html &&
         python3 browser.py page.html Host=ONE.test Host=.test Command=npm 'Origin or machine=container web'",
    ));

    let views = seen["views"].as_array().unwrap();
    let hosts = |view: &Value| {
        let hosts = view["hosts"].as_array().unwrap().iter();
        Vec::from_iter(hosts.map(|it| {
            it.as_str()
                .unwrap()
                .strip_suffix(HOSTILE)
                .unwrap()
                .to_owned()
        }))
        .join(" ")
    };
    let all = "one.test three.test two.test";
    assert_eq!(
        Vec::from_iter(views.iter().map(hosts)),
        [all, "one.test", all, "one.test two.test", "one.test"]
    );
    assert!(
        views[0]["text"]
            .as_str()
            .unwrap()
            .contains("all/<img src=x>.json")
    );
    assert!(!views[0]["tags"].as_array().unwrap().contains(&json!("img")));
    assert_eq!(
        (&views[0]["scripts"], &seen["errors"]),
        (&json!(1), &json!([]))
    );
    assert_eq!(
        seen["requests"],
        json!(["file:///home/alice/project/page.html"])
    );
}
