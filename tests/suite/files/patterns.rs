//! Path patterns, hidden variables, and the other tools' files that use them.

use fence_lab::*;

use super::*;

/// Makes each file, with some text in it.
fn create(lab: &Lab, files: &str) {
    let script =
        format!("set -f; for f in {files}; do mkdir -p $(dirname $f); echo text >$f; done");
    prepare(lab, Who::User, &script);
}

/// Asserts which of the files the job can read, or which it can write.
#[track_caller]
fn only(lab: &Lab, flags: &str, test: &str, open: &str, closed: &str) -> Output {
    create(lab, &format!("{open} {closed}"));
    let script = format!(
        "set -f; for f in {open} {closed}; do if ({test}) 2>/dev/null; then echo $f; fi; done"
    );
    let expected = String::from_iter(open.split_whitespace().map(|file| format!("{file}\n")));
    lab.sh(script).fenced(flags).run().prints_only(&expected)
}

const READS: &str = "grep -q text $f";
const WRITES: &str = "echo more >>$f";

#[test]
fn patterns_match_as_in_gitignore_and_a_plain_path_stays_one_path() {
    let lab = Lab::new();
    let flags = policy(
        &lab,
        r#"files: { hide: [.env, "*.pem", "!ca.pem", "conf/*.key", "./*.top", "cache*/", "~/*/id_?sa", "**/*secret*", "*.{p12,pfx}"] }"#,
    );
    let run = only(
        &lab,
        &flags,
        READS,
        "a/.env a/ca.pem conf/a/x.key a/conf/x.key a/x.top a/cachefile ../k/k/id_rsa .git/refs/heads/secret",
        ".env x.pem a/b/.x.pem conf/x.key x.top a/cache1/x ../k/id_rsa a/secrets/x a/x.pfx",
    );
    assert!(run.receipt().limit("patterns").contains("during the run"));
}

#[test]
fn a_name_with_brackets_still_matches_and_cannot_switch_a_pattern_off() {
    let lab = Lab::new();
    let flags = "--hide *.pem --hide app/[id] --hide web/[slug]/*.env --hide web/[user-id]/*.env";
    only(
        &lab,
        flags,
        READS,
        "web/[slug]/x",
        "*.pem a/x.pem app/[id]/x web/[slug]/x.env web/[user-id]/x.env",
    );
    only(
        &lab,
        "--files read-only --write out/[id]",
        WRITES,
        "out/[id]/x",
        "out/i/x",
    );
}

#[test]
fn a_directory_that_cannot_be_searched_is_hidden_whole() {
    let lab = Lab::new();
    create(&lab, "closed/x.pem");
    prepare(&lab, Who::User, "chmod 0 closed");
    work_only_unfenced(
        &lab,
        Who::User,
        "--hide *.pem",
        &["chmod 700 closed; grep text closed/x.pem"],
    );
}

#[test]
fn a_write_pattern_opens_no_protected_path_and_follows_no_symlink() {
    let lab = Lab::new();
    create(&lab, "../target");
    prepare(&lab, Who::User, "git init -q; ln -s ../target link.json");
    only(
        &lab,
        "--files read-only --write *.json --write .git/*/* --write pkg*",
        WRITES,
        "a.json a/b.json .git/info/x pkg1/x",
        "a.txt .mcp.json a/.vscode/tasks.json .git/hooks/pre-commit link.json",
    );
    create(&lab, "pkg1/.mcp.json");
    change_only_copies(
        &lab,
        Who::User,
        "--files read-only --write pkg*",
        &["pkg1/.mcp.json"],
    );
}

#[test]
fn thousands_of_matches_are_all_hidden() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "for d in $(seq 300); do mkdir $d; for f in $(seq 10); do echo text >$d/$f.key; done; done",
    );
    let count = lab.sh("cat */*.key | wc -l");
    count.run().prints_only("3000\n");
    count.fenced("--hide *.key").run().prints_only("0\n");
}

#[test]
fn claude_codes_patterns_keep_their_depth() {
    let lab = Lab::new();
    let flags = policy(
        &lab,
        r#"{ "sandbox": {}, "permissions": { "deny": ["Read(.env)", "Read(./.env.*)", "Read(**/*.pem)", "Read(keys/**)", "Edit(/made/**/*.ts)"] } }"#,
    );
    only(
        &lab,
        &flags,
        READS,
        "a/.env.local b/keys made/x.ts",
        ".env a/b/.env .env.local a/x.pem keys/x a/keys/x",
    );
    only(
        &lab,
        &flags,
        WRITES,
        "made/x.js a/made/x.ts",
        "made/x.ts made/a/x.ts",
    );
}

