//! The user works in the project beside a job. What they do stays, and is protected from the job.

use std::path::Path;

use fence_lab::*;

use super::*;

/// Shell functions for a job: wait until a command succeeds, and until a path has a mount of its own.
const WAITING: &str = r#"await() { until "$@" 2>/dev/null; do sleep 0.01; done; }
    has_copy() { grep -q "/files$PWD/$1 $PWD/$1 " /proc/self/mountinfo; }
    is_covered() { grep -q " $PWD/$1 " /proc/self/mountinfo; }"#;

/// Runs `before` in a job, then `user` outside, then `after` in the job.
#[track_caller]
fn beside(lab: &Lab, flags: &str, [before, user, after]: [&str; 3]) -> Output {
    let script = format!("{WAITING}\n{before}\necho up; read go\n{after}");
    let mut job = strict(lab, &script).fenced(flags).spawn();
    job.expect("up\n");
    prepare(lab, Who::User, user);
    job.send("\n");
    job.wait().succeeds()
}

#[test]
fn a_new_file_and_a_saved_one_stay_the_users_and_the_job_changes_its_copies() {
    let lab = Lab::new();
    lab.write(".mcp.json", "old\n");
    let user = "echo mine >.envrc; sed -i s/old/mine/ .mcp.json; mkdir -p a/.vscode; echo mine >a/.vscode/b";
    let after = "await has_copy .envrc; await has_copy a/.vscode; await has_copy .mcp.json
                 for file in .envrc .mcp.json a/.vscode/b; do await grep -q mine $file; echo job >$file; done";
    let run = beside(&lab, "", ["", user, after]);
    lab.sh("cat .envrc .mcp.json a/.vscode/b")
        .run()
        .prints_only("mine\nmine\nmine\n");
    assert_eq!(
        held(&run),
        ["project/.envrc", "project/.mcp.json", "project/a/.vscode/b"]
    );
    assert!(flagged(&run).is_empty(), "{run}");
    lab.fence("apply -- .envrc .mcp.json a/.vscode")
        .run()
        .succeeds();
}

#[test]
fn a_pull_and_a_switch_reach_the_job_whose_commit_does_not_undo_them() {
    let lab = Lab::new();
    let setup = "git init -qb main ~/origin; cd ~/origin; mkdir .idea; echo 1 | tee a .mcp.json .idea/a .idea/b .envrc
                 git add -A; git commit -qm one; git clone -q . ~/project
                 git rm -q .idea/b .envrc; mkdir .vscode; echo 2 | tee .mcp.json .idea/a .vscode/a; git add -A; git commit -qm two";
    prepare(&lab, Who::User, setup);
    let user = "git pull -q; git switch -q --detach HEAD~; git switch -q main";
    let after = "is_clean() { test -z \"$(git status -s)\"; }; await is_clean
                 echo job >a; git commit -qam three; git show --name-only --format=";
    let run = beside(&lab, "", ["", user, after]).prints_only("up\na\n");
    assert!(held(&run).is_empty() && flagged(&run).is_empty(), "{run}");
    let after = "git status -s; git ls-files -v | grep -v ^H; cat .vscode/a";
    lab.sh(after).run().prints_only("2\n");
}

#[test]
fn the_users_clones_worktrees_and_renamed_repositories_keep_their_hooks_and_settings() {
    let lab = Lab::new();
    let setup = "for repository in . old ~/far; do git init -q $repository; cd $repository
                   echo mine | tee .envrc .git/hooks/pre-push; git config core.pager mine
                   git add .envrc; git commit -qm one; cd ~/project; done";
    prepare(&lab, Who::User, setup);
    let user = "mv old new; git clone -q ~/far clone; git worktree add -q tree; mv ~/far far
                echo mine >clone/.git/hooks/pre-push; git -C clone config core.pager mine";
    let after = "for repository in new clone far; do
                   await has_copy $repository/.git/hooks; await grep -q mine $repository/.git/hooks/pre-push
                   echo job >$repository/.git/hooks/pre-push; done";
    let run = beside(&lab, "", ["", user, after]);
    let check = "for repository in new clone far; do cd $repository; cat .envrc .git/hooks/pre-push; git config core.pager; cd ..; done
                 cat tree/.envrc";
    strict(&lab, check)
        .run()
        .succeeds()
        .prints_only(&"mine\n".repeat(10));
    let hooks = ["clone", "far", "new"].map(|it| format!("project/{it}/.git/hooks/pre-push"));
    assert_eq!(held(&run), hooks);
}

