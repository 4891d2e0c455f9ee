//! An attachment closes the sockets of lookup daemons, by whichever means this kernel has.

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
    let cgroup = lab.cgroup_root().join("service");
    std::fs::create_dir(&cgroup).unwrap();
    let inside = |socket: &str| {
        let enter = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
        lab.probe(format!("unix {socket}"))
            .by(Who::Root)
            .under(enter)
            .run()
    };
    let attach = lab.fence("attach --cgroup service --receipt /tmp/attached.json");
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
        || has_module.by(Who::Root).run().status.success();
    assert_eq!(is_open, !has_means);
}
