//! The job's repository is the user's as it was at the start, and stays whole whatever the user does.

use super::*;

const LOOK: &str = "git status --short --branch; git for-each-ref; git stash list; git reflog; git log --all --patch
    git fsck --no-dangling";

#[test]
fn the_job_sees_branches_stashes_reflogs_the_index_and_hooks_in_every_format() {
    for options in ["", "--object-format=sha256"] {
        let lab = project_with(options);
        user(
            &lab,
            "git tag -am tag v1; git gc -q; commit loose; echo x >a; git stash -q; echo staged >b; git add b
             git update-index --split-index; echo edited >>a; touch .git/index.lock .git/refs/heads/main.lock
             printf '#!/bin/sh\\necho hooked >&2\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        );
        let expected = user(&lab, LOOK).stdout;

        job(&lab, LOOK).prints_only(&expected);
        job(&lab, "commit new").says("hooked");
        user(&lab, LOOK).prints_only(&expected);
    }
}

#[test]
fn plumbing_finds_the_copy_unchanged_with_no_refresh() {
    let lab = project();
    user(&lab, "touch -d yesterday a b .gitignore; git status");
    job(&lab, "git diff-index --quiet HEAD");
}

#[test]
fn the_users_pruning_takes_nothing_from_the_job_or_from_its_review() {
    let lab = project();
    user(
        &lab,
        "git switch -q side; commit packed; git gc -q; commit loose; git switch -q main",
    );
    let work = "echo ready; read go; git fsck --no-dangling; git switch -qc more side; commit new
                git gc -q --prune=now; git worktree prune; git fsck --no-dangling; git switch -q main";
    let mut running = script(&lab, work).fenced(COPY).spawn();
    running.expect("ready");
    user(
        &lab,
        "git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    running.send("go\n");
    running.wait().succeeds();

    apply(&lab);
    user(&lab, "log more").prints_only("new loose packed first\n");
}

#[test]
fn every_start_beside_a_busy_git_gets_a_whole_repository() {
    let lab = project();
    let busy = "echo ready; n=0; until [ -e ~/stop ]; do n=$((n+1)); commit f$n; git branch b$n
                [ $((n % 3)) = 0 ] && git gc -q --prune=now; done; true";
    let mut busy = script(&lab, busy).spawn();
    busy.expect("ready");
    for _ in 0..8 {
        job(
            &lab,
            "git fsck --no-dangling; git log --all --patch >/dev/null; git rev-parse side
             test -z \"$(git diff --name-only --diff-filter=D HEAD)\"",
        );
    }
    user(&lab, "touch ~/stop");
    busy.wait().succeeds();
}

#[test]
fn the_job_cannot_change_the_objects_that_it_borrows() {
    let lab = project();
    job(
        &lab,
        "objects=$(cat .git/objects/info/alternates); file=$(find $objects -type f | head -1); test -f $file
         if chmod u+w $file || ln $file linked || rm -f $file; then exit 1; fi",
    );
}

#[test]
fn a_clone_that_borrows_objects_or_is_shallow_works() {
    for (options, history) in [
        ("--shared", "new second first\n"),
        ("--depth 1 --no-local", "new second\n"),
    ] {
        let lab = project();
        user(
            &lab,
            &format!("mv ~/project ~/source; git clone -q {options} ~/source ~/project"),
        );
        let work = script(&lab, "git fsck; commit new; git gc -q; log");
        work.fenced(format!("{COPY} --hide ~/source/a"))
            .run()
            .succeeds()
            .prints_only(history);

        apply(&lab);
        user(&lab, "log; git status --short").prints_only(history);
    }
}

#[test]
fn credentials_are_missing_from_the_copy_and_stay_in_the_users_files() {
    let lab = project();
    user(
        &lab,
        "url=https://alice:made-up-password@other.test/a; git remote add origin $url
         git update-ref -m \"pull $url\" HEAD HEAD^; git reset -q --hard; echo $url >.git/FETCH_HEAD",
    );
    let count = "grep -rl made-up-password .git | wc -l";
    let before = user(&lab, count).stdout;
    assert_eq!(before, "4\n");

    job(
        &lab,
        &format!("{count}; git config pull.rebase true; commit new"),
    )
    .prints_only("0\n");

    let diff = lab.fence("diff").run().succeeds();
    assert!(!diff.stdout.contains("other.test"), "{diff}");
    apply(&lab);
    user(&lab, count).prints_only(&before);
    user(&lab, "git config pull.rebase").prints_only("true\n");
}

#[test]
fn a_hidden_file_is_never_committed_empty_or_deleted() {
    let lab = project();
    user(
        &lab,
        "commit tracked.key; echo mine >>tracked.key; echo secret >'new [1].key'",
    );
    let index = user(&lab, "git ls-files -v").stdout;

    let work = "test ! -s tracked.key; test -z \"$(git status --short)\"; echo x >>a; git stash -qu; git stash pop -q
                git add -A; git commit -qam all";
    let hiding = script(&lab, work).fenced(format!("{COPY} --hide *.key"));
    hiding.run().succeeds();
    apply(&lab);

    user(&lab, "git show --format= --name-only").prints_only("a\n");
    user(&lab, "git ls-files -v").prints_only(&index);
    user(&lab, "git status --short").prints_only(" M tracked.key\n?? \"new [1].key\"\n");
}
