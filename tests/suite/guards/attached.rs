//! What an attachment needs of the kernel: choosing processes by their cgroup's name, and closing the
//! sockets of lookup daemons by whichever means it has.

use fence_lab::receipt::Receipt;
use fence_lab::*;

const RESOLVED: &str = "/run/systemd/resolve/io.systemd.Resolve";

#[test]
fn a_lookup_daemon_is_closed_to_the_target_alone_or_the_receipt_says_that_it_is_open() {
    let lab = Lab::new();
    lab.unix(RESOLVED);
    lab.unix("/run/other.sock");
    lab.write(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: resolve [!UNAVAIL=return] dns\n",
    );
    let cgroup = lab.cgroup_root().join("app.service");
    std::fs::create_dir(&cgroup).unwrap();
    let inside = |socket: &str| {
        let enter = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
        lab.probe(format!("unix {socket}"))
            .by(Who::Root)
            .under(enter)
            .run()
    };
    let attach = lab.fence("attach --unit app --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");

    let is_open = inside(RESOLVED).status.success();
    inside("/run/other.sock").succeeds();
    lab.probe(format!("unix {RESOLVED}")).run().succeeds();
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    inside(RESOLVED).succeeds();

    let receipt = Receipt::read("/tmp/attached.json");
    assert_eq!(receipt.has_limit("resolver_bypass"), is_open);
    assert_eq!(
        receipt.platform.dns,
        if is_open { "partial" } else { "fenced" }
    );
    let has_module = lab.sh("mount -t securityfs none /mnt && grep -w bpf /mnt/lsm");
    std::fs::create_dir("/mnt").unwrap();
    let has_means = !receipt.platform.kernel.starts_with("6.1.")
        // On arm64, Linux 6.1 cannot attach a program to the module's hooks.
        || cfg!(target_arch = "x86_64") && has_module.by(Who::Root).run().status.success();
    assert_eq!(is_open, !has_means);
}

#[test]
fn a_recreated_unit_is_covered_in_a_new_network_namespace_and_its_neighbour_is_not() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let inside = |unit: &str, script: &str| {
        let cgroup = lab.cgroup_root().join(unit).display().to_string();
        let script = format!("mkdir -p {cgroup}; echo 0 >{cgroup}/cgroup.procs; {script}");
        lab.sh(script).by(Who::Root).run()
    };
    inside("app.service", "true").succeeds();
    let attach = lab.fence("attach --unit app --allow allowed.test --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");
    std::fs::remove_dir(lab.cgroup_root().join("app.service")).unwrap();

    let unlisted = format!("probe tcp {OTHER}:7000");
    inside("app.service", &unlisted).prints("EPERM");
    inside("db.service", &unlisted).prints("knock");
    // With no runtime to prepare the namespace, the first lookup may come before its resolver.
    let lookup = "unshare -n sh -c '/bin/ip link set lo up; until probe resolve allowed.test; do sleep 0.1; done'";
    inside("app.service", lookup).prints(&ALLOWED.to_string());
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    let receipt = Receipt::read("/tmp/attached.json");
    assert_eq!(receipt.json["denials"][0]["origin"]["unit"], "app.service");
}
