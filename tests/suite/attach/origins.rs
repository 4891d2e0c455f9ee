//! `origins`, where the host is the lab's own cgroup. The system lab has real units and containers.

use std::net::IpAddr;

use fence_lab::*;
use serde_json::json;

use super::{Service, as_root, attach, detach, origins};

const FLAGS: &str = "--host --name host --policy /etc/host.yaml";
const BILLING: &str = "system.slice/billing-api.service";
const WEB: &str = "system.slice/web.service";

fn lab_with(policy: &str) -> Lab {
    let lab = Lab::new();
    lab.write("/etc/host.yaml", policy);
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    lab
}

fn by_address(address: IpAddr) -> String {
    format!("probe tcp {address}:7000")
}

#[test]
fn a_unit_has_its_own_rules_and_its_addresses_open_nothing_for_another() {
    let lab = lab_with(
        "allow: [allowed.test]
origins:
  - unit: billing*
    allow: [other.test]
  - unit: web
    deny: [allowed.test]
",
    );
    let mut billing = Service::start_in(&lab, BILLING, "");
    let mut web = Service::start_in(&lab, WEB, "");
    let mut plain = Service::start(&lab, "");
    let fence = attach(&lab, FLAGS);

    billing.gives(
        "probe tcp other.test:7000; probe tcp allowed.test:7000",
        "knock\nknock",
    );
    for service in [&mut web, &mut plain] {
        service.gives(&by_address(OTHER), "refused: EPERM");
        service.gives(&by_address(ALLOWED), "refused: EPERM");
        service.gives("probe resolve other.test >/dev/null; echo $?", "1");
    }
    plain.gives("probe tcp allowed.test:7000", "knock");
    web.gives("probe resolve allowed.test >/dev/null; echo $?", "1");
    web.gives(&by_address(ALLOWED), "refused: EPERM");
    let receipt = detach(fence);
    assert_eq!(
        origins(&receipt, "allowed.test"),
        [json!({ "unit": "web.service" })]
    );
    assert_eq!(receipt.json["policy"]["origins"][0]["unit"], "billing*");
}

#[test]
fn every_entry_that_matches_applies_and_no_cgroup_below_a_unit_can_pass_for_another() {
    let lab = lab_with(&format!(
        "origins:
  - unit: billing-*.service
    allow_addresses: [{ALLOWED}]
  - unit: '*-api.service'
    allow_addresses: [{OTHER}]
"
    ));
    let _fence = attach(&lab, FLAGS);
    let both = format!("{}; {}", by_address(ALLOWED), by_address(OTHER));
    for (cgroup, expected) in [
        (BILLING, "knock\nknock"),
        (
            "billing.slice/billing-db.service/worker/web-api.service",
            "knock\nrefused: EPERM",
        ),
        (
            "user.slice/user@1000.service/billing-api.service",
            "refused: EPERM\nrefused: EPERM",
        ),
        ("billing-api.service.d", "refused: EPERM\nrefused: EPERM"),
    ] {
        Service::start_in(&lab, cgroup, "").gives(&both, expected);
    }
}

#[test]
fn the_kernel_gives_a_new_unit_its_list_even_while_fence_is_dead() {
    let lab = lab_with(&format!(
        "origins: [{{ unit: 'billing*', allow_addresses: ['{OTHER}:7000/udp'] }}]"
    ));
    lab.udp((OTHER, 7000));
    let fence = attach(&lab, FLAGS);
    fence.signal(Signal::SIGKILL);
    fence.wait();
    let send = format!("probe udp {OTHER}:7000");
    for _ in 0..2 {
        let mut billing = Service::start_in(&lab, BILLING, "");
        billing.gives(&send, "knock");
        billing.stop();
    }
    Service::start_in(&lab, WEB, "").gives(&send, "refused: EPERM");
}

