//! git's settings are reviewed key by key.

use super::*;

#[test]
fn harmless_settings_go_with_a_plain_apply_and_the_others_when_named() {
    let lab = project();
    user(
        &lab,
        "git init -q --bare ~/remote; git remote add origin ~/remote",
    );
    job(
        &lab,
        "git switch -qc topic; git config branch.topic.remote origin; git config branch.topic.merge refs/heads/topic
         git config alias.x '!date'; git config user.email job@example.com; git remote set-url origin /tmp/other",
    );
    user(&lab, "git config mine.key kept");
    let settings = "git config --local --get-regexp '^(alias|branch|mine|user)|url' | sort";

    let diff = lab.fence("diff").run().succeeds();
    diff.prints("+ branch.topic.remote=origin")
        .prints("+ alias.x=!date")
        .prints("Protected: .git/config");
    apply(&lab).prints("-- .git/config");

    user(&lab, settings).prints_only(
        "branch.topic.merge refs/heads/topic\nbranch.topic.remote origin\nmine.key kept\n\
         remote.origin.url /home/alice/remote\n",
    );
    lab.fence("apply -- .git/config").run().succeeds();
    user(&lab, settings)
        .prints("alias.x !date\n")
        .prints("mine.key kept\n")
        .prints("url /tmp/other\n");
    user(&lab, "ls -A ~/.local/state/fence/held").prints_only("");
}

#[test]
fn a_setting_that_both_changed_is_a_conflict_only_when_named() {
    let lab = project();
    job(
        &lab,
        "git config pull.ff only; git config alias.x status; echo x >c",
    );
    user(&lab, "git config pull.ff false");

    apply(&lab);
    lab.fence("apply -- .git/config")
        .run()
        .exits(1)
        .says("pull.ff");

    user(&lab, "cat c; git config pull.ff; ! git config alias.x").prints_only("x\nfalse\n");
}

#[test]
fn a_workspaces_setting_is_applied_when_named_and_keeps_the_users_login() {
    let lab = project();
    user(
        &lab,
        "git remote add origin https://alice:made-up-password@other.test/a",
    );
    script(&lab, "git config alias.x status")
        .fenced("")
        .run()
        .succeeds();

    lab.fence("diff")
        .run()
        .succeeds()
        .prints("+ alias.x=status");
    apply(&lab);
    user(&lab, "! git config alias.x");
    lab.fence("apply -- .git/config").run().succeeds();

    user(&lab, "git config alias.x; git config remote.origin.url")
        .prints_only("status\nhttps://alice:made-up-password@other.test/a\n");
}

#[test]
fn a_hook_is_applied_only_when_named() {
    let lab = project();
    job(&lab, "echo date >.git/hooks/pre-commit; commit jobs");

    apply(&lab);
    user(&lab, "test ! -e .git/hooks/pre-commit");
    lab.fence("apply -- .git/hooks").run().succeeds();

    user(&lab, "cat .git/hooks/pre-commit").prints_only("date\n");
}
