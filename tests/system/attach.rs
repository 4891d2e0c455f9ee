//! `fence attach` beside systemd and systemd-resolved.

use fence_lab::receipt::Receipt;
use fence_lab::*;

use crate::machine::{Machine, block, recipe};

/// Sends from before its start to after its end, and takes two seconds to stop.
pub fn beacon_unit() -> String {
    let send = |count: u32| format!("probe flood {OTHER}:7000 {count} --pause 20000");
    format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStartPre={}\nExecStart=sh -c 'trap \"\" TERM; exec {}'\n\
         ExecStopPost={}\nTimeoutStopSec=2\nRestart=always\n",
        send(1),
        send(50_000),
        send(1)
    )
}

#[test]
fn under_the_example_units_a_beacon_sends_nothing_from_first_to_last() {
    let machine = Machine::new();
    let control = machine.udp((OTHER, 7000));
    machine.install_unit("app.service", &beacon_unit());
    machine.run("systemctl start app");
    control.wait_for(2);
    machine.run("systemctl stop app");

    let wire = machine.wire();
    machine.write("/etc/app/fence.yaml", "allow: [allowed.test]\n");
    machine.run(recipe("A service whose unit stays as it is"));
    let events = || machine.read("/var/log/fence/app.jsonl");
    for step in [
        "systemctl restart app",
        "systemctl kill --signal=KILL app",
        "systemctl restart fence-attach@app",
        "systemctl kill fence-attach@app",
        "systemctl kill --signal=KILL fence-attach@app",
        "systemctl stop fence-attach@app; ! systemctl is-active app; systemctl start app",
        "systemctl stop fenced-app_unit.slice; systemctl start app",
        "systemctl daemon-reexec",
    ] {
        machine.run(step);
        let before = events().len();
        eventually(&format!("the beacon is refused after `{step}`"), || {
            machine.run("systemctl is-active app fence-attach@app | sort -u") == "active"
                && events()[before..].contains(&OTHER.to_string())
        });
        assert_eq!(wire.take_count(OTHER), 0, "{step}");
    }
    assert_eq!(machine.run("fence ps").lines().count(), 2);
    machine.run("systemctl stop app; systemctl stop fence-attach@app");
    assert_eq!(wire.take_count(OTHER), 0);
}

/// Runs `script` as a member of `slice`.
pub fn inside(machine: &Machine, slice: &str, script: &str) -> Output {
    let unit = machine.command([
        "systemd-run",
        "--quiet",
        "--pipe",
        "--collect",
        "--slice",
        slice,
        "sh",
        "-c",
        script,
    ]);
    unit.by(Who::Root).run()
}

pub fn attach(machine: &Machine, flags: &str) -> Running {
    let mut fence = machine
        .fence(format!("attach {flags} --receipt /tmp/attached.json"))
        .by(Who::Root)
        .spawn();
    fence.expect_on_stderr("fence: attached to");
    fence
}

pub fn detach(fence: Running) -> Receipt {
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    Receipt::read("/tmp/attached.json")
}

#[test]
fn with_nss_resolve_listed_names_work_and_unlisted_ones_do_not_leave() {
    let machine = Machine::new();
    assert!(
        machine
            .read("/etc/nsswitch.conf")
            .contains("resolve [!UNAVAIL=return] dns")
    );
    machine.http((ALLOWED, 80));
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=sleep 600\nSlice=fenced.slice\n",
    );
    machine.run("systemctl start app");
    let fence = attach(&machine, "--unit fenced.slice --allow allowed.test");
    inside(&machine, "fenced.slice", "curl -fsS http://allowed.test/").prints("hello");
    inside(&machine, "fenced.slice", "getent hosts secret.other.test").exits(2);
    let receipt = detach(fence);
    assert_eq!(machine.dns().asked("secret"), 0);
    assert_eq!(receipt.denial("secret.other.test").command[0], "getent");
    assert_eq!(receipt.platform.dns, "fenced");
}