#[test]
fn an_audited_origin_is_refused_nothing_and_the_others_still_are() {
    let lab = lab_with("origins: [{ unit: web.service, audit: true }]");
    let mut web = Service::start_in(&lab, WEB, "");
    let mut billing = Service::start_in(&lab, BILLING, "");
    let mut fence = attach(&lab, FLAGS);
    web.connects(3, "other.test", 7000);
    fence.expect_on_stderr("would deny other.test");
    billing.gives(&by_address(OTHER), "refused: EPERM");

    lab.write(
        "/etc/host.yaml",
        "origins: [{ unit: web.service, allow: [allowed.test] }]",
    );
    as_root(&lab, "reload host --yes").prints("no longer: audit for unit web.service");
    web.is_cut_off(3);
    let receipt = detach(fence);
    for row in receipt.json["denials"].as_array().unwrap() {
        let was_let_through =
            row["origin"]["unit"] == "web.service" && row["reason"] == "not_listed";
        assert_eq!(row["audited"] == true, was_let_through, "{row}");
    }
    assert!(receipt.limit("audited_origins").contains("web.service"));
}

#[test]
fn a_unit_that_gets_an_entry_keeps_its_connections_and_cached_addresses_by_reload_or_restart() {
    let shared = "allow: [allowed.test, other.test, 'localhost:8125/udp']\n";
    let own = format!("{shared}origins: [{{ unit: web, deny: [other.test] }}]");
    for restarts in [false, true] {
        let lab = lab_with(shared);
        lab.udp(([127, 0, 0, 1], 8125));
        let flags = format!("{FLAGS} --no-detach");
        let mut web = Service::start_in(&lab, WEB, "");
        let mut billing = Service::start_in(&lab, BILLING, "");
        let mut fence = attach(&lab, &flags);
        for service in [&mut web, &mut billing] {
            service.connects(3, "allowed.test", 7000);
            service.connects(4, "other.test", 7000);
        }
        web.shell.send("exec 5<>/dev/udp/127.0.0.1/8125\n");
        web.is_connected(5);
        lab.write("/etc/host.yaml", &own);
        if restarts {
            detach(fence);
            fence = attach(&lab, &flags);
        } else {
            as_root(&lab, "reload host").succeeds();
        }
        web.is_cut_off(4);
        web.is_connected(3);
        web.is_connected(5);
        web.gives(&by_address(ALLOWED), "knock");
        web.gives(&by_address(OTHER), "refused: EPERM");
        billing.is_connected(4);
        billing.gives(&by_address(OTHER), "knock");
        detach(fence);
    }
}

#[test]
fn a_container_that_no_engine_names_gets_no_entrys_hosts_and_every_entrys_denials() {
    let lab = lab_with(&format!(
        "allow: [allowed.test, other.test]
origins:
  - container: '*'
    allow_addresses: [203.0.113.77]
  - image: secret
    deny_addresses: [{OTHER}]
"
    ));
    let stranger: IpAddr = "203.0.113.77".parse().unwrap();
    let server = lab.tcp((stranger, 7000));
    let _fence = attach(&lab, FLAGS);
    let cgroup = format!("system.slice/docker-{}.scope", "ab".repeat(32));
    let mut container = Service::start_in(&lab, &cgroup, "");
    container.gives("probe tcp allowed.test:7000", "knock");
    container.gives(&by_address(stranger), "refused: EPERM");
    container.gives(&by_address(OTHER), "refused: EPERM");
    assert_eq!(server.seen().len(), 0);
}

