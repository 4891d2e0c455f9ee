//! A host that accepted no connection was not reached.

use fence_lab::*;

use super::{WAYS, report};

/// The `count` and `unanswered` of all rows for `port`.
fn connections(run: &Output, port: u16) -> [u64; 2] {
    let receipt = run.receipt();
    ["count", "unanswered"].map(|field| {
        let rows = receipt.json["allowed"].as_array().unwrap().iter();
        rows.filter(|row| row["port"] == port)
            .map(|row| row[field].as_u64().unwrap())
            .sum()
    })
}

#[test]
fn a_closed_port_is_unanswered_in_the_receipt_and_in_every_report() {
    let lab = Lab::new();
    lab.http((OTHER, 80));
    let closed = ["allowed.test:81", "allowed.test:81", "198.51.100.7:82"];
    let urls = closed.map(|place| format!("url = {place}\n")).concat();
    lab.write("urls", urls + "url = other.test\n");
    let job = lab.sh("curl -4s --config urls");
    for way in WAYS {
        let flags = format!(
            "--allow allowed.test --allow other.test --allow-address {} {way}",
            spare(7)
        );
        let verdict = "1 host reached, 2 targets did not answer";
        let run = job.fenced(flags).run().is_clean().says(verdict);
        assert_eq!(
            [80, 81, 82].map(|port| connections(&run, port)),
            [[1, 0], [2, 2], [1, 1]]
        );
        for format in ["text", "markdown", "html"] {
            for merge in ["", "--merge"] {
                let text = report(&lab, &run, &format!("--format {format} {merge}")).stdout;
                let (reached, unanswered) = text.split_once("Allowed, but no answer").unwrap();
                let (_, reached) = reached.split_once("Reached").unwrap();
                assert!(!reached.contains("allowed.test:81"), "{text}");
                assert!(unanswered.contains("allowed.test:81"), "{text}");
            }
        }
    }
}

#[test]
fn a_connection_that_is_given_up_or_made_again_on_the_same_socket_is_counted() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let silence = format!("ip route add blackhole {HOST}");
    let script = format!(
        "import socket
again = socket.socket()
for port in 81, 82, 7000:
    again.connect_ex(('allowed.test', port))
again.close()
print('ready', flush=True)
input()
silent = socket.socket()
silent.setblocking(False)
silent.connect_ex(('{ALLOWED}', 7000))"
    );
    let job = lab.command(["python3", "-c", &script]);
    let mut job = job.fenced("--allow allowed.test").spawn();
    job.expect("ready");
    let far_side = lab.sh(silence).by(Who::Root).on_far_side();
    far_side.run().succeeds();
    job.send("\n");
    let run = job.wait().is_clean();
    assert_eq!(
        [81, 82, 7000].map(|port| connections(&run, port)),
        [[1, 1], [1, 1], [2, 1]]
    );
    report(&lab, &run, "").prints("2 connections (1 unanswered)");
}

#[test]
fn a_server_that_accepts_and_says_nothing_or_takes_datagrams_is_reached() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let sink = lab.udp_sink((OTHER, 7001));
    let script = format!(
        "probe resolve allowed.test; exec 3<>/dev/tcp/{ALLOWED}/7000; probe udp --one-way other.test:7001"
    );
    let job = lab.command(["bash", "-c", &script]);
    let job = job.fenced("--allow allowed.test --allow other.test:7001/udp");
    let run = job.run().is_clean().says("2 hosts reached;");
    sink.wait_for(1);
    assert_eq!(
        [7000, 7001].map(|port| connections(&run, port)),
        [[1, 0]; 2]
    );
}

#[test]
fn a_routes_server_that_is_down_is_unanswered() {
    let lab = Lab::new();
    lab.https((OTHER, 443), &["other.test"]);
    let secret = r#"{ env: KEY, url: "https://allowed.test/v1", url_env: URL }"#;
    let job = lab.sh(r#"curl -s -H "Authorization: Bearer $KEY" $URL/models"#);
    let job = job.env("KEY", "made-up-key-0123456789");
    let run = job.fenced_with(["--secret", secret]).run();
    assert_eq!(connections(&run.says("0 hosts reached"), 443), [1, 1]);
}