#[test]
fn over_the_bus_covered_processes_can_do_all_but_look_up_names() {
    let machine = Machine::new();
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=sleep 600\nSlice=fenced.slice\n",
    );
    machine.run("systemctl start app");
    // The second lookup goes to resolved's unique name on the bus, and the third is a user's.
    let lookups = |name: &str| {
        let script = format!(
            "resolvectl query {name}.test
             owner=$(busctl status org.freedesktop.resolve1 | sed -n s/^UniqueName=//p)
             busctl call $owner /org/freedesktop/resolve1 org.freedesktop.resolve1.Manager \
                 ResolveRecord isqqt 0 unique.{name}.test 1 16 0
             setpriv --reuid alice --regid alice --init-groups resolvectl query user.{name}.test"
        );
        inside(&machine, "fenced.slice", &script);
        ["", "unique.", "user."].map(|way| machine.dns().asked(&format!("{way}{name}.test")) > 0)
    };
    assert_eq!(lookups("control"), [true; 3]);

    let targets = ["--unit fenced.slice", "--host --except lab.slice"];
    for (round, target) in targets.into_iter().enumerate() {
        let fence = attach(&machine, target);
        assert_eq!(lookups(&format!("secret-{round}")), [false; 3], "{target}");
        let honest = format!(
            "set -e; loginctl list-sessions; resolvectl dns eth0 {RESOLVER}
             setpriv --reuid alice --regid alice --init-groups systemctl is-active app"
        );
        inside(&machine, "fenced.slice", &honest).succeeds();
        let name = format!("outside-{round}.test");
        machine.dns().add(&name, [OTHER]);
        inside(&machine, "lab.slice", &format!("resolvectl query {name}")).succeeds();
        assert_eq!(detach(fence).platform.dns, "fenced");
    }

    let audit = attach(&machine, "--unit fenced.slice --audit");
    assert_eq!(lookups("audited"), [true; 3]);
    assert_eq!(detach(audit).platform.dns, "partial");
}

#[test]
fn a_service_that_was_on_the_bus_already_is_named_until_it_is_gone() {
    let machine = Machine::new();
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=busctl monitor\nSlice=fenced.slice\n",
    );
    machine.install_unit(
        "db.service",
        "[Service]\nExecStart=sleep 600\nSlice=fenced.slice\n",
    );
    machine.run(
        "systemctl start app db
         until journalctl -u app | grep -q Monitoring; do sleep 0.2; done",
    );
    let receipt = detach(attach(&machine, "--unit fenced.slice"));
    assert_eq!(receipt.platform.dns, "partial");
    assert!(receipt.limit("earlier_connections").contains("busctl"));

    machine.run("systemctl stop app");
    let receipt = detach(attach(&machine, "--unit fenced.slice"));
    assert_eq!(receipt.platform.dns, "fenced");
}

#[test]
fn where_the_bus_lets_lookups_through_the_run_says_so() {
    const OVERRIDE: &str = "/etc/dbus-1/system.d/lab.conf";
    let machine = Machine::new();
    machine.write(
        OVERRIDE,
        r#"<busconfig><policy user="root"><allow send_destination="org.freedesktop.resolve1"/></policy></busconfig>"#,
    );
    let fence = attach(&machine, "--host --except lab.slice");
    machine.run(format!("rm {OVERRIDE}; systemctl reload dbus"));
    let receipt = detach(fence);
    assert_eq!(receipt.platform.dns, "partial");
    assert!(receipt.limit("resolver_bypass").contains("remove any rule"));
}

#[test]
fn resolved_hangs_up_on_a_covered_client_that_comes_through_a_link() {
    let machine = Machine::new();
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=sleep 600\nSlice=fenced.slice\n",
    );
    machine.run("systemctl start app; ln -sf /run/systemd/resolve/io.systemd.Resolve /tmp/link");
    let ask = |name: &str| {
        let call = format!(
            r#"varlinkctl call /tmp/link io.systemd.Resolve.ResolveHostname '{{"name": "{name}"}}'"#
        );
        inside(&machine, "fenced.slice", &call);
        machine.dns().asked(name)
    };
    assert!(ask("control-by-link.test") > 0);

    // With no security module to be seen and nowhere to pin a link, fence can filter only by address.
    let hidden = r#"exec unshare --mount sh -ec 'mount -t tmpfs none /sys/kernel/security
        touch /sys/kernel/security/lsm; mount -o remount,bind,ro /sys/fs/bpf; exec "$@"' sh "$@""#;
    let attach = machine.fence("attach --unit fenced.slice --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).under(hidden).spawn();
    fence.expect_on_stderr("fence: attached to");
    machine.run("bpftool cgroup show /sys/fs/cgroup/fenced.slice | grep unix_connect");
    assert_eq!(ask("secret-by-link.test"), 0);
    assert_eq!(detach(fence).platform.dns, "fenced");
}

