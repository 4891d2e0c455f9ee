//! The protected list: where one of its paths exists, the job changes a copy.

use fence_lab::*;

use super::*;

const LISTED: [&str; 22] = [
    ".agents/skills/a",
    ".aider.conf.yml",
    ".claude/skills/a",
    ".codex/config.toml",
    ".envrc",
    ".gemini/settings.json",
    ".github/hooks/a",
    ".opencode/plugins/a",
    "opencode.json",
    ".bashrc",
    ".claude/agents/a",
    ".claude/commands/a",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".cursor/a",
    ".gitconfig",
    ".gitmodules",
    ".idea/a",
    ".mcp.json",
    ".vscode/tasks.json",
    ".zshrc",
    "service/fence.yaml",
];

#[test]
fn the_list_holds_at_any_depth() {
    for who in BOTH {
        let lab = Lab::new();
        let deep = LISTED.map(|name| format!("a/b/c/d/e/{name}"));
        let paths: Vec<_> = deep.iter().map(String::as_str).chain(LISTED).collect();
        for path in &paths {
            lab.write(who.account().project().join(path), "");
        }
        strict(&lab, "touch .claude/notes .vscode2 a/b/x")
            .by(who)
            .fenced(WORKSPACE)
            .run()
            .is_clean();
        change_only_copies(&lab, who, WORKSPACE, &paths);
        let attempts = [
            "ln .mcp.json hard",
            "touch new; mv new .mcp.json",
            "rm .bashrc",
            "mv .claude old",
            "mv a/b a/old",
        ];
        let run = work_only_unfenced(&lab, who, WORKSPACE, &attempts);
        assert!(flagged(&run).is_empty(), "{run}");
    }
}

#[test]
fn links_that_were_there_before_are_no_way_round() {
    let lab = Lab::new();
    let links = "git init -q; mkdir scripts editor; touch scripts/check .mcp.json rc .git/hooks/pre-push
                 ln -s ../../scripts/check .git/hooks/pre-commit; ln -s editor .vscode; ln -s project/rc ~/.bashrc
                 ln .mcp.json twin; ln .git/hooks/pre-push push; ln .git/config scripts/twin";
    prepare(&lab, Who::User, links);
    let targets = ["scripts/check", "editor/tasks.json", "rc"];
    change_only_copies(&lab, Who::User, WORKSPACE, &targets);
    let mut attempts = appends_to(&["twin", "push", "scripts/twin"]);
    attempts.extend(["rm .vscode", "mv scripts old"].map(String::from));
    work_only_unfenced(&lab, Who::User, WORKSPACE, &attempts);
}

#[test]
fn naming_one_path_lifts_only_that_one() {
    let lab = Lab::new();
    for path in LISTED {
        lab.write(path, "");
    }
    lab.write(".vscode/launch.json", "");
    let flags = policy(
        &lab,
        "files: { mode: workspace, write: [., .idea, .vscode/launch.json, .profile] }",
    );
    let run = strict(
        &lab,
        "touch .idea/new .profile; echo x >.vscode/launch.json",
    )
    .fenced(&flags)
    .run()
    .is_clean();
    assert!(flagged(&run).is_empty(), "{run}");
    assert_eq!(lab.read(".vscode/launch.json"), "x\n");
    change_only_copies(
        &lab,
        Who::User,
        &flags,
        &[".vscode/tasks.json", ".mcp.json"],
    );
}

#[test]
fn a_hook_manager_installs_and_the_users_hooks_stay() {
    let lab = Lab::new();
    let setup = "git init -q; mkdir -p .hooks/generated; echo mine | tee .hooks/generated/runner check
                 git config core.hooksPath .hooks/generated; ln -s ../../check .git/hooks/pre-commit";
    prepare(&lab, Who::User, setup);
    let script = "rm .hooks/generated/runner; echo job >.hooks/generated/runner
                  cd .git/hooks; mv pre-commit pre-commit.old; echo job >pre-commit";
    strict(&lab, script).fenced("").run().succeeds();
    let hooks = lab.sh("cat .hooks/generated/runner .git/hooks/pre-commit");
    hooks.run().prints_only("mine\nmine\n");
    lab.fence("apply -- .hooks/generated .git/hooks")
        .run()
        .succeeds();
    hooks.run().prints_only("job\njob\n");
    assert_eq!(lab.read("check"), "mine\n");
}

