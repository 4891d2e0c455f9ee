//! `fence apply --branch` puts all the work on a new branch, and touches no file.

use super::*;

const LOOK: &str = "find . -name .git -prune -o -type f -print | sort | xargs -r cksum
    git ls-files --stage; cat .git/HEAD";

#[track_caller]
fn to_branch(lab: &Lab, arguments: &str) -> Output {
    let before = user(lab, LOOK).stdout;
    let applied = lab
        .fence(format!("apply --branch {arguments}"))
        .run()
        .succeeds();
    user(lab, LOOK).prints_only(&before);
    user(lab, "git fsck --strict --no-dangling");
    applied
}

#[test]
fn commits_and_uncommitted_work_arrive_in_spite_of_a_conflict_and_with_no_identity() {
    let lab = project();
    user(&lab, "echo mine >notes");
    job(
        &lab,
        "git switch -q side; commit elsewhere; git switch -q main; commit jobs; commit gone; rm gone b
         echo job >a; chmod +x a; ln -s /etc/passwd link; echo x >'odd\nname'; echo x >.envrc; echo x >out.log",
    );
    user(&lab, "echo user >a");
    lab.fence("apply").run().exits(1);
    user(&lab, "log main").prints_only("second first\n");

    to_branch(&lab, "night");

    user(&lab, "log night^; log main; log side; log $(aside side)")
        .prints_only("gone jobs second first\nsecond first\nfirst\nelsewhere first\n");
    user(&lab, "git ls-tree night | cut -c1-7,54-; git show night:a night:link")
        .prints_only("100644 .gitignore\n100755 a\n100644 jobs\n120000 link\n100644 \"odd\\nname\"\njob\n/etc/passwd");
}

#[test]
fn the_manuals_command_works() {
    let lab = project();
    job(&lab, "commit jobs");

    user(
        &lab,
        &manual::block("docs/review.md", "Putting the work on a branch"),
    );

    user(&lab, "log overnight").prints_only("jobs second first\n");
}

#[test]
fn a_named_protected_or_ignored_file_is_on_the_branch_too() {
    let lab = project();
    job(&lab, "echo x | tee c .envrc .mcp.json kept.log other.log");

    to_branch(&lab, "night -- .envrc kept.log");

    user(&lab, "git diff --name-only main night").prints_only(".envrc\nc\nkept.log\n");
}

#[test]
fn it_works_from_an_unborn_head() {
    let lab = Lab::new();
    user(&lab, "git init -qb main");
    job(&lab, "echo x >new");
    to_branch(&lab, "night");
    user(&lab, "git branch; git ls-tree --name-only night").prints_only("  night\nnew\n");
}

#[test]
fn it_works_from_a_detached_head_and_adds_no_empty_commit() {
    let lab = project();
    user(&lab, "git switch -q --detach");
    job(&lab, "commit jobs");
    to_branch(&lab, "night");
    user(&lab, "log night; aside '*'").prints_only("jobs second first\n");
}

#[test]
fn a_name_that_is_taken_or_not_allowed_is_refused_and_the_work_is_kept() {
    let lab = project();
    job(&lab, "echo x >c");

    lab.fence("apply --branch side")
        .run()
        .exits(125)
        .says("already has a branch side");
    lab.fence("apply --branch side/x")
        .run()
        .exits(125)
        .says("choose another");
    lab.fence("apply --branch a..b")
        .run()
        .exits(125)
        .says("does not allow");

    user(&lab, "log side").prints_only("first\n");
    to_branch(&lab, "night");
}

#[test]
fn the_users_attributes_convert_a_file_and_the_jobs_do_not() {
    let lab = project();
    user(
        &lab,
        "git config filter.up.clean 'tr a-z A-Z'; printf '*.up filter=up\\n*.txt text\\n' >.gitattributes",
    );
    job(
        &lab,
        "echo '*.new filter=up' >>.gitattributes; echo x >f.up; echo x >f.new; printf 'x\\r\\n' >f.txt",
    );

    to_branch(&lab, "night");

    user(&lab, "git show night:f.up night:f.new night:f.txt").prints_only("X\nx\nx\n");
}

#[test]
fn a_protected_file_that_a_workspace_holds_can_go_on_a_branch() {
    let lab = project();
    script(&lab, "echo x >.envrc").fenced("").run().succeeds();

    to_branch(&lab, "night -- .envrc");

    user(&lab, "git diff --name-only main night").prints_only(".envrc\n");
}
