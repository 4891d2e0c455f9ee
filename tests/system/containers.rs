//! `fence run` inside Docker and Podman.

use fence_lab::*;

use crate::machine::{Machine, recipe};

/// Makes `my-image`: busybox, and the package's fence and the probe with their libraries.
pub fn import_image(machine: &Machine, engine: &str) {
    machine.run(format!(
        r"{engine} image inspect my-image >/dev/null 2>&1 && exit
          cd $(mktemp -d); mkdir -p bin etc root tmp; chmod 755 .
          cp /usr/bin/busybox /usr/bin/fence /usr/local/bin/probe bin; chroot . /bin/busybox --install -s /bin
          cp --parents $(ldd bin/fence bin/probe | grep -o '\s/[^ ]*' | sort -u) /etc/passwd /etc/group .
          tar -c . | {engine} import --change 'ENV PATH=/bin' - my-image"
    ));
}

/// Fetches a listed and an unlisted host in a container that is started with `flags`.
fn assert_fences(machine: &Machine, engine: &str, flags: &str) {
    let job = "wget -qO- http://allowed.test/ && ! wget -qO- http://secret.other.test/";
    let script = format!(
        "fence run --allow allowed.test -- sh -c \"{job} && ! nc {OTHER} 80\" && fence report --format json >&2"
    );
    let run = machine.root(format!(
        "{engine} run --rm --privileged {flags} my-image sh -c '{script}'"
    ));
    let run = run.run().succeeds().prints("hello from allowed.test");
    run.says("denied secret.other.test (wget -qO- http://secret.other.test/)")
        .says(&format!("denied {OTHER}:80 (nc"));
    assert_eq!(machine.dns().asked("secret"), 0);
}

#[test]
fn docker_runs_the_recipe_and_fences_in_each_kind_of_namespace() {
    let machine = Machine::new();
    machine.serve("example.com");
    machine.http((ALLOWED_V6, 80));
    import_image(&machine, "docker");
    machine
        .root(recipe("In a container"))
        .run()
        .succeeds()
        .prints("hello from example.com");
    machine.run("docker network create own");
    for flags in [
        "--cgroupns private --network own",
        "--cgroupns host --network host --init",
    ] {
        assert_fences(&machine, "docker", flags);
    }
}

#[test]
fn podman_fences_with_and_without_a_cgroup_namespace() {
    let machine = Machine::new();
    machine.http((ALLOWED, 80));
    import_image(&machine, "podman");
    // Docker, once started, has the host forward nothing but its own containers' traffic.
    machine.run("iptables --policy FORWARD ACCEPT");
    for flags in ["--cgroupns private", "--cgroupns host"] {
        assert_fences(&machine, "podman", flags);
    }
}

#[test]
fn a_container_that_cannot_fence_gets_one_message_with_the_cause_and_the_fix() {
    let machine = Machine::new();
    import_image(&machine, "docker");
    let profile = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["bpf"], "action": "SCMP_ACT_ERRNO"}]}"#;
    machine.write("/tmp/no-bpf.json", profile);
    for (flags, cause) in [
        (
            "",
            "root lacks CAP_SYS_ADMIN, and a seccomp filter refuses bpf(), and the cgroup filesystem is mounted read-only",
        ),
        (
            "--cap-add ALL --security-opt apparmor=unconfined --security-opt seccomp=/tmp/no-bpf.json \
             --cgroupns host --volume /sys/fs/cgroup:/sys/fs/cgroup",
            "a seccomp filter refuses bpf()",
        ),
        (
            "--cap-add ALL --security-opt apparmor=unconfined",
            "the cgroup filesystem is mounted read-only",
        ),
    ] {
        let run = machine
            .root(format!(
                "docker run --rm --network none {flags} my-image fence run -- echo ran"
            ))
            .run();
        let run = run.exits(125).prints_only("").says(&format!(
            "fence: {cause}: start the container with --privileged"
        ));
        assert_eq!(run.stderr.lines().count(), 1, "{run}");
    }
}

#[test]
fn an_audit_reaches_a_port_that_docker_publishes() {
    let machine = Machine::new();
    import_image(&machine, "docker");
    machine.run("docker run --detach --name web --publish 8088:80 my-image httpd -f -h /etc");
    let curl = machine.sh(format!(
        "curl -fsS --retry 20 --retry-all-errors http://{HOST}:8088/group"
    ));
    curl.run().prints("root");
    let receipt = curl.fenced("--audit").run().prints("root").receipt();
    assert_eq!(
        receipt.denial_for("connect", "host_service").port,
        Some(8088)
    );
    curl.fenced("--allow localhost:8088")
        .run()
        .is_clean()
        .prints("root");
    machine.run("docker rm --force web");
}
