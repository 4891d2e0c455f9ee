//! Sets up the emulated machine of `cargo xtask system` for the next test.

use std::process::Command;

use crate::root::RECEIPTS;
use crate::{ALICE, BOB, RESOLVER};

pub(crate) const FENCE: &str = "/usr/bin/fence";

/// Adds the lab's users, empties their projects, and removes the last test's veth.
pub(crate) fn prepare() {
    let boot = std::fs::read_to_string("/proc/cmdline").expect("read the kernel's command line");
    assert!(
        boot.split_whitespace()
            .any(|word| word == "fence.system_lab"),
        "these tests change the whole machine: run them with `cargo xtask system`"
    );
    // The last test's project is about to be removed.
    std::env::set_current_dir("/").expect("enter the root directory");
    let mut script = format!(
        "ip link delete eth0 2>/dev/null || true
         install -d -m 1777 {RECEIPTS} && mkdir -p /root/project
         echo '{} ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab\n",
        ALICE.name
    );
    for user in [ALICE, BOB] {
        let name = user.name;
        let uid = user.uid;
        let project = user.project();
        let project = project.display();
        script += &format!(
            "[ -d ~{name} ] || useradd --create-home --uid {uid} {name}
             rm -rf {project} && install -d -o {name} -g {name} {project}\n"
        );
    }
    sh(&script);
}

/// Tells systemd-resolved of the lab's DNS server, as a network manager would.
pub(crate) fn use_resolver() {
    sh(&format!(
        "resolvectl dns eth0 {RESOLVER} && resolvectl flush-caches"
    ));
}

fn sh(script: &str) {
    let status = Command::new("sh").args(["-ec", script]).status();
    assert!(status.expect("run sh").success(), "this failed:\n{script}");
}
