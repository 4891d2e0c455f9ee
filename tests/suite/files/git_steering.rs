//! A job does not steer the user's git.

use fence_lab::*;

use super::git_config::CLONE;
use super::*;

/// A directory that makes git run `touch /tmp/ran`, if git takes it for its own.
const PLANT: &str = "plant() { cp -rL .git $1; rm -f $1/commondir; git config -f $1/config core.fsmonitor 'touch /tmp/ran; false'; }";

#[test]
fn the_users_branches_remotes_and_identity_stay_as_the_user_set_them() {
    let lab = Lab::new();
    prepare(&lab, Who::User, &format!("{CLONE}; git branch plain"));
    let script = "git remote add own /tmp/own; git init -q --bare /tmp/own; echo up; read go
        until git remote | grep -q added; do sleep 0.01; done; git remote set-url added /tmp/own
        for branch in main plain during future; do
            for key in pushRemote remote; do git config branch.$branch.$key own; done
            git config branch.$branch.merge refs/heads/theirs
        done
        git config remote.pushDefault own; git config user.email job@example.com; git config user.name Job
        git config submodule.lib.url /tmp/own; git remote set-branches origin theirs
        git switch -qc agent/fix; git push -qu own agent/fix; git switch -qc next origin/theirs";
    let mut job = strict(&lab, script).fenced("").spawn();
    job.expect("up");
    let state = || {
        strict(&lab, "git config --local --list")
            .run()
            .succeeds()
            .stdout
    };
    eventually("the job's remote has arrived", || {
        state().contains("remote.own.fetch")
    });
    prepare(
        &lab,
        Who::User,
        "git remote add added /tmp/added; git branch during",
    );
    let before = state();
    job.send("\n");
    job.wait().succeeds().says("branch.main.pushremote");
    let after = state();
    let mut added = Vec::from_iter(after.lines().filter(|line| !before.contains(line)));
    added.sort();
    let expected = [
        "branch.agent/fix.merge=refs/heads/agent/fix",
        "branch.agent/fix.remote=own",
        "branch.next.merge=refs/heads/theirs",
        "branch.next.remote=origin",
    ];
    assert_eq!(added, expected);
    assert!(before.lines().all(|line| after.contains(line)), "{after}");
}

#[test]
fn pushing_a_branch_of_the_users_to_where_it_would_go_anyway_sets_its_upstream() {
    let lab = Lab::new();
    prepare(&lab, Who::User, &format!("{CLONE}; git switch -qc plain"));
    strict(&lab, "git push -qu origin plain")
        .fenced("")
        .run()
        .is_clean();
    let upstream = strict(&lab, "git rev-parse --abbrev-ref @{upstream}").run();
    upstream.prints_only("origin/plain\n");
}

#[test]
fn a_new_commondir_or_worktree_configuration_is_not_obeyed_even_during_the_run() {
    let lab = Lab::new();
    let setup = "git submodule -q update --init; git config extensions.worktreeConfig true";
    prepare(&lab, Who::User, &format!("{CLONE}; {setup}"));
    let script = format!(
        "{PLANT}; plant /tmp/planted
        for file in .git/commondir .git/modules/lib/commondir; do rm -f $file; echo /tmp/planted >$file; done
        git config --worktree core.fsmonitor 'touch /tmp/ran; false'; echo up; read go"
    );
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up");
    let work = "git status -s; git -C lib status -s; git worktree add -q ~/side; git worktree remove ~/side; test ! -e /tmp/ran";
    strict(&lab, work).run().succeeds().prints_only("");
    job.send("\n");
    job.wait().succeeds();
    let left = "find .git -name commondir -o -name config.worktree";
    strict(&lab, left).run().succeeds().prints_only("");
}