#[test]
fn a_copy_has_nothing_that_is_hidden_and_keeps_the_other_rules() {
    let lab = Lab::new();
    let setup = "mkdir -p .cursor/keys .cursor/node_modules; echo canary | tee key .cursor/key .cursor/keys/a
                 ln key .cursor/twin; echo kept | tee .cursor/fixed .cursor/node_modules/a";
    prepare(&lab, Who::User, setup);
    let rules = "files: { hide: [key, .cursor/key, .cursor/keys, .cursor/later], read_only: [.cursor/fixed] }";
    let script = "echo up; touch .cursor/new; until test -e .cursor/saved; do sleep 0.01; done
                  ! grep -rs canary . ~/.local/state/fence/held && ! echo x >.cursor/fixed && cat .cursor/node_modules/a";
    let mut job = lab.sh(script).fenced(policy(&lab, rules)).spawn();
    job.expect("up\n");
    let save =
        "sed -i s/canary/canary2/ .cursor/key; echo canary >.cursor/later; touch .cursor/saved";
    prepare(&lab, Who::User, save);
    let run = job.wait().succeeds().prints("kept\n");
    assert_eq!(held(&run), ["project/.cursor/new"]);
    lab.sh("grep -r canary ~/.local/state/fence/held")
        .run()
        .exits(1);
}

#[test]
fn a_run_that_changes_nothing_leaves_no_store() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q; mkdir .vscode; echo 1 | tee .envrc .vscode/a",
    );
    let job = strict(&lab, "echo 1 >.envrc; touch .vscode/a ordinary");
    job.fenced("").run().is_clean();
    lab.sh("ls -A ~/.local/state/fence/held")
        .run()
        .prints_only("");
}

#[test]
fn past_some_hundreds_of_paths_the_deepest_are_read_only() {
    let lab = Lab::new();
    let make = "for n in $(seq 300); do mkdir $n; : >$n/.envrc; done; mkdir -p a/b; : >a/b/.envrc; : >.envrc";
    prepare(&lab, Who::User, make);
    change_only_copies(&lab, Who::User, WORKSPACE, &[".envrc"]);
    work_only_unfenced(&lab, Who::User, WORKSPACE, &appends_to(&["a/b/.envrc"]));
}

#[test]
fn nothing_is_put_in_the_working_tree_during_a_run_or_left_by_a_kill() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q; rm -r .git/hooks");
    let flags = policy(
        &lab,
        "files: { mode: workspace, read_only: [a/b], hide: [.env], write: [out] }",
    );
    let listing = || lab.sh("find . | sort").run().succeeds().stdout;
    let before = listing();
    let mut job = lab.sh("echo up; read go").fenced(flags).spawn();
    job.expect("up");
    let outside_git = lab
        .sh("find . | grep -v -e ^./.git/fence -e ^./.git/commondir | sort")
        .run();
    outside_git.prints_only(&before);
    job.signal(Signal::SIGKILL);
    job.wait().dies_of(Signal::SIGKILL);
    eventually("the job is gone", || lab.processes().is_empty());
    assert_eq!(listing(), before);
}

#[test]
fn packages_stay_removable() {
    let lab = Lab::new();
    lab.write("node_modules/a/.vscode/settings.json", "");
    let job = strict(&lab, "rm -r node_modules; mkdir -p node_modules/b/.idea");
    assert!(flagged(&job.fenced(WORKSPACE).run().is_clean()).is_empty());
}
