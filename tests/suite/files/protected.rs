//! The protected list: read-only where it exists.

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
        let mut attempts = appends_to(&paths);
        attempts.extend(
            [
                "touch .vscode/new",
                "ln .mcp.json hard",
                "ln -s .mcp.json soft; echo x >soft",
                "touch new; mv new .mcp.json",
                "rm .bashrc",
                "mv .claude old",
                "mv a/b a/old",
            ]
            .map(String::from),
        );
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
    let mut attempts = appends_to(&[
        "scripts/check",
        "editor/tasks.json",
        "rc",
        "twin",
        "push",
        "scripts/twin",
    ]);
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
    work_only_unfenced(
        &lab,
        Who::User,
        &flags,
        &appends_to(&[".vscode/tasks.json", ".mcp.json"]),
    );
}

#[test]
fn a_file_replaced_from_outside_is_flagged() {
    let lab = Lab::new();
    lab.write(".mcp.json", "");
    let mut job = lab
        .sh("echo up; read go; echo x >.mcp.json")
        .fenced(WORKSPACE)
        .spawn();
    job.expect("up");
    prepare(&lab, Who::User, "touch saved; mv saved .mcp.json");
    job.send("\n");
    assert_eq!(flagged(&job.wait()), ["project/.mcp.json"]);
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
    let outside_git = lab.sh("find . | grep -v ^./.git/fence | sort").run();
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
