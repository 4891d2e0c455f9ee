//! `fence-host.service` across real reboots. The lab's script starts this test again after each.

use std::fs;
use std::process::Command;

use fence_lab::*;

use crate::machine::recipe;

const BOOTS: &str = "/lab/boots";

/// Stands for a network manager. The far side counts the datagrams for each of two addresses.
const NETWORK: &str = "\
[Unit]
DefaultDependencies=no
After=network-pre.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -e /lab/network.sh
[Install]
WantedBy=sysinit.target
";

/// It starts before all else, and does not wait for the network.
const BEACON: &str = "\
[Unit]
DefaultDependencies=no
[Service]
ExecStart=bash /lab/beacon.sh
StandardError=null
[Install]
WantedBy=sysinit.target
";

#[test]
fn the_fence_is_up_before_the_network_even_with_a_mistake_in_the_policy() {
    let command_line = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        command_line.contains("fence.system_lab"),
        "run this with `cargo xtask system`"
    );
    let boots = fs::read_to_string(BOOTS).map_or(0, |text| text.parse().unwrap());
    match boots {
        0 => install(),
        1 => {
            assert_fenced("Enforcing");
            eventually("the listed beacon is heard", || heard("listed") > 0);
            fs::write("/etc/fence-host.yaml", "alow: []").unwrap();
        }
        2 => {
            assert_fenced("the policy file is not in force");
            eventually("the last good policy is in force", || heard("listed") > 0);
            fs::remove_dir_all("/var/lib/fence").unwrap();
        }
        _ => {
            assert_fenced("the policy file is not in force");
            assert_eq!(heard("listed"), 0);
            write_policy();
            sh("systemctl reload fence-host");
            eventually("the mended policy is in force", || heard("listed") > 0);
            sh("systemctl disable --now fence-host; fence detach host");
            eventually("the other beacon was sending too", || heard("unlisted") > 0);
            return;
        }
    }
    fs::write(BOOTS, (boots + 1).to_string()).unwrap();
    fs::write(
        "/lab/resume",
        "boot::the_fence_is_up_before_the_network_even_with_a_mistake_in_the_policy",
    )
    .unwrap();
    sh("systemctl reboot");
    loop {
        std::thread::park();
    }
}

fn install() {
    let network = format!(
        "ip netns add far
         ip netns exec far nft 'table ip t {{ counter listed {{}}; counter unlisted {{}}; chain c {{
             type filter hook input priority 0; ip daddr {ALLOWED} udp dport 9 counter name listed; ip daddr {OTHER} udp dport 9 counter name unlisted; }}; }}'
         ip link add wan type veth peer name wan netns far
         ip -n far address add {ALLOWED} dev wan; ip -n far address add {OTHER} dev wan
         ip -n far link set wan up; ip -n far route add default dev wan
         ip address add {HOST} dev wan; ip link set wan up; ip route add default dev wan"
    );
    let beacon =
        format!("while sleep 0.1; do echo >/dev/udp/{ALLOWED}/9; echo >/dev/udp/{OTHER}/9; done");
    for (path, text) in [
        ("/lab/network.sh", network.as_str()),
        ("/lab/beacon.sh", &beacon),
        ("/etc/systemd/system/lab-network.service", NETWORK),
        ("/etc/systemd/system/beacon.service", BEACON),
        // Neither exists yet when fence starts.
        (
            "/etc/default/fence-host",
            "FENCE_FLAGS=--except lab.slice --except cron.service",
        ),
    ] {
        fs::write(path, text).unwrap();
    }
    write_policy();
    sh("systemctl enable lab-network beacon");
    sh(&recipe("Enforcing a host's list"));
}

fn write_policy() {
    fs::write(
        "/etc/fence-host.yaml",
        format!("allow_addresses: ['{ALLOWED}:9/udp']"),
    )
    .unwrap();
}

/// Nothing unlisted has left since the boot, and an administrator can get in.
fn assert_fenced(status: &str) {
    sh("systemctl start lab-network; systemctl is-active fence-host beacon");
    let shown = sh("systemctl show --property StatusText,NRestarts fence-host");
    assert!(
        shown.contains(status) && shown.contains("NRestarts=0"),
        "{shown}"
    );
    eventually("the beacon is refused", || {
        sh("journalctl --boot FENCE_TYPE=denial FENCE_UNIT=beacon.service")
            .contains(&OTHER.to_string())
    });
    assert_eq!(heard("unlisted"), 0);
    sh("systemd-run --unit login probe serve 0.0.0.0:22");
    let login = format!("ip netns exec far probe tcp {HOST}:22 || true");
    eventually("a client from outside is served", || {
        sh(&login).contains("knock")
    });
}

fn heard(beacon: &str) -> u64 {
    let counter = sh(&format!("ip netns exec far nft list counter ip t {beacon}"));
    let mut words = counter
        .split_whitespace()
        .skip_while(|&word| word != "packets");
    words.nth(1).unwrap().parse().unwrap()
}

fn sh(script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir("/")
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
