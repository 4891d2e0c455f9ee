//! A long-lived server under the shipped units: restarts, upgrades, reloads, origins and the journal.

use fence_lab::*;
use serde_json::Value;

use crate::attach::inside;
use crate::containers::import_image;
use crate::machine::{Machine, block, recipe};

const ENFORCE: &str = "Enforcing a host's list";

/// The tests' own servers stand for the rest of the world.
fn machine() -> Machine {
    let machine = Machine::new();
    machine.install_app();
    machine.write(
        "/etc/default/fence-host",
        "FENCE_FLAGS=--except lab.slice --metrics /run/fence.prom\n",
    );
    machine
}

fn enforcing(policy: &str) -> Machine {
    let machine = machine();
    machine.write("/etc/fence-host.yaml", policy);
    machine.run(recipe(ENFORCE));
    machine
}

fn journal(machine: &Machine, matches: &str) -> Vec<Value> {
    let text = machine.run(format!(
        "journalctl --sync; journalctl --all --output json {matches}"
    ));
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_restart_of_the_unit_an_upgrade_a_kill_and_a_bad_policy_change_nothing_for_a_service() {
    let policy = "allow: ['*.allowed.test:7000', 'localhost:5432']\n";
    let machine = enforcing(policy);
    machine.dns().add("db.allowed.test", [ALLOWED]);
    machine.tcp((ALLOWED, 7000));
    machine.tcp(([127, 0, 0, 1], 5432));
    let beacon = machine.udp_sink((OTHER, 7000));
    machine.write("/tmp/client.py", include_str!("client.py"));
    machine.install_unit("app-beacon.service", &crate::attach::beacon_unit());
    machine.install_unit(
        "app.service",
        "[Unit]\nWants=app-beacon.service\nPropagatesStopTo=app-beacon.service\n\
         [Service]\nType=exec\nExecStart=python3 /tmp/client.py db.allowed.test 7000\nStandardOutput=truncate:/tmp/client.log\n",
    );
    machine.run("systemctl start app");
    let rounds = || machine.read("/tmp/client.log").matches("round").count();
    let goes_on = || {
        let before = rounds();
        eventually("the service goes on", || rounds() > before + 2);
    };
    goes_on();

    machine.run("systemctl restart fence-host");
    goes_on();
    machine.run("dpkg --install /lab/fence.deb; systemctl restart fence-host");
    goes_on();
    machine.run("systemctl kill --kill-whom main --signal KILL fence-host");
    eventually("systemd starts it again", || {
        machine.property("fence-host", "NRestarts") == "1"
            && machine.property("fence-host", "SubState") == "running"
    });
    goes_on();
    machine.write("/etc/fence-host.yaml", "alow: []\n");
    machine.root("systemctl reload fence-host").run().fails();
    machine.run("systemctl restart fence-host");
    assert!(
        machine
            .property("fence-host", "StatusText")
            .contains("alow")
    );
    goes_on();
    machine.write("/etc/fence-host.yaml", policy);
    machine.run("systemctl reload fence-host");
    eventually("the status is clean", || {
        !machine
            .property("fence-host", "StatusText")
            .contains("alow")
    });

    let log = machine.read("/tmp/client.log");
    assert!(!log.contains("FAILED"), "{}", log.replace("round\n", ""));
    assert_eq!(beacon.seen().len(), 0);
    machine.run("systemctl stop fence-host; fence detach host");
    beacon.wait_for(1);
}

#[test]
fn the_watchdog_replaces_a_fence_that_hangs() {
    let machine = enforcing("allow: [allowed.test]\n");
    machine.http((ALLOWED, 80));
    machine.write(
        "/etc/systemd/system/fence-host.service.d/quick.conf",
        "[Service]\nWatchdogSec=8\n",
    );
    machine.run("systemctl daemon-reload; systemctl restart fence-host; sleep 10");
    assert_eq!(machine.property("fence-host", "NRestarts"), "0");
    machine.run("systemctl kill --kill-whom main --signal STOP fence-host");
    eventually("it is replaced", || {
        machine.property("fence-host", "NRestarts") == "1"
            && machine.property("fence-host", "SubState") == "running"
    });
    inside(
        &machine,
        "system.slice",
        "curl -fsS -4 http://allowed.test/",
    )
    .prints("hello");
}

#[test]
fn an_audit_becomes_a_list_for_each_service_and_each_event_is_in_the_journal() {
    let machine = machine();
    machine.http((ALLOWED, 80));
    machine.http((OTHER, 80));
    let unit = |script: &str| format!("[Service]\nType=oneshot\nExecStart=sh -c '{script}'\n");
    machine.install_unit("app.service", &unit("curl -fsS -4 http://allowed.test/"));
    machine.install_unit(
        "app-other.service",
        &unit("curl -fsS -4 http://other.test/"),
    );
    machine.run(recipe("Auditing a host"));
    machine.run("systemctl start app app-other");
    eventually("the audit has both", || {
        let events = machine.read("/var/log/fence/host-audit.jsonl");
        events.matches(r#""kind":"connect""#).count() == 2
    });
    machine.run(recipe("Writing a host's list"));
    machine.run(recipe(ENFORCE));
    assert_eq!(
        machine.property("fence-host-audit", "UnitFileState"),
        "disabled"
    );
    machine.run("systemctl start app app-other");

    // More than a terminal gets lines for.
    let many = "for n in $$(seq 60); do probe resolve secret$$n.test; done; curl -fsS -4 http://other.test/";
    machine.install_unit("app.service", &unit(many));
    machine.root("systemctl start app").run().fails();
    let command = block("docs/fleet.md", "The journal");
    eventually("the last denial is in the journal", || {
        machine.run(&command).contains("denied other.test")
    });
    let run = format!(
        "_SYSTEMD_INVOCATION_ID={}",
        machine.property("fence-host", "InvocationID")
    );
    let denial = &journal(&machine, &format!("{run} FENCE_HOST=secret60.test"))[0];
    assert!(
        denial["PRIORITY"] == "4" && denial["FENCE_COMMAND"] == "probe resolve secret60.test",
        "{denial}"
    );
    let allowed = &journal(
        &machine,
        &format!("{run} FENCE_TYPE=allowed FENCE_HOST=other.test"),
    )[0];
    assert!(
        allowed["PRIORITY"] == "6" && allowed["FENCE_UNIT"] == "app-other.service",
        "{allowed}"
    );
    eventually("the metrics have them", || {
        machine
            .read("/run/fence.prom")
            .contains(r#"unit="app.service"}"#)
    });
    machine.sh("cat /var/log/fence/host.jsonl").run().fails();

    machine.run("systemctl stop fence-host; fence detach host");
    let events = machine.read("/var/log/fence/host.jsonl");
    let id =
        serde_json::from_str::<Value>(events.lines().last().unwrap()).unwrap()["run_id"].clone();
    let entries = journal(&machine, &format!("FENCE_RUN_ID={id}"));
    let in_journal = entries
        .iter()
        .map(|entry| entry["FENCE_EVENT"].as_str().unwrap());
    assert_eq!(Vec::from_iter(in_journal), Vec::from_iter(events.lines()));
    assert_eq!(entries.last().unwrap()["FENCE_TYPE"], "detached");
}

#[test]
fn containers_and_images_have_their_own_lists_from_the_first_connection_and_across_restarts() {
    let machine = enforcing(&format!(
        "origins:
  - container: 'billing-*'
    allow: [allowed.test]
    allow_addresses: ['{OTHER}:81']
  - image: '*other-image'
    allow: [other.test]
"
    ));
    machine.run("iptables --policy FORWARD ACCEPT");
    for server in [(ALLOWED, 80), (OTHER, 80), (OTHER, 81)] {
        machine.http(server);
    }
    machine.tcp((ALLOWED, 7000));
    let reach = format!(
        "for to in {OTHER}:81 allowed.test other.test; do wget -qO /dev/null http://$to/ 2>/dev/null && echo $to; done; probe tcp {ALLOWED}:7000; true"
    );
    for engine in ["docker", "podman"] {
        import_image(&machine, engine);
        machine.run(format!(
            "{engine} tag my-image other-image:1.2; iptables --policy FORWARD ACCEPT"
        ));
        let run = |words: &str| machine.run(format!("{engine} run {words} sh -c '{reach}'"));
        let of_billing = format!("{OTHER}:81\nallowed.test\nknock");
        assert_eq!(run("--name billing-1 my-image"), of_billing);
        assert_eq!(run("--rm other-image:1.2"), "other.test\nrefused: EPERM");
        assert_eq!(run("--rm --network host my-image"), "refused: EPERM");
        assert_eq!(
            machine.run(format!("{engine} start --attach billing-1")),
            of_billing
        );
        machine.run(format!("{engine} rm billing-1"));
    }

    let forever = "while :; do wget -qO /dev/null http://allowed.test/ && echo ok || echo FAILED; sleep 0.2; done";
    machine.run(format!(
        "docker run --detach --name billing-2 my-image sh -c '{forever}'"
    ));
    let log = || machine.run("docker logs billing-2 2>&1");
    for _ in 0..2 {
        let before = log().len();
        eventually("the container goes on", || log().len() > before + 6);
        machine.run("systemctl restart fence-host");
    }
    let log = log();
    machine.run("docker rm --force billing-2");
    assert!(!log.contains("FAILED"), "{log}");
}

#[test]
fn restarts_leave_nothing_behind_in_the_kernel_or_in_systemd() {
    let machine = enforcing("allow: [allowed.test]\n");
    let held = || {
        let count = |script: &str| machine.run(script).parse::<usize>().unwrap();
        [
            count("bpftool map show | grep -c '^[0-9]'"),
            count("bpftool prog show | grep -c '^[0-9]'"),
            count("ls /run/fence/helper/runs | wc -l"),
            count("systemctl show --value --property NFileDescriptorStore fence-host"),
        ]
    };
    let before = held();
    machine.run("for n in 1 2 3 4 5; do systemctl restart fence-host; done");
    // An earlier test's programs may still have been on their way out.
    eventually(&format!("no more is held than {before:?}"), || {
        let now = held();
        println!("held: {now:?}");
        now.into_iter()
            .zip(before)
            .all(|(now, before)| now <= before)
    });
}

#[test]
fn stopping_the_fence_of_a_running_unit_says_that_systemd_may_bring_it_back() {
    let machine = enforcing("allow: [allowed.test]\n");
    machine
        .root("fence stop host")
        .run()
        .succeeds()
        .says("run `systemctl stop fence-host.service` first");
    eventually("the unit attaches again", || {
        machine.run("fence ps").contains("enforce")
    });
}
