//! A name under a wildcard carries data upstream, so the receipt has it.

use fence_lab::*;

use super::{WAYS, report};

/// Each name of `looked_up`, and whether it is `unresolved`.
fn looked_up(run: &Output) -> Vec<(String, bool)> {
    let receipt = run.receipt();
    let rows = receipt.json["looked_up"].as_array().unwrap().iter();
    rows.map(|row| {
        (
            row["host"].as_str().unwrap().into(),
            row["unresolved"] == true,
        )
    })
    .collect()
}

#[test]
fn names_under_a_wildcard_are_recorded_whether_or_not_they_exist() {
    let lab = Lab::new();
    lab.dns().add("www.wild.test", [ALLOWED]);
    lab.http((ALLOWED, 80));
    lab.write(
        "/srv/open.json",
        r#"{ "networkPolicy": { "default": "allow" } }"#,
    );
    let job = lab.sh("curl -4s http://allowed.test/ http://data.wild.test/ http://www.wild.test/");
    for way in WAYS {
        for wildcard in ["--allow *.wild.test", "--policy /srv/open.json"] {
            let before = lab.dns().asked("data.wild.test");
            let flags = format!("--allow allowed.test {wildcard} {way}");
            let run = job.fenced(flags).run().is_clean();
            assert!(lab.dns().asked("data.wild.test") > before);
            assert_eq!(
                looked_up(&run),
                [
                    ("data.wild.test".into(), true),
                    ("www.wild.test".into(), false)
                ]
            );
            for format in ["text", "markdown", "html"] {
                report(&lab, &run, &format!("--format {format}")).prints("data.wild.test");
            }
        }
    }
}

#[test]
fn a_query_that_is_never_answered_is_recorded_and_is_no_rule_to_suggest() {
    let lab = Lab::new();
    lab.dns().script("data.wild.test", |_| None);
    lab.dns().add("www.wild.test", [ALLOWED]);
    let job = lab.sh("probe resolve www.wild.test; probe resolve data.wild.test & read go");
    for mode in ["", "--audit"] {
        let before = lab.dns().asked("data.wild.test");
        let mut job = job.fenced(format!("--allow *.wild.test {mode}")).spawn();
        eventually("the query is upstream", || {
            lab.dns().asked("data.wild.test") > before
        });
        job.send("\n");
        let run = job.wait().is_clean();
        assert_eq!(looked_up(&run)[1], ("data.wild.test".into(), true));

        let suggest = lab.fence(format!("suggest {}", run.receipt_path().display()));
        let policy = suggest.run().succeeds().stdout;
        assert!(!policy.contains("- data.wild.test"), "{policy}");
        assert_eq!(
            policy.contains("- www.wild.test"),
            mode == "--audit",
            "{policy}"
        );
    }
}

#[test]
fn names_beyond_the_cap_are_counted() {
    let lab = Lab::new();
    let script = "import socket
for number in range(1010):
    try: socket.gethostbyname(f'n{number}.wild.test.')
    except OSError: pass";
    let job = lab.command(["python3", "-c", script]);
    let run = job
        .fenced("--allow *.wild.test --fail-on-deny")
        .run()
        .is_clean();
    assert_eq!(looked_up(&run).len(), 1000);
    assert_eq!(run.receipt().json["lookups_omitted"], 10);
    report(&lab, &run, "").prints("10 more lookups under a wildcard");
}
