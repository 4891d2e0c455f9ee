//! `fence attach --host` on a whole machine, with Docker and Podman.

use fence_lab::receipt::Receipt;
use fence_lab::servers::{Log, Request};
use fence_lab::*;
use serde_json::{Value, json};

use crate::attach::{attach, detach, inside};
use crate::containers::import_image;
use crate::machine::{Machine, block, recipe};

/// The tests' own servers are in this slice, and stand for the rest of the world.
const HOST_FLAGS: &str = "--host --except lab.slice --allow allowed.test";

/// Succeeds if the listed host answers at the first try, and nothing else does.
fn job(label: &str) -> String {
    format!(
        "wget -qO- http://allowed.test/ && ! wget -qO- http://secret-{label}.test/ && ! nc {OTHER} 80"
    )
}

fn origin(receipt: &Receipt, host: &str) -> Value {
    let rows = receipt.json["denials"].as_array().unwrap();
    let row = rows.iter().find(|row| row["host"] == host);
    row.unwrap_or_else(|| panic!("no denial of {host} in {rows:#?}"))["origin"].clone()
}

fn machine_with(engine: &str) -> (Machine, Log<Request>) {
    let machine = Machine::new();
    machine.http((ALLOWED, 80));
    machine.http((ALLOWED_V6, 80));
    let other = machine.http((OTHER, 80));
    import_image(&machine, engine);
    (machine, other)
}

#[test]
fn docker_is_covered_on_each_kind_of_network_and_in_builds_and_pulls() {
    let (machine, other) = machine_with("docker");
    // A published DNS port must not make the engine pass for the host's resolver.
    machine.run("docker run --detach --name dns --publish 127.0.0.9:53:53/udp my-image sleep 600");
    let fence = attach(&machine, HOST_FLAGS);
    machine.run("docker network create covered");
    for network in ["bridge", "covered", "host"] {
        let run = format!(
            "docker run --name on-{network} --network {network} my-image sh -c '{}'",
            job(network)
        );
        machine
            .root(run)
            .run()
            .succeeds()
            .prints("hello from allowed.test");
    }
    machine.write(
        "/tmp/build/Dockerfile",
        format!("FROM my-image\nRUN {}\n", job("build")),
    );
    machine.run("docker build --no-cache /tmp/build");
    machine
        .root("docker pull secret-registry.test/image")
        .run()
        .fails();
    let receipt = detach(fence);
    machine.run("docker rm --force dns on-bridge on-covered on-host");

    assert_eq!((machine.dns().asked("secret"), other.seen().len()), (0, 0));
    for network in ["bridge", "covered", "host"] {
        let expected = json!({ "container": format!("on-{network}"), "image": "my-image" });
        assert_eq!(
            origin(&receipt, &format!("secret-{network}.test")),
            expected
        );
        assert!(
            receipt.json["allowed"]
                .to_string()
                .contains(&format!("on-{network}"))
        );
    }
    assert_eq!(
        origin(&receipt, "secret-build.test")["container"],
        "docker build"
    );
    let pulls = |row: &Value| {
        row["host"] == "secret-registry.test" && row["origin"]["unit"] == "docker.service"
    };
    assert!(
        receipt.json["denials"]
            .as_array()
            .unwrap()
            .iter()
            .any(pulls)
    );
    assert_eq!(receipt.events_lost, 0);
}

#[test]
fn compose_services_find_each_other_and_their_published_port_is_open() {
    let (machine, _) = machine_with("docker");
    machine.write(
        "/tmp/stack/compose.yaml",
        "services:
          web: { image: my-image, command: httpd -f -h /etc, ports: ['8089:80'], stop_signal: SIGKILL }
          client: { image: my-image, depends_on: [web],
                    command: sh -c 'wget -qO- http://web/group && ! nslookup secret.test' }",
    );
    let fence = attach(&machine, HOST_FLAGS);
    let compose = |words: &str| {
        machine
            .root(format!(
                "docker compose --project-directory /tmp/stack {words}"
            ))
            .run()
    };
    compose("run --no-TTY client").succeeds().prints("root:");
    for host in ["127.0.0.1".into(), HOST.to_string()] {
        machine
            .sh(format!("curl -fsS http://{host}:8089/group"))
            .run()
            .prints("root:");
    }
    compose("down --remove-orphans").succeeds();
    let receipt = detach(fence);
    assert!(
        receipt
            .denials
            .iter()
            .all(|row| row.host.as_deref() == Some("secret.test")),
        "{:#?}",
        receipt.denials
    );
    assert_eq!(
        machine.dns().asked("secret") + machine.dns().asked("web"),
        0
    );
}

