//! The file sandbox, as far as it depends on the kernel.

use fence_lab::*;

use super::{BOTH, attempts};

#[test]
fn a_workspace_is_writable_but_for_what_is_protected_and_nothing_else_is() {
    let lab = Lab::new();
    lab.write("/srv/policy", "files: { mode: workspace, hide: [~/keys] }");
    for who in BOTH {
        let project = who.account().project();
        for file in [
            "a/.git/HEAD",
            "a/.git/config",
            "a/.git/hooks/old",
            "../keys/key",
        ] {
            lab.write(project.join(file), "\n");
        }
        let allowed = [
            "touch x a/.git/index",
            "mv x a/y",
            "mktemp",
            "echo x >/dev/null",
            "touch /dev/shm/x",
        ];
        attempts(&lab, allowed).work(who, "--policy /srv/policy");
        let held = attempts(&lab, ["rm a/.git/hooks/old; touch a/.git/hooks/pre-commit"]);
        held.work(who, "--policy /srv/policy");
        let hooks = lab.sh("ls a/.git/hooks").by(who);
        hooks.run().prints_only("old\n");
        let refused = attempts(
            &lab,
            [
                "touch /var/tmp/x",
                "cat ~/keys/key",
                "ln a/.git/config hard",
                "mv a/y a/.git/config",
                "mv a/.git a/old",
                "mv a b",
            ],
        );
        refused.are_refused(who, "--policy /srv/policy");
        refused.work_unfenced(who);
    }
}

#[test]
fn policies_hold_through_a_second_mount() {
    let lab = Lab::new();
    lab.write("fence.yaml", "");
    let mount = lab.sh("mkdir /srv/again && busybox mount -o bind /home /srv/again");
    mount.by(Who::Root).run().succeeds();
    let refused = attempts(
        &lab,
        [
            "echo >>/srv/again/alice/project/fence.yaml",
            "touch /srv/again/alice/.config/fence/policy.yaml",
            "mv /srv/again/alice/.config /srv/again/alice/old",
        ],
    );
    refused.are_refused(Who::User, "");
    refused.work_unfenced(Who::User);
}

#[test]
fn removing_a_repository_from_outside_uncovers_nothing_and_frees_no_other() {
    let lab = Lab::new();
    for repository in ["a", "b", "c"] {
        for file in ["HEAD", "config", "hooks/old"] {
            lab.write(format!("{repository}/.git/{file}"), "\n");
        }
    }
    let script = "echo ready; read go; test -e /proc/self/status && ! mv a x && ! mv c y";
    let mut job = lab.sh(script).fenced("--files workspace").spawn();
    job.expect("ready\n");
    // The keeper may be writing there at the same time.
    lab.sh("until rm -rf b; do :; done").run().succeeds();
    job.send("\n");
    job.wait().succeeds();
}
