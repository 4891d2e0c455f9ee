//! The receipt, and what fence says on standard error.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fence_lab::receipt::Receipt;
use fence_lab::*;

#[test]
fn the_receipt_has_every_field_of_version_1() {
    let lab = Lab::new();
    lab.http((ALLOWED, 80));
    let script = "for i in 1 2 3; do curl -4s http://allowed.test/; done; curl -4s http://other.test/; exit 4";
    let run = lab
        .sh(script)
        .fenced("--allow allowed.test:80 --deny gist.test")
        .run()
        .exits(4);
    let receipt = run.receipt();

    assert_eq!((receipt.version, &*receipt.mode), (1, "enforce"));
    assert_eq!(receipt.run.command, ["sh", "-c", script]);
    assert_eq!(receipt.run.exit_code, Some(4));
    assert_eq!(
        (&*receipt.platform.os, &*receipt.platform.dns),
        ("linux", "fenced")
    );
    assert_eq!(
        receipt.platform.kernel,
        lab.read("/proc/sys/kernel/osrelease").trim()
    );
    assert!(receipt.policy.allow[0].to_string().contains("allowed.test"));
    assert!(receipt.policy.deny[0].to_string().contains("gist.test"));
    assert_eq!((receipt.events_lost, receipt.denials_omitted), (0, 0));
    assert!(receipt.has_limit("allowed_hosts") && receipt.has_limit("platform"));

    let [allowed] = &receipt.allowed[..] else {
        panic!("{:#?}", receipt.allowed)
    };
    assert_eq!(
        (allowed.host.as_deref(), allowed.address),
        (Some("allowed.test"), Some(ALLOWED))
    );
    assert_eq!(
        (allowed.port, &*allowed.protocol, allowed.count),
        (80, "tcp", 3)
    );

    let [denial] = &receipt.denials[..] else {
        panic!("{:#?}", receipt.denials)
    };
    assert_eq!(
        (&*denial.kind, denial.host.as_deref(), &*denial.reason),
        ("dns", Some("other.test"), "not_listed")
    );
    assert_eq!(
        (denial.address, denial.port, &denial.protocol),
        (None, None, &None)
    );
    assert_eq!(denial.command, ["curl", "-4s", "http://other.test/"]);
    assert!(
        [
            receipt.run.started,
            denial.first_seen,
            denial.last_seen,
            receipt.run.ended.unwrap()
        ]
        .is_sorted()
    );
}

#[test]
fn the_receipt_is_valid_from_start_up() {
    let lab = Lab::new();
    let mut job = lab.sh("echo up; read go; true").fenced("").spawn();
    job.expect("up");
    let early = job.receipt().run;
    assert_eq!((early.ended, early.exit_code), (None, None));
    assert_eq!(job.wait().succeeds().receipt().run.id, early.id);
}

#[test]
fn by_default_each_run_leaves_a_receipt_of_the_users_own_in_the_state_directory() {
    let lab = Lab::new();
    let receipts = |state: &str| -> Vec<_> {
        let found = lab
            .sh(format!("find {state}/fence/runs -name '*.json'"))
            .run()
            .succeeds();
        found
            .stdout
            .lines()
            .map(|path| {
                (
                    Receipt::read(path).version,
                    fs::metadata(path).unwrap().uid(),
                )
            })
            .collect()
    };
    let fence = lab.fence("run -- true");
    fence.by(Who::Sudo).run().succeeds();
    fence.run().succeeds();
    assert_eq!(receipts("~/.local/state"), [(1, ALICE.uid); 2]);

    fence
        .env("XDG_STATE_HOME", "/home/alice/elsewhere")
        .run()
        .succeeds();
    assert_eq!(receipts("~/elsewhere"), [(1, ALICE.uid)]);
    lab.sh("find ~ ! -user alice")
        .run()
        .succeeds()
        .prints_only("");
}

#[test]
fn every_denial_carries_the_command_line_of_even_the_briefest_process() {
    let lab = Lab::new();
    let script = format!(
        "for i in $(seq 30); do probe tcp {OTHER}:$((7000 + i)) & probe udp --one-way {OTHER}:$((8000 + i)) &
         probe resolve n$i.test & done; wait"
    );
    let receipt = lab.sh(script).fenced("").run().succeeds().receipt();
    assert_eq!(receipt.denials.len(), 90);
    for denial in &receipt.denials {
        let port = denial.port.unwrap_or_default();
        let expected = match &*denial.kind {
            "connect" => format!("probe tcp {OTHER}:{port}"),
            "send" => format!("probe udp --one-way {OTHER}:{port}"),
            _ => format!("probe resolve {}", denial.host.as_ref().unwrap()),
        };
        assert_eq!(denial.command.join(" "), expected);
    }
}

