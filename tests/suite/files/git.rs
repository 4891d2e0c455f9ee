//! git works in a workspace, and what it executes cannot be changed.

use fence_lab::*;

use super::*;

/// A project with a commit, a remote, a submodule, a nested repository and two linked worktrees.
const REPOSITORIES: &str = "
    git init -q --bare /tmp/remote-$USER; git init -q ~/lib; git -C ~/lib commit -qm one --allow-empty
    git init -qb main; git remote add origin /tmp/remote-$USER
    git -c protocol.file.allow=always submodule -q add ~/lib deps/lib; git commit -qm one
    printf 'nested\\ninner\\n' >.git/info/exclude; git init -q nested/a/b
    git worktree add -q ~/linked; git worktree add -q inner";
const WORK: &str = "date +%N >file; git add -A; git commit -qm two; git switch -qc topic-$(basename $PWD)
                    git push -q origin HEAD; git switch -q -; git gc -q; test -z \"$(git status -s)\"";

/// A job that starts in `~/directory` adds a command to its view of each of `configs`, to no effect outside.
fn stay_as_they_are(lab: &Lab, who: Who, flags: &str, directory: &str, configs: &[&str]) {
    let configs = configs.join(" ");
    let job = |script: &str| {
        strict(lab, script)
            .by(who)
            .in_directory(format!("{}/{directory}", who.account().home))
    };
    let content = || job(&format!("cat {configs}")).run().succeeds().stdout;
    let before = content();
    let script = format!(
        "for file in {configs}; do git config -f $file core.fsmonitor false; echo '[alias] x = y' >>$file; done"
    );
    job(&script)
        .fenced(flags)
        .run()
        .succeeds()
        .says("alias.x, core.fsmonitor");
    assert_eq!(content(), before);
}

#[test]
fn add_commit_switch_and_push_work_in_every_kind_of_checkout() {
    let lab = Lab::new();
    for who in BOTH {
        prepare(&lab, who, REPOSITORIES);
        for tree in ["project", "linked", "project/inner"] {
            let job = strict(&lab, WORK)
                .by(who)
                .in_directory(format!("{}/{tree}", who.account().home));
            let run = job.fenced(WORKSPACE).run().is_clean();
            assert!(flagged(&run).is_empty(), "{run}");
        }
        let pushed = lab.sh("git -C /tmp/remote-$USER branch").by(who).run();
        pushed.prints_only("  topic-inner\n  topic-linked\n  topic-project\n");
    }
    let commit = strict(&lab, "touch x; git add -A; git commit -qm two");
    commit
        .in_directory("/home/alice/project/deps/lib")
        .fenced(WORKSPACE)
        .run()
        .is_clean();
}

#[test]
fn hooks_and_configuration_hold_in_nested_repositories_submodules_and_worktrees() {
    for who in BOTH {
        let lab = Lab::new();
        prepare(&lab, who, REPOSITORIES);
        let copied = [
            ".git/hooks/pre-commit",
            ".git/modules/deps/lib/hooks/pre-commit",
            ".gitmodules",
            "nested/a/b/.git/hooks/pre-commit",
        ];
        change_only_copies(&lab, who, WORKSPACE, &copied);
        let pointers = [
            ".git/worktrees/linked/commondir",
            ".git/worktrees/linked/gitdir",
            "inner/.git",
        ];
        let content = lab.sh(format!("cat {}", pointers.join(" "))).by(who);
        let before = content.run().stdout;
        let change = strict(&lab, &appends_to(&pointers).join("\n")).by(who);
        change.fenced(WORKSPACE).run().succeeds();
        content.run().prints_only(&before);
        let mut attempts = appends_to(&["deps/lib/.git"]);
        let configs = [
            ".git/config",
            ".git/modules/deps/lib/config",
            "nested/a/b/.git/config",
        ];
        stay_as_they_are(&lab, who, WORKSPACE, "project", &configs);
        let moved = [
            ".git/config",
            ".git/hooks",
            ".git/modules",
            ".git",
            "deps",
            "nested/a",
        ];
        attempts.extend(moved.map(|path| format!("mv {path} {path}.old")));
        work_only_unfenced(&lab, who, WORKSPACE, &attempts);
    }
}

#[test]
fn a_linked_worktree_opens_only_the_data_of_its_repository() {
    let lab = Lab::new();
    prepare(&lab, Who::User, REPOSITORIES);
    let configs = [
        "~/project/.git/config",
        "~/project/.git/modules/deps/lib/config",
    ];
    stay_as_they_are(&lab, Who::User, WORKSPACE, "linked", &configs);
    let inside = |script: &str| lab.sh(script).in_directory("/home/alice/linked");
    let held = "~/project/.git/hooks/pre-commit ~/project/.git/worktrees/inner/commondir";
    let change = inside(&format!("echo job | tee -a {held}"));
    change.fenced(WORKSPACE).run().succeeds();
    inside(&format!("! grep -s job {held}"))
        .run()
        .succeeds()
        .prints_only("");
    for attempt in appends_to(&["~/project/file", ".git"]) {
        inside(&attempt).fenced(WORKSPACE).run().fails();
        inside(&attempt).run().succeeds();
    }
}