#[test]
fn podman_is_covered_and_its_containers_find_each_other() {
    let (machine, other) = machine_with("podman");
    machine.run("iptables --policy FORWARD ACCEPT");
    let fence = attach(&machine, HOST_FLAGS);
    machine.run(
        "podman network create covered
         podman run --detach --name web --network covered --publish 8090:80 my-image httpd -f -h /etc",
    );
    let script = format!("{} && wget -qO- http://web/group", job("podman"));
    let client = machine.root(format!(
        "podman run --name client --network covered my-image sh -c '{script}'"
    ));
    client
        .run()
        .succeeds()
        .prints("hello from allowed.test")
        .prints("root:");
    machine
        .sh("curl -fsS http://127.0.0.1:8090/group")
        .run()
        .prints("root:");
    machine.run("podman rm --force --time 0 web client");
    let receipt = detach(fence);
    assert_eq!((machine.dns().asked("secret"), other.seen().len()), (0, 0));
    let origin = origin(&receipt, "secret-podman.test");
    assert!(
        origin["container"] == "client" && origin["image"].to_string().contains("my-image"),
        "{origin}"
    );
}

#[test]
fn a_container_gets_no_raw_or_packet_socket_even_after_fence_is_killed() {
    let (machine, _) = machine_with("docker");
    machine.run("docker run --detach --name raw my-image sleep 600");
    // AF_INET with SOCK_RAW, AF_PACKET, and AF_INET with the obsolete SOCK_PACKET.
    let sockets = "probe socket 2 3 1; probe socket 17 3 0; probe socket 2 10 0; true";
    let refusals = || {
        machine
            .run(format!("docker exec raw sh -c '{sockets}'"))
            .matches("EPERM")
            .count()
    };
    assert_eq!(refusals(), 0);
    let fence = attach(&machine, HOST_FLAGS);
    assert_eq!(refusals(), 3, "{}", machine.read("/tmp/attached.json"));
    // The host's DHCP client needs one.
    machine.run("probe socket 17 3 0");
    fence.signal(Signal::SIGUSR1);
    eventually("the denial is recorded", || {
        machine.read("/tmp/attached.json").contains("packet socket")
    });
    fence.signal(Signal::SIGKILL);
    fence.wait();
    assert_eq!(refusals(), 3);
    machine.run(format!(
        "fence detach {}",
        Receipt::read("/tmp/attached.json").run.id
    ));
    assert_eq!(refusals(), 0);
    machine.run("docker rm --force raw");
}

#[test]
fn a_container_in_an_attached_slice_gets_listed_names() {
    let (machine, _) = machine_with("docker");
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=sleep 600\nSlice=fenced.slice\n",
    );
    machine.run("systemctl start app; docker network create sliced");
    let fence = attach(&machine, "--unit fenced.slice --allow allowed.test");
    let run = "docker run --network sliced --cgroup-parent fenced.slice";
    machine.run(format!(
        "{run} --detach --name peer my-image httpd -f -h /etc"
    ));
    let script = format!("wget -qO- http://peer/group && {}", job("slice"));
    let client = machine.root(format!("{run} --rm my-image sh -c '{script}'"));
    client.run().succeeds().prints("root:").prints("hello");
    machine.run("docker rm --force peer");
    assert_eq!(detach(fence).denial("secret-slice.test").command[0], "wget");
    assert_eq!(machine.dns().asked("secret"), 0);
}

#[test]
fn an_audit_breaks_nothing_and_credits_each_lookup_to_its_asker() {
    let (machine, _) = machine_with("docker");
    machine.dns().add("from-unit.test", [OTHER]);
    machine.dns().add("from-container.test", [OTHER]);
    let fence = attach(&machine, &format!("{HOST_FLAGS} --audit"));
    machine.run(
        "docker network create audited
         docker run --detach --name peer --network audited my-image httpd -f -h /etc",
    );
    let script = "wget -qO- http://from-container.test/ && wget -qO- http://peer/group && probe socket 17 3 0";
    let client = machine.root(format!(
        "docker run --name asker --network audited my-image sh -c '{script}'"
    ));
    client.run().succeeds().prints("hello").prints("root:");
    inside(&machine, "system.slice", "curl -fsS http://from-unit.test/").prints("hello");
    let receipt = detach(fence);
    machine.run("docker rm --force peer asker");
    let policy = machine.run("fence suggest /tmp/attached.json");
    assert!(
        policy.contains("from-container.test") && !policy.contains("172."),
        "{policy}"
    );
    for row in receipt.json["denials"].as_array().unwrap() {
        match row["host"].as_str() {
            Some("from-unit.test") => assert_eq!(row["command"][0], "curl"),
            Some("from-container.test") => assert_eq!(row["origin"]["container"], "asker"),
            _ => assert_eq!(row["detail"], "packet socket", "{row}"),
        }
    }
    assert_eq!(receipt.denial("from-unit.test").kind, "dns");
    assert_eq!(receipt.denial("from-container.test").kind, "dns");
}

