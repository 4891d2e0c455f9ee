//! The user, and other jobs, work on the project beside a job in a copy.

use super::*;

#[test]
fn nothing_that_the_user_does_changes_a_tracked_file_or_the_history() {
    let lab = Lab::new();
    project(&lab);
    prepare(&lab, Who::User, "git add -f deps/b/other");
    let look = "git ls-files -z | xargs -0 cksum; cat untracked out/program a.log; git status -s
        git log -p --all; git stash show -p; git fsck --no-dangling";
    let seen = output(&lab, look);
    let job = strict(&lab, &format!("echo up; read go; {look}"));
    let mut job = job.fenced(COPY).spawn();
    job.expect("up\n");
    let work = "echo user | tee -a src/main deps/b/other untracked out/program a.log; sed -i s/deep/saved/ src/deep/file
        git commit -qam mine; git switch -q other; git branch -qD main; git stash clear
        git reflog expire --expire=now --all; git gc -q --prune=now; git clean -qfd";
    prepare(&lab, Who::User, work);
    job.send("\n");
    job.wait().succeeds().prints_only(&format!("up\n{seen}"));
    assert_eq!(stores(&lab), "");
}

#[test]
fn runs_at_once_each_have_a_copy() {
    let lab = Lab::new();
    project(&lab);
    let start = |n: usize| {
        let script = format!(
            "echo {n} | tee src/main deps/a/1 /tmp/n >/dev/null; git commit -qam {n}; echo up; read go
            cat src/main deps/a/1 /tmp/n; git log -1 --format=%s"
        );
        strict(&lab, &script).fenced(COPY).spawn()
    };
    let mut jobs = Vec::from_iter((0..4).map(start));
    for job in &mut jobs {
        job.expect("up\n");
    }
    for (n, mut job) in jobs.into_iter().enumerate() {
        job.send("\n");
        let expected = format!("up\n{}", format!("{n}\n").repeat(4));
        job.wait().succeeds().prints_only(&expected);
    }
    assert_eq!(stores(&lab).lines().count(), 4);
}

#[test]
fn a_run_starts_while_files_come_and_go() {
    let lab = Lab::new();
    project(&lab);
    let churn = "echo up; while [ ! -e /tmp/done ]; do
        mkdir -p d/e; (cd d/e; touch $(seq 20)); echo kept >new; mv new untracked; rm -r d; touch d; rm d; done";
    let mut user = lab.sh(churn).spawn();
    user.expect("up\n");
    for _ in 0..10 {
        in_copy(&lab, "cat src/deep/file; test -s untracked").prints_only("deep\n");
    }
    prepare(&lab, Who::User, ": >/tmp/done");
    user.wait().succeeds();
    assert_eq!(stores(&lab), "");
}

#[test]
fn the_commands_of_a_started_fence_share_one_copy() {
    let lab = Lab::new();
    project(&lab);
    let run = lab.start_fence(Who::User, COPY);
    let write = strict(&lab, "echo job | tee src/main /tmp/note; mv deps moved");
    write.entering(&run).run().succeeds();
    let read = strict(&lab, "cat main /tmp/note ../moved/a/3");
    let read = read.in_directory("/home/alice/project/src").entering(&run);
    read.run().prints_only("job\njob\n3\n");
    assert_eq!(lab.read("src/main"), "one\ntwo\nedited\n");
    lab.fence(format!("stop {run}")).run().succeeds();
    lab.fence(format!("apply {run}")).run().succeeds();
    assert_eq!(output(&lab, "cat src/main moved/a/3"), "job\n3\n");
}
