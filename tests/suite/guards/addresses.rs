//! Only pinned addresses pass, on the rule's ports and protocol.

use fence_lab::*;

use super::{BOTH, attempts};

#[test]
fn a_listed_name_is_reached_over_ipv4_ipv6_and_mapped_addresses() {
    let lab = Lab::new();
    let tcp = [ALLOWED, ALLOWED_V6].map(|address| lab.tcp((address, 7000)));
    let udp = [ALLOWED, ALLOWED_V6].map(|address| lab.udp((address, 7000)));
    let mut commands = vec!["probe resolve allowed.test".to_owned()];
    for to in [
        format!("{ALLOWED}"),
        format!("[{ALLOWED_V6}]"),
        format!("[::ffff:{ALLOWED}]"),
    ] {
        commands
            .extend(["tcp", "udp", "udp --connect"].map(|how| format!("probe {how} {to}:7000")));
    }
    let all = attempts(&lab, commands);

    all.work_unfenced(Who::User);
    for who in BOTH {
        all.work(
            who,
            "--allow allowed.test:7000 --allow allowed.test:7000/udp",
        )
        .is_clean();
    }
    assert_eq!(tcp.map(|server| server.seen().len()), [6, 3]);
    assert_eq!(udp.map(|server| server.seen().len()), [12, 6]);
}

#[test]
fn an_unlisted_address_fails_with_eperm_and_gets_no_packet() {
    let lab = Lab::new();
    for address in [OTHER, OTHER_V6] {
        lab.tcp((address, 7000));
        lab.udp((address, 7000));
    }
    let targets = [
        format!("{OTHER}"),
        format!("[{OTHER_V6}]"),
        format!("[::ffff:{OTHER}]"),
    ];
    let ways = ["tcp", "tcp --fast-open", "udp", "udp --connect"];
    let all = attempts(
        &lab,
        targets
            .iter()
            .flat_map(|to| ways.map(|how| format!("probe {how} {to}:7000"))),
    );
    all.work_unfenced(Who::User);

    let wire = lab.wire();
    for who in BOTH {
        let run = all.are_refused(who, "--allow allowed.test");
        assert_eq!(run.stdout.matches("refused: EPERM").count(), 12, "{run}");
        assert_eq!(
            run.stdout.matches("connected").count(),
            3,
            "a UDP connect succeeds\n{run}"
        );
        let receipt = run.receipt();
        assert_eq!(receipt.refusals(), 12, "{:#?}", receipt.denials);
        assert_eq!(receipt.denial_for("connect", "not_listed").port, Some(7000));
        assert_eq!(receipt.denial_for("send", "not_listed").port, Some(7000));
        assert_eq!(receipt.denial(OTHER_V6).reason, "not_listed");
    }
    wire.assert_silent();
}

#[test]
fn a_rule_opens_only_its_ports_and_protocol() {
    let lab = Lab::new();
    for port in 6999..=7003 {
        lab.tcp((ALLOWED, port));
        lab.udp((ALLOWED, port));
    }
    let flags = "--allow allowed.test:7000-7002 --allow allowed.test:7003/udp";
    let probes = |ways: [(&str, u16); 4]| {
        attempts(
            &lab,
            ways.map(|(how, port)| format!("probe {how} allowed.test:{port}")),
        )
    };
    let near_misses = probes([("tcp", 6999), ("tcp", 7003), ("udp", 7000), ("udp", 7002)]);
    near_misses.work_unfenced(Who::User);

    let wire = lab.wire();
    let receipt = near_misses.are_refused(Who::User, flags).receipt();
    assert_eq!(wire.take_count(ALLOWED), 0);
    let denial = receipt.denial_for("connect", "port_not_listed");
    assert_eq!(denial.host.as_deref(), Some("allowed.test"));

    probes([("tcp", 7000), ("tcp", 7001), ("tcp", 7002), ("udp", 7003)])
        .work(Who::User, flags)
        .is_clean();
}

#[test]
fn no_rules_means_no_packet_and_no_lookup() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let all = attempts(
        &lab,
        [
            "probe resolve allowed.test",
            &format!("probe tcp {ALLOWED}:7000"),
        ],
    );
    all.work_unfenced(Who::User);

    let wire = lab.wire();
    for who in BOTH {
        let denial = all.are_refused(who, "").receipt().denial("allowed.test");
        assert_eq!((&*denial.kind, &*denial.reason), ("dns", "not_listed"));
        assert_eq!(denial.command, ["probe", "resolve", "allowed.test"]);
    }
    wire.assert_silent();
}

#[test]
fn two_fences_keep_their_own_lists_and_leave_other_processes_alone() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    let start = |name: &str, neighbour| {
        let script = format!(
            "probe tcp {name}:7000; read go; probe tcp {neighbour}:7000; probe tcp {name}:7000"
        );
        let mut job = lab.sh(script).fenced(format!("--allow {name}")).spawn();
        job.expect("knock");
        job
    };
    let fences = [start("allowed.test", OTHER), start("other.test", ALLOWED)];

    attempts(
        &lab,
        ["probe tcp allowed.test:7000", "probe tcp other.test:7000"],
    )
    .work_unfenced(Who::User);
    for fence in fences {
        let run = fence
            .wait()
            .succeeds()
            .prints_only("knock\nrefused: EPERM\nknock\n");
        assert_eq!(run.receipt().refusals(), 1);
    }
    assert_eq!(servers.map(|server| server.seen().len()), [3, 3]);
}

#[test]
fn a_flood_of_denials_is_accounted_for_exactly() {
    let lab = Lab::new();
    let wire = lab.wire();
    lab.probe(format!("flood {OTHER}:7000 10"))
        .run()
        .prints("refused 0 of 10");
    assert_eq!(wire.take_count(OTHER), 10);

    let run = lab
        .probe(format!("flood {OTHER}:7000 20000"))
        .fenced("")
        .run();
    assert_eq!(
        run.succeeds()
            .prints("refused 20000 of 20000")
            .receipt()
            .refusals(),
        20_000
    );
    wire.assert_silent();
}
