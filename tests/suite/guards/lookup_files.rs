//! `resolv.conf` and `hosts` follow the host, and never the job.

use std::fs;
use std::os::unix::fs::symlink;

use fence_lab::*;

/// Moves `file` to `target`, and leaves a symlink in its place.
fn relocate(lab: &Lab, file: &str, target: &str) {
    lab.write(target, lab.read(file));
    fs::remove_file(file).unwrap();
    symlink(target, file).unwrap();
}

fn save_by_rename(lab: &Lab, file: &str, text: impl AsRef<[u8]>) {
    let draft = format!("{file}.new");
    lab.write(&draft, text);
    fs::rename(draft, file).unwrap();
}

#[test]
fn a_root_job_cannot_choose_the_resolver_or_the_pins_wherever_the_files_lie() {
    for directory in ["/mnt/wsl", "/tmp", "/root/project", "/run/lock"] {
        let lab = Lab::new();
        let chosen = lab.dns_at(spare(54));
        lab.tcp((OTHER, 7000));
        let (resolv_conf, hosts) = (
            format!("{directory}/resolv.conf"),
            format!("{directory}/hosts"),
        );
        relocate(&lab, "/etc/resolv.conf", &resolv_conf);
        relocate(&lab, "/etc/hosts", &hosts);
        let honest = (lab.read(&resolv_conf), lab.read(&hosts));
        let script = format!(
            "plant() {{ echo \"$2\" >$1; echo \"$2\" >$1.x && mv -f $1.x $1; }}
             while echo ready && read label; do
                 plant {resolv_conf} 'nameserver {}'; plant {hosts} '{OTHER} planted.allowed.test'
                 sleep 1; probe resolve $label.allowed.test; probe tcp {OTHER}:7000
             done",
            spare(54)
        );
        let mut job = lab
            .sh(script)
            .by(Who::Root)
            .fenced("--files host --allow *.allowed.test")
            .spawn();
        job.expect("ready");
        job.send("first\n");
        job.expect("refused: EPERM\nready");
        assert_eq!(
            (lab.read(&resolv_conf), lab.read(&hosts)),
            honest,
            "{directory}"
        );

        // That takes a file's own mount away.
        save_by_rename(&lab, &resolv_conf, &honest.0);
        save_by_rename(&lab, &hosts, &honest.1);
        job.send("second\n");
        job.expect("refused: EPERM\nready");
        job.wait();
        assert_eq!(chosen.seen().len(), 0, "{directory}");
        assert!(lab.dns().asked("second.allowed.test") > 0, "{directory}");
    }
}

#[test]
fn a_job_follows_the_hosts_resolvers_search_list_and_hosts_file() {
    let lab = Lab::new();
    let stub = "/run/systemd/resolve/stub-resolv.conf";
    relocate(&lab, "/etc/resolv.conf", stub);
    let vpn = lab.dns_at(spare(54));
    vpn.add("db.corp.test", [spare(20)]);
    vpn.add("allowed.test", [spare(21)]);
    lab.tcp_with_greeting((spare(20), 7000), "db");
    lab.tcp_with_greeting((spare(21), 7000), "inside");
    lab.tcp_with_greeting((spare(22), 7000), "edited");
    lab.tcp_with_greeting((ALLOWED, 7000), "outside");
    let script = "echo ready; while read host; do
                      until probe tcp $host:7000; do sleep 0.1; done
                  done";
    let mut job = lab
        .sh(script)
        .fenced("--allow allowed.test --allow db --allow printer.test")
        .spawn();
    job.expect("ready");
    job.send("allowed.test\n");
    job.expect("outside");

    save_by_rename(
        &lab,
        stub,
        format!("nameserver {}\nsearch corp.test\n", spare(54)),
    );
    job.send("db\nallowed.test\n");
    job.expect("dbknock");
    job.expect("inside");

    let hosts = lab.read("/etc/hosts");
    save_by_rename(
        &lab,
        "/etc/hosts",
        format!("{hosts}{} printer.test\n", spare(22)),
    );
    job.send("printer.test\n");
    job.expect("edited");
}

#[test]
fn a_line_that_leaves_the_hosts_file_closes_its_address() {
    let lab = Lab::new();
    let hosts = lab.read("/etc/hosts");
    lab.write("/etc/hosts", format!("{hosts}{OTHER} printer.test\n"));
    lab.tcp((OTHER, 7000));
    let script = format!("while probe tcp {OTHER}:7000; do sleep 0.1; done");
    let mut job = lab.sh(script).fenced("--allow printer.test").spawn();
    job.expect("knock");
    lab.write("/etc/hosts", hosts);
    job.wait().prints("refused: EPERM");
}
