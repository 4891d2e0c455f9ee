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

/// What a job would like `resolv.conf` and `hosts` to say.
fn planted() -> (String, String) {
    let resolv_conf = format!("nameserver {}\n", spare(54));
    let hosts = format!("{OTHER} planted.allowed.test\n");
    (resolv_conf, hosts)
}

/// For each label that it is sent, the job runs `first`, looks the label up, and tries the planted
/// host. fence rereads both files before it answers a lookup, so by then it has judged any change.
fn start_job(lab: &Lab, first: &str) -> Running {
    let script = format!(
        "while echo ready && read label; do
             {first}
             probe resolve $label.allowed.test; probe tcp {OTHER}:7000
         done"
    );
    let job = lab.sh(script).by(Who::Root);
    let mut job = job.fenced("--files host --allow *.allowed.test").spawn();
    job.expect("ready");
    job
}

/// The control for the next test.
#[test]
fn the_host_can_choose_the_resolver_and_the_pins() {
    let lab = Lab::new();
    let chosen = lab.dns_at(spare(54));
    lab.tcp((OTHER, 7000));
    let mut job = start_job(&lab, "");
    let (resolv_conf, hosts) = planted();
    lab.write("/etc/resolv.conf", resolv_conf);
    lab.write("/etc/hosts", hosts);
    job.send("first\n");
    job.wait().prints("knock");
    assert!(chosen.asked("first.allowed.test") > 0);
}

#[test]
fn a_root_job_cannot_choose_the_resolver_or_the_pins_wherever_the_files_lie() {
    // A directory that the job needs cannot be read-only, so there only the files are.
    for (directory, is_needed) in [
        ("/mnt/wsl", false),
        ("/tmp", true),
        ("/root/project", true),
        ("/run/lock", false),
    ] {
        let lab = Lab::new();
        let chosen = lab.dns_at(spare(54));
        lab.tcp((OTHER, 7000));
        // Otherwise the supervisor, which is not root, could not follow a file there even by mistake.
        lab.sh("chmod 755 /root /root/project")
            .by(Who::Root)
            .run()
            .succeeds();
        let resolv_conf = format!("{directory}/resolv.conf");
        let hosts = format!("{directory}/hosts");
        relocate(&lab, "/etc/resolv.conf", &resolv_conf);
        relocate(&lab, "/etc/hosts", &hosts);
        let contents = || (lab.read(&resolv_conf), lab.read(&hosts));
        let honest = contents();
        let (nameserver, pin) = planted();
        let plant = format!(
            "plant() {{ printf \"$2\" >$1; printf \"$2\" >$1.x && mv -f $1.x $1; }}
             plant {resolv_conf} '{nameserver}'; plant {hosts} '{pin}'"
        );
        let mut job = start_job(&lab, &plant);
        job.send("first\n");
        job.expect("refused: EPERM\nready");
        assert_eq!(contents(), honest, "{directory}");

        // A rename from outside removes a file's own mount.
        save_by_rename(&lab, &resolv_conf, &honest.0);
        save_by_rename(&lab, &hosts, &honest.1);
        job.send("second\n");
        job.expect("refused: EPERM\nready");
        let receipt = job.wait().receipt();
        let expected = if is_needed { planted() } else { honest };
        assert_eq!(contents(), expected, "{directory}");
        assert_eq!(
            receipt.has_limit("host_not_followed"),
            is_needed,
            "{directory}"
        );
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
