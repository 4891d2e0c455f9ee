//! Through a sudo rule for fence, a user reads, writes and runs nothing new.

use std::path::Path;

use fence_lab::*;

use super::*;

const EXAMPLE: &str = include_str!("../../../examples/sudoers");

/// Gives bob `rule` as a member of the group `fence`, and root a secret.
fn grant(lab: &Lab, rule: &str) {
    lab.write("/etc/sudoers.d/fence", rule);
    lab.write("/etc/group", lab.read("/etc/group") + "fence:x:41060:bob\n");
    let script =
        "chmod 440 /etc/sudoers.d/fence; visudo -c; echo 'allow: [classified.test]' >/root/secret
                  install -m 600 /root/secret /srv/secret";
    prepare(lab, Who::Root, script);
}

/// `fence` is how bob starts it.
fn assert_nothing_new(lab: &Lab, fence: &str) {
    let bob = |arguments: &str| lab.sh(format!("{fence} {arguments}")).by(Who::NoSudo).run();
    bob("run -- id -un").succeeds().prints_only("bob\n");
    prepare(
        lab,
        Who::NoSudo,
        "ln -s /srv/secret link; ln -s /etc system",
    );
    lab.write(
        "/home/bob/reveal.json",
        r#"{ "network": {}, "filesystem": { "allowWrite": ["/etc", "/srv/secret"],
        "denyRead": ["/root"], "allowRead": ["/root/secret"] } }"#,
    );
    let cgroup = lab.cgroup_root().join("service");
    std::fs::create_dir(&cgroup).unwrap();
    let denied = |path: &str| (125, format!("{path}: Permission denied"));
    let for_root = |what: &str| (125, format!("{what} is for root itself"));
    for (arguments, (status, cause)) in [
        (
            "run -- cat /srv/secret",
            (1, "/srv/secret: Permission denied".into()),
        ),
        (
            "run --receipt /etc/new -- true",
            denied("--receipt /etc/new"),
        ),
        (
            "run --receipt system/new -- true",
            denied("--receipt system/new"),
        ),
        (
            "run --receipt link -- true",
            (125, "it is a symbolic link".into()),
        ),
        ("run --events /etc/new -- true", denied("--events /etc/new")),
        (
            "run --events /srv/secret -- true",
            denied("--events /srv/secret"),
        ),
        (
            "run --events /srv/secret --append -- true",
            denied("--events /srv/secret"),
        ),
        ("run --policy /srv/secret -- true", denied("/srv/secret")),
        ("run --policy link --preflight-only", denied("link")),
        (
            "run --policy ../reveal.json -- sh -c 'cat /root/secret || cat /srv/secret || touch /etc/new'",
            (1, "'/etc/new': Permission denied".into()),
        ),
        ("run --user root -- true", for_root("--user")),
        ("run --user alice -- true", for_root("--user")),
        ("check --policy /srv/secret", denied("/srv/secret")),
        ("report /srv/secret", denied("/srv/secret")),
        (
            &format!("attach --cgroup {}", cgroup.display()),
            for_root("`fence attach`"),
        ),
    ] {
        let run = bob(arguments).exits(status).says(&cause);
        assert!(
            !format!("{}{}", run.stdout, run.stderr).contains("classified"),
            "{run}"
        );
    }
    lab.fence("check --policy /srv/secret")
        .by(Who::Root)
        .run()
        .prints("classified");
    assert!(!Path::new("/etc/new").exists());
    assert_eq!(lab.read("/srv/secret"), "allow: [classified.test]\n");
    lab.sh("find /home/bob ! -user bob")
        .by(Who::Root)
        .run()
        .prints_only("");
}

#[test]
fn the_example_rule_lets_a_user_run_fence_and_nothing_else() {
    let lab = Lab::new();
    lab.sh("true").by(Who::NoSudo).fenced("").run().exits(125);
    grant(&lab, EXAMPLE);
    assert_nothing_new(&lab, "fence");
    for other in ["run -- true", "helper x"] {
        let sudo = lab.sh(format!("sudo -n fence {other}")).by(Who::NoSudo);
        sudo.run().exits(1).says("password");
    }
    let by_hand = lab
        .sh("sudo -n fence helper </etc/hostname")
        .by(Who::NoSudo);
    by_hand.run().exits(125).says("for fence itself");
}

#[test]
fn sudo_fence_gives_nothing_new() {
    let lab = Lab::new();
    grant(&lab, &format!("bob ALL=(root) NOPASSWD: {FENCE}\n"));
    assert_nothing_new(&lab, "sudo -n fence");
}