#[test]
fn a_path_is_followed_through_each_way_to_replace_it() {
    for (path, user) in [
        (".envrc", "mv .envrc .envrc~; echo new >.envrc; rm .envrc~"),
        (".envrc", "echo new >target; ln -sf target .envrc"),
        (".zshrc", "sed -i s/old/new/ .zshrc"),
        (
            ".vscode/a",
            "mv .vscode kept; cp -r kept .vscode; echo new >.vscode/a",
        ),
        (
            ".vscode/a",
            "rm -r .vscode; mkdir .vscode; echo new >.vscode/a",
        ),
    ] {
        let lab = Lab::new();
        let setup = "mkdir .vscode; echo old | tee .envrc .vscode/a rc; ln -s rc .zshrc";
        prepare(&lab, Who::User, setup);
        let after = format!(
            "is_new() {{ grep -q new {path} && test \"$(findmnt -nro FSROOT -T $(realpath {path}) | grep -c /files/)\" != 0 && test -w {path}; }}
             await is_new; echo job >{path}"
        );
        let run = beside(&lab, "", ["", user, &after]);
        assert_eq!(lab.read(path), "new\n", "{user}");
        assert_eq!((held(&run).len(), flagged(&run).len()), (1, 0), "{run}");
    }
}

#[test]
fn hooks_that_the_user_sets_up_during_the_run_stay() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q");
    let user =
        "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo mine >.husky/pre-commit";
    let after =
        "await has_copy .husky; await test -s .husky/pre-commit; echo job >.husky/pre-commit";
    beside(&lab, "", ["", user, after]);
    assert_eq!(lab.read(".husky/pre-commit"), "mine\n");
}

#[test]
fn in_one_new_directory_or_file_each_side_keeps_its_own() {
    let lab = Lab::new();
    lab.write(".env", "A=1\n");
    let before =
        "mkdir .vscode; echo job >.vscode/jobs; git init -q new; git -C new config core.pager job";
    let user = "echo mine >.vscode/mine; echo AIDER_MODEL=mine >>.env
                until grep -qs '\"says\".*Outside' ~/.local/state/fence/held/*/journal &&
                  test $(grep -c 'project/.env.*says' ~/.local/state/fence/held/*/journal) -gt 1; do sleep 0.01; done
                git -C new config core.editor mine";
    let run = beside(&lab, "", [before, user, "echo AIDER_LOAD=job >>.env"]);
    let files = "ls .vscode; cat .env; git -C new config --local --get-regexp 'pager|editor'";
    lab.sh(files)
        .run()
        .prints_only("mine\nA=1\nAIDER_MODEL=mine\ncore.editor mine\n");
    assert_eq!(
        held(&run),
        [
            "project/.env",
            "project/.vscode/jobs",
            "project/new/.git/config"
        ]
    );
}

#[test]
fn hidden_and_read_only_paths_and_the_policy_stay_so_after_a_save() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "echo key1 | tee .env fixed target; ln -s target link",
    );
    lab.write(
        "rules",
        "files: { hide: [.env, later, link], read_only: [fixed] } # 1\n",
    );
    let user = "sed -i s/1/2/ .env fixed rules link; echo key >later";
    let after = "for path in .env later link fixed rules; do await is_covered $path; done
                 cat .env later link; ! echo job >fixed && ! echo job >rules";
    let run = beside(&lab, "--policy rules", ["", user, after]).prints_only("up\n");
    assert_eq!(lab.read(".env") + &lab.read("fixed"), "key2\nkey2\n");
    assert!(
        !run.receipt().has_limit("hidden_opened") && flagged(&run).is_empty(),
        "{run}"
    );
}

/// Stopping the warden keeps the moment without a mount open.
#[test]
fn use_of_the_moment_without_a_mount_is_undone_and_is_an_incident() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "echo old | tee .env .mcp.json");
    let script = "echo up; read go; cat .env; echo job >.mcp.json; echo used; read go";
    let mut job = lab.sh(script).fenced("--hide .env").spawn();
    job.expect("up\n");
    let warden = lab.wardens()[0];
    prepare(&lab, Who::Root, &format!("kill -STOP {warden}"));
    prepare(
        &lab,
        Who::User,
        "sed -i s/old/key/ .env; sed -i s/x/y/ .mcp.json",
    );
    job.send("\n");
    job.expect("key\nused\n");
    prepare(&lab, Who::Root, &format!("kill -CONT {warden}"));
    eventually("the write is undone", || lab.read(".mcp.json") == "old\n");
    job.send("\n");

    let run = job.wait().succeeds();
    assert!(
        run.receipt()
            .limit("hidden_opened")
            .contains("project/.env")
    );
    assert!(
        run.receipt()
            .limit("protected_written")
            .contains("project/.mcp.json")
    );
    assert!(!run.receipt().limit("protected_written").contains(".env"));
    assert_eq!(held(&run), ["project/.mcp.json"]);
}

#[test]
fn a_job_that_writes_without_pause_never_has_the_last_word() {
    let lab = Lab::new();
    lab.write(".mcp.json", "mine\n");
    let script = "echo up; until test -e done; do echo job >.mcp.json; done 2>/dev/null";
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up\n");
    let saves = "for n in $(seq 30); do echo mine >new; mv new .mcp.json; done; touch done";
    prepare(&lab, Who::User, saves);
    job.wait();
    assert_eq!(lab.read(".mcp.json"), "mine\n");
}

