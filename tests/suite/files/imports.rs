//! The file rules of other tools' policies.

use fence_lab::*;

use super::*;

#[test]
fn sandbox_runtime_writes_only_where_it_says_and_keeps_the_list_there() {
    let lab = Lab::new();
    let files = "git init -q; git init -q ~/more/repo; mkdir -p docs ~/keys/public ~/.claude
                 echo x | tee ~/keys/key ~/keys/public/key ~/more/.mcp.json ~/.claude/settings.json";
    prepare(&lab, Who::User, files);
    let flags = policy(
        &lab,
        r#"{ "network": { "allowedDomains": [] }, "filesystem": { "allowWrite": [".", "~/more", "~/.claude"],
             "denyWrite": ["docs"], "denyRead": ["~/keys"], "allowRead": ["~/keys/public"] } }"#,
    );
    strict(&lab, "touch x ~/more/x ~/.claude/x; cat ~/keys/public/key")
        .fenced(&flags)
        .run()
        .is_clean();
    let protected = [
        ".git/hooks/x",
        "~/more/.mcp.json",
        "~/.claude/settings.json",
    ];
    change_only_copies(&lab, Who::User, &flags, &protected);
    let mut attempts = appends_to(&["/tmp/x", "docs/x", "~/keys/public/key"]);
    attempts.push("cat ~/keys/key".into());
    work_only_unfenced(&lab, Who::User, &flags, &attempts);
    let run = lab
        .sh("cd ~/more/repo; touch .bashrc; git config core.fsmonitor planted")
        .fenced(&flags)
        .run()
        .succeeds();
    assert!(!lab.read("../more/repo/.git/config").contains("planted"));
    assert_eq!(flagged(&run), ["more/repo/.bashrc"]);
}

#[test]
fn what_a_policy_reveals_does_not_uncover_the_hosts_sockets() {
    let lab = Lab::new();
    let server = lab.unix("/run/docker.sock");
    let flags = policy(
        &lab,
        r#"{ "network": {}, "filesystem": { "allowRead": ["/run/docker.sock"] } }"#,
    );
    let talk = lab.probe("unix /run/docker.sock");
    talk.run().succeeds();
    talk.fenced(format!("{flags} --nested")).run().exits(1);
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn cursorsandbox_can_close_the_temporary_directory_and_open_git() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q; mkdir docs .vscode ~/extra");
    let flags = policy(
        &lab,
        r#"{ "version": 1, "sandbox": { "type": "workspace_readwrite", "cwd": "/home/alice/project",
             "additionalReadwritePaths": ["/home/alice/extra"], "disableTmpWrite": true, "blockGitWrites": false,
             "additionalReadonlyPaths": { "/home/alice/project": ["docs"] } } }"#,
    );
    let job = strict(&lab, "touch ~/extra/x .git/hooks/x; git config a.b c").in_directory("/");
    assert!(flagged(&job.fenced(&flags).run().is_clean()).is_empty());
    change_only_copies(&lab, Who::User, &flags, &[".vscode/x"]);
    work_only_unfenced(&lab, Who::User, &flags, &appends_to(&["/tmp/x", "docs/x"]));
}