#[test]
fn attaching_to_the_slice_that_holds_resolved_leaves_the_hosts_lookups_alone() {
    let machine = Machine::new();
    machine.http((ALLOWED, 80));
    machine.http((OTHER, 80));
    for (round, flags) in ["--audit", "--allow allowed.test"].into_iter().enumerate() {
        let fence = attach(&machine, &format!("--unit system.slice {flags}"));
        for (step, restart) in ["true", "systemctl restart systemd-resolved"]
            .into_iter()
            .enumerate()
        {
            machine.run(format!(
                "{restart}; resolvectl dns eth0 {RESOLVER}; resolvectl flush-caches"
            ));
            let name = format!("outside-{round}-{step}.test");
            machine.dns().add(&name, [OTHER]);
            machine
                .sh(format!("curl -fsS http://{name}/"))
                .run()
                .prints("hello");
            inside(&machine, "system.slice", "curl -fsS http://allowed.test/").prints("hello");
            let unlisted = inside(&machine, "system.slice", "curl -fsS http://other.test/");
            assert_eq!(unlisted.status.success(), flags == "--audit", "{unlisted}");
        }
        let receipt = detach(fence);
        assert!(
            receipt
                .limit("exempt_resolvers")
                .contains("systemd-resolved.service")
        );
        assert_eq!(receipt.denial("other.test").command[0], "curl");
        assert!(!receipt.json["denials"].to_string().contains("outside"));
    }
    let resolved = machine
        .fence("attach --unit systemd-resolved --audit")
        .by(Who::Root);
    resolved.run().exits(125).says("cgroup of a resolver");
}

#[test]
fn the_manuals_examples_attach_to_a_unit_and_to_a_container() {
    let machine = Machine::new();
    machine.serve("api.example.com");
    machine.install_unit(
        "app.service",
        "[Service]\nExecStart=sh -c 'while sleep 1; do getent hosts other.test; done'\n",
    );
    crate::containers::import_image(&machine, "docker");
    machine.run("systemctl start app; docker run --detach --name app my-image sleep 600");
    let commands = block("docs/services.md", "Attaching");
    let fences = Vec::from_iter(
        commands
            .lines()
            .map(|line| machine.root(format!("exec {line}")).spawn()),
    );
    let [mut unit, mut container] = <[_; 2]>::try_from(fences).ok().unwrap();

    unit.expect_on_stderr("would deny other.test");
    container.expect_on_stderr("attached to");
    let fetch = |name| {
        machine
            .root(format!("docker exec app wget -qO- http://{name}/"))
            .run()
    };
    fetch("api.example.com").prints("hello");
    fetch("other.test").fails();
    container.expect_on_stderr("denied other.test");

    // An audit of their slice breaks nothing in containers, which have network namespaces of their own.
    container.signal(Signal::SIGTERM);
    container.wait().succeeds();
    let audit = attach(&machine, "--unit system.slice --audit");
    fetch("api.example.com").prints("hello");
    detach(audit);
    machine.run("docker rm --force app");
}

#[test]
fn a_mistake_in_the_policy_leaves_the_bus_as_it_was() {
    const RULE: &str = "/etc/dbus-1/system.d/fence-attached.conf";
    let machine = Machine::new();
    machine.run(format!("rm -f {RULE}"));
    let mistaken = machine.root("fence attach --host --except lab.slice --allow 'not a name'");
    mistaken.run().exits(125);
    machine.run(format!("test ! -e {RULE}"));
    detach(attach(&machine, "--host --except lab.slice"));
    machine.run(format!("test -e {RULE}"));
}
