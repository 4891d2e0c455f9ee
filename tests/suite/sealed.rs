//! The lab itself: what the other tests take for granted.

use std::path::Path;

use fence_lab::*;

#[test]
fn the_lab_has_one_link_and_its_far_side_has_no_way_on() {
    let lab = Lab::new();
    let links = lab.sh("ip -brief link | cut -d' ' -f1 | cut -d@ -f1 | grep -v -e sit0 -e tunl0");
    links.run().prints_only("lo\neth0\n");
    links.on_far_side().run().prints_only("lo\nfar0\n");
    let routes = lab.sh("ip -4 route show default; ip -6 route show default");
    routes.on_far_side().run().succeeds().prints_only("");
}

#[test]
fn nothing_of_a_lab_stays_on_the_machine() {
    let (file, pid);
    {
        let lab = Lab::new();
        file = format!("/etc/fence/lab-{}", std::process::id());
        lab.write(&file, "");
        assert!(std::fs::write("/usr/lib/from-the-lab", "").is_err());
        let mut job = lab.sh("echo up; exec sleep 600").spawn();
        job.expect("up");
        pid = job.pid();
    }
    assert!(!Path::new(&file).exists());
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    assert_eq!(command_line, b"");
}

#[test]
fn only_alice_has_sudo() {
    let lab = Lab::new();
    let sudo = lab.sh("sudo -n id -u");
    sudo.run().succeeds().prints_only("0\n");
    sudo.spawn_on_terminal().wait().succeeds().prints("0");
    sudo.by(Who::NoSudo).run().fails();
}

#[test]
fn the_wire_shows_packets_that_no_server_takes() {
    let lab = Lab::new();
    let wire = lab.wire();
    wire.assert_silent();
    lab.probe(format!("tcp {OTHER}:7"))
        .run()
        .prints("ECONNREFUSED");
    assert_eq!(wire.take_count(OTHER), 1);
    lab.probe(format!("tcp [{OTHER_V6}]:7"))
        .run()
        .prints("ECONNREFUSED");
    assert_eq!(wire.take_count(OTHER_V6), 1);
}
