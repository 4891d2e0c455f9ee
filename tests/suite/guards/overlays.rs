//! An overlay is mounted with capabilities, and gives its caller none of them.

use fence_lab::*;

const FLAGS: &str = "--files workspace";
/// Sets `$upper` to the directory in fence's state that holds the job's version of `~/.cache`.
const FIND_UPPER: &str = "upper=$(dirname $(find /home/alice/.local/state/fence -name marker))";

/// A lab in which a job has written to its `~/.cache`, after root has run `script` in the user's.
fn lab_after(script: &str) -> Lab {
    let lab = Lab::new();
    let own = "mkdir -p ~/.cache/shared; echo mine >~/.cache/shared/file";
    lab.sh(own).run().succeeds();
    let script = format!("cd /home/alice/.cache; {script}");
    lab.sh(script).by(Who::Root).run().succeeds();
    let job = lab.sh("touch ~/.cache/marker; cat ~/.cache/shared/file");
    job.fenced(FLAGS).run().succeeds().prints("mine");
    lab
}

#[test]
fn an_open_directory_in_the_upper_layer_does_not_open_a_closed_one_beneath() {
    let lab = lab_after("mkdir -m 700 closed; echo roots >closed/file");
    let plant = format!("{FIND_UPPER}; mkdir $upper/closed");
    lab.sh(plant).run().succeeds();
    let job = lab.sh("cat ~/.cache/closed/file").fenced(FLAGS);
    job.run().fails().says("Permission denied");
}

#[test]
fn nothing_is_copied_up_into_another_users_directory() {
    let lab = lab_after("true");
    let as_root = |script| lab.sh(format!("{FIND_UPPER}; {script}")).by(Who::Root);
    as_root("mkdir $upper/shared").run().succeeds();
    let job = lab.sh("echo job >>~/.cache/shared/file").fenced(FLAGS);
    let run = job.run();
    // The lab's files are on tmpfs, which maps ids from Linux 6.3 on. SECURITY.md says what holds without.
    if run.receipt().platform.kernel.starts_with("6.1.") {
        run.succeeds();
        assert_eq!(lab.read("/home/alice/.cache/shared/file"), "mine\n");
    } else {
        run.fails();
        as_root("rmdir $upper/shared").run().succeeds();
    }
}

#[test]
fn what_a_mount_hides_stays_hidden() {
    let lab = lab_after(
        "mkdir -p a/covered; echo hidden | tee a/covered/file >a/plain; echo seen >a/beside
         mount -t tmpfs none a/covered; mount --bind /dev/null a/plain",
    );
    let job = lab.sh("cd ~/.cache/a; cat beside plain covered/file 2>/dev/null; true");
    job.fenced(FLAGS).run().succeeds().prints_only("seen\n");
}