#[test]
fn sandbox_runtimes_patterns_are_anchored() {
    let lab = Lab::new();
    let flags = policy(
        &lab,
        r#"{ "filesystem": { "denyRead": ["**/*.key", "*.top"], "allowRead": ["public/*.key"], "allowWrite": ["."], "denyWrite": ["config/*.yaml"] } }"#,
    );
    only(
        &lab,
        &flags,
        READS,
        "a/x.top public/x.key",
        "x.key a/b/x.key x.top",
    );
    only(
        &lab,
        &flags,
        WRITES,
        "config/a/x.yaml a/config/x.yaml",
        "config/x.yaml",
    );
}

#[test]
fn the_most_specific_entry_of_a_codex_profile_decides() {
    let lab = Lab::new();
    let flags = policy(
        &lab,
        r#"default_permissions = "p"
           [permissions.p]
           extends = ":workspace"
           [permissions.p.filesystem]
           "~/data" = "deny"
           "~/data/in" = "read"
           "~/data/out" = "write"
           ":workspace_roots" = { "docs" = "read", "**/*.env" = "deny" }"#,
    );
    only(
        &lab,
        &flags,
        READS,
        "docs/x ../data/in/x ../data/out/x",
        "../data/x a/x.env",
    );
    only(
        &lab,
        &flags,
        WRITES,
        "x /tmp/x ../data/out/x",
        "docs/x .git/x ../data/in/x ../x",
    );
}

#[test]
fn a_pattern_can_start_at_the_root() {
    let lab = Lab::new();
    only(
        &lab,
        "--hide /[ht]*/*/**/x.key",
        READS,
        "/tmp/x.key",
        "x.key /tmp/a/x.key",
    );
}

#[test]
fn a_hidden_variable_is_in_no_process_that_the_job_can_see() {
    let lab = Lab::new();
    for who in BOTH {
        let job = lab
            .sh(r"cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep -E '^(CLOUD|KEPT)' | sort -u")
            .env("CLOUD_KEY", "1")
            .env("KEPT_CLOUD_KEY", "2")
            .by(who);
        job.run().prints("CLOUD_KEY=1\n");
        job.fenced("--hide-env CLOUD_*")
            .run()
            .prints_only("KEPT_CLOUD_KEY=2\n");
    }
}

#[test]
fn codexs_environment_policy_leaves_fences_proxy_in_place() {
    let lab = Lab::new();
    let server = lab.http((ALLOWED, 80));
    let flags = policy(
        &lab,
        "[shell_environment_policy]\ninherit = 'core'\nexclude = ['log*']",
    );
    lab.sh("curl -so /dev/null http://allowed.test/ && echo $HOME ${OTHER-none} ${LOGNAME-none}")
        .env("OTHER", "1")
        .env("LOGNAME", "alice")
        .fenced(format!("{flags} --proxy --allow allowed.test"))
        .run()
        .prints_only("/home/alice none none\n");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn an_open_list_and_an_inner_wildcard_reach_just_their_hosts() {
    let lab = Lab::new();
    let names = ["ci-1.site.test", "ci-1.x.site.test", "other.test"];
    lab.dns().add(names[0], [ALLOWED]);
    lab.dns().add(names[1], [ALLOWED]);
    for address in [ALLOWED, OTHER] {
        lab.tcp((address, 7000));
    }
    let job = lab
        .sh("for name; do probe tcp $name:7000 >/dev/null && echo $name; done; true")
        .args(["sh"])
        .args(names)
        .args([OTHER.to_string()]);
    assert_eq!(job.run().stdout.lines().count(), 4);

    let run = job
        .fenced("--allow ci-*.site.test")
        .run()
        .prints_only("ci-1.site.test\n");
    assert!(!run.receipt().has_limit("open_list"));

    let flags = policy(
        &lab,
        r#"{ "networkPolicy": { "default": "allow", "deny": ["other.test"] } }"#,
    );
    let receipt = job
        .fenced(flags)
        .run()
        .prints_only("ci-1.site.test\nci-1.x.site.test\n")
        .receipt();
    assert_eq!(receipt.denial("other.test").reason, "denied");
    assert!(receipt.limit("open_list").contains("The list was open"));
}

#[test]
fn a_line_from_gitignore_that_covers_nothing_draws_a_warning() {
    let lab = Lab::new();
    lab.write("secrets/key", "");
    let run = |flags| lab.sh("true").fenced(flags).run().succeeds();
    run("--hide /secrets").says("write ./secrets");
    run("--hide .evn --preflight-only").prints("missing   /home/alice/project/.evn");
}
