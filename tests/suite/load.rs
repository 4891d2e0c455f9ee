//! Floods, a full disk and a closed pipe.

use std::fs;

use fence_lab::*;

const MEBIBYTE: u64 = 1 << 20;

fn size(path: impl AsRef<std::path::Path>) -> u64 {
    fs::metadata(path).unwrap().len()
}

#[test]
fn floods_from_several_processes_are_accounted_for_exactly() {
    let lab = Lab::new();
    let wire = lab.wire();
    let script = format!(
        "probe flood {OTHER}:1 200000 & probe flood [{OTHER_V6}]:2 200000 & probe flood --tcp {OTHER}:3 20000 & wait"
    );
    let run = lab
        .sh(script)
        .fenced("")
        .run()
        .succeeds()
        .prints("refused 20000 of 20000");
    assert_eq!(
        run.stdout.matches("refused 200000 of 200000").count(),
        2,
        "{run}"
    );
    assert_eq!(run.receipt().refusals(), 420_000);
    wire.assert_silent();
}

#[test]
fn a_million_distinct_targets_leave_memory_and_every_output_bounded() {
    let lab = Lab::new();
    let wire = lab.wire();
    lab.probe("flood --distinct [2001:db8:2::1:0]:7000 5")
        .run()
        .succeeds();
    assert_eq!(wire.take().len(), 5);

    let job = lab.sh("probe flood --distinct [2001:db8:2::1:0]:7000 1000000; read go; true");
    let mut job = job.fenced("--events /tmp/events.jsonl").spawn();
    job.expect("refused 1000000 of 1000000");
    let status = lab.read(format!("/proc/{}/status", job.pid()));
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let peak_bytes = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024;

    let run = job.wait().succeeds();
    assert_eq!(run.receipt().refusals(), 1_000_000);
    assert!(run.receipt().denials_omitted > 0);
    assert!(peak_bytes < 128 * MEBIBYTE, "{peak}");
    assert!(run.stderr.lines().count() < 1000);
    assert!(size(run.receipt_path()) < 16 * MEBIBYTE);
    assert!(size("/tmp/events.jsonl") < 64 * MEBIBYTE);
    wire.assert_silent();
}

#[test]
fn during_a_flood_listed_hosts_work_and_a_wrong_name_is_still_cut() {
    let lab = Lab::new();
    lab.http((ALLOWED, 80));
    lab.write("request", "GET / HTTP/1.1\r\nHost: tenant.test\r\n\r\n");
    let script = format!(
        "probe flood {OTHER}:1 5000000 >flood & until grep -q . flood; do sleep 0.01; done
         curl -4fs http://allowed.test/; probe tcp allowed.test:80 --file request; kill $!"
    );
    let run = lab
        .sh(script)
        .fenced("--allow allowed.test")
        .run()
        .prints("hello from allowed.test")
        .prints("refused: ");
    assert!(!run.stdout.contains("ETIMEDOUT"), "{run}");
    assert_eq!(run.receipt().denial("tenant.test").reason, "name_mismatch");
}

/// Makes a thousand denials, then one allowed and one refused connection, and exits with 7.
fn busy_job(lab: &Lab) -> Job<'_> {
    lab.tcp((ALLOWED, 7000));
    lab.sh(format!(
        "echo up; read go; probe flood --distinct [{OTHER_V6}]:1 1000 >/dev/null
         probe tcp allowed.test:7000; probe tcp {OTHER}:7000; exit 7"
    ))
}

#[test]
fn a_full_disk_neither_opens_the_fence_nor_hides_the_exit_status() {
    let lab = Lab::new();
    let other = lab.tcp((OTHER, 7000));
    let job = busy_job(&lab);
    job.run().exits(7);
    lab.sh("mount -o remount,size=1m /srv/receipts")
        .by(Who::Root)
        .run()
        .succeeds();

    let mut job = job
        .fenced("--allow allowed.test --events /srv/receipts/events.jsonl")
        .spawn();
    job.expect("up");
    assert!(fs::write("/srv/receipts/filler", vec![0; 2 << 20]).is_err());
    let run = job
        .wait()
        .exits(7)
        .prints("knock\nrefused: EPERM\n")
        .says("No space left");
    assert_eq!(
        run.receipt().version,
        1,
        "what is left of the receipt is still valid"
    );
    assert_eq!(other.seen().len(), 1);
}

#[test]
fn a_closed_pipe_neither_opens_the_fence_nor_hides_the_exit_status() {
    let lab = Lab::new();
    let other = lab.tcp((OTHER, 7000));
    let job = busy_job(&lab).under(r#"exec 3>&1; { "$@" 2>&1 >&3; echo "status $?" >&3; } | true"#);
    job.run().prints("status 7");
    job.fenced("--allow allowed.test")
        .run()
        .prints("knock\nrefused: EPERM\nstatus 7");
    assert_eq!(other.seen().len(), 1);
}

fn burst<'lab>(lab: &'lab Lab, last: &str) -> Job<'lab> {
    let script = format!(
        r"import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
def ask(number, label):
    s.sendto(number.to_bytes(2, 'big') + b'\1\0\0\1\0\0\0\0\0\0' + bytes([len(label)]) + label + b'\4test\0\0\1\0\1', ('{RESOLVER}', 53))
for number in range(20000): ask(number, b'allowed')
ask(0, b'{last}')"
    );
    lab.command(["python3", "-c", &script])
        .fenced("--allow allowed.test --fail-on-deny")
}

