//! An apply that is killed, or that meets another git's lock, can be run again.

use super::*;

const LOOK: &str = "git status --short --branch; git for-each-ref; git stash list";
const WORK: &str = "commit on-main; git switch -qc topic; commit on-topic; git tag v1
    echo x >b; git stash -qm one; echo y >b; git stash -qm two; echo staged >a; git add a";

#[test]
fn an_apply_that_is_killed_after_any_git_command_finishes_when_run_again() {
    let lab = project();
    user(&lab, "cp -a ~/project ~/fresh; echo 0 >~/left");
    // It runs git, and then kills its caller if the count in ~/left has run out.
    let counting = "#!/bin/sh\n/usr/bin/git \"$@\"; status=$?\n\
        [ \"$GIT_DIR\" = /home/alice/project/.git ] || exit $status\n\
        left=$(cat /home/alice/left); echo $((left - 1)) >/home/alice/left\n\
        [ $left = 1 ] && kill -KILL $PPID\nexit $status\n";
    let install = format!(
        "mkdir -p /opt/counting; cat >/opt/counting/git <<'END'\n{counting}END\nchmod +x /opt/counting/git"
    );
    script(&lab, &install).by(Who::Root).run().succeeds();

    for count in 1.. {
        user(
            &lab,
            &format!("find . -mindepth 1 -delete; cp -a ~/fresh/. .; echo {count} >~/left"),
        );
        let expected = job(&lab, &format!("{WORK}; {LOOK}")).stdout;
        let first = lab
            .sh("PATH=/opt/counting:$PATH fence apply; echo status $?")
            .run();
        if first.stdout.contains("status 0") {
            assert!(count > 5, "{first}");
            break;
        }
        first.prints("status 137");

        apply(&lab);

        user(&lab, LOOK).prints_only(&expected);
    }
}

#[test]
fn another_gits_lock_stops_an_apply_before_it_changes_anything() {
    let lab = project();
    let expected = job(&lab, &format!("{WORK}; {LOOK}")).stdout;
    let before = user(&lab, LOOK).stdout;

    for lock in [".git/index.lock", ".git/refs/heads/main.lock"] {
        user(&lab, &format!("touch {lock}"));
        lab.fence("apply").run().exits(125).says(lock);
        user(&lab, &format!("rm {lock}; {LOOK}")).prints_only(&before);
    }

    apply(&lab);
    user(&lab, LOOK).prints_only(&expected);
}

#[test]
fn the_locks_of_an_apply_that_was_killed_with_its_git_are_cleared() {
    let lab = project();
    let expected = job(&lab, &format!("{WORK}; {LOOK}")).stdout;
    let dying = "#!/bin/sh\ncase \"$*\" in *update-ref*)\n\
        touch $GIT_DIR/HEAD.lock $GIT_DIR/refs/heads/main.lock; kill -KILL $PPID; exit;; esac\n\
        exec /usr/bin/git \"$@\"\n";
    let install = format!(
        "mkdir -p /opt/dying; cat >/opt/dying/git <<'END'\n{dying}END\nchmod +x /opt/dying/git"
    );
    script(&lab, &install).by(Who::Root).run().succeeds();
    lab.sh("PATH=/opt/dying:$PATH fence apply; echo status $?")
        .run()
        .prints("status 137");

    apply(&lab);

    user(&lab, &format!("{LOOK}; find .git -name '*.lock'")).prints_only(&expected);
}
