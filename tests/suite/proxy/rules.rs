//! The policy means under `--proxy` what it means without.

use fence_lab::*;

use super::{STRICT, python};

#[test]
fn a_direct_connection_is_refused_and_told_why() {
    let lab = Lab::new();
    let servers = [ALLOWED, spare(7)].map(|address| lab.tcp((address, 7000)));
    let flags = format!("--allow allowed.test --allow-address {}", spare(7));
    for (to, shown) in [
        ("allowed.test", "allowed.test"),
        ("198.51.100.7", "198.51.100.7"),
    ] {
        let probe = lab.probe(format!("tcp {to}:7000"));
        probe.fenced(&flags).run().succeeds();
        let run = probe.fenced(format!("--proxy {flags}")).run().fails();
        let denial = run.says("$HTTPS_PROXY").receipt().denial(shown);
        assert_eq!(denial.reason, "not_proxied");
    }
    assert_eq!(servers.map(|server| server.seen().len()), [1, 1]);
}

#[test]
fn the_jobs_own_servers_and_listed_local_ones_work_and_no_others() {
    let lab = Lab::new();
    let [listed, unlisted] = [7001, 7002].map(|port| lab.http((LOOPBACK, port)));
    let flags = "--proxy --allow localhost:7001";
    lab.sh("busybox httpd -p 127.0.0.1:7000 && echo own >page && curl -fsS http://localhost:7000/page &&
            curl -fsS http://localhost:7001/ && curl -fsS --noproxy '' http://localhost:7001/")
        .fenced(flags)
        .run()
        .is_clean()
        .prints("own");
    assert_eq!(listed.seen().len(), 2);

    for host in [
        "localhost",
        "a.localhost",
        "127.1",
        "0.0.0.0",
        "[::ffff:127.0.0.1]",
    ] {
        let ask = format!("print(status(b'CONNECT {host}:7002 HTTP/1.1\\r\\n\\r\\n'))");
        let run = python(&lab, &ask).fenced(flags).run().prints("403");
        run.receipt().denial_for("proxy", "host_service");
    }
    assert!(unlisted.seen().is_empty());
}

#[test]
fn each_rule_refuses_for_its_own_reason() {
    let lab = Lab::new();
    lab.dns().add("rebound.test", [LOOPBACK, HOST]);
    lab.dns().add("a.wild.test", ["10.9.9.9".parse().unwrap()]);
    lab.dns().add("b.wild.test", [OTHER]);
    lab.write(
        "/srv/policy.yaml",
        format!(
            "allow: [allowed.test:443, rebound.test, '*.wild.test']\ndeny: [c.wild.test]\n\
             allow_addresses: [{RESOLVER}]\ndeny_addresses: [{OTHER}]\n"
        ),
    );
    let servers = [LOOPBACK, ALLOWED, OTHER].map(|address| lab.http((address, 80)));
    for (target, reason) in [
        ("allowed.test:80", "port_not_listed"),
        ("rebound.test:80", "unsafe_address"),
        ("a.wild.test:80", "private_address"),
        ("b.wild.test:80", "denied_address"),
        ("c.wild.test:80", "denied"),
        ("wild.test:80", "not_listed"),
        ("198.51.100.10:80", "not_listed"),
        ("203.0.113.66:80", "denied_address"),
        ("198.51.100.53:53", "dns_port"),
        ("other.test%00.wild.test:80", "invalid_name"),
    ] {
        let ask = format!("print(status(b'CONNECT {target} HTTP/1.1\\r\\n\\r\\n'))");
        let run = python(&lab, &ask)
            .fenced("--proxy --policy /srv/policy.yaml")
            .run();
        let denial = run.prints("403").receipt().denial_for("proxy", reason);
        assert_eq!(denial.command, ["python3", "-u", "client.py"]);
    }
    assert_eq!(servers.map(|server| server.seen().len()), [0; 3]);
    assert_eq!(lab.dns().asked("c.wild.test"), 0);
}

#[test]
fn addresses_hosts_entries_and_short_names_work() {
    let lab = Lab::new();
    lab.write(
        "/etc/hosts",
        format!("{}\n{ALLOWED} filed.test\n", lab.read("/etc/hosts")),
    );
    lab.search("corp.test", 1);
    lab.dns().add("db.corp.test", [ALLOWED]);
    lab.dns().add("six.test", [ALLOWED_V6]);
    let _servers = [ALLOWED, ALLOWED_V6].map(|address| lab.http((address, 80)));
    for (flag, words) in [
        ("--allow-address 198.51.100.0/24", "http://198.51.100.10/"),
        ("--allow filed.test", "http://filed.test/"),
        ("--allow six.test", "http://six.test/"),
        ("--allow db", "http://db/"),
        ("--allow db.corp.test", "http://db/"),
        (
            "--allow allowed.test",
            "--socks5 ${HTTP_PROXY#*//} http://allowed.test/",
        ),
    ] {
        let curl = lab.sh(format!("curl -fsS {words}"));
        curl.fenced(format!("--proxy {flag}"))
            .run()
            .is_clean()
            .prints("hello");
    }
}

#[test]
fn a_quiet_deny_is_recorded_and_an_audit_refuses_nothing() {
    let lab = Lab::new();
    let server = lab.http((OTHER, 80));
    lab.write(
        "/srv/policy.yaml",
        "deny: [{ host: other.test, quiet: true }]\n",
    );
    let curl = lab.sh("curl -s http://other.test/");
    let run = curl
        .fenced("--proxy --fail-on-deny --policy /srv/policy.yaml")
        .run()
        .succeeds();
    assert_eq!(run.receipt().json["denials"][0]["quiet"], true);
    assert!(server.seen().is_empty());

    let receipt = curl
        .fenced("--proxy --audit")
        .run()
        .prints("hello")
        .receipt();
    assert_eq!(receipt.denial("other.test").reason, "not_listed");
    assert_eq!(
        (receipt.refusals(), receipt.connections_to("other.test")),
        (1, 1)
    );
}

#[test]
fn another_tenant_of_a_listed_address_is_out_of_reach() {
    let lab = Lab::new();
    let servers = [
        lab.https((ALLOWED, 443), &["allowed.test", "other.test"]),
        lab.http((ALLOWED, 80)),
    ];
    let attempts = [
        "--connect-to ::allowed.test: https://other.test/",
        "-x $socks5_proxy --connect-to ::allowed.test: https://other.test/",
        "-p -H 'Host: other.test' http://allowed.test/",
        "-H 'Host: other.test' http://allowed.test/",
    ];
    for words in attempts {
        let curl = lab.sh(format!("curl -fsS {words}"));
        let unchecked = [
            "--proxy",
            "--allow",
            "{ host: allowed.test, check_name: false }",
        ];
        curl.fenced_with(unchecked)
            .run()
            .is_clean()
            .prints("hello from other.test");

        let receipt = curl.fenced(STRICT).run().fails().receipt();
        let denial = receipt.denial_for("server_name", "name_mismatch");
        assert_eq!(denial.host.as_deref(), Some("other.test"));
        assert!(receipt.allowed.is_empty());
    }
    assert_eq!(servers.map(|server| server.seen().len()), [2, 2]);
}

#[test]
fn a_reload_ends_the_tunnels_of_a_removed_host_only() {
    let lab = Lab::new();
    let _servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    lab.write("/srv/policy.yaml", "allow: [allowed.test, other.test]\n");
    let script = "kept, cut = tunnel('allowed.test:7000'), tunnel('other.test:7000')
print('open')
print(rest(cut))
kept.sendall(b'still\\n')
print(kept.recv(99), status(b'CONNECT other.test:7000 HTTP/1.1\\r\\n\\r\\n'))";
    let mut job = python(&lab, script)
        .fenced("--proxy --policy /srv/policy.yaml")
        .spawn();
    job.expect("open");
    lab.write("/srv/policy.yaml", "allow: [allowed.test]\n");
    lab.fence(format!("reload --yes {}", job.receipt().run.id))
        .run()
        .succeeds();

    let run = job
        .wait()
        .succeeds()
        .prints("<reset>")
        .prints("b'still\\n' 403");
    let denial = run.receipt().denial_for("proxy", "revoked");
    assert_eq!(denial.host.as_deref(), Some("other.test"));
}

#[test]
fn only_the_job_can_use_its_proxy() {
    let lab = Lab::new();
    let server = lab.http((ALLOWED, 80));
    let mut job = lab
        .sh("echo $HTTP_PROXY >url; echo ready; read go; curl -fsS http://allowed.test/")
        .fenced(STRICT)
        .spawn();
    job.expect("ready");
    let curl = lab.command([
        "curl",
        "-fsS",
        "-x",
        lab.read("url").trim(),
        "http://allowed.test/",
    ]);
    for outsider in [curl.clone(), curl.by(Who::NoSudo), curl.fenced(STRICT)] {
        outsider.run().fails();
    }
    assert!(server.seen().is_empty());
    job.send("go\n");
    job.wait().is_clean().prints("hello");
}

#[test]
fn a_deny_rule_on_one_port_of_what_a_short_name_expands_to_wins() {
    let lab = Lab::new();
    lab.search("corp.test", 1);
    lab.dns().add("db.corp.test", [ALLOWED]);
    let servers = [80, 8000].map(|port| lab.http((ALLOWED, port)));
    let curl = lab.sh("curl -fsS http://db/ && curl -fsS http://db:8000/");

    curl.fenced("--proxy --allow db").run().is_clean();
    curl.fenced("--proxy --allow db --deny db.corp.test:8000")
        .run()
        .fails();
    assert_eq!(servers.map(|server| server.seen().len()), [2, 1]);
}
