//! A try at HTTP/3 to a listed host is refused, and fails no job.

use fence_lab::*;

use super::report;

const FLAGS: &str = "--allow allowed.test --fail-on-deny";

#[test]
fn udp_to_where_https_is_allowed_is_a_quiet_denial() {
    let lab = Lab::new();
    let servers = [443, 8443].map(|port| lab.udp_sink((ALLOWED, port)));
    for port in [443, 8443] {
        lab.https((ALLOWED, port), &["allowed.test"]);
    }
    let job = lab.sh("probe udp --one-way allowed.test:443; curl -4fs https://allowed.test/
         curl -4fs https://allowed.test:8443/; probe udp --one-way --connect allowed.test:8443; true");
    job.run().succeeds();
    for server in &servers {
        server.wait_for(1);
    }

    let run = job
        .fenced(FLAGS)
        .run()
        .succeeds()
        .says("only quiet denials");
    assert!(!run.stderr.contains("fence: denied"), "{run}");
    assert_eq!(run.stdout.matches("refused: EPERM").count(), 2, "{run}");
    assert_eq!(run.receipt().refusals(), 2);
    assert_eq!(servers.map(|server| server.seen().len()), [1, 1]);

    let suggest = lab.fence(format!("suggest {}", run.receipt_path().display()));
    suggest.run().prints("nothing to add");
    report(&lab, &run, "--merge").prints("0 targets denied");
}

#[test]
fn other_udp_to_a_listed_host_stays_loud() {
    let lab = Lab::new();
    for (rule, port) in [("allowed.test", 123), ("allowed.test:80", 443)] {
        let job = lab.sh(format!("probe udp --one-way allowed.test:{port}; true"));
        let run = job.fenced(format!("--allow {rule} --fail-on-deny")).run();
        run.exits(123)
            .says(&format!("denied allowed.test:{port}/udp"));
    }
}
