//! What a run's record holds, and where it can be read from.

use fence_lab::*;
use serde_json::Value;

fn report(lab: &Lab, record: &str) -> Value {
    let run = lab
        .fence(format!("report --format json {record}"))
        .run()
        .succeeds();
    serde_json::from_str(&run.stdout).unwrap()
}

#[test]
fn allowed_traffic_has_its_connections_bytes_and_commands() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.udp((ALLOWED, 7000));
    lab.write("data", [0; 3000]);
    let job = lab.sh("for n in 1 2; do probe tcp allowed.test:7000 --file data; done >/dev/null; probe udp allowed.test:7000");
    let receipt = job
        .fenced("--allow allowed.test --allow allowed.test:7000/udp")
        .run()
        .is_clean()
        .receipt();
    for (protocol, count, bytes) in [("tcp", 2, 6000), ("udp", 1, 6)] {
        let rows = receipt.json["allowed"].as_array().unwrap();
        let row = rows.iter().find(|row| row["protocol"] == protocol).unwrap();
        assert_eq!(
            [&row["count"], &row["bytes_sent"], &row["bytes_received"]],
            [count, bytes, bytes],
            "{row}"
        );
        assert!(
            row["host"] == "allowed.test" && row["commands"].to_string().contains("probe"),
            "{row}"
        );
    }
}

#[test]
fn a_denial_has_its_parents_even_if_they_rewrite_their_arguments() {
    let lab = Lab::new();
    let script = "process.title = 'x'; require('child_process').execFileSync('curl', ['-u', 'me:hunter2', 'http://other.test/'])";
    lab.write("install.js", script);
    let run = lab.sh("node install.js 2>/dev/null; true").fenced("").run();
    let denial = &run.receipt().json["denials"][0];
    assert_eq!(denial["parents"][0][0], "sh", "{denial}");
    assert_eq!(
        denial["parents"][1],
        serde_json::json!(["node", "install.js"]),
        "{denial}"
    );
    assert!(
        !format!("{denial}{}", run.stderr).contains("hunter2"),
        "{run}"
    );
}

#[test]
fn after_a_kill_the_events_give_everything_up_to_then() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let job = lab.sh("probe tcp allowed.test:7000; probe resolve other.test; read go");
    let mut job = job
        .fenced("--allow allowed.test --events /tmp/events.jsonl")
        .spawn();
    job.expect_on_stderr("other.test");
    eventually("the bytes are on record", || {
        report(&lab, "/tmp/events.jsonl")["allowed"][0]["bytes_sent"] == 6
    });
    job.signal(Signal::SIGKILL);
    job.wait();
    let receipt = report(&lab, "/tmp/events.jsonl");
    assert!(
        receipt["denials"][0]["host"] == "other.test" && receipt["run"]["ended"].is_null(),
        "{receipt}"
    );
    lab.fence("report /tmp/events.jsonl")
        .run()
        .prints("nfinished");
}

#[test]
fn inside_the_job_report_says_why_a_host_failed() {
    let lab = Lab::new();
    let job = lab.sh("probe resolve other.test; env -i $(command -v fence) report");
    for flags in ["", "--nested"] {
        job.fenced(flags)
            .run()
            .succeeds()
            .prints("--allow other.test");
    }
}

#[test]
fn a_flood_of_refused_lookups_is_accounted_for_exactly() {
    let lab = Lab::new();
    let script = format!(
        r"import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for n in range(30000): s.sendto(n.to_bytes(2, 'big') + b'\1\0\0\1\0\0\0\0\0\0\5other\4test\0\0\1\0\1', ('{RESOLVER}', 53))"
    );
    let run = lab
        .command(["python3", "-c", &script])
        .fenced("")
        .run()
        .succeeds();
    assert_eq!(
        (run.receipt().refusals(), lab.dns().seen().len()),
        (30_000, 0)
    );
}

#[test]
fn root_in_a_containers_namespaces_gets_the_same_fence_and_record() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let job = lab.sh(format!(
        "probe tcp allowed.test:7000; probe tcp {OTHER}:7000; true"
    ));
    let contained = job
        .by(Who::Root)
        .under(r#"exec unshare --pid --fork --mount-proc --cgroup "$@""#);
    contained.run().prints_only("knock\nknock\n");
    let run = contained.fenced("--allow allowed.test").run().succeeds();
    let denial = run
        .prints_only("knock\nrefused: EPERM\n")
        .receipt()
        .denial(OTHER);
    assert!(denial.command[0] == "probe" && denial.pid.is_some_and(|pid| pid < 100));
    assert_eq!(other.seen().len(), 1);
}

#[test]
fn under_github_actions_denials_become_annotations_and_a_summary() {
    let lab = Lab::new();
    lab.write("/home/alice/summary", "");
    let job = lab
        .sh("probe resolve other.test; true")
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_STEP_SUMMARY", "/home/alice/summary");
    job.fenced("--fail-on-deny").run().exits(123).says("::");
    assert!(lab.read("/home/alice/summary").contains("other.test"));
}

#[test]
fn a_lookup_that_nobody_waits_for_is_recorded() {
    let lab = Lab::new();
    let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x05other\x04test\0\0\x01\0\x01";
    lab.write("udp", query);
    lab.write("tcp", [&[0, query.len() as u8][..], query].concat());
    for transport in ["udp", "tcp"] {
        let job = lab.command([
            "bash",
            "-c",
            &format!("exec cat {transport} >/dev/{transport}/{RESOLVER}/53"),
        ]);
        for _ in 0..5 {
            let receipt = job.fenced("").run().succeeds().receipt();
            assert_eq!(
                (receipt.denial("other.test").count, receipt.events_lost),
                (1, 0)
            );
        }
    }
}

#[test]
fn a_long_chain_of_parents_keeps_both_ends_and_marks_the_gap() {
    let lab = Lab::new();
    let script =
        "if [ $1 = 0 ]; then curl -s http://other.test/; else sh nest $(($1 - 1)); fi; true";
    lab.write("nest", script);
    let run = lab.command(["sh", "nest", "30"]).fenced("").run();
    let parents = run.receipt().json["denials"][0]["parents"].clone();
    assert_eq!(parents.as_array().map(Vec::len), Some(16), "{parents}");
    assert_eq!(
        [
            &parents[0][2],
            &parents[1][0],
            &parents[2][2],
            &parents[15][2]
        ],
        ["30", "…", "13", "0"]
    );
}
