//! A protected path that a job creates is held when the run ends, and nothing else is.

use std::path::Path;

use fence_lab::*;

use super::*;

#[test]
fn what_appears_is_held_and_can_be_applied() {
    let lab = Lab::new();
    let setup = "git init -q; rm -r .git/hooks; git config core.hooksPath ci/hooks; ln -s later .zshrc; mkdir src; ln -s x src/link";
    prepare(&lab, Who::User, setup);
    let flags = policy(&lab, "files: { mode: workspace, read_only: [absent] }");
    let script = "mkdir -p .git/hooks ci/hooks .claude shut/.idea \"it's\"; touch .git/hooks/pre-push \"it's/.envrc\"
                  touch .mcp.json .claude/settings.json later absent ordinary; ln -s src .vscode
                  chmod 100 shut; chmod 555 .claude";
    let run = strict(&lab, script)
        .fenced(format!("{flags} --quiet"))
        .run()
        .succeeds();
    let expected = [
        ".claude/settings.json",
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
    assert!(run.stderr.contains("fence diff"), "{run}");

    let apply = lab.fence("apply --").args(expected);
    apply.run().succeeds();
    assert!(expected.iter().all(exists), "{run}");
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
    lab.fence("diff").run().prints("fsmonitor");
    let after = "test -e scripts/pre-commit; cd new; git status -s; test ! -e /tmp/ran; git remote get-url origin";
    strict(&lab, after)
        .run()
        .succeeds()
        .prints_only("https://example.com/a\n");
}

#[test]
fn a_new_worktree_keeps_the_projects_own_settings_but_not_changed_ones() {
    let lab = Lab::new();
    let setup = "git init -q; mkdir .vscode .husky; echo 1 | tee .vscode/tasks.json .vscode/launch.json .husky/pre-push
                 git add -A; git commit -qm one; git config core.hooksPath .husky/_";
    prepare(&lab, Who::User, setup);
    let script =
        "git worktree add -q same; git worktree add -q edited; echo 2 >edited/.vscode/tasks.json";
    let run = strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    assert_eq!(flagged(&run), ["project/edited/.vscode/tasks.json"]);
    strict(&lab, "git -C same status -s; git -C edited status -s")
        .run()
        .succeeds()
        .prints_only(" D .vscode/tasks.json\n");
}

#[test]
fn a_copy_of_the_users_symlink_is_held_if_it_leads_to_another_file() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "echo mine >env.sh; ln -s env.sh .envrc");
    let script = "mkdir a b; cp -P .envrc env.sh a; cp -P .envrc b; echo job >b/env.sh
                  mkdir plain; echo job >plain/settings.json; ln -s plain .claude";
    let run = strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    assert_eq!(flagged(&run), ["project/.claude", "project/b/.envrc"]);
    assert_eq!(lab.read("plain/settings.json"), "job\n");
}

#[test]
fn what_a_job_changes_in_an_earlier_worktree_is_held() {
    let lab = Lab::new();
    let setup =
        "git init -q; mkdir .vscode; echo 1 | tee .envrc .vscode/a; git add -A; git commit -qm one
                 git worktree add -q kept; git worktree add -q gone";
    prepare(&lab, Who::User, setup);
    let script =
        "git worktree remove gone; cd kept; sed -i s/1/2/ .envrc; rm .vscode/a; touch .vscode/b";
    let run = strict(&lab, script).fenced(WORKSPACE).run().succeeds();
    let expected = [".envrc", ".vscode/a", ".vscode/b"];
    assert_eq!(held(&run), expected.map(|it| format!("project/kept/{it}")));
    assert!(!run.receipt().has_limit("protected_written"), "{run}");
    strict(&lab, "test ! -e gone; git -C kept status -s")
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
fn the_user_is_told_of_a_held_file_that_git_tracks_and_no_index_is_marked() {
    let lab = Lab::new();
    let setup = "git init -q ~/lib; cd ~/lib; mkdir .vscode; touch .vscode/tasks.json a; git add -A; git commit -qm one
                 cd ~/project; git init -q; mkdir .idea; echo 1 >.idea/a; git add -A; git commit -qm one";
    prepare(&lab, Who::User, setup);
    let script = "echo 2 >.idea/a; git commit -qam two; git clone -q ~/lib";
    strict(&lab, script).fenced("--quiet").run().succeeds().says(
        "git has the job's version of /home/alice/project/.idea/a, /home/alice/project/lib/.vscode/tasks.json",
    );
    let status = strict(&lab, "git status -s -uno; git -C lib status -s");
    status
        .run()
        .prints_only(" M .idea/a\n D .vscode/tasks.json\n");
    lab.fence("apply -- .idea lib/.vscode").run().succeeds();
    status.run().prints_only("");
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
    fenced("echo theirs >tree/7/deep/.envrc").succeeds();
    fenced(&quietly("tree/8/deep", "echo theirs >.envrc"))
        .succeeds()
        .says("tree/8/deep/.envrc (added)");
    fenced(&quietly("tree/9", "rmdir deep; mkdir -p deep/.vscode"))
        .succeeds()
        .says("tree/9/deep/.vscode");
    assert_eq!(lab.read("tree/7/deep/.envrc"), "mine\n");
}

#[test]
fn a_name_planted_deep_in_an_old_directory_is_found_whatever_is_done_to_the_directories_above() {
    let lab = Lab::new();
    let tree = "for top in plain moved closed away; do mkdir -p $top/a/b; done; sleep 0.05";
    lab.sh(tree).run().succeeds();
    let job = "echo x >plain/a/b/.envrc
        echo x >moved/a/b/.envrc; mv moved other; mv other moved
        chmod 300 closed; echo x >closed/a/b/.envrc; chmod 700 closed
        mv away other; echo x >other/a/b/.envrc; mv other away";
    lab.command(["sh", "-ec", job]).fenced("").run().succeeds();
    lab.sh("find . -name .envrc").run().prints_only("");
}