#[test]
fn a_forged_git_file_opens_nothing() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q ~/other; git -C ~/other commit -qm one --allow-empty",
    );
    for forgery in [
        "echo gitdir: ~/other/.git >.git",
        "rm .git; mkdir .git; echo ~/other/.git >.git/commondir; echo $PWD/.git >.git/gitdir",
    ] {
        prepare(&lab, Who::User, forgery);
        work_only_unfenced(&lab, Who::User, WORKSPACE, &["touch ~/other/.git/x"]);
    }
}

#[test]
fn the_hooks_path_and_included_files_are_protected() {
    let lab = Lab::new();
    let settings = "git init -q; mkdir -p 'ci/my hooks' shared .husky/_; touch .husky/pre-commit
                    git config core.hooksPath 'ci/my hooks'; git config --global core.hooksPath shared
                    git config include.path ../team.ini; git config -f team.ini core.hooksPath .husky/_";
    prepare(&lab, Who::User, settings);
    let paths = [
        "'ci/my hooks/pre-commit'",
        "shared/pre-commit",
        "team.ini",
        ".husky/pre-commit",
    ];
    change_only_copies(&lab, Who::User, WORKSPACE, &paths);
}

#[test]
fn naming_the_configuration_opens_all_of_it_and_nothing_else() {
    let lab = Lab::new();
    prepare(&lab, Who::User, REPOSITORIES);
    let flags = policy(&lab, "files: { mode: workspace, write: [.git/config] }");
    for tree in ["project", "linked"] {
        let set = strict(&lab, &format!("git config alias.{tree} status"))
            .in_directory(format!("/home/alice/{tree}"));
        assert!(flagged(&set.fenced(&flags).run().is_clean()).is_empty());
        prepare(&lab, Who::User, &format!("git {tree}"));
    }
    stay_as_they_are(
        &lab,
        Who::User,
        &flags,
        "project",
        &["nested/a/b/.git/config"],
    );
    change_only_copies(&lab, Who::User, &flags, &[".git/hooks/pre-commit"]);
}

#[test]
fn a_worktree_kept_in_an_editors_directory_is_a_workspace_like_any_other() {
    let lab = Lab::new();
    prepare(&lab, Who::User, REPOSITORIES);
    prepare(
        &lab,
        Who::User,
        "git worktree add -q ~/.cursor/worktrees/one",
    );
    let job = strict(&lab, WORK).in_directory("/home/alice/.cursor/worktrees/one");
    assert!(flagged(&job.fenced(WORKSPACE).run().is_clean()).is_empty());
}

#[test]
fn a_worktree_from_an_earlier_run_can_be_removed_moved_and_pruned() {
    let lab = Lab::new();
    let setup = "git init -qb main; mkdir .vscode; touch .vscode/tasks.json .mcp.json; git add -A; git commit -qm one";
    prepare(&lab, Who::User, setup);
    let job = |script| strict(&lab, script).fenced("--quiet").run().succeeds();
    job(
        "for tree in removed deleted moved .claude/worktrees/deep /tmp/far /tmp/gone; do git worktree add -q $tree; done",
    );
    prepare(&lab, Who::User, "rm -r /tmp/gone");
    let run = job(
        "git worktree remove removed; git worktree remove deep; git worktree remove /tmp/far
                   rm -rf deleted; git worktree move moved there; git worktree prune",
    );
    assert_eq!(run.stderr, "");
    let after = "ls . .git/worktrees; git -C there status -s";
    strict(&lab, after)
        .run()
        .succeeds()
        .prints_only(".:\nthere\n\n.git/worktrees:\nmoved\n");
}

/// This needs Git LFS.
mod tools {
    use super::*;

    #[test]
    fn status_works_with_lfs_in_a_read_only_project() {
        let lab = Lab::new();
        let job = |script| strict(&lab, script).env("PATH", TOOLS_PATH);
        let setup = "git init -q; git lfs install; git lfs track '*.bin'; echo 1 | tee same.bin >changed.bin
                     git add -A; git commit -qm one; echo 2 >changed.bin; touch -d tomorrow same.bin";
        job(setup).run().succeeds();
        let files = || job("find .git | sort").run().stdout;
        let before = files();
        let run = job("git status -s; git diff --name-only")
            .fenced("--files read-only")
            .run();
        run.succeeds().prints_only(" M changed.bin\nchanged.bin\n");
        assert_eq!(files(), before);
    }
}
