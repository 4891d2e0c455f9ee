//! The flags and policy keys, judged by what gets through.

use fence_lab::*;

#[test]
fn a_wildcard_covers_any_depth_but_not_its_own_name_and_deny_wins() {
    let lab = Lab::new();
    let names = [
        "a.site.test",
        "b.a.site.test",
        "site.test",
        "asite.test",
        "gist.site.test",
        "a.site.test.other.test",
    ];
    for name in names {
        lab.dns().add(name, [ALLOWED]);
    }
    lab.tcp((ALLOWED, 7000));
    lab.write(
        "/srv/policy.yaml",
        "version: 1\nallow: [\"*.site.test\"]\ndeny: [gist.site.test]\n",
    );
    let job = lab
        .sh(r#"for name; do probe tcp $name:7000 >/dev/null && echo $name; done; true"#)
        .args(["sh"])
        .args(names);
    assert_eq!(job.run().stdout.lines().collect::<Vec<_>>(), names);

    for flags in [
        "--allow *.site.test --deny gist.site.test",
        "--policy /srv/policy.yaml",
    ] {
        let receipt = job
            .fenced(flags)
            .run()
            .prints_only("a.site.test\nb.a.site.test\n")
            .receipt();
        assert_eq!(receipt.denial("gist.site.test").reason, "denied");
        assert_eq!(receipt.denial("site.test").reason, "not_listed");
    }
}

#[test]
fn a_denied_port_is_closed_under_an_allowed_name() {
    let lab = Lab::new();
    let servers = [7000, 22].map(|port| lab.tcp((ALLOWED, port)));
    let job = lab.sh("probe tcp allowed.test:7000 && probe tcp allowed.test:22");
    job.run().succeeds();
    let run = job
        .fenced("--allow allowed.test --deny allowed.test:22")
        .run()
        .fails();
    assert_eq!(run.receipt().denial_for("connect", "denied").port, Some(22));
    assert_eq!(servers.map(|server| server.seen().len()), [2, 1]);
}

#[test]
fn a_rule_with_no_port_opens_tcp_but_not_udp() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 65535));
    let udp = lab.udp((ALLOWED, 123));
    let job = lab.sh("probe tcp allowed.test:65535 && probe udp allowed.test:123");
    job.run().succeeds();
    job.fenced("--allow allowed.test")
        .run()
        .prints_only("knock\nrefused: EPERM\n");
    assert_eq!(udp.seen().len(), 1);
}

#[test]
fn the_address_of_a_listed_name_is_closed_until_it_is_looked_up() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 7000));
    let job = lab.sh(format!(
        "probe tcp {ALLOWED}:7000; probe resolve allowed.test >/dev/null; probe tcp {ALLOWED}:7000"
    ));
    job.fenced("--allow allowed.test")
        .run()
        .prints_only("refused: EPERM\nknock\n");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn allow_address_opens_that_range_and_port_only() {
    let lab = Lab::new();
    let targets = [
        (spare(20), 7000),
        (OTHER_V6, 7000),
        (spare(20), 7001),
        (spare(24), 7000),
        (ALLOWED_V6, 7000),
    ];
    let servers = targets.map(|target| lab.tcp(target));
    let job = lab
        .sh("for to; do probe tcp $to; done")
        .args(["sh"])
        .args(targets.map(std::net::SocketAddr::from));
    job.run().succeeds();

    let rules = [
        "198.51.100.20/30:7000".to_owned(),
        format!("[{OTHER_V6}]:7000"),
    ];
    lab.write("/srv/policy.yaml", format!("allow_addresses: {rules:?}\n"));
    job.fenced(format!(
        "--allow-address {} --allow-address {}",
        rules[0], rules[1]
    ))
    .run()
    .fails();
    job.fenced("--policy /srv/policy.yaml").run().fails();
    assert_eq!(servers.map(|server| server.seen().len()), [3, 3, 1, 1, 1]);
}

#[test]
fn an_address_in_allow_is_refused_in_any_spelling() {
    let lab = Lab::new();
    let job = lab.sh("echo ran");
    for spelling in [
        "203.0.113.66",
        "203.0.113.66:443",
        "127.1",
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "[::1]",
        "[2001:db8::1]:443",
    ] {
        job.fenced_with(["--allow", spelling])
            .run()
            .exits(125)
            .prints_only("")
            .says("--allow-address");
    }
    lab.write("/srv/policy.yaml", "allow: [\"127.1\"]\n");
    job.fenced("--policy /srv/policy.yaml")
        .run()
        .exits(125)
        .prints_only("")
        .says("address");
}

#[test]
fn an_empty_list_in_a_policy_file_means_no_network() {
    let lab = Lab::new();
    lab.http((ALLOWED, 80));
    let curl = lab.sh("curl -4fs http://allowed.test/");
    curl.run().succeeds();
    let wire = lab.wire();
    for text in ["allow: []\n", "version: 1\nallow:\n"] {
        lab.write("/srv/policy.yaml", text);
        curl.fenced("--policy /srv/policy.yaml")
            .run()
            .fails()
            .receipt()
            .denial("allowed.test");
    }
    wire.assert_silent();
}

#[test]
fn a_quiet_denial_is_recorded_but_not_announced() {
    let lab = Lab::new();
    lab.write(
        "/srv/policy.yaml",
        "deny:\n  - { host: other.test, quiet: true }\n",
    );
    let run = lab
        .sh("! probe resolve other.test")
        .fenced("--policy /srv/policy.yaml --fail-on-deny")
        .run()
        .succeeds();
    assert_eq!(run.receipt().denial("other.test").reason, "denied");
    assert!(!run.stderr.contains("other.test"), "{run}");
}

#[test]
fn a_quiet_rule_on_an_address_does_not_hide_a_loud_one_on_its_name() {
    let lab = Lab::new();
    let rules = format!(
        "allow: [allowed.test]\ndeny: ['allowed.test:7000', {{ host: '{ALLOWED}:7000', quiet: true }}]"
    );
    lab.write("/home/alice/policy.yaml", rules);
    let job = lab.sh(format!(
        "probe resolve allowed.test; probe tcp {ALLOWED}:7000; true"
    ));
    job.fenced("--fail-on-deny --policy /home/alice/policy.yaml")
        .run()
        .exits(123);
}
