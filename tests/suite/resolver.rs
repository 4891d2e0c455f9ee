//! Lookups, as ordinary programs make them.

use fence_lab::servers::{Transport, record};
use fence_lab::*;
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::rdata::{MX, SRV, TXT};
use hickory_proto::rr::{Name, RData};

const LISTED: &str = "--allow allowed.test";

#[test]
fn a_query_to_any_server_lands_in_the_stub() {
    let lab = Lab::new();
    let strangers = [OTHER, OTHER_V6].map(|address| lab.dns_at(address));
    for stranger in &strangers {
        stranger.add("allowed.test", [spare(99)]);
    }
    for server in [OTHER, OTHER_V6] {
        for transport in ["+notcp", "+tcp"] {
            let dig = |name| lab.command(["dig", &format!("@{server}"), transport, name]);
            dig("allowed.test").run().prints(&spare(99).to_string());

            let wire = lab.wire();
            dig("allowed.test")
                .fenced(LISTED)
                .run()
                .is_clean()
                .prints(&ALLOWED.to_string());
            let run = dig("secret.other.test")
                .fenced(LISTED)
                .run()
                .prints("status: NXDOMAIN");
            assert_eq!(run.receipt().denial("secret.other.test").command[0], "dig");
            assert!(wire.take().iter().all(|packet| packet.to == RESOLVER));
        }
    }
    assert_eq!(lab.dns().asked("secret"), 0);
    assert_eq!(strangers.map(|stranger| stranger.seen().len()), [2, 2]);
}

#[test]
fn a_cname_chain_is_credited_to_the_name_asked_for() {
    let lab = Lab::new();
    lab.dns().alias("www.test", "edge.cdn.test");
    lab.dns().alias("edge.cdn.test", "node.cdn.test");
    lab.dns().add("node.cdn.test", [spare(20)]);
    lab.http((spare(20), 80));
    let curl = |host| lab.sh(format!("curl -fs http://{host}/"));
    curl("node.cdn.test").run().succeeds();

    let receipt = curl("www.test")
        .fenced("--allow www.test")
        .run()
        .is_clean()
        .receipt();
    assert_eq!(receipt.connections_to("www.test"), 1);
    let both = lab.sh("probe resolve www.test && probe resolve node.cdn.test");
    both.fenced("--allow www.test")
        .run()
        .fails()
        .receipt()
        .denial("node.cdn.test");
}

