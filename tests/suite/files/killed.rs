//! A kill loses nothing of the user's, and adopts nothing of the job's.

use std::path::Path;

use fence_lab::*;

use super::*;

const PLANT: &str = "echo job | tee .mcp.json .envrc >/dev/null; echo AIDER_LOAD=job >>.env
    git init -q new; git -C new config core.pager job; git config user.name Job";

fn project(lab: &Lab, who: Who) {
    let setup = "git init -q; git init -q old; echo mine | tee .envrc old/.git/hooks/pre-push; echo AIDER_MODEL=mine >.env";
    prepare(lab, who, setup);
}

#[track_caller]
fn assert_is_finished(lab: &Lab, who: Who) {
    let check = "test ! -e .mcp.json; test ! -L .git/config; test ! -e .git/fence
                 cat .envrc .env; ! git -C new config core.pager";
    let run = strict(lab, check).by(who).run();
    run.succeeds().prints_only("mine\nAIDER_MODEL=mine\n");
    lab.fence("diff")
        .by(who)
        .run()
        .succeeds()
        .prints(".mcp.json");
}

#[test]
fn the_keeper_finishes_if_the_supervisor_is_killed() {
    for who in BOTH {
        let lab = Lab::new();
        project(&lab, who);
        let script = format!("{PLANT}; echo up; while :; do echo x >.mcp.json; done");
        let mut job = strict(&lab, &script).by(who).fenced(WORKSPACE).spawn();
        job.expect("up");
        job.signal(Signal::SIGKILL);
        job.wait().dies_of(Signal::SIGKILL).says("fence diff");
        eventually("fence is gone", || lab.processes().is_empty());
        assert_is_finished(&lab, who);
    }
}

#[test]
fn the_next_command_finishes_and_leaves_what_the_user_did_before_and_after_the_kill() {
    for next in ["run -- true", "runs", "diff", "report"] {
        let lab = Lab::new();
        project(&lab, Who::User);
        let script = format!(
            "{PLANT}; echo up; until grep -q /.zshrc /proc/self/mountinfo; do sleep 0.01; done; echo seen; read go"
        );
        let mut job = strict(&lab, &script).fenced("").spawn();
        job.expect("up\n");
        prepare(&lab, Who::User, "echo mine >.zshrc");
        job.expect("seen\n");
        kill_all(&lab, job);
        assert!(Path::new(".mcp.json").exists());
        // A file of the same clock tick as the death would count as the job's.
        let later =
            "touch /tmp/a; until touch /tmp/b; sleep 0.01; test /tmp/b -nt /tmp/a; do :; done
                     echo mine >.bashrc; mv old renamed";
        prepare(&lab, Who::User, later);

        lab.fence(next).run().succeeds().says("was killed");
        let mine = lab.sh("cat .zshrc .bashrc renamed/.git/hooks/pre-push");
        mine.run().prints_only("mine\nmine\nmine\n");
        assert!(!Path::new(".mcp.json").exists(), "{next}");
        let again = lab.fence("runs").run();
        assert!(!again.stderr.contains("was killed"), "{again}");
        if next != "run -- true" {
            assert_is_finished(&lab, Who::User);
        }
    }
}

#[test]
fn the_job_goes_on_if_the_keeper_is_killed_and_its_work_is_still_done() {
    for who in BOTH {
        let lab = Lab::new();
        project(&lab, who);
        let script = format!("echo up; read go; {PLANT}");
        let mut job = strict(&lab, &script).by(who).fenced(WORKSPACE).spawn();
        job.expect("up\n");
        let is_keeper = |pid: &u32| lab.read(format!("/proc/{pid}/comm")) == "file-keeper\n";
        let keeper = lab.processes().into_iter().find(is_keeper).unwrap();
        prepare(
            &lab,
            who,
            &format!("kill -KILL {keeper}; echo mine >.zshrc"),
        );
        job.send("\n");
        job.wait().succeeds().says("was killed");
        lab.fence("runs").by(who).run().succeeds();
        assert_is_finished(&lab, who);
        lab.sh("cat .zshrc").by(who).run().prints_only("mine\n");
    }
}

#[test]
fn a_repository_that_the_user_renames_after_a_kill_is_put_back_too() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q; git init -q inner");
    let mut job = lab.sh("echo up; read never").fenced("").spawn();
    job.expect("up");
    kill_all(&lab, job);
    prepare(&lab, Who::User, "mv inner renamed");
    lab.fence("runs").run().succeeds();
    let whole = "cd renamed/.git; test ! -L config; test ! -e fence; test ! -e commondir";
    strict(&lab, whole).run().succeeds();
}
