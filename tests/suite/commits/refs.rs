//! `fence apply` brings the job's refs, and never deletes or rewinds one of the user's.

use super::*;

const LOOK: &str = "git status --short --branch; git for-each-ref; git stash list";

#[test]
fn branches_tags_stashes_and_head_arrive_as_the_job_left_them_in_every_format() {
    let mut formats = vec!["", "--object-format=sha256"];
    if Lab::new()
        .sh("git init --ref-format=reftable")
        .run()
        .stdout
        .contains("Initialized")
    {
        formats.push("--ref-format=reftable");
    }
    for options in formats {
        let lab = project_with(options);
        user(&lab, "echo mine >b; git stash -qm mine");
        let work = "commit on-main; git switch -qc topic/x; commit on-topic; git tag -am release v1
                    echo x >b; git stash -qm older; echo y >b; git stash -qm newer
                    echo staged >a; git add a; echo edited >>a; git rm -q b; echo new >untracked; git gc -q";
        let expected = job(&lab, &format!("{work}; {LOOK}")).stdout;

        let diff = lab.fence("diff").run().succeeds();
        diff.prints("branch main: advanced by 1 commit")
            .prints("branch topic/x: new, 2 commits")
            .prints("Author: test <test@example.com>")
            .prints("    on-topic")
            .prints("tag v1: new");
        apply(&lab);

        user(&lab, LOOK).prints_only(&expected);
        user(&lab, "git show :a; ls -A ~/.local/state/fence/held").prints_only("staged\n");
    }
}

#[test]
fn a_commit_that_the_files_do_not_show_has_its_patch_and_the_whole_still_applies() {
    let lab = project();
    job(
        &lab,
        "git switch -q side; commit elsewhere; git switch -q main; echo three >>a",
    );

    lab.fence("diff").run().succeeds().prints("+elsewhere");
    user(&lab, "fence diff | git apply; git status --short").prints_only(" M a\n");
}

#[test]
fn a_run_that_only_tidies_its_repository_holds_nothing() {
    let lab = project();
    job(&lab, "touch a; git status; git gc -q");
    user(&lab, "ls -A ~/.local/state/fence/held").prints_only("");
}

#[test]
fn what_the_job_deleted_or_moved_back_stays() {
    let lab = project();
    user(
        &lab,
        "git tag v1; git config branch.side.merge refs/heads/side; echo x >b; git stash -q",
    );
    let look = "git for-each-ref; git stash list; git symbolic-ref HEAD; git config --list --local";
    let before = user(&lab, look).stdout;
    job(
        &lab,
        "git branch -qD side; git tag -d v1; git stash drop -q; git reset -q --hard HEAD^
         git reflog expire --expire=now --all; git gc -q --prune=now",
    );

    let diff = lab.fence("diff").run().succeeds();
    diff.prints("branch side: deleted by the job; yours is kept")
        .prints("branch main: moved back by the job");
    apply(&lab);

    user(&lab, look).prints_only(&before);
}

#[test]
fn a_job_that_deletes_its_git_directory_changes_nothing_in_the_users() {
    let lab = project();
    let look = "git for-each-ref; git ls-files --stage; cat .git/config; ls .git/hooks";
    let before = user(&lab, look).stdout;
    job(&lab, "rm -rf .git; echo new >c");

    apply(&lab);

    user(&lab, look).prints_only(&before);
    user(&lab, "git status --short").prints_only("?? c\n");
}

#[test]
fn a_ref_that_was_rewritten_or_that_both_moved_loses_nothing_on_either_side() {
    let lab = project();
    user(&lab, "git tag v1; git branch back; git branch dir/leaf");
    job(
        &lab,
        "git switch -q side; commit jobs; git switch -q back; commit ahead; git switch -q main
         git commit -q --amend -m amended; git tag -f v1; git branch -qD dir/leaf; git branch dir",
    );
    user(
        &lab,
        "git switch -q side; commit users; git switch -q main; git branch -f back main^",
    );

    apply(&lab)
        .prints("since the job rewrote it")
        .prints("since you have moved it too");

    let both = |name: &str| user(&lab, &format!("log {name}; log $(aside {name})"));
    both("main").prints_only("second first\namended first\n");
    both("side").prints_only("users first\njobs first\n");
    both("back").prints_only("first\nahead second first\n");
    both("v1").prints_only("second first\namended first\n");
    user(&lab, "log dir/leaf; log $(aside dir)").prints_only("second first\namended first\n");
    user(&lab, "git status --short --branch").prints_only("## main\n");
}

