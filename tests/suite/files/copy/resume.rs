//! `--resume`: a new run in the copy that an earlier one left.

use super::*;

fn resuming<'lab>(lab: &'lab Lab, run: &str, script: &str) -> Job<'lab> {
    strict(lab, script).fenced(format!("--resume {run}"))
}

#[test]
fn the_diff_has_the_work_of_both_and_the_old_run_points_to_the_new() {
    let lab = Lab::new();
    project(&lab);
    let first = in_copy(
        &lab,
        "echo first >one; git add one; git commit -qm one; touch /tmp/old",
    );
    let first = id_of(&first);
    lab.write("src/deep/file", "the user's\n");
    let script = "cat one src/deep/file; git log -1 --format=%s; ls /tmp; echo second >two";
    let second = resuming(&lab, &first, script).run().succeeds();
    let second = id_of(&second.prints_only("first\ndeep\none\n"));
    assert_ne!(first, second);

    let diff = lab.fence(format!("diff {second}")).run().succeeds();
    diff.prints("+first").prints("+second");
    lab.fence(format!("diff {first}")).run().says(&second);
    resuming(&lab, &first, "true")
        .run()
        .exits(125)
        .says(&second);
    lab.fence("apply").run().succeeds();
    let applied = output(&lab, "cat one two src/deep/file; git log -1 --format=%s");
    assert_eq!(applied, "first\nsecond\nthe user's\none\n");
}

#[test]
fn a_failed_start_gives_the_copy_back() {
    let lab = Lab::new();
    project(&lab);
    let first = id_of(&in_copy(
        &lab,
        "echo job >new; rm -r src/deep deps/b; mkdir deps/b",
    ));
    let diff = || lab.fence(format!("diff {first}")).run().succeeds().stdout;
    let before = diff();
    let job = resuming(&lab, &first, "true").in_directory("/home/alice/project/src/deep");
    job.run().exits(125).says("cannot enter");
    assert_eq!(stores(&lab).trim(), first);
    assert_eq!(diff(), before);
}

#[test]
fn only_an_ended_run_with_a_copy_of_this_project_can_be_resumed() {
    let lab = Lab::new();
    project(&lab);
    let refused = |job: Job, why: &str| drop(job.run().exits(125).prints_only("").says(why));
    refused(resuming(&lab, "nothing", "echo ran"), "there is no run");
    let idle = id_of(&in_copy(&lab, "true"));
    refused(resuming(&lab, &idle, "echo ran"), "has left no copy");

    let live = lab.start_fence(Who::User, COPY);
    lab.sh("touch new").entering(&live).run().succeeds();
    refused(resuming(&lab, &live, "echo ran"), "is still working");
    lab.fence(format!("stop {live}")).run().succeeds();

    lab.write("../other/file", "");
    let elsewhere = resuming(&lab, &live, "echo ran").in_directory("/home/alice/other");
    refused(elsewhere, "change to that directory");
    let flags = format!("--resume {live} --files workspace");
    refused(lab.sh("echo ran").fenced(flags), "--resume works in a copy");
    resuming(&lab, &live, "test -e new").run().succeeds();
}

#[test]
fn a_killed_run_is_resumed_under_the_new_runs_rules() {
    let lab = Lab::new();
    project(&lab);
    let job = strict(&lab, "mv deps/b src/b; echo up; read never");
    let mut job = job.fenced(COPY).spawn();
    job.expect("up\n");
    kill_all(&lab, job);
    let run = stores(&lab);
    let flags = format!(
        "--resume {} --hide src/deep/file --hide deps/a/1",
        run.trim()
    );
    let script = "cat src/b/other src/deep/file deps/a/1 deps/a/2; git commit -qam job; git show HEAD:src/deep/file";
    let second = strict(&lab, script).fenced(flags).run().succeeds();
    second.prints_only("b\n2\ndeep\n");
}
