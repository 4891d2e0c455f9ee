//! `fence report`, as the real binary with no privilege.
//!
//! The files in `samples` are version 1 records. They never change: every release must read them.

use std::fs;
use std::process::{Command, Output};

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::{Value, json};

const RECEIPT: &str = include_str!("samples/receipt-v1.json");
const EVENTS: &str = include_str!("samples/events-v1.jsonl");
const FORMATS: [&str; 4] = ["text", "markdown", "html", "json"];
const MERGED: [&str; 4] = [
    "text --merge",
    "markdown --merge",
    "html --merge",
    "json --merge",
];

const HOSTILE: &str = "\x1b]0;x\x07\u{9b}2J\u{202e}\r\n::error::x ##[error]x <script>x</script> \
                       <img src=x> \"'&amp; [x](https://x.test) ![x](x) `x` ``` | \\| \\\\| **x** @x";

/// `format` may be followed by further arguments.
fn try_report(record: &str, format: &str, env: &[(&str, &str)]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("record"), record).unwrap();
    Command::new(env!("CARGO_BIN_EXE_fence"))
        .args(["report", "record", "--format"])
        .args(format.split(' '))
        .current_dir(&dir)
        .env_clear()
        .envs(env.iter().copied())
        .output()
        .unwrap()
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn report(record: &str, format: &str) -> String {
    stdout(try_report(record, format, &[]))
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Whether `newer` has all that `older` has. A release may add fields.
fn covers(newer: &Value, older: &Value) -> bool {
    match (newer, older) {
        (Value::Object(new), Value::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => newer == older,
    }
}

/// The sample with `HOSTILE` in every string that can hold any text.
fn hostile_receipt() -> String {
    fn poison(key: &str, value: &mut Value) {
        let typed = ["mode", "protocol", "address", "started", "ended", "time"];
        match value {
            _ if typed.contains(&key) || key.ends_with("_seen") => {}
            Value::Array(items) => {
                for item in items {
                    poison(key, item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    poison(key, field);
                }
            }
            Value::String(text) => *text = format!("::{HOSTILE}{text}"),
            _ => {}
        }
    }
    let mut receipt = parse(RECEIPT);
    receipt["protected_paths_changed"] = json!([".mcp.json"]);
    receipt["denials"][0]["detail"] = json!("raw socket");
    receipt["denials"][0]["origin"] =
        json!({ "container": "web", "image": "nginx", "step": "test" });
    receipt["platform"]["machine"] = json!("build-1");
    receipt["credentials"] = json!({ "hidden": ["~/.aws"], "visible": ["NPM_TOKEN"] });
    poison("", &mut receipt);
    receipt["limits"][0]["id"] = json!("events_missing");
    receipt.to_string()
}

#[test]
fn both_version_1_samples_give_the_version_1_receipt() {
    for record in [RECEIPT, EVENTS] {
        assert!(covers(&parse(&report(record, "json")), &parse(RECEIPT)));
    }
}

#[test]
fn every_format_says_what_was_denied_to_whom_why_and_what_would_allow_it() {
    for format in ["text", "markdown", "html"] {
        let report = report(RECEIPT, format)
            .replace("&gt;", ">")
            .replace("</code><code>", "");
        for expected in [
            "3 targets denied (6 attempts), 3 hosts reached",
            "> npm install > node postinstall.js",
            "not on the list",
            "--allow collect.example.net",
            "packages.example.com:443",
            "61.4 MB",
            "node watch.js (pid 4790)",
            "paste.example.net",
            "allowed_hosts",
        ] {
            assert!(report.contains(expected), "{expected} in {report}");
        }
    }
}

#[test]
fn every_format_names_the_credentials_of_the_first_event() {
    let credentials = r#""credentials":{"hidden":["~/.aws"],"visible":["NPM_TOKEN"]},"limits""#;
    let events = EVENTS.replacen(r#""limits""#, credentials, 1);
    for format in FORMATS {
        let report = report(&events, format);
        assert!(report.contains("~/.aws"), "{report}");
        assert!(report.contains("NPM_TOKEN"), "{report}");
    }
    assert!(!report(EVENTS, "text").contains("Credentials"));
}

#[test]
fn a_receipt_with_only_the_required_fields_is_explained() {
    let time = "2026-03-14T09:26:00Z";
    let receipt = json!({
        "version": 1, "mode": "audit",
        "run": { "id": "1", "command": ["make"], "started": time, "ended": time, "exit_code": 0 },
        "platform": { "os": "linux", "kernel": "6.1", "dns": "fenced" },
        "policy": { "sources": [], "allow": [], "deny": [], "proposed": [] },
        "denials": [{ "kind": "dns", "host": "a.test", "reason": "not_listed", "command": ["curl"],
                      "pid": 2, "count": 2, "first_seen": time, "last_seen": time }],
        "allowed": [{ "host": "b.test", "port": 443, "protocol": "tcp", "count": 3 }],
        "events_lost": 0, "denials_omitted": 0, "limits": [],
    });
    let report = report(&receipt.to_string(), "text");
    assert!(report.contains("1 target would be denied") && report.contains("--allow a.test"));
}

#[test]
fn an_audit_shows_a_lookup_and_the_connections_that_followed_it_as_one_target() {
    let mut receipt = parse(RECEIPT);
    let time = &receipt["run"]["started"];
    let row = |kind, address: Option<&str>, port: Option<u16>| {
        json!({ "kind": kind, "host": "a.test", "address": address, "port": port, "reason": "not_listed",
                "command": ["curl"], "pid": 2, "count": 1, "first_seen": time, "last_seen": time })
    };
    receipt["denials"] = json!([
        row("dns", None, None),
        row("connect", Some("2001:db8::1"), Some(80)),
        row("connect", Some("192.0.2.1"), Some(80)),
    ]);
    receipt["mode"] = json!("audit");
    let text = report(&receipt.to_string(), "text");
    assert!(
        text.contains("1 target would be denied (2 attempts)"),
        "{text}"
    );
    assert!(text.contains("a.test:80  2 attempts"), "{text}");
    assert!(text.contains("--allow a.test:80\n"), "{text}");
    assert_eq!(text.matches("by: curl").count(), 1, "{text}");
}

#[test]
fn an_unconfirmed_push_is_an_alert_even_in_a_receipt_whose_limits_have_no_class() {
    let mut receipt = parse(RECEIPT);
    receipt["limits"] = json!([{ "id": "push_unconfirmed", "text": "A push had no answer." }]);
    let text = report(&receipt.to_string(), "text");
    assert!(text.contains("! A push had no answer."), "{text}");
}

#[test]
fn an_events_file_torn_anywhere_gives_all_before_the_tear() {
    let second_denial = EVENTS.find("collect.example.net").unwrap();
    let after_it = second_denial + EVENTS[second_denial..].find('\n').unwrap();
    for (length, denials) in [(second_denial, 1), (after_it, 2), (EVENTS.len() - 9, 4)] {
        for tail in ["", "\0\0\0\0"] {
            let record = format!("{}\n{tail}", &EVENTS[..length]);
            let receipt = parse(&report(&record, "json"));
            assert_eq!(receipt["denials"].as_array().unwrap().len(), denials);
            assert_eq!(receipt["run"]["ended"], Value::Null);
        }
    }
    for format in ["text", "markdown", "html"] {
        let unfinished = report(&EVENTS[..after_it], format);
        assert!(unfinished.contains("This record is unfinished"));
        assert!(unfinished.contains("Changes that are held are not listed here"));
    }
}

#[test]
fn a_damaged_line_is_reported_and_a_repeated_one_counts_once() {
    let damaged = EVENTS.replacen("\"process_ended\"", "", 1);
    assert!(report(&damaged, "text").contains("Events are missing"));
    let doubled = EVENTS.lines().map(|line| format!("{line}\r\n{line}\r\n"));
    assert_eq!(
        report(&String::from_iter(doubled), "json"),
        report(EVENTS, "json")
    );
}

#[test]
fn files_joined_with_cat_give_each_run_whole_even_after_a_torn_line() {
    let id = parse(RECEIPT)["run"]["id"].as_str().unwrap().to_owned();
    let other = EVENTS
        .replace(&id, "another")
        .replace("example.net", "example.org");
    for first in [EVENTS, EVENTS.trim_end(), &EVENTS[..EVENTS.len() - 9]] {
        let apart = [report(first, "text"), report(&other, "text")];
        assert_eq!(report(&format!("{first}{other}"), "text"), apart.join("\n"));
        assert_eq!(
            report(&format!("{first}\u{feff}{other}"), "json"),
            report(&other, "json")
        );
    }
    let another = RECEIPT.replace(&id, "another");
    let apart = [report(RECEIPT, "text"), report(&another, "text")];
    assert_eq!(
        report(&format!("{RECEIPT}{another}{RECEIPT}"), "text"),
        apart.join("\n")
    );
}

#[test]
fn what_a_later_release_adds_does_not_stop_a_read() {
    let later = EVENTS
        .replace("\"process_ended\"", "\"weather\"")
        .replace("\"host_service\"", "\"moon_phase\"")
        .replace("\"sequence\"", "\"colour\":[1],\"sequence\"");
    let receipt = parse(&report(&later, "json"));
    assert_eq!(receipt["denials"][3]["reason"], "moon_phase");
    assert_eq!(receipt["limits"], parse(RECEIPT)["limits"]);
}

#[test]
fn what_is_no_record_fails_with_the_cause() {
    let missing_start = EVENTS.split_once('\n').unwrap().1;
    for (record, cause) in [
        ("", "it is empty"),
        ("allow: []", "not a whole receipt"),
        (&RECEIPT[..500], "not a whole receipt"),
        (&"[".repeat(100_000), "not a whole receipt"),
        (missing_start, "no `started` event"),
        (r#"{"version": 2}"#, "upgrade fence"),
        (
            &EVENTS.replace("\"version\":1", "\"version\":2"),
            "upgrade fence",
        ),
    ] {
        let output = try_report(record, "text", &[]);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn the_default_is_the_last_run_with_its_latest_events() {
    let state = tempfile::tempdir().unwrap();
    let report = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fence"));
        command
            .arg("report")
            .env("XDG_STATE_HOME", state.path())
            .output()
            .unwrap()
    };
    assert!(String::from_utf8_lossy(&report().stderr).contains("no run is recorded"));

    let runs = state.path().join("fence/runs");
    let killed = EVENTS[..EVENTS.len() - 9].replace("collect.", "later.");
    fs::create_dir_all(&runs).unwrap();
    fs::write(runs.join("20260314-092600-000aaaaa.json"), RECEIPT).unwrap();
    fs::write(runs.join("20260314-092700-000aaaaa.jsonl"), killed).unwrap();
    fs::write(runs.join("20260314-092800-000aaaaa.jsonl"), "").unwrap();
    assert!(stdout(report()).contains("later.example.net"));
}

#[test]
fn text_fits_the_width_and_has_colour_only_when_wanted() {
    let text = |env| stdout(try_report(RECEIPT, "text", env));
    let narrow = text(&[("COLUMNS", "24")]);
    let wide = text(&[]);
    assert!(narrow.lines().all(|line| line.chars().count() <= 24));
    let ink = |text: &str| text.replace(char::is_whitespace, "");
    assert_eq!(ink(&narrow), ink(&wide));
    assert!(text(&[("CLICOLOR_FORCE", "1")]).contains('\x1b'));
    assert_eq!(text(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]), wide);
}

#[test]
fn hostile_text_reaches_no_terminal_and_no_ci_runner() {
    let receipt = hostile_receipt();
    let narrow = (20..30).map(|width| ("text", width.to_string()));
    let formats = FORMATS.into_iter().chain(MERGED);
    for (format, width) in narrow.chain(formats.map(|format| (format, String::new()))) {
        let report = stdout(try_report(&receipt, format, &[("COLUMNS", &width)]));
        assert!(!report.contains(|c: char| c == '\u{202e}' || (c.is_control() && c != '\n')));
        assert!(!report.contains("##["), "{format}");
        assert!(
            !report
                .lines()
                .any(|line| line.trim_start().starts_with("::"))
        );
    }
    assert!(covers(&parse(&report(&receipt, "json")), &parse(&receipt)));
}

#[test]
fn hostile_text_is_only_ever_code_in_markdown() {
    // A bar that split a cell would push the last column out of its row.
    let counts = |format, last_cell| rows_and_cells(&report(&hostile_receipt(), format), last_cell);
    assert_eq!(counts("markdown", "@x--allow"), (7, 3));
    assert_eq!(counts("markdown --merge", "@xbuild-1"), (7, 7));
}

/// How many rows `markdown` has, and how many code spans with `text`. Fails on any other markup.
fn rows_and_cells(markdown: &str, text: &str) -> (usize, usize) {
    let mut rows = 0;
    let mut cells = 0;
    for event in Parser::new_ext(markdown, Options::all()) {
        match event {
            Event::Start(Tag::TableRow) => rows += 1,
            Event::Html(html)
                if ["<details><summary>Limits</summary>\n", "</details>\n"].contains(&&*html) => {}
            Event::Start(
                Tag::Link { .. } | Tag::Image { .. } | Tag::CodeBlock(_) | Tag::Emphasis,
            )
            | Event::Html(_) => panic!("{event:?}"),
            Event::InlineHtml(html) => assert_eq!(&*html, "<br>"),
            Event::Text(text) => assert!(!text.contains(['<', '@', '[', '`', '*']), "{text}"),
            Event::Code(code) => cells += usize::from(code.contains(text)),
            _ => {}
        }
    }
    (rows, cells)
}

#[test]
fn hostile_text_adds_no_markup_to_the_page_and_the_page_loads_nothing() {
    let page = report(&hostile_receipt(), "html");
    assert_eq!(page.matches("<script").count(), 1);
    assert!(page.contains("&lt;img src=x&gt; &quot;&#39;&amp;amp;"));
    assert!(!page.contains("<img") && page.contains("default-src 'none'"));
    let plain = report(RECEIPT, "html");
    assert!(
        ["src=", "href=", "url(", "@import"]
            .iter()
            .all(|link| !plain.contains(link))
    );
}

#[test]
fn five_thousand_denials_fit_a_comment_and_all_are_on_the_page() {
    let mut receipt = parse(RECEIPT);
    let denial = |index| {
        let mut denial = receipt["denials"][1].clone();
        denial["host"] = json!(format!("host{index}.test"));
        denial
    };
    receipt["denials"] = (0..5000).map(denial).collect();
    let markdown = report(&receipt.to_string(), "markdown");
    assert!(markdown.len() < 65_536 && markdown.contains("Not shown: 4,"));
    assert!(markdown.contains("5,000 targets denied") && markdown.contains("<summary>Limits"));
    assert!(report(&receipt.to_string(), "html").contains("host4999.test"));
}