#[test]
fn the_suggestion_from_a_hosts_audit_gives_each_unit_what_it_used_and_no_more() {
    let lab = lab_with("allow: []");
    let mut web = Service::start_in(&lab, WEB, "");
    let mut billing = Service::start_in(&lab, BILLING, "");
    let audit = attach(&lab, "--host --audit");
    web.gives("probe tcp allowed.test:7000", "knock");
    billing.gives("probe tcp other.test:7000", "knock");
    Service::start_in(&lab, "user.slice/session-4.scope", "")
        .gives("probe tcp other.test:7000", "knock");
    detach(audit);
    let printed = as_root(&lab, "suggest /tmp/attached.json")
        .succeeds()
        .stdout;
    lab.write(
        "/etc/merged.yaml",
        "# Mine.\norigins:\n- unit: web.service # too\n  deny: [x.test]\nallow: []\n",
    );
    for _ in 0..2 {
        as_root(&lab, "suggest /tmp/attached.json --into /etc/merged.yaml").succeeds();
    }
    let merged = lab.read("/etc/merged.yaml");
    assert!(
        merged.contains("# too") && merged.matches("billing-api").count() == 1,
        "{merged}"
    );

    for policy in [printed, merged] {
        lab.write("/etc/host.yaml", &policy);
        let check = |words: &str| as_root(&lab, &format!("check --policy /etc/host.yaml {words}"));
        check("other.test:7000 --unit billing-api").succeeds();
        check("other.test:7000 --unit web").exits(1);
        check("other.test:7000")
            .exits(1)
            .prints("for unit billing-api.service");
        let fence = attach(&lab, FLAGS);
        web.gives("probe tcp allowed.test:7000", "knock");
        billing.gives("probe tcp other.test:7000", "knock");
        Service::start_in(&lab, "user.slice/session-9.scope", "")
            .gives("probe tcp other.test:7000", "knock");
        web.gives(&by_address(OTHER), "refused: EPERM");
        assert_eq!(detach(fence).refusals(), 1, "{policy}");
    }
}

#[test]
fn roots_own_policy_and_directory_add_no_host() {
    let lab = lab_with("allow: [allowed.test]");
    lab.write(
        "/root/.config/fence/policy.yaml",
        "allow: [other.test]\nfiles: { mode: copy }\n",
    );
    lab.write("/root/project/fence.yaml", "allow: [other.test]\n");
    as_root(&lab, "trust --yes").succeeds();
    let mut web = Service::start_in(&lab, WEB, "");
    let _fence = attach(&lab, FLAGS);
    web.gives("probe resolve other.test >/dev/null; echo $?", "1");
    web.gives("probe tcp allowed.test:7000", "knock");
}

#[test]
fn a_run_inside_reports_what_the_hosts_fence_refused_it() {
    let lab = lab_with("allow: ['allowed.test:80']");
    lab.http((ALLOWED, 80));
    let _fence = attach(&lab, FLAGS);
    let flags = "--allow allowed.test --allow other.test --fail-on-deny";
    let run = |script: &str| lab.sh(format!("{script}; true")).fenced(flags).run();

    assert_eq!(
        run("curl -s allowed.test").succeeds().receipt().refusals(),
        0
    );
    let lookup = run("probe tcp other.test:7000")
        .exits(123)
        .receipt()
        .denial("other.test");
    assert_eq!(
        (&*lookup.reason, &*lookup.command[0]),
        ("outer_fence", "probe")
    );
    let port = run("probe tcp allowed.test:7000")
        .exits(123)
        .says("attached around this run");
    assert_eq!(port.receipt().denial("allowed.test").reason, "outer_fence");
    // Both refuse this one.
    let both = run(&by_address(OTHER)).exits(123).receipt();
    assert_eq!(
        (both.refusals(), &*both.denial(OTHER).reason),
        (1, "not_listed")
    );
    let proxied = lab
        .sh("curl -s http://allowed.test:7000; true")
        .fenced(format!("{flags} --proxy"));
    proxied.run().exits(123);
}

#[test]
fn a_units_own_address_counts_in_a_merged_report_and_its_denial_points_at_its_own_list() {
    let lab = lab_with(&format!(
        "origins: [{{ unit: web.service, allow_addresses: [{ALLOWED}] }}]"
    ));
    let mut web = Service::start_in(&lab, WEB, "");
    let fence = attach(&lab, FLAGS);
    web.gives(&by_address(ALLOWED), "knock");
    web.gives(&by_address(OTHER), "refused: EPERM");
    as_root(&lab, "stop host")
        .succeeds()
        .says("no longer fenced");
    fence
        .wait()
        .succeeds()
        .says("for unit web.service under `origins`");
    as_root(&lab, "report --merge /tmp/attached.json").prints("1 target denied, 1 reached");
}
