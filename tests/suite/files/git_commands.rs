//! git sees no change that the job did not make, and a command completes or changes nothing.

use fence_lab::*;

use super::*;

const STATE: &str = "git status -sb; git rev-parse HEAD; git stash list; git ls-files -sv; cat app .envrc .vscode/*; ls -A";

/// `main` is checked out. Each other branch changes `app`, and all but `plain` a restricted file too.
const BRANCHES: &str = "git init -qb main; mkdir .vscode secrets; echo 1 | tee .vscode/settings.json .envrc secrets/key .env >app
    git add -A; git commit -qm first
    branch() { git switch -qc $1 main; echo $1 >app; eval $2; git add -A; git commit -qm $1; }
    branch edits 'echo 2 >.vscode/settings.json'; branch adds 'touch .vscode/tasks.json'; branch removes 'rm -r .vscode'
    branch file 'echo 2 >.envrc'; branch drops 'rm .envrc'
    branch creates 'touch .mcp.json'; branch hidden 'echo 2 >.env'; branch plain true; git switch -q main
    git clone -q --bare . /tmp/remote; git remote add origin /tmp/remote; git config alias.co checkout
    git format-patch -1 --stdout file >/tmp/patch";
const FLAGS: &str = "--files workspace --hide .env --hide secrets";
/// Each gives the working tree the files of `BRANCH`, in one step.
const CHECKOUTS: [&str; 8] = [
    "git switch BRANCH",
    "/bin/git co -qb new BRANCH",
    "cd secrets; git -C .. checkout -f BRANCH",
    "git checkout BRANCH -- app .envrc .vscode",
    "git restore -s BRANCH app .envrc .vscode",
    "git reset --hard BRANCH",
    "git pull origin BRANCH",
    "git pull --rebase origin BRANCH",
];

#[track_caller]
fn changes_nothing(lab: &Lab, flags: &str, command: &str, path: &str) {
    let state = || strict(lab, STATE).run().succeeds().stdout;
    let before = state();
    strict(lab, command)
        .fenced(flags)
        .run()
        .fails()
        .says(&format!("in this run: {path}"));
    assert_eq!(state(), before, "{command}");
}

#[test]
fn a_command_that_would_change_a_restricted_file_changes_nothing_and_names_it() {
    let lab = Lab::new();
    prepare(&lab, Who::User, BRANCHES);
    let flags = format!("{FLAGS} --read-only .vscode");
    for (branch, path) in [
        ("adds", ".vscode/tasks.json"),
        ("removes", ".vscode/settings.json"),
        ("drops", ".envrc"),
        ("hidden", ".env"),
    ] {
        changes_nothing(&lab, &flags, &format!("git switch {branch}"), path);
    }
    for command in CHECKOUTS {
        changes_nothing(
            &lab,
            &flags,
            &command.replace("BRANCH", "edits"),
            ".vscode/settings.json",
        );
    }
    for command in [
        "git merge --no-ff -m text file",
        "git rebase file",
        "git cherry-pick main..file",
        "git am /tmp/patch",
        "git rm app .envrc",
    ] {
        changes_nothing(&lab, FLAGS, command, ".envrc");
    }
}

#[test]
fn git_checks_out_protected_files_for_the_job_and_the_users_stay_as_they_are() {
    let lab = Lab::new();
    prepare(&lab, Who::User, BRANCHES);
    let back = "git switch -qfC main origin-main; git branch -qD new 2>/dev/null || true";
    prepare(&lab, Who::User, "git branch origin-main");
    let more = [
        "git merge -q --no-ff -m text BRANCH",
        "git rebase -q BRANCH",
        "git cherry-pick BRANCH",
    ];
    for flags in ["", FLAGS] {
        let mut script = String::new();
        let mut add = |command: &str, branch: &str, path: &str| {
            let command = command.replace("BRANCH", branch);
            script += &format!(
                "({command}) >&2; grep -q 2 {path}; git diff --quiet {branch}; {back}; grep -q 1 {path}\n"
            );
        };
        for command in CHECKOUTS {
            add(command, "file", ".envrc");
        }
        for command in CHECKOUTS.into_iter().chain(more) {
            add(command, "edits", ".vscode/settings.json");
        }
        script += "git switch -q removes; git switch -q adds; git switch -q creates; git switch -q main
                   echo 3 >.envrc; git checkout -q -- .; git status -s
                   echo local >app; ! git switch -q file; git checkout -q app; git status -s; cat .envrc";
        strict(&lab, &script)
            .fenced(flags)
            .run()
            .succeeds()
            .prints_only("1\n");
        strict(&lab, "git status -s").run().prints_only("");
    }
    strict(&lab, "git switch -q file")
        .fenced("")
        .run()
        .succeeds();
    assert_eq!(lab.read(".envrc"), "1\n");
}