#[test]
fn head_stays_where_the_user_has_moved_it() {
    for (moved, status) in [
        ("commit users", "## main\n?? jobs\n"),
        ("git switch -qc mine", "## mine\n?? jobs\n"),
        ("git switch -q --detach", "## HEAD (no branch)\n?? jobs\n"),
    ] {
        let lab = project();
        job(&lab, "git switch -qc topic; commit jobs");
        user(&lab, moved);

        apply(&lab);

        user(&lab, "git status --short --branch").prints_only(status);
        user(&lab, "log topic").prints_only("jobs second first\n");
    }
}

#[test]
fn a_branch_that_is_checked_out_elsewhere_does_not_move() {
    let lab = project();
    job(&lab, "git switch -q side; commit jobs");
    user(&lab, "git worktree add -q ~/linked side");

    apply(&lab).prints("since you have it checked out");

    user(&lab, "cd ~/linked; log; git status --short").prints_only("first\n");
    user(&lab, "log; log $(aside side); git status --short")
        .prints_only("jobs first\njobs first\n");
}

#[test]
fn head_follows_the_job_to_a_branch_with_no_commit() {
    let lab = project();
    job(&lab, "git switch -q --orphan fresh");

    apply(&lab);

    user(&lab, "git status --short --branch; log main")
        .prints_only("## No commits yet on fresh\nsecond first\n");
}

#[test]
fn no_detached_commit_is_left_without_a_name() {
    let lab = project();
    user(&lab, "git switch -q --detach; commit users");
    job(
        &lab,
        "git switch -q main; git worktree add -q --detach /tmp/tree; cd /tmp/tree; commit jobs",
    );

    apply(&lab);

    user(
        &lab,
        "git branch --show-current; log $(aside earlier-head); log $(aside detached)",
    )
    .prints_only("main\nusers second first\njobs second first\n");
}

#[test]
fn a_name_that_git_would_take_for_one_of_the_users_is_set_aside() {
    let lab = project();
    user(&lab, "git update-ref refs/remotes/origin/main main");
    job(
        &lab,
        "git switch -qc topic; commit jobs; git switch -q main; git tag main topic; git branch origin/main topic
         git update-ref refs/remotes/origin/main topic",
    );

    apply(&lab);

    user(&lab, "log main; log origin/main").prints_only("second first\nsecond first\n");
}

#[test]
fn a_second_apply_does_not_undo_what_the_user_did_after_the_first() {
    let lab = project();
    job(
        &lab,
        "git branch extra; git switch -qc topic; commit jobs; echo x >b; git stash -q; echo x >.envrc",
    );
    apply(&lab);
    user(
        &lab,
        "git switch -q main; git branch -qD extra; git stash drop -q",
    );

    lab.fence("apply -- . .envrc").run().succeeds();

    user(&lab, "git branch; git stash list; git status --short")
        .prints_only("* main\n  side\n  topic\n?? .envrc\n");
}

#[test]
fn a_commit_with_a_protected_path_is_named_with_its_branch() {
    let lab = project();
    let work =
        "git switch -qc topic; commit .envrc; git rev-parse --short=12 HEAD; git rm -q .envrc
                git commit -qm removed; git switch -q main; commit plain";
    let id = job(&lab, work).stdout;
    let line = format!(
        "commit {} on branch topic changes a protected path: .envrc",
        id.trim()
    );

    for command in ["diff", "diff --stat", "apply"] {
        let output = lab.fence(command).run().succeeds().prints(&line);
        assert!(
            !output.stdout.contains("on branch main changes"),
            "{output}"
        );
    }
}
