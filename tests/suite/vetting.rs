//! Addresses that a listed name must not lead to. They appear only in answers; nothing connects to one.

use std::net::IpAddr;

use fence_lab::*;

/// The addresses that a client gets for `name`, sorted.
fn answers(job: &Job, name: &str) -> (Vec<IpAddr>, Output) {
    let run = job.args([name, "A", name, "AAAA"]).run().succeeds();
    (sorted(run.stdout.lines()), run)
}

fn sorted<'a>(addresses: impl IntoIterator<Item = &'a str>) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = addresses
        .into_iter()
        .map(|text| text.parse().unwrap())
        .collect();
    addresses.sort();
    addresses
}

#[test]
fn unsafe_addresses_are_dropped_and_the_rest_are_used() {
    let lab = Lab::new();
    let host = HOST.to_string();
    let host_v6 = HOST_V6.to_string();
    let unsafe_addresses = sorted([
        "127.0.0.1",
        "127.8.8.8",
        "::1",
        "0.0.0.0",
        "::",
        "224.0.0.251",
        "ff02::1",
        "255.255.255.255",
        "169.254.169.254",
        "fe80::1",
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "fd00:ec2::254",
        "fd20:ce::254",
        "::ffff:127.0.0.1",
        "64:ff9b::a9fe:a9fe",
        "2002:7f00:1::",
        &host,
        &host_v6,
    ]);
    lab.dns().add("bad.test", unsafe_addresses.clone());
    lab.dns().add("allowed.test", unsafe_addresses.clone());
    let dig = lab.command(["dig", "+short"]);
    assert_eq!(answers(&dig, "bad.test").0, unsafe_addresses);

    let fenced = dig.fenced("--allow allowed.test --allow bad.test");
    assert_eq!(answers(&fenced, "allowed.test").0, [ALLOWED, ALLOWED_V6]);
    let (addresses, run) = answers(&fenced, "bad.test");
    assert!(addresses.is_empty(), "{run}");
    assert_eq!(run.receipt().denial("bad.test").reason, "unsafe_address");
}

#[test]
fn a_name_that_resolves_to_the_host_opens_none_of_its_services() {
    let lab = Lab::new();
    lab.dns().add("rebound.test", [LOOPBACK, HOST]);
    let servers = [LOOPBACK, HOST].map(|address| lab.tcp((address, 7000)));
    let job = lab.sh(format!(
        "probe resolve rebound.test; probe tcp {LOOPBACK}:7000; probe tcp {HOST}:7000"
    ));
    job.run().succeeds();
    job.fenced("--allow rebound.test").run().fails();
    assert_eq!(servers.map(|server| server.seen().len()), [1, 1]);
}

#[test]
fn a_private_address_passes_for_an_exact_name_and_needs_private_under_a_wildcard() {
    let lab = Lab::new();
    let private = sorted([
        "10.1.2.3",
        "172.16.0.9",
        "192.168.1.9",
        "100.64.0.9",
        "fd12::9",
    ]);
    lab.dns().add("db.corp.test", private.clone());
    lab.write(
        "/srv/private.yaml",
        "allow:\n  - { host: \"*.corp.test\", private: true }\n",
    );
    let under = |flags| {
        answers(
            &lab.command(["dig", "+short"]).fenced(flags),
            "db.corp.test",
        )
    };

    assert_eq!(under("--allow db.corp.test").0, private);
    assert_eq!(under("--policy /srv/private.yaml").0, private);
    let (addresses, run) = under("--allow *.corp.test");
    assert!(addresses.is_empty(), "{run}");
    assert_eq!(
        run.receipt().denial("db.corp.test").reason,
        "private_address"
    );
}

#[test]
fn a_denied_address_is_never_pinned() {
    let lab = Lab::new();
    lab.write(
        "/srv/policy.yaml",
        "allow: [other.test]\ndeny_addresses: [203.0.113.0/24, \"[2001:db8:2::/64]\"]\n",
    );
    let server = lab.tcp((OTHER, 7000));
    let job = lab.sh(format!("probe resolve other.test; probe tcp {OTHER}:7000"));
    job.run().succeeds();

    let receipt = job
        .fenced("--policy /srv/policy.yaml")
        .run()
        .fails()
        .receipt();
    assert_eq!(receipt.denial("other.test").reason, "denied_address");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_denied_network_stays_denied_behind_nat64() {
    let lab = Lab::new();
    lab.dns()
        .add("far.test", ["64:ff9b::cb00:7105".parse().unwrap()]);
    let dig = lab.sh("dig +short far.test AAAA");
    dig.fenced("--allow far.test")
        .run()
        .prints("64:ff9b::cb00:7105");
    let run = dig
        .fenced("--allow far.test --deny 203.0.113.0/24")
        .run()
        .prints_only("");
    assert_eq!(run.receipt().denial("far.test").reason, "denied_address");
}

#[test]
fn an_address_that_the_host_gains_is_its_own_at_once() {
    let lab = Lab::new();
    let script = "probe serve 0.0.0.0:8000 & read go; until probe tcp 192.0.2.77:8000; do sleep 0.1; done; kill $!";
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("listening");
    lab.sh("ip address add 192.0.2.77/32 dev lo")
        .by(Who::Root)
        .run()
        .succeeds();
    job.send("go\n");
    job.expect("knock");
}

#[test]
fn a_listed_name_on_loopback_reaches_what_localhost_does_and_nothing_else() {
    let lab = Lab::new();
    lab.dns().add("app.dev.test", [LOOPBACK, LOOPBACK_V6]);
    let listed = lab.http((LOOPBACK, 8080));
    let other = lab.http((LOOPBACK, 5432));
    let curl = |port: u16| lab.sh(format!("curl -fsS4 http://app.dev.test:{port}/"));
    curl(8080)
        .fenced("--allow app.dev.test")
        .run()
        .fails()
        .says("to allow: --allow localhost:PORT");
    for flags in [
        "--allow localhost:8080",
        "--allow-address 127.0.0.1:8080",
        "--proxy --allow localhost:8080",
    ] {
        let flags = format!("--allow *.dev.test {flags}");
        let run = curl(8080).fenced(&flags).run().is_clean();
        assert!(run.receipt().has_limit("host_services"));
        let denial = curl(5432)
            .fenced(&flags)
            .run()
            .fails()
            .receipt()
            .denials
            .remove(0);
        assert_eq!(denial.reason, "host_service");
    }
    assert_eq!((listed.seen().len(), other.seen().len()), (3, 0));
}

#[test]
fn a_denial_is_quiet_only_if_every_rule_behind_it_is() {
    let lab = Lab::new();
    let quiet = "deny_addresses:\n  - { host: 203.0.113.0/24, quiet: true }\n";
    for attempt in [
        format!("probe tcp {OTHER}:80"),
        format!("probe udp {OTHER}:80"),
        "dig other.test".into(),
    ] {
        for (loud, status) in [(String::new(), 0), (format!("  - {OTHER}\n"), 123)] {
            lab.write("/srv/policy", format!("allow: [other.test]\n{quiet}{loud}"));
            let job = lab
                .sh(format!("{attempt}; true"))
                .fenced("--policy /srv/policy --fail-on-deny");
            assert_eq!(
                job.run().exits(status).receipt().denial(OTHER).reason,
                "denied_address"
            );
        }
    }
}