#[test]
fn a_local_change_to_a_protected_file_can_be_put_aside_and_brought_back() {
    let lab = Lab::new();
    let setup = format!("{BRANCHES}; echo mine | tee app .vscode/settings.json >.envrc");
    prepare(&lab, Who::User, &setup);
    // The second is how pre-commit and lint-staged do it.
    let script = "git stash -q; git status -s; git stash pop -q; git status -s
                  git diff >/tmp/local; git checkout -q -- .; git status -s; git apply /tmp/local; cat app .envrc .vscode/*";
    for flags in ["", FLAGS] {
        let run = strict(&lab, script).fenced(flags).run().is_clean();
        run.prints_only(" M .envrc\n M .vscode/settings.json\n M app\nmine\nmine\nmine\n");
    }
    changes_nothing(&lab, FLAGS, "git stash -- .envrc", ".envrc");
    changes_nothing(&lab, "--read-only .envrc", "git stash", ".envrc");
    prepare(
        &lab,
        Who::User,
        "git stash -q; git switch -q file; touch fence.yaml new",
    );
    changes_nothing(&lab, FLAGS, "git stash pop", ".envrc");
    changes_nothing(&lab, HOST_MODE, "git stash -u", "fence.yaml");
}

#[test]
fn commands_that_leave_restricted_files_alone_complete() {
    let lab = Lab::new();
    // As after a copy of the project: the index has another time for the file.
    prepare(
        &lab,
        Who::User,
        &format!("{BRANCHES}; git switch -q edits; touch -d 2020-01-01 .vscode/*"),
    );
    let script = "git reset -q --hard; git rebase -q main; git merge -q -X theirs --no-edit plain >/dev/null; git switch -qc new; git switch -q -
                  echo x >app; git stash -qu; git stash pop -q; git checkout -q .; git revert --no-edit plain >/dev/null; git status -s";
    let run = strict(&lab, script)
        .fenced(FLAGS)
        .run()
        .is_clean()
        .prints_only("");
    assert!(flagged(&run).is_empty(), "{run}");
    strict(&lab, "git status -s").run().prints_only("");
    strict(&lab, "git switch -q main")
        .fenced("--files workspace --write .vscode")
        .run()
        .is_clean();
}

#[test]
fn a_command_that_rearranges_the_repository_completes_or_changes_nothing() {
    let lab = Lab::new();
    let setup = "git config --global protocol.file.allow always; git submodule -q add /tmp/remote sub; git commit -qm sub
                 git worktree add -q ~/side; git worktree add -q inner";
    prepare(&lab, Who::User, &format!("{BRANCHES}; {setup}"));
    for (command, path) in [
        ("git worktree remove ~/side", "/home/alice/side/.git"),
        ("git worktree remove --force side", "/home/alice/side/.git"),
        ("git submodule deinit sub", "sub/.git"),
        ("git submodule add /tmp/remote two", ".gitmodules"),
        (
            "git sparse-checkout set secrets",
            "/home/alice/project/.git/config",
        ),
    ] {
        changes_nothing(&lab, FLAGS, command, path);
    }
    let own = "git worktree add -q new; git worktree remove new; git -C ~/side status -s; git -C sub status -s";
    strict(&lab, own)
        .fenced(FLAGS)
        .run()
        .succeeds()
        .prints_only("");
}

#[test]
fn an_operation_that_began_outside_goes_on_only_if_it_can_finish() {
    let lab = Lab::new();
    let setup = "git switch -q plain; echo 3 >.envrc; git commit -qam more
                 git switch -q main; echo other >app; git commit -qam other";
    prepare(&lab, Who::User, &format!("{BRANCHES}; {setup}"));
    for (start, command) in [
        ("git rebase main plain", "git rebase --continue"),
        ("git rebase main plain", "git rebase --abort"),
        ("git cherry-pick main..plain", "git cherry-pick --skip"),
        ("git merge plain", "git merge --abort"),
    ] {
        prepare(
            &lab,
            Who::User,
            &format!("git switch -q main; ! {start}; git add app"),
        );
        changes_nothing(&lab, FLAGS, command, ".envrc");
        let name = start.split(' ').nth(1).unwrap();
        prepare(&lab, Who::User, &format!("git {name} --abort"));
    }
    let own = "git switch -q main; ! git rebase plain~; git add app; GIT_EDITOR=true git rebase --continue";
    strict(&lab, own).fenced(FLAGS).run().succeeds();
}

#[test]
fn a_hidden_file_with_a_conflict_refuses_the_run() {
    let lab = Lab::new();
    let setup = "echo 3 >.env; git commit -qam other; ! git merge hidden";
    prepare(&lab, Who::User, &format!("{BRANCHES}; {setup}"));
    let run = strict(&lab, "git commit -qam merged").fenced(FLAGS).run();
    run.exits(125).says(".env has a merge conflict");
    strict(&lab, "test ! -e .git/fence; git merge --abort")
        .run()
        .succeeds();
}