#[test]
fn a_denials_pid_is_the_one_seen_from_outside() {
    let lab = Lab::new();
    let script =
        format!("import socket; socket.socket().connect_ex(('{OTHER}', 7000)); input('tried')");
    let mut job = lab.command(["python3", "-c", &script]).fenced("").spawn();
    job.expect("tried");
    let mut pythons = lab.fenced_processes();
    pythons.retain(|pid| lab.read(format!("/proc/{pid}/comm")) == "python3\n");
    job.send("\n");
    assert_eq!(
        [job.wait().succeeds().receipt().denial(OTHER).pid.unwrap()],
        pythons[..]
    );
}

#[test]
fn a_long_command_line_is_kept_and_a_huge_one_is_cut() {
    let lab = Lab::new();
    let command_in_receipt = |padding: usize| {
        let script = format!("exec curl -s http://{OTHER}/ -A $(printf %0{padding}d 0)");
        lab.sh(script)
            .fenced("")
            .run()
            .fails()
            .receipt()
            .denial(OTHER)
            .command
    };
    assert_eq!(command_in_receipt(900)[4], "0".repeat(900));
    let cut = command_in_receipt(100_000);
    assert!(cut[0] == "curl" && cut.concat().len() < 100_000);
}

#[test]
fn repeats_share_a_row_and_a_line_but_each_command_has_its_own_row() {
    let lab = Lab::new();
    let script = format!(
        "for i in 1 2 3; do probe tcp {OTHER}:7000; done; probe tcp {OTHER}:7000 --one-way"
    );
    let receipt = lab.sh(script).fenced("").run().fails().receipt();
    let mut counts: Vec<_> = receipt.denials.iter().map(|row| row.count).collect();
    counts.sort();
    assert_eq!(counts, [1, 3]);

    let lines = |count| {
        let run = lab
            .probe(format!("flood --tcp {OTHER}:7000 {count}"))
            .fenced("")
            .run()
            .succeeds();
        run.stderr.lines().count()
    };
    assert_eq!(lines(100), lines(2));
}

#[test]
fn each_denial_is_announced_at_once_with_a_flag_that_allows_it() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    lab.tcp((OTHER_V6, 7000));
    lab.tcp((ALLOWED, 7001));
    lab.udp((ALLOWED, 123));
    lab.tcp((LOOPBACK, 5432));
    let listed = "--allow allowed.test:7000";
    for attempt in [
        "tcp other.test:7000",
        &format!("tcp {OTHER}:7000"),
        &format!("tcp [{OTHER_V6}]:7000"),
        "tcp allowed.test:7001",
        "udp allowed.test:123",
        "tcp 127.0.0.1:5432",
    ] {
        let mut job = lab
            .sh(format!("probe {attempt}; read go; true"))
            .fenced(listed)
            .spawn();
        job.expect_on_stderr("--allow");
        let run = job.wait().succeeds();

        let advice = &run.stderr[run.stderr.find("--allow").unwrap()..];
        let flag = advice
            .split_whitespace()
            .take(2)
            .map(|word| word.trim_matches(['`', '\'', ')', ',']));
        lab.probe(attempt)
            .fenced_with(listed.split(' ').chain(flag))
            .run()
            .is_clean();
    }
}

#[test]
fn the_summary_is_short_and_quiet_silences_everything() {
    let lab = Lab::new();
    let job = lab.sh("probe resolve other.test; true");
    let run = job.fenced("").run().succeeds();
    assert!((2..=8).contains(&run.stderr.lines().count()), "{run}");

    let run = job.fenced("--quiet").run().succeeds();
    assert_eq!(run.stderr, "");
    run.receipt().denial("other.test");
}

#[test]
fn verbose_adds_diagnostics() {
    let lab = Lab::new();
    let job = lab.sh(format!(
        "probe resolve allowed.test; probe tcp {OTHER}:7000"
    ));
    let lines = |flags| {
        job.fenced(format!("--allow allowed.test {flags}"))
            .run()
            .fails()
            .stderr
            .lines()
            .count()
    };
    assert!(lines("--verbose") > lines(""));
    let mut waiting = lab
        .sh(format!("probe tcp {OTHER}:7000; read go"))
        .fenced("--verbose")
        .spawn();
    waiting.expect_on_stderr("kernel: pid");
}
