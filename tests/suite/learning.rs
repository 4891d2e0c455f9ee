//! Layers, trust and learning, as a running fence applies them.

use fence_lab::*;

#[test]
fn what_suggest_makes_of_an_audit_runs_the_same_job_with_no_denial() {
    let lab = Lab::new();
    lab.search("corp.test", 1);
    lab.dns().add("db.corp.test", [spare(20)]);
    lab.dns().add("twin.test", [ALLOWED]);
    lab.dns().add("odd.test", [spare(21)]);
    lab.dns().add("named.test", [spare(23)]);
    lab.dns().add("api.prod.corp.test", [spare(20)]);
    lab.http((ALLOWED, 80));
    lab.http((spare(20), 80));
    lab.udp((OTHER, 123));
    for address in [(spare(21), 443), (spare(22), 7000), (LOOPBACK, 5432)] {
        lab.tcp(address);
    }
    let job = lab.sh(format!(
        "set -e; curl -4fs http://allowed.test/ http://twin.test/ http://db/ http://api.prod/
         probe resolve named.test; probe udp other.test:123
         probe tcp odd.test:443; probe tcp {}:7000; probe tcp 127.0.0.1:5432",
        spare(22)
    ));
    let audit = job.fenced("--audit --allow named.test").run().succeeds();
    assert_eq!(audit.receipt().mode, "audit");

    let policy = lab
        .fence(format!("suggest {}", audit.receipt_path().display()))
        .run()
        .succeeds()
        .stdout;
    lab.write("/home/alice/learned.yaml", &policy);
    assert!(
        policy.contains("allowed.test:80") && policy.contains("curl"),
        "{policy}"
    );
    job.fenced("--policy /home/alice/learned.yaml")
        .run()
        .is_clean()
        .prints_only(&audit.stdout);
    lab.fence("check --policy /home/alice/learned.yaml allowed.test:443")
        .run()
        .exits(1);
}

#[test]
fn a_projects_file_narrows_at_once_and_widens_only_while_trusted() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    let job = lab
        .sh("probe tcp allowed.test:7000; probe tcp other.test:7000")
        .fenced("--allow allowed.test");
    let seen = || servers.each_ref().map(|server| server.seen().len());
    lab.write("fence.yaml", "allow: [other.test]\ndeny: [allowed.test]\n");

    let untrusted = job.run().says("fence trust");
    assert_eq!(
        (seen(), untrusted.receipt().policy.proposed.len()),
        ([0, 0], 1)
    );
    lab.fence("trust --yes").run().succeeds();
    job.run();
    assert_eq!(seen(), [0, 1]);
    lab.write("fence.yaml", "allow: [other.test]\n");
    job.run();
    assert_eq!(seen(), [1, 1]);
}

#[test]
fn a_locked_managed_policy_refuses_flags_and_ignores_files_that_would_widen() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    lab.write(
        "/etc/fence/policy.yaml",
        "allow: [allowed.test]\nlocked: true\n",
    );
    lab.write(
        "/home/alice/.config/fence/policy.yaml",
        "allow: [other.test]\n",
    );
    let job = lab.sh("probe tcp allowed.test:7000; probe tcp other.test:7000");
    for flags in ["--allow other.test", "--audit"] {
        job.fenced(flags)
            .run()
            .exits(125)
            .says("/etc/fence/policy.yaml");
    }
    job.fenced("")
        .run()
        .says("other.test")
        .says("ask the owner");
    assert_eq!(servers.map(|server| server.seen().len()), [1, 0]);
}

#[test]
fn an_untrusted_file_opens_no_system_path_to_a_root_job() {
    let lab = Lab::new();
    let job = lab.sh("touch /etc/planted").by(Who::Root);
    for mode in ["host", "workspace"] {
        lab.write(
            "/root/project/fence.yaml",
            format!("files: {{ mode: {mode}, write: [/etc, /etc/sudoers.d] }}"),
        );
        job.fenced("").run().fails();
        lab.sh("touch /etc/sudoers.d/planted")
            .by(Who::Root)
            .fenced("")
            .run()
            .fails();
    }
    job.run().succeeds();
}