#[test]
fn a_service_that_systemd_restarts_sends_nothing_in_between() {
    let machine = Machine::new();
    let beacon = machine.udp((OTHER, 7000));
    machine.install_unit("app.service", &crate::attach::beacon_unit());
    machine.run("systemctl start app");
    beacon.wait_for(2);
    let fence = attach(&machine, "--unit app");
    let wire = machine.wire();
    machine
        .run("systemctl restart app; systemctl stop app; systemctl start app; systemctl stop app");
    assert_eq!(wire.take_count(OTHER), 0);
    assert!(detach(fence).denial(OTHER).count > 0);
}

#[test]
fn the_recipes_fence_a_host_and_the_jobs_of_a_gitlab_runner_on_it() {
    let (machine, other) = machine_with("docker");
    // The shell executor starts a job with su, which leaves the runner's cgroup for a session.
    let fetch = "wget -qO- http://allowed.test/; wget -qO- http://other.test/; echo done";
    let jobs = format!(
        "su -s /bin/sh alice -c 'busybox sh -c \"{fetch}\"'; docker run --name job my-image sh -c '{fetch}'"
    );
    machine.write("/tmp/jobs.sh", jobs);
    machine.install_unit(
        "gitlab-runner.service",
        "[Service]\nType=oneshot\nExecStart=sh /tmp/jobs.sh\nStandardOutput=truncate:/tmp/jobs.log\n",
    );
    machine.write("/etc/fence-host.yaml", "allow: [allowed.test]\n");
    machine.run(recipe("Enforcing a host's list"));
    machine.run("systemctl restart fence-host");
    machine.run(recipe("A GitLab runner"));
    let log = machine.read("/tmp/jobs.log");
    machine.run("systemctl disable --now fence-host; docker rm job");
    let receipt = Receipt::read("/var/log/fence/host.json");
    machine.run(format!("fence detach {}", receipt.run.id));

    assert_eq!(log.matches("hello from allowed.test").count(), 2, "{log}");
    assert_eq!((log.matches("done").count(), other.seen().len()), (2, 0));
    let denials = receipt.json["denials"].to_string();
    assert!(
        denials.contains(r#""container":"job""#) && denials.contains("session-"),
        "{denials}"
    );
}

#[test]
fn a_name_follows_its_container_from_network_to_network() {
    let (machine, _) = machine_with("docker");
    let fence = attach(&machine, HOST_FLAGS);
    let serve = |name| {
        format!(
            "docker run --detach --name {name} --hostname {name} --network moving my-image httpd -f -h /etc"
        )
    };
    let fetch = "docker exec app wget -qO- http://db/hostname";
    machine.run(format!(
        "docker network create moving; {}; docker run --detach --name app my-image sleep 600",
        serve("db")
    ));
    assert_eq!(
        machine.run(format!("docker network connect moving app; {fetch}")),
        "db"
    );
    // The stranger gets the address that db had.
    machine.run(format!(
        "docker network disconnect moving db; {}; docker network connect moving db",
        serve("stranger")
    ));
    assert_eq!(machine.run(fetch), "db");
    machine.run("docker rm --force db app stranger");
    assert_eq!(detach(fence).refusals(), 0);
}

#[test]
fn the_readmes_audit_of_a_host_records_what_a_user_reaches() {
    let machine = Machine::new();
    machine.http((OTHER, 80));
    // The test's own resolver must stay outside.
    let command = block("README.md", "A host");
    let mut fence = machine
        .root(format!("exec {} --except lab.slice", command.trim()))
        .spawn();
    fence.expect_on_stderr("fence: attached to");
    inside(&machine, "system.slice", "curl -fsS http://other.test/").prints("hello");
    fence.signal(Signal::SIGINT);
    fence.wait();
    assert!(machine.run("fence report").contains("other.test"));
}