#[test]
fn no_pointer_to_an_unreviewed_place_outlasts_the_run() {
    let lab = Lab::new();
    let setup = "mkdir -p ~/.cache; for tree in one two; do git worktree add -q $tree; done";
    prepare(&lab, Who::User, &format!("{CLONE}; {setup}"));
    let script = format!(
        "{PLANT}; plant /tmp/planted; plant ~/.cache/planted; mkdir cached temporary stored
        echo gitdir: ~/.cache/planted >cached/.git; echo gitdir: /tmp/planted >temporary/.git
        echo gitdir: $(echo ~/.local/state/fence/projects)/x >stored/.git
        git worktree add -q new; echo /tmp/planted | tee .git/worktrees/new/commondir >.git/worktrees/one/commondir
        echo gitdir: /tmp/planted >two/.git; echo /tmp/two/.git >.git/worktrees/two/gitdir"
    );
    strict(&lab, &script).fenced("").run().succeeds();
    let after = "ls cached/.git temporary/.git stored/.git 2>/dev/null || true; git -C new status -s >/dev/null 2>&1 || true
                 git worktree prune; git -C one status -s; git -C two status -s; test ! -e /tmp/ran";
    strict(&lab, after).run().succeeds().prints_only("");
}

#[test]
fn the_other_files_that_git_obeys_are_held_and_the_users_own_changes_stay() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{CLONE}; echo '# mine' >.git/info/attributes"),
    );
    let script = "mkdir -p .git/remotes .git/branches; echo 'URL: /tmp/planted' >.git/remotes/up; echo /tmp/planted >.git/branches/up
        echo /tmp/planted >.git/objects/info/alternates; echo '* filter=planted' >>.git/info/attributes; echo up; read go";
    let mut job = strict(&lab, script).fenced("").spawn();
    job.expect("up");
    prepare(
        &lab,
        Who::User,
        "git rev-parse HEAD >.git/info/grafts; echo /tmp/mine >.git/branches/mine",
    );
    job.send("\n");
    job.wait().succeeds().says("alternates is held");
    let after = "! grep -r planted .git; cat .git/info/attributes .git/branches/mine; test -s .git/info/grafts";
    strict(&lab, after)
        .run()
        .succeeds()
        .prints_only("# mine\n/tmp/mine\n");
    lab.fence("diff")
        .run()
        .succeeds()
        .prints("+* filter=planted");
}

#[test]
fn a_rebase_that_the_job_leaves_runs_none_of_its_commands_and_the_users_runs_theirs() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{CLONE}; git commit -qm two --allow-empty"),
    );
    let stop = |name: &str| format!("! git rebase -q -x false -x 'touch /tmp/{name}' HEAD~");
    strict(&lab, &stop("jobs")).fenced("").run().succeeds();
    prepare(
        &lab,
        Who::User,
        "git rebase --continue; test ! -e /tmp/jobs",
    );

    let mut job = lab.sh("echo up; read go").fenced("").spawn();
    job.expect("up");
    prepare(&lab, Who::User, &stop("users"));
    job.send("\n");
    job.wait().succeeds();
    prepare(&lab, Who::User, "git rebase --continue; test -e /tmp/users");
}

#[test]
fn a_project_that_the_user_renames_is_put_back_too_also_after_a_kill() {
    for is_killed in [false, true] {
        let lab = Lab::new();
        prepare(&lab, Who::User, CLONE);
        let script = "echo /tmp/planted >.git/objects/info/alternates; echo up; read go; git config alias.planted log";
        let mut job = strict(&lab, script).fenced("").spawn();
        job.expect("up");
        let renamed = "/home/alice/renamed";
        if is_killed {
            kill_all(&lab, job);
            prepare(&lab, Who::User, "mv ~/project ~/renamed");
            lab.fence("runs").in_directory(renamed).run().succeeds();
        } else {
            prepare(&lab, Who::User, "mv ~/project ~/renamed");
            job.send("\n");
            job.wait().succeeds();
        }
        let after = "test ! -L .git/config; test ! -e .git/fence; test ! -e .git/commondir; grep -r planted .git || true";
        strict(&lab, after)
            .in_directory(renamed)
            .run()
            .succeeds()
            .prints_only("");
    }
}
