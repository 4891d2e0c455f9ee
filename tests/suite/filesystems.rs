//! The warden on each kind of filesystem that a project may be on.

use std::fs::File;

use fence_lab::bare_jail::{BareJail, covering, names_under, recording_death_in};
use fence_lab::*;
use fence_sys::time_of_death;
use fence_wire::warden::Cover;

/// A lab in which `script` has mounted something on `disk` in the project. The kernel frees its loop device
/// with the lab.
fn lab_with(script: &str) -> Lab {
    let lab = Lab::new();
    let script = format!(
        "mknod /dev/loop-control c 10 237; for n in $(seq 0 63); do mknod /dev/loop$n b 7 $n; done
         cd /home/alice/project; mkdir disk; truncate -s 300M /tmp/image
         {script}
         mkdir -p disk/old/deep; echo one >disk/key; chown -R alice disk"
    );
    let job = lab
        .command(["sh", "-ec", &script])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    job.by(Who::Root).run().succeeds();
    lab
}

fn assert_is_followed(lab: &Lab) {
    let mut jail = BareJail::start(lab);
    assert_eq!(jail.ask(names_under("")), [""; 0]);
    assert_eq!(jail.ask(covering("disk/key", Cover::Hide)), [""; 0]);
    let user = |script| lab.sh(script).run().succeeds();

    // One step at a time. If the rename came while the warden was looking up `deep`, the first report
    // would already have the new path.
    user("ln -s x disk/old/deep/.envrc");
    assert_eq!(jail.reports(), ["Outside Made disk/old/deep/.envrc"]);
    user("mv disk/old disk/new");
    assert_eq!(jail.reports(), ["Outside Moved disk/old disk/new"]);
    jail.sh("mkdir -p disk/new/a/b; ln -s x disk/new/a/b/.envrc");
    assert_eq!(jail.reports(), ["Job Made disk/new/a/b/.envrc"]);

    user("cd disk; echo two >saved");
    assert_eq!(jail.sh("cat disk/saved"), "two\n");
    user("cd disk; mv saved key");
    assert_eq!(
        jail.reports(),
        ["Outside Made disk/key", "Job Opened disk/key"]
    );
    assert_eq!(jail.sh("cat disk/key"), "");

    jail.ask(recording_death_in("disk/died"));
    drop(jail);
    eventually("the warden exits", || lab.wardens().is_empty());
    assert!(time_of_death::read(&File::open("disk/died").unwrap()).is_some());
}

#[test]
fn ext4() {
    assert_is_followed(&lab_with("mkfs.ext4 -q /tmp/image; mount /tmp/image disk"));
}

#[test]
fn xfs() {
    assert_is_followed(&lab_with("mkfs.xfs -q /tmp/image; mount /tmp/image disk"));
}

#[test]
fn btrfs_subvolumes_whose_top_level_is_not_mounted() {
    let lab = lab_with(
        "mkfs.btrfs -q /tmp/image; mount /tmp/image disk
         btrfs subvolume create disk/home; btrfs subvolume create disk/home/old
         umount disk; mount -o subvol=home /tmp/image disk",
    );
    assert_is_followed(&lab);
}

#[test]
fn overlayfs_has_a_mark_on_each_directory() {
    assert_is_followed(&lab_with(
        "mkdir -p /tmp/lower/old/deep /tmp/upper /tmp/work
         mount -t overlay -o lowerdir=/tmp/lower,upperdir=/tmp/upper,workdir=/tmp/work,redirect_dir=on x disk",
    ));
}

/// Makes `fanotify_init` fail for all that this thread starts, as on a kernel without it.
fn remove_fanotify() {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_fanotify_init as u32,
        ),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    fence_sys::seccomp::Listener::install(&filter).unwrap();
}

#[test]
fn without_fanotify_it_says_so_and_still_renews_covers() {
    let lab = Lab::new();
    lab.write("key", "one");
    remove_fanotify();
    let mut jail = BareJail::start(&lab);
    assert_eq!(
        jail.ask(names_under("")),
        ["Lost : this kernel has no fanotify"]
    );
    let reports = jail.ask(covering("key", Cover::Hide));
    assert_eq!(reports, ["Lost key: this kernel has no fanotify"]);

    lab.sh("echo two >saved; mv saved key").run().succeeds();
    assert_eq!(jail.reports(), [""; 0]);
    assert_eq!(jail.sh("cat key"), "");
}
