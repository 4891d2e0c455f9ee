//! After `fence apply`, `git status` reads as the job left it, with what the user has staged.

use super::*;

#[test]
fn what_the_user_staged_during_the_run_stays_staged() {
    let lab = project();
    job(&lab, "commit jobs; echo staged >>a; git add a");
    user(
        &lab,
        "echo staged >b; git add b; echo edited >b; touch planned; git add -N planned",
    );

    apply(&lab);

    user(&lab, "git status --short; git show :b").prints_only("M  a\nMM b\n A planned\nstaged\n");
}

#[test]
fn a_protected_file_that_is_not_applied_is_not_staged() {
    let lab = project();
    job(&lab, "echo x >.envrc; echo x >c; git add -A");

    apply(&lab);

    user(&lab, "git status --short").prints_only("A  c\n");
}

#[test]
fn a_merge_or_rebase_that_the_job_finished_is_finished() {
    for (begin, finish) in [
        ("merge", "commit -q --no-edit"),
        ("rebase", "-c core.editor=true rebase --continue"),
    ] {
        let lab = project();
        user(
            &lab,
            &format!(
                "git switch -q side; echo other >>a; git commit -qam other; ! git {begin} main"
            ),
        );
        let look = "git status --short; log; ls .git | grep -E 'MERGE_HEAD|rebase-' || true";
        let expected = job(
            &lab,
            &format!("echo both >a; git add a; git {finish} >&2; {look}"),
        )
        .stdout;

        apply(&lab);

        user(&lab, look).prints_only(&expected);
    }
}

#[test]
fn a_merge_that_the_job_left_unfinished_is_named() {
    let lab = project();
    job(
        &lab,
        "git switch -q side; echo other >>a; git commit -qam other; ! git merge main",
    );

    apply(&lab).prints("unfinished");

    user(&lab, "git status --short; grep -c '<<<<' a").prints_only(" M a\n1\n");
}

#[test]
fn a_job_that_leaves_no_usable_index_does_not_leave_its_commits_staged_in_reverse() {
    for (damage, status) in [("rm .git/index", 0), ("echo garbage >.git/index", 125)] {
        let lab = project();
        job(&lab, &format!("commit jobs; {damage}"));

        lab.fence("apply").run().exits(status);

        user(&lab, "git status --short; log").prints_only("jobs second first\n");
    }
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    let lab = project();
    user(
        &lab,
        "mkdir in out; commit in/x; commit out/x; git switch -qc ahead; commit out/y; git switch -q main
         git sparse-checkout set --sparse-index in",
    );
    job(&lab, "git merge -q ahead; commit in/y");

    apply(&lab);

    user(&lab, "git status --short; ls; log -2").prints_only("a\nb\nin\nin/y out/y\n");
}

#[test]
fn the_first_commit_of_a_repository_arrives() {
    let lab = Lab::new();
    user(&lab, "git init -qb main");
    job(&lab, "commit jobs");

    apply(&lab);

    user(&lab, "git status --short --branch; log").prints_only("## main\njobs\n");
}

#[test]
fn uncommitted_work_that_the_job_reset_or_cleaned_can_be_restored_after_the_apply() {
    let lab = project();
    user(&lab, "echo mine >>a; mkdir notes; echo idea >notes/new");
    job(&lab, "git reset -q --hard; git clean -qfd; echo jobs >>b");
    apply(&lab).prints("git show refs/fence/before-");
    let restore = "test ! -e notes; git restore --source $(git for-each-ref --format='%(refname)' refs/fence) -- a notes
        tail -qn1 a notes/new b; git stash list; log --branches";
    user(&lab, restore).prints_only("mine\nidea\njobs\nsecond first\n");
}

#[test]
fn an_apply_that_replaces_only_committed_files_keeps_no_backup() {
    let lab = project();
    user(&lab, "echo mine >>a");
    job(&lab, "echo jobs >>b");
    apply(&lab);
    user(&lab, "git for-each-ref refs/fence").prints_only("");
}

#[test]
fn a_version_that_was_only_staged_outlasts_the_jobs_reset() {
    let lab = project();
    user(&lab, "echo staged >b; git add b; echo one >b");
    job(&lab, "git reset -q --hard");
    apply(&lab).prints("git show refs/fence/staged-");
    let show = "git show $(git for-each-ref --format='%(refname)' refs/fence):b";
    user(&lab, show).prints_only("staged\n");
}
