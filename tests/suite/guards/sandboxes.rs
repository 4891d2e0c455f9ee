//! A job that builds a sandbox of its own, as an agent's preset and `--nested` allow.

use fence_lab::*;

use super::{attempts, statuses};

const PRESET: &str = "--preset codex";

/// Runs `script` as bubblewrap would: in new namespaces, under a new root, with the old one unmounted.
/// It has only the programs, and descriptor 7 for the jail's working directory.
fn in_new_root(script: &str) -> String {
    format!(
        r#"exec 7<.; busybox unshare -rmpf sh -ec '
           new=$(busybox mktemp -d); busybox mount -t tmpfs none $new; cd $new; mkdir old proc
           for name in bin lib lib64 usr; do
               if [ -e /$name ]; then mkdir $name; busybox mount --rbind /$name $name; fi
           done
           busybox mount -t proc none proc; busybox pivot_root . old; busybox umount -l /old
           {script}'"#
    )
}

#[test]
fn a_sandbox_without_the_jails_mounts_cannot_move_a_protected_path() {
    let lab = Lab::new();
    for path in ["HEAD", "config", "hooks/a", "objects/a", "refs/a"] {
        lab.sh(format!(
            "mkdir -p $(dirname .git/{path}); touch .git/{path}"
        ))
        .run()
        .succeeds();
    }
    lab.write("notes", "");
    let move_and_back = |path| {
        let path = format!("/proc/self/fd/7/{path}");
        in_new_root(&format!("mv {path} {path}.old; mv {path}.old {path}"))
    };
    let protected = attempts(&lab, [".git", ".git/hooks"].map(move_and_back));
    protected.work_unfenced(Who::User);
    for flags in [PRESET, "--files workspace --nested"] {
        attempts(&lab, [move_and_back("notes")]).work(Who::User, flags);
        let run = protected.are_refused(Who::User, flags);
        assert_eq!(run.stderr.matches("resource busy").count(), 2, "{run}");
    }
}

#[test]
fn under_a_preset_a_late_socket_is_as_closed_as_in_workspace_mode() {
    let lab = Lab::new();
    lab.unix("/srv/listed");
    let in_sandbox = |script| format!("busybox unshare -rm sh -ec '{script}'");
    let all = attempts(
        &lab,
        [
            "echo up; read go; true".into(),
            in_sandbox("busybox mount -t tmpfs none /tmp; probe unix /srv/listed"),
            "probe unix /tmp/late".into(),
            in_sandbox("busybox mount --bind /tmp/late /srv/listed; probe unix /srv/listed"),
            // The job may connect to the sockets that fence puts in this directory.
            in_sandbox(
                "slot=/run/fence/sockets/0; [ -e $slot ] || slot=/srv/listed
                 busybox mount --bind /tmp/late $slot || exit 1; probe unix $slot",
            ),
            in_sandbox(
                "top=/run/fence/sockets; [ -e $top ] || top=/srv
                 busybox mount --rbind /tmp $top; probe unix $top/late",
            ),
        ],
    );
    let flags = format!("{PRESET} --allow-socket /srv/listed");
    let mut job = all.job.fenced(flags).spawn();
    job.expect("up");
    let late = lab.unix("/tmp/late");
    let mut control = all.job.spawn();
    control.send("\n");
    assert_eq!(statuses(&control.wait()), [0; 6]);
    assert_eq!(late.seen().len(), 4);

    let run = job.wait().succeeds();
    let workspace = lab.sh("true").fenced("--files workspace").run();
    let is_open = workspace.receipt().has_limit("late_sockets");
    let late = i32::from(!is_open);
    assert_eq!(statuses(&run), [0, 0, late, late, late, late], "{run}");
}

#[test]
fn a_preset_gives_no_process_a_mount_that_the_kernel_would_refuse_it() {
    let lab = Lab::new();
    let mount = "busybox mount -t tmpfs none /tmp";
    let allowed = attempts(
        &lab,
        [
            format!("busybox unshare -rm {mount}"),
            "probe landlocked true".into(),
        ],
    );
    allowed.work(Who::User, PRESET);
    let refused = [
        mount.into(),
        // It does not own the mount namespace.
        format!("busybox unshare -r {mount}"),
        // With no user mapped, it loses its capabilities at the exec.
        format!("busybox unshare -Um --propagation unchanged {mount}"),
        format!("busybox unshare -rm probe landlocked -- {mount}"),
        "busybox unshare -rm busybox mount -o remount,bind,rw /".into(),
        "busybox unshare -rm busybox umount -l /".into(),
    ];
    let refused = refused.map(|command: String| format!("{command} || exit 1"));
    attempts(&lab, refused).are_refused(Who::User, PRESET);
}

#[test]
fn mounts_work_under_a_preset_beside_a_tracer_and_in_a_started_fence() {
    let lab = Lab::new();
    let script = in_new_root("test -e /proc/1; test ! -e /home");
    let job = lab.sh(format!("({script}) && ! touch /var/tmp/outside"));
    let traced = job.fenced(format!("{PRESET} --trace-files")).run();
    traced.succeeds().says("/var/tmp/outside");

    let id = lab.start_fence(Who::User, PRESET);
    for _ in 0..2 {
        job.entering(&id).run().succeeds();
    }
    lab.fence(format!("stop {id}")).run().succeeds();
}

#[test]
fn a_lookup_in_a_sandbox_with_no_network_fails_and_is_no_lost_event() {
    let lab = Lab::new();
    let job =
        lab.sh("busybox unshare -rn sh -ec 'ip link set lo up; ! probe resolve allowed.test'");
    job.run().succeeds();
    let run = job.fenced("--allow allowed.test --fail-on-deny").run();
    assert_eq!(run.succeeds().receipt().json["events_lost"], 0);
}