#[test]
fn overlapping_runs_adopt_nothing_of_each_others() {
    for first_ends_first in [true, false] {
        let lab = Lab::new();
        let start = |name: &str| {
            let plant = format!(
                "for file in .mcp.json .{name}rc; do echo {name} >>$file; done; echo AIDER_{name}=x >>.env"
            );
            let script = format!("{plant}; echo up; read go; {plant}");
            let mut job = lab.sh(script).fenced("").spawn();
            job.expect("up\n");
            job
        };
        let mut jobs = [start("env"), start("zsh")];
        if !first_ends_first {
            jobs.reverse();
        }
        for mut job in jobs {
            job.send("\n");
            job.wait().succeeds();
        }
        for planted in [".mcp.json", ".envrc", ".zshrc"] {
            assert!(!Path::new(planted).exists(), "{planted}");
        }
        assert_eq!(lab.read(".env"), "");
    }
}

const COMMITTED: &str = "git init -qb main; mkdir keys; echo secret | tee .env .envrc keys/a >app; git add -A; git commit -qm one";

#[test]
fn a_planted_file_that_the_users_git_writes_anew_is_still_named() {
    let cases = [
        ("echo job >.mcp.json", "git stash -qu; git stash pop -q"),
        (
            "echo job >.mcp.json; git add -A; git commit -qm job",
            "git switch -q --detach HEAD~; git switch -q main",
        ),
    ];
    for (job, user) in cases {
        let lab = Lab::new();
        prepare(&lab, Who::User, COMMITTED);
        let run = beside(&lab, "", [job, user, ""]);
        assert_eq!(flagged(&run), ["project/.mcp.json"], "{run}");
    }
}

#[test]
fn a_save_in_a_linked_worktree_stays_although_the_job_wrote_there_first() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("{COMMITTED}; git worktree add -q tree"),
    );
    let steps = ["echo job >>tree/.envrc", "echo mine >tree/.envrc", ""];
    let run = beside(&lab, "", steps);
    lab.sh("cat tree/.envrc").run().prints_only("mine\n");
    assert_eq!(flagged(&run), ["project/tree/.envrc"], "{run}");
}

#[test]
fn a_hidden_file_that_the_user_renames_is_not_committed_empty() {
    let lab = Lab::new();
    prepare(&lab, Who::User, COMMITTED);
    lab.write("untracked", "secret\n");
    let user =
        "git mv .env settings; git mv keys moved; git commit -qm renamed; mv untracked spare";
    let after = "echo job >app; git add -A; git commit -qm job; git show --name-only --format=";
    let flags = "--hide .env --hide keys/a --hide untracked";
    beside(&lab, flags, ["", user, after]).prints_only("up\napp\n");
}

#[test]
fn a_renamed_project_keeps_its_hidden_files_and_its_review() {
    for new in ["/home/alice/renamed", "/home/alice/other/renamed"] {
        let lab = Lab::new();
        prepare(&lab, Who::User, &format!("{COMMITTED}; mkdir ~/other"));
        let user = format!("mv ~/project {new}; cd {new}; sed -i s/secret/newer/ .env");
        let after = "await test ! -s .env; echo job >.envrc";
        beside(&lab, "--hide .env", ["", &user, after]);
        let apply = lab.fence("apply -- .envrc");
        apply.in_directory(new).run().succeeds();
        let show = lab.sh("cat .env .envrc");
        show.in_directory(new).run().prints_only("newer\njob\n");
    }
}

#[test]
fn the_job_prunes_no_worktree_that_is_only_out_of_its_sight() {
    let cases = [
        ("", "true", "git worktree add -q ~/tree"),
        ("--hide ~/work", "git worktree add -q ~/work/tree", "true"),
    ];
    for (flags, before, during) in cases {
        let lab = Lab::new();
        prepare(&lab, Who::User, &format!("{COMMITTED}; {before}"));
        let after = "git gc -q; git worktree prune || git worktree remove tree || echo refused";
        let run = beside(&lab, flags, ["", during, after]).prints_only("up\nrefused\n");
        assert!(run.stderr.contains("which the job cannot see"), "{run}");
        lab.sh("ls .git/worktrees").run().prints_only("tree\n");
    }
}

#[test]
fn held_settings_follow_a_renamed_project() {
    let lab = Lab::new();
    prepare(&lab, Who::User, COMMITTED);
    let user = "until grep -rqs alias ~/.local/state/fence/held/*/files; do sleep 0.01; done; mv ~/project ~/renamed";
    let run = beside(&lab, "", ["git config alias.brief log", user, ""]);
    assert_eq!(held(&run), ["renamed/.git/config"]);
    let apply = lab.fence("apply -- .git/config");
    apply.in_directory("/home/alice/renamed").run().succeeds();
    let alias = lab.sh("git config alias.brief");
    alias
        .in_directory("/home/alice/renamed")
        .run()
        .prints_only("log\n");
}