#[test]
fn a_burst_of_lookups_loses_none_and_hides_none() {
    let lab = Lab::new();
    assert_eq!(
        burst(&lab, "allowed")
            .run()
            .is_clean()
            .receipt()
            .events_lost,
        0
    );
    let receipt = burst(&lab, "other").run().exits(123).receipt();
    assert_eq!(
        (receipt.denial("other.test").count, receipt.refusals()),
        (1, 1)
    );
}

/// Runs `script` while the supervisor is stopped, as it may as well be on a busy machine.
fn while_starved(lab: &Lab, flags: &str, script: &str) -> Output {
    let script = format!("import socket\nprint('up')\ninput()\n{script}\nprint('done')");
    let job = lab.command(["python3", "-uc", &script]);
    let mut job = job.fenced(format!("{flags} --fail-on-deny")).spawn();
    job.expect("up");
    job.signal(Signal::SIGSTOP);
    job.send("\n");
    job.expect("done");
    job.signal(Signal::SIGCONT);
    job.wait()
}

#[test]
fn lookups_that_still_wait_when_the_job_ends_are_all_read() {
    let lab = Lab::new();
    let script = |last: &str| {
        format!(
            r"s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
def ask(number, name):
    labels = b''.join(bytes([len(label)]) + label.encode() for label in name.split('.'))
    s.sendto(number.to_bytes(2, 'big') + b'\1\0\0\1\0\0\0\0\0\0' + labels + b'\0\0\1\0\1', ('{RESOLVER}', 53))
for number in range(10000): ask(number, f'n{{number}}.wild.test')
ask(0, '{last}')"
        )
    };
    let flags = "--allow *.wild.test";
    let run = while_starved(&lab, flags, &script("www.wild.test")).is_clean();
    assert_eq!(run.receipt().events_lost, 0);

    let run = while_starved(&lab, flags, &script("other.test")).exits(123);
    assert_eq!(run.receipt().denial("other.test").count, 1);
    assert_eq!(run.receipt().refusals(), 1);
}

#[test]
fn a_query_that_is_sent_again_before_it_is_read_is_not_lost() {
    let lab = Lab::new();
    let script = format!(
        r"s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for _ in range(3):
    s.sendto(b'\0\7\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1', ('{RESOLVER}', 53))"
    );
    let run = while_starved(&lab, "--allow allowed.test", &script).is_clean();
    assert_eq!(run.receipt().events_lost, 0);
}

#[test]
fn lookups_go_on_after_a_firewall_has_dropped_more_queries_than_the_table_holds() {
    let lab = Lab::new();
    let wall = "nft 'table ip wall { chain in { type filter hook input priority 0; udp length 10 drop; }; }'";
    lab.sh(wall).by(Who::Root).run().succeeds();
    let script = format!(
        r"import os, socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for number in range(34000): s.sendto(number.to_bytes(2, 'big'), ('{RESOLVER}', 53))
os.environ['RES_OPTIONS'] = 'timeout:1 attempts:5'
print(socket.gethostbyname('allowed.test'))"
    );
    let job = lab.command(["python3", "-c", &script]);
    let run = job.fenced("--allow allowed.test").run();
    run.succeeds().prints(&ALLOWED.to_string());
}

#[test]
fn allowed_traffic_that_outruns_the_record_is_no_denial_and_crowds_out_none() {
    let lab = Lab::new();
    let flood = format!(
        "for _ in range(40000):
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'', ('{ALLOWED}', 9))"
    );
    let flags = format!("--allow-address {ALLOWED}:9/udp");
    let receipt = while_starved(&lab, &flags, &flood).is_clean().receipt();
    assert!(receipt.has_limit("details_lost"));

    let then_denied = format!("{flood}\nsocket.socket().connect_ex(('{OTHER}', 80))");
    let receipt = while_starved(&lab, &flags, &then_denied)
        .exits(123)
        .receipt();
    assert_eq!(receipt.denial(OTHER).command[0], "python3");
    assert_eq!(receipt.events_lost, 0);
}

#[test]
fn more_destinations_than_the_table_holds_break_neither_udp_nor_a_reload() {
    let lab = Lab::new();
    lab.udp((OTHER, 7000));
    lab.tcp((ALLOWED, 7000));
    let script = format!(
        r"exec 3<>/dev/tcp/allowed.test/7000; printf '\0\n' >&3; read line <&3
          probe flood [2001:db8:2::1:0]:9 20000 --distinct --pause 100
          probe udp {OTHER}:7000; echo ready; read go; echo still there >&3; head -1 <&3"
    );
    let policy = format!(
        "allow: [allowed.test]\nallow_addresses: ['[2001:db8:2::/64]:9/udp', '{OTHER}:7000/udp']\n"
    );
    for flags in ["", "--audit"] {
        lab.write(
            "/srv/policy",
            if flags.is_empty() {
                &policy
            } else {
                "allow: [allowed.test]\n"
            },
        );
        let job = lab.command(["bash", "-c", &script]);
        let mut job = job.fenced(format!("--policy /srv/policy {flags}")).spawn();
        job.expect("knock\nready");
        lab.write("/srv/policy", "allow: [allowed.test, new.test]");
        lab.fence(format!("reload --yes {}", job.receipt().run.id))
            .run()
            .succeeds();
        let receipt = job.wait().prints("still there").receipt();
        let counted = receipt.allowed.iter().map(|row| row.count).sum::<u64>();
        let omitted = receipt.json["allowed_omitted"].as_u64().unwrap();
        assert!(counted + omitted > 16_384, "{counted} and {omitted}");
    }
}

#[test]
fn fifty_jobs_that_start_at_once_each_have_their_own_list_and_leave_few_programs() {
    crate::guards::reuse::start_together(&Lab::new(), 50);
}
