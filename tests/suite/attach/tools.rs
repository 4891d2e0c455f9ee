//! The real tools of a fleet, on fence's records: promtool, rsyslog, OCSF's schemas and cosign.

use std::collections::BTreeSet;
use std::fs;

use fence_lab::receipt::Receipt;
use fence_lab::*;
use serde_json::Value;

use super::{Service, as_root, attach, detach};

const COLLECTED: &str = "/var/log/fence-fleet/events.jsonl";
const RSYSLOG: &str = "/opt/tools/fleet/debian";

fn as_root_with_tools<'a>(lab: &'a Lab, script: &str) -> Job<'a> {
    lab.command(["sh", "-ec", script])
        .by(Who::Root)
        .env("PATH", TOOLS_PATH)
}

#[test]
fn promtool_accepts_the_metrics_and_they_follow_the_fence_to_its_end() {
    let lab = Lab::new();
    lab.write("/etc/host.yaml", "allow: [allowed.test]");
    let mut app = Service::start(&lab, "");
    let mut odd = Service::start_in(&lab, r"system.slice/odd\x2done.service", "");
    let flags = "--host --no-detach --name host --policy /etc/host.yaml --metrics /tmp/fence.prom";
    let fence = attach(&lab, flags);
    let has = |sample: &str| {
        eventually(sample, || {
            fs::read_to_string("/tmp/fence.prom").is_ok_and(|it| it.contains(sample))
        });
        lab.sh("promtool check metrics </tmp/fence.prom")
            .env("PATH", TOOLS_PATH)
            .run()
            .succeeds();
    };
    let refused = format!("probe tcp {OTHER}:7000");
    app.gives(
        &format!("{refused}; {refused}"),
        "refused: EPERM\nrefused: EPERM",
    );
    odd.gives(&refused, "refused: EPERM");
    has("fence_denials_total{name=\"host\",unit=\"app.service\"} 2\n");
    has(r#"unit="odd\\x2done.service"} 1"#);

    lab.write("/etc/host.yaml", "alow: []");
    as_root(&lab, "reload host").exits(125);
    has("fence_policy_stale{name=\"host\"} 1\n");
    lab.write("/etc/host.yaml", "allow: []");
    as_root(&lab, "reload host").succeeds();
    has("fence_policy_stale{name=\"host\"} 0\n");
    let digest = detach(fence).json["policy"]["digest"].to_string();
    has(&format!("mode=\"enforce\",policy_digest={digest}"));
    has("fence_attached{name=\"host\"} 1\n");
    has("fence_running{name=\"host\"} 0\n");
    as_root(&lab, "detach host").succeeds();
    has("fence_attached{name=\"host\"} 0\n");
}

/// Starts rsyslog with one of the examples, after `prelude` has run in its namespaces.
fn rsyslog(lab: &Lab, name: &str, configuration: &str, prelude: &str) -> Running {
    lab.write(format!("/srv/{name}/fence.conf"), configuration);
    // As Debian's own file does, this loads an input before it includes the others.
    let main = format!(
        "module(load=\"immark\")\n$WorkDirectory /srv/{name}\n$IncludeConfig /srv/{name}/fence.conf\n*.* /srv/{name}/syslog\n"
    );
    lab.write(format!("/srv/{name}/rsyslog.conf"), main);
    let script = format!(
        "{prelude}
         libraries=$(echo {RSYSLOG}/usr/lib/*-linux-gnu)
         LD_LIBRARY_PATH=$libraries exec {RSYSLOG}/usr/sbin/rsyslogd -n -iNONE -M $libraries/rsyslog -f /srv/{name}/rsyslog.conf"
    );
    lab.command(["unshare", "--mount", "sh", "-ec", &script])
        .by(Who::Root)
        .spawn()
}

#[test]
fn rsyslog_carries_three_hosts_events_into_one_file_through_a_restart_of_the_collector() {
    const HOSTS: [&str; 3] = ["web1", "web2", "db1"];
    let lab = Lab::new();
    lab.dns().add("collector.example.com", [HOST]);
    let collect = include_str!("../../../examples/fleet/collect.conf");
    let send = include_str!("../../../examples/fleet/send.conf");
    let collector = rsyslog(&lab, "collector", collect, "");
    fs::create_dir_all("/var/log/fence").unwrap();
    let _senders = HOSTS.map(|host| {
        let own_logs =
            format!("mkdir -p /srv/{host}/log; mount --bind /srv/{host}/log /var/log/fence");
        fs::create_dir_all(format!("/srv/{host}/log")).unwrap();
        rsyslog(&lab, host, send, &own_logs)
    });
    // Long enough to make the first event larger than rsyslog's default limit.
    let rules = String::from_iter((0..1000).map(|n| format!("--allow listed{n}.test ")));
    let each_host_tries = |name: &str| {
        for host in HOSTS {
            let run = format!(
                "hostname {host}; exec fence run {rules} --events /srv/{host}/log/host.jsonl --append -- probe resolve {name}-{host}.test"
            );
            lab.command(["unshare", "--uts", "sh", "-c", &run])
                .by(Who::Root)
                .run()
                .fails();
        }
    };
    let lines_of = |path: String| {
        let text = fs::read_to_string(path).unwrap_or_default();
        BTreeSet::from_iter(text.lines().map(String::from))
    };
    let has_all = || {
        let sent = HOSTS
            .iter()
            .flat_map(|host| lines_of(format!("/srv/{host}/log/host.jsonl")));
        lines_of(COLLECTED.into()) == sent.collect()
    };

    each_host_tries("before");
    eventually("the first events are collected", has_all);
    collector.signal(Signal::SIGTERM);
    collector.wait();
    each_host_tries("during");
    let _collector = rsyslog(&lab, "collector", collect, "");
    each_host_tries("after");
    eventually("every event is collected, unchanged", has_all);

    let command = manual::block("docs/fleet.md", "Collecting events");
    let report = as_root_with_tools(&lab, &command)
        .run()
        .succeeds()
        .prints("9 runs");
    for host in HOSTS {
        assert!(
            report.stdout.contains(&format!("during-{host}.test")),
            "{report}"
        );
    }
}

#[test]
fn the_mapping_to_ocsf_passes_the_schemas_of_its_classes() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    lab.tcp((OTHER_V6, 7000));
    lab.udp((OTHER, 9));
    lab.dns().add("www.allowed.test", [ALLOWED]);
    lab.write(
        "/root/project/ocsf.jq",
        include_str!("../../../examples/fleet/ocsf.jq"),
    );
    lab.write(COLLECTED, "");
    let record = format!("--allow *.allowed.test --events {COLLECTED} --append");
    let work = format!(
        "probe tcp www.allowed.test:7000; probe tcp other.test:7000; probe tcp [{OTHER_V6}]:7000
         probe udp {OTHER}:9; probe socket 2 3 1; dig +short 'a\\032b_.test'"
    );
    let mut service = Service::start(&lab, "");
    for mode in ["", "--audit"] {
        let fence = attach(&lab, &format!("--unit app {record} {mode}"));
        service.gives(&format!("{{ {work}; }} >/dev/null 2>&1; echo done"), "done");
        detach(fence);
    }
    let fenced = lab.sh(&work).fenced_with(record.split(' ')).by(Who::Root);
    fenced.run();

    lab.write("/tmp/check.py", include_str!("../programs/ocsf_check.py"));
    let mapping = manual::block("docs/fleet.md", "OCSF");
    let script = format!(
        "{} >/tmp/ocsf.jsonl; PYTHONPATH=/opt/tools/fleet/python python3 /tmp/check.py </tmp/ocsf.jsonl",
        mapping.trim()
    );
    let checked = as_root_with_tools(&lab, &script).run().succeeds();
    // The class, the activity and the action.
    let expected = [
        "dns_activity 1 1",
        "dns_activity 1 2",
        "dns_activity 1 3",
        "network_activity 1 3",
        "network_activity 5 2",
        "network_activity 6 1",
    ];
    assert_eq!(BTreeSet::from_iter(checked.stdout.lines()), expected.into());
    let mapped = lab.read("/tmp/ocsf.jsonl");
    assert!(
        mapped.contains(r#""app_name":"app.service""#)
            && mapped.contains("probe tcp other.test:7000")
    );
}

#[test]
fn cosign_signs_and_verifies_a_statement_of_who_built_what_from_which_commit() {
    let lab = Lab::new();
    let sh = |script: &str| {
        let job = lab.command(["sh", "-ec", script]).env("PATH", TOOLS_PATH);
        job.env("COSIGN_PASSWORD", "made up").run()
    };
    let commit = sh(
        "git init -q; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a
        git pack-refs --all; cosign generate-key-pair 2>/dev/null; git rev-parse HEAD",
    );
    let build = lab.sh("probe resolve other.test; echo built >app.tar");
    let receipt: Receipt = build
        .fenced("--allow allowed.test")
        .run()
        .succeeds()
        .receipt();
    let commands = manual::block("docs/fleet.md", "Signing a record");
    sh(&commands).succeeds().says("Verified OK");

    let statement: Value =
        serde_json::from_str(&lab.read(ALICE.project().join("statement.json"))).unwrap();
    let predicate = &statement["predicate"];
    let run = &predicate["monitorLog"]["process"][0];
    assert!(
        run["uid"] == ALICE.uid && run["commit"] == commit.stdout.trim(),
        "{run}"
    );
    let digest = &predicate["monitor"]["tracePolicy"]["policy"]["digest"];
    assert!(digest.is_string() && *digest == receipt.json["policy"]["digest"]);
    let row = &predicate["monitorLog"]["network"][0];
    assert!(row["host"] == "other.test" && row["verdict"] == "denied");
    let verify = &commands[commands.find("cosign verify").unwrap()..];
    sh(&format!("echo swapped >app.tar; {verify}")).fails();
}