#[test]
fn an_address_off_the_names_own_chain_is_not_pinned() {
    let lab = Lab::new();
    lab.dns().script("allowed.test", |mut reply| {
        reply.add_answer(record("stowaway.test", 300, OTHER));
        reply.add_additional(record("allowed.test", 300, OTHER));
        reply.to_vec().ok()
    });
    let server = lab.tcp((OTHER, 7000));
    let job = lab.sh(format!("dig allowed.test; probe tcp {OTHER}:7000"));
    job.run().succeeds().prints("stowaway.test");

    job.fenced(LISTED)
        .run()
        .fails()
        .prints(&ALLOWED.to_string())
        .prints("refused: EPERM");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn an_answer_too_large_for_udp_arrives_whole_and_all_of_it_is_pinned() {
    let lab = Lab::new();
    lab.dns().add("many.test", (100..=250).map(spare));
    lab.tcp((spare(250), 7000));
    let job = lab.sh(format!(
        "probe resolve many.test | sort -u | wc -l; probe tcp {}:7000",
        spare(250)
    ));
    job.fenced("--allow many.test")
        .run()
        .is_clean()
        .prints_only("151\nknock\n");
    assert!(
        lab.dns()
            .seen()
            .iter()
            .any(|query| query.transport == Transport::Tcp)
    );

    let small_client = lab.sh("dig +noedns +ignore many.test");
    small_client
        .fenced("--allow many.test")
        .run()
        .prints(" tc ");
}

#[test]
fn search_list_expansions_are_no_denials_and_never_go_upstream() {
    let lab = Lab::new();
    lab.search("first.test corp.test", 5);
    lab.dns().add("wiki.corp.test", [spare(20)]);
    let job = lab.sh("probe resolve allowed.test && probe resolve wiki");
    let flags = "--allow allowed.test --allow wiki.corp.test";
    job.fenced(flags)
        .run()
        .is_clean()
        .prints(&spare(20).to_string());
    assert_eq!(lab.dns().asked("first.test"), 0);

    let receipt = lab
        .probe("resolve other.test")
        .fenced(flags)
        .run()
        .fails()
        .receipt();
    let hosts: Vec<_> = receipt
        .denials
        .iter()
        .map(|row| row.host.as_deref())
        .collect();
    assert_eq!(hosts, [Some("other.test")]);

    job.run().succeeds();
    assert!(lab.dns().asked("first.test") > 0);
}

#[test]
fn a_listed_name_that_exists_only_by_way_of_the_search_list_works() {
    for dots in [1, 5] {
        let lab = Lab::new();
        lab.search("first.test corp.test", dots);
        // `prod` is a public suffix, as well as a likely namespace.
        lab.dns().add("api.prod.corp.test", [spare(20)]);
        let server = lab.http((spare(20), 80));
        let curl = lab.sh("curl -4fs http://api.prod/");

        curl.fenced("--allow *.api.prod --allow *.svc")
            .run()
            .fails();
        lab.probe("resolve secret.svc")
            .fenced("--allow *.svc")
            .run()
            .fails();
        assert_eq!(lab.dns().asked("corp.test"), 0);
        curl.fenced("--allow api.prod --deny api.prod.corp.test")
            .run()
            .fails();
        for flags in [
            "--allow api.prod",
            "--allow api.prod --allow api.prod.corp.test",
        ] {
            curl.fenced(flags).run().is_clean();
        }
        assert_eq!(server.seen().len(), 2);
    }
}

#[test]
fn only_listed_names_of_the_hosts_file_are_pinned() {
    let lab = Lab::new();
    let hosts = format!(
        "{}\n{} filed.test alias.test\n{} unfiled.test\n",
        lab.read("/etc/hosts"),
        spare(20),
        spare(21)
    );
    lab.write("/etc/hosts", hosts);
    let servers = [20, 21].map(|last| lab.http((spare(last), 80)));
    let curl = |host| lab.sh(format!("curl -fs http://{host}/"));
    curl("unfiled.test").run().succeeds();

    curl("filed.test")
        .fenced("--allow filed.test")
        .run()
        .is_clean();
    curl("alias.test")
        .fenced("--allow alias.test")
        .run()
        .is_clean();
    curl("unfiled.test")
        .fenced("--allow filed.test")
        .run()
        .fails();
    assert_eq!(servers.map(|server| server.seen().len()), [2, 1]);
}

#[test]
fn localhost_and_the_machines_own_name_are_no_denials_and_stay_local() {
    let lab = Lab::new();
    lab.write("/etc/hosts", "");
    let job = lab.sh(format!("probe resolve localhost && probe resolve app.localhost && (probe resolve {HOSTNAME} || true)"));
    // As root, because sudo itself looks the machine's name up.
    let run = job.by(Who::Root).fenced("").run().is_clean();
    assert!(run.stdout.matches("127.0.0.1\n").count() >= 2, "{run}");
    assert_eq!(lab.dns().seen().len(), 0);
}

#[test]
fn a_rotated_address_works_and_so_does_the_one_that_a_client_cached() {
    let lab = Lab::new();
    lab.dns().insert(record("moving.test", 1, spare(20)));
    let servers = [20, 21].map(|last| lab.tcp((spare(last), 7000)));
    let old = spare(20);
    let new = spare(21);
    let script = format!(
        "probe tcp moving.test:7000; read go
         until probe resolve moving.test | grep -q {new}; do sleep 0.2; done
         probe tcp moving.test:7000 && probe tcp {old}:7000"
    );
    let mut job = lab.sh(script).fenced("--allow moving.test").spawn();
    job.expect("knock");
    lab.dns().remove("moving.test");
    lab.dns().insert(record("moving.test", 1, new));

    job.wait().is_clean();
    assert_eq!(servers.map(|server| server.seen().len()), [2, 1]);
}

#[test]
fn an_answer_is_cached_for_its_ttl() {
    let lab = Lab::new();
    let job = lab
        .sh("for i in 1 2 3; do dig +short allowed.test; done")
        .fenced(LISTED);
    job.run()
        .is_clean()
        .prints_only(&format!("{ALLOWED}\n").repeat(3));
    assert_eq!(lab.dns().asked("allowed.test"), 1);
}

#[test]
fn a_dead_name_on_the_list_costs_nothing_and_opens_nothing() {
    let lab = Lab::new();
    lab.dns().script("silent.test", |_| None);
    let job = lab.sh(
        "probe resolve allowed.test && ! probe resolve gone.test && ! probe resolve other.test",
    );
    let receipt = job
        .fenced("--allow silent.test --allow gone.test --allow allowed.test")
        .run()
        .succeeds()
        .receipt();
    assert_eq!(receipt.denials.len(), 1, "{:#?}", receipt.denials);
    receipt.denial("other.test");
    assert_eq!(lab.dns().asked("silent.test"), 0);
}

#[test]
fn upstream_trouble_is_servfail_and_no_denial_and_no_other_resolver_is_tried() {
    let lab = Lab::new();
    lab.dns().script("silent.test", |_| None);
    lab.dns().script("failing.test", |mut reply| {
        reply.metadata.response_code = ResponseCode::Refused;
        reply.to_vec().ok()
    });
    let wire = lab.wire();
    for name in ["silent.test", "failing.test"] {
        let dig = lab.command(["dig", "+time=40", "+tries=1", name]);
        dig.fenced(format!("--allow {name}"))
            .run()
            .is_clean()
            .prints("status: SERVFAIL");
    }
    assert!(wire.take().iter().all(|packet| packet.to == RESOLVER));
}

#[test]
fn the_hosts_second_resolver_serves_when_the_first_is_down() {
    let lab = Lab::new();
    lab.write(
        "/etc/resolv.conf",
        format!("nameserver {}\nnameserver {RESOLVER}\n", spare(54)),
    );
    lab.probe("resolve allowed.test")
        .fenced(LISTED)
        .run()
        .is_clean()
        .prints(&ALLOWED.to_string());
}

#[test]
fn srv_txt_and_mx_of_a_listed_name_work_and_https_is_empty() {
    let lab = Lab::new();
    let target = Name::from_ascii("target.test.").unwrap();
    for data in [
        RData::TXT(TXT::try_from("some text".to_owned()).unwrap()),
        RData::MX(MX::new(10, target.clone())),
        RData::SRV(SRV::new(1, 2, 5060, target)),
    ] {
        lab.dns().insert(record("allowed.test", 300, data));
    }
    let dig = lab.sh("for kind in TXT MX SRV HTTPS SVCB; do dig +short allowed.test $kind; done");
    let expected = "\"some text\"\n10 target.test.\n1 2 5060 target.test.\n";
    dig.fenced(LISTED).run().is_clean().prints_only(expected);
    assert_eq!(lab.dns().seen().len(), 3);
    dig.run().prints_only(expected);
}

#[test]
fn lookups_work_and_stay_fenced_on_a_host_that_runs_nscd() {
    let lab = Lab::new();
    lab.write(
        "/etc/nscd.conf",
        "enable-cache hosts yes\npositive-time-to-live hosts 600\nshared hosts yes\n",
    );
    let _nscd = lab
        .sh("mkdir /run/nscd && exec nscd --foreground")
        .by(Who::Root)
        .spawn();
    eventually("nscd answers from its cache", || {
        let before = lab.dns().asked("other.test");
        lab.sh("probe resolve other.test && probe resolve allowed.test")
            .run()
            .succeeds();
        lab.dns().asked("other.test") == before
    });
    lab.tcp((ALLOWED, 7000));

    let job = lab.sh("probe tcp allowed.test:7000 && ! probe resolve other.test && ! probe resolve secret.other.test");
    job.fenced(LISTED)
        .run()
        .succeeds()
        .receipt()
        .denial("secret.other.test");
    assert_eq!(lab.dns().asked("secret"), 0);
}

#[test]
fn the_stub_answers_no_process_outside_the_fence() {
    let lab = Lab::new();
    let mut job = lab.sh("echo up; read go; true").fenced(LISTED).spawn();
    job.expect("up");
    let listeners = lab
        .sh("ss -Hlntu | awk '{ print $1, $5 }'")
        .run()
        .succeeds();
    assert!(!listeners.stdout.is_empty(), "the stub listens somewhere");
    let ask = |line: &str| {
        let protocol = &line[..3];
        let port = line.rsplit(':').next().unwrap();
        let transport = if protocol == "tcp" { "+tcp" } else { "+notcp" };
        let dig =
            format!("dig +short +time=1 +tries=1 {transport} -p {port} @127.0.0.1 allowed.test");
        lab.sh(dig).by(Who::NoSudo).spawn()
    };
    // All at once, since each waits a second for an answer.
    for dig in Vec::from_iter(listeners.stdout.lines().map(ask)) {
        let run = dig.wait();
        assert!(!run.stdout.contains(&ALLOWED.to_string()), "{run}");
    }
    job.wait().succeeds();
    assert_eq!(lab.dns().seen().len(), 0);
}
