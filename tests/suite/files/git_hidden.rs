//! The job's git takes a hidden file as unchanged, and the user's index has no mark for that.

use fence_lab::*;

use super::*;

const TRACKED: &str = "git init -qb main; mkdir keys; echo secret | tee .env keys/a app >other; git add -A; git commit -qm first";
const FLAGS: &str = "--hide .env --hide keys";
const MARKS: &str = "git ls-files -v | grep -v ^H || true";

#[test]
fn hidden_files_are_never_committed_as_changed() {
    let formats = [
        ("git init -q", "host"),
        ("git init -q --object-format=sha256", "workspace"),
        (
            "git init -q; git config index.version 4; git config core.splitIndex true",
            "workspace",
        ),
    ];
    for (init, mode) in formats {
        let lab = Lab::new();
        let setup = "mkdir keys; echo secret | tee .env keys/a >app; git add -A; git commit -qm first
                     echo mine >>.env; echo secret >'new [1].pem'; git update-index --skip-worktree keys/a";
        prepare(
            &lab,
            Who::User,
            &format!("{init}; {setup}; echo secret >keys/b; git add keys/b; git commit -qm more"),
        );
        let script = "! grep -r secret .env keys *.pem; git status -s; echo x >notes; git add -A; git commit -qm second
                      git read-tree HEAD; git update-index --skip-worktree keys/a; echo x >app; git commit -qam third";
        let flags = format!("--files {mode} --hide .env --hide keys --hide *.pem");
        strict(&lab, script)
            .fenced(flags)
            .run()
            .is_clean()
            .prints_only("");
        let after = strict(&lab, "git log -2 --format= --name-only; git status -s; git ls-files -v keys; git fsck --no-dangling").run();
        after
            .succeeds()
            .prints_only("app\nnotes\n M .env\n?? \"new [1].pem\"\nS keys/a\nH keys/b\n");
    }
}

#[test]
fn the_users_commit_during_a_run_has_their_edit_of_a_hidden_file() {
    let lab = Lab::new();
    prepare(&lab, Who::User, TRACKED);
    let script =
        "git status -s; echo up; read go; git status -s; echo job >app; git commit -qam job";
    let mut job = strict(&lab, script).fenced(FLAGS).spawn();
    job.expect("up");
    let commit = format!("{MARKS}; echo mine | tee -a .env >>keys/a; git commit -qam mine");
    strict(&lab, &commit).run().succeeds().prints_only("");
    job.send("\n");
    job.wait().succeeds().prints_only("up\n");
    let after = format!(
        "{MARKS}; git status -s; git log -2 --format=%s --name-only; ls .git | grep fence || true"
    );
    strict(&lab, &after)
        .run()
        .prints_only("job\n\napp\nmine\n\n.env\nkeys/a\n");
}

#[test]
fn everyday_commands_leave_hidden_files_alone() {
    let lab = Lab::new();
    let setup = "git init -q ~/lib; cd ~/lib; touch a; git add a; git commit -qm a; cd -
                 git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib
                 git switch -qc side; echo side >side; git add side; git commit -qm side; git switch -q main; echo mine >>.env";
    prepare(&lab, Who::User, &format!("{TRACKED}; {setup}"));
    let script = "echo 1 >app; git stash -qu; git stash pop -q; git reset -q --hard; git status -s; git diff HEAD
                  echo 2 >app; git add -A; git commit -qm two; git rebase -q -x 'git status -s; git -C lib status -s' side 2>/dev/null
                  git worktree add -q /tmp/tree; git -C /tmp/tree status -s; git clone -q . /tmp/clone; git -C /tmp/clone status -s
                  export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD; git add -A; git diff --cached";
    strict(&lab, script)
        .fenced(FLAGS)
        .run()
        .succeeds()
        .prints_only("");
    let after = format!("{MARKS}; git status -s; git show HEAD:.env HEAD:keys/a HEAD:side");
    strict(&lab, &after)
        .run()
        .prints_only(" M .env\nsecret\nsecret\nside\n");
    let status = strict(&lab, "git status -s").fenced(format!("{FLAGS} --files read-only"));
    status.run().succeeds().prints_only("");
}

#[test]
fn what_the_user_stages_during_a_command_of_the_jobs_is_kept_even_after_a_kill() {
    for is_killed in [false, true] {
        let lab = Lab::new();
        let hook = "printf '#!/bin/sh\\necho up; until [ -e /tmp/go ]; do sleep 0.01; done' >.git/hooks/post-commit
                    chmod +x .git/hooks/post-commit";
        prepare(&lab, Who::User, &format!("{TRACKED}; {hook}"));
        let script = "echo job >app; git commit -qam job 2>&1";
        let mut job = strict(&lab, script).fenced(FLAGS).spawn();
        job.expect("up");
        prepare(
            &lab,
            Who::User,
            "echo mine | tee other >>.env; git add other .env",
        );
        if is_killed {
            kill_all(&lab, job);
            lab.fence("runs").run().succeeds();
        } else {
            lab.write("/tmp/go", "");
            job.wait().succeeds();
        }
        let after = format!(
            "{MARKS}; git status -s; ls .git .git/info | grep -e fence -e attributes || true"
        );
        strict(&lab, &after)
            .run()
            .prints_only("M  .env\nM  other\n");
    }
}

#[test]
fn a_locked_index_stops_the_jobs_commit_as_it_does_unfenced() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{TRACKED}; touch .git/index.lock"),
    );
    let run = strict(&lab, "git status -s; echo job >app; git commit -qam job")
        .fenced(FLAGS)
        .run();
    run.exits(128).says("project/.git/index.lock");
    strict(&lab, "git log --format=%s")
        .run()
        .prints_only("first\n");
}

#[test]
fn a_git_that_fence_does_not_stand_in_for_commits_no_hidden_file_as_empty() {
    let lab = Lab::new();
    let setup = "echo secret >'a \"[key]'; git add -A; git commit -qm key; echo mine >>.env; cp /usr/bin/git ~/git";
    prepare(&lab, Who::User, &format!("{TRACKED}; {setup}"));
    let script = "echo job >app; ~/git add -A; ~/git commit -qam job";
    strict(&lab, script)
        .fenced("--hide .env --hide a*key*")
        .run()
        .succeeds();
    let after =
        "git show --format= --name-only; git status -s; git config --get-regexp filter || true";
    strict(&lab, after).run().prints_only("app\n M .env\n");
}
