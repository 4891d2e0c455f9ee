//! A protected path that a job creates is gone when the run ends, and nothing else is.

use std::path::Path;

use fence_lab::*;

use super::*;

#[test]
fn what_appears_is_moved_aside_and_can_be_put_back() {
    let lab = Lab::new();
    let setup = "git init -q; rm -r .git/hooks; git config core.hooksPath ci/hooks; ln -s later .zshrc; mkdir src; ln -s x src/link";
    prepare(&lab, Who::User, setup);
    let flags = policy(&lab, "files: { mode: workspace, read_only: [absent] }");
    let script = "mkdir -p .git/hooks ci/hooks .claude shut/.idea \"it's\"; touch .git/hooks/pre-push \"it's/.envrc\"
                  touch .mcp.json .claude/settings.json later absent ordinary; ln -s src .vscode
                  echo . >.git/commondir; chmod 100 shut; chmod 555 .claude";
    let run = strict(&lab, script)
        .fenced(format!("{flags} --quiet"))
        .run()
        .succeeds();
    let expected = [
        ".claude/settings.json",
        ".git/commondir",
        ".git/hooks/pre-push",
        ".mcp.json",
        ".vscode",
        "absent",
        "ci/hooks",
        "it's/.envrc",
        "later",
        "shut/.idea",
    ];
    assert_eq!(
        flagged(&run),
        expected.map(|path| format!("project/{path}"))
    );
    let exists = |path: &&str| Path::new(path).symlink_metadata().is_ok();
    assert!(!expected.iter().any(exists) && ["ordinary", ".zshrc", "src/link"].iter().all(exists));
    assert!(run.receipt().limit("moved_aside").contains("restore.txt"));

    let commands = run
        .stderr
        .lines()
        .filter_map(|line| Some(line.split_once("to put it back: ")?.1));
    prepare(&lab, Who::User, &Vec::from_iter(commands).join("\n"));
    assert!(expected.iter().all(exists), "{run}");
}

#[test]
fn the_same_happens_if_fence_is_killed() {
    for who in BOTH {
        let lab = Lab::new();
        prepare(&lab, who, "git init -q");
        let script = "git config user.name Kept; echo up; while :; do echo x >.envrc; done";
        let mut job = strict(&lab, &format!("touch .envrc; {script}"))
            .by(who)
            .fenced(WORKSPACE)
            .spawn();
        job.expect("up");
        job.signal(Signal::SIGKILL);
        job.wait()
            .dies_of(Signal::SIGKILL)
            .says("to put it back: mv");
        eventually("fence is gone", || lab.processes().is_empty());
        let after =
            "test ! -e .envrc; test ! -L .git/config; test ! -e .git/fence; git config user.name
                     sh ~/.local/state/fence/runs/*.moved/restore.txt; test -e .envrc";
        strict(&lab, after)
            .by(who)
            .run()
            .succeeds()
            .prints_only("Kept\n");
    }
}

#[test]
fn a_repository_that_the_job_made_keeps_working_and_draws_no_warning() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -qb main ~/lib; cd ~/lib; touch .gitmodules a; git add -A; git commit -qm one",
    );
    let script = "git init -q; git clone -q ~/lib deps/lib; git clone -q --mirror ~/lib mirror; git -C deps/lib worktree add -q ../two";
    let run = strict(&lab, script)
        .fenced(format!("{WORKSPACE} --quiet"))
        .run()
        .is_clean();
    assert_eq!((flagged(&run).len(), &*run.stderr), (0, ""));
    let after = "git -C deps/lib pull -q; git -C deps/lib status -s; git -C deps/two status -s; git -C mirror fetch -q";
    strict(&lab, after).run().succeeds().prints_only("");
}

#[test]
fn a_new_repository_loses_only_what_executes() {
    let lab = Lab::new();
    lab.write("scripts/pre-commit", "");
    let script = "git init -q new; cd new; git remote add origin https://example.com/a; git config core.hooksPath ../scripts
                  git config core.fsmonitor 'touch /tmp/ran'; touch .git/hooks/post-checkout
                  git init -q /tmp/far; mkdir ../pointer; echo gitdir: /tmp/far/.git >../pointer/.git";
    let run = strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    assert_eq!(
        flagged(&run),
        [
            "project/new/.git/config",
            "project/new/.git/hooks/post-checkout",
            "project/pointer/.git"
        ]
    );
    let after = "test -e scripts/pre-commit; cd new; git status -s; test ! -e /tmp/ran; git remote get-url origin";
    strict(&lab, after)
        .run()
        .succeeds()
        .prints_only("https://example.com/a\n");
}

#[test]
fn a_new_worktree_keeps_the_projects_own_settings_but_not_changed_ones() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q; mkdir .vscode; echo 1 >.vscode/tasks.json; git add -A; git commit -qm one",
    );
    let script =
        "git worktree add -q same; git worktree add -q edited; echo 2 >edited/.vscode/tasks.json";
    let run = strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    assert_eq!(flagged(&run), ["project/edited/.vscode"]);
    strict(&lab, "git -C same status -s")
        .run()
        .succeeds()
        .prints_only("");
}

#[test]
fn with_no_state_directory_a_path_is_renamed_where_it_is() {
    let lab = Lab::new();
    let job = lab
        .sh("touch .envrc")
        .env("HOME", "/nonexistent")
        .fenced(WORKSPACE);
    job.run().succeeds().says(".envrc.moved-by-fence");
    assert!(!Path::new(".envrc").exists());
}

#[test]
fn a_tracked_path_that_is_moved_is_not_deleted_by_the_next_commit() {
    let lab = Lab::new();
    let setup = "git init -q ~/lib; cd ~/lib; mkdir .vscode; touch .vscode/tasks.json a; git add -A; git commit -qm one";
    prepare(&lab, Who::User, setup);
    let job = |script| strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    job("git clone -q ~/lib").says("lib/.vscode aside");
    job(
        "cd lib; test ! -e .vscode; echo x >a; git commit -qam two; git show --name-only --format=",
    )
    .prints_only("a\n");
    let restore = "sh ~/.local/state/fence/runs/*.moved/restore.txt; cd lib; echo x >.vscode/tasks.json; git status -s";
    strict(&lab, restore)
        .run()
        .succeeds()
        .prints_only(" M .vscode/tasks.json\n");
}

#[test]
fn what_an_earlier_run_learned_of_a_large_tree_hides_no_later_change() {
    let lab = Lab::new();
    let make = "for n in $(seq 300); do echo tree/$n/deep; done | xargs mkdir -p";
    lab.sh(make).run().succeeds();
    let fenced = |script: &str| lab.sh(script).fenced("--files workspace").run();
    fenced("true").succeeds();
    let index = "~/.local/state/fence/trees";
    fenced(&format!("test -s {index}/* && ! truncate -s0 {index}/*")).succeeds();

    // Each of these leaves the directory's mtime as it was.
    let quietly = |directory: &str, change: &str| {
        format!("cd {directory}; time=$(stat -c %y .); {change}; touch -d \"$time\" .")
    };
    lab.sh(quietly("tree/7/deep", "echo mine >.envrc"))
        .run()
        .succeeds();
    fenced("echo theirs >tree/7/deep/.envrc").fails();
    fenced(&quietly("tree/8/deep", "echo theirs >.envrc"))
        .succeeds()
        .says("tree/8/deep/.envrc aside");
    fenced(&quietly("tree/9", "rmdir deep; mkdir -p deep/.vscode"))
        .succeeds()
        .says("tree/9/deep/.vscode aside");
    assert_eq!(lab.read("tree/7/deep/.envrc"), "mine\n");
}
