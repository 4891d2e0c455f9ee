//! Stock git through a route, to `git http-backend`.

use serde_json::json;

use super::*;

const APP: &str = "https://allowed.test/team/app";

/// `team/app.git` and `team/other.git` each have 40 commits on `main`, and the branch `agent/old`.
fn forge(lab: &Lab) -> Server<'_> {
    let setup = "git init -qb main /root/seed; cd /root/seed
        for n in $(seq 40); do echo $n >file; git add file; git commit -qm $n; done; git branch agent/old
        for name in app other; do git clone -q --bare . /root/forge/team/$name.git; done";
    git(lab, setup).by(Who::Root).run().succeeds();
    Server::start(lab)
}

fn on_forge(lab: &Lab, script: &str) -> String {
    let job = git(lab, script)
        .by(Who::Root)
        .in_directory("/root/forge/team/app.git");
    job.run().succeeds().stdout
}

/// Runs `script` in a new clone, which has one new commit.
fn in_clone<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let start =
        format!("cd $(mktemp -d); git clone -q {APP}; cd app; git commit -q --allow-empty -m new");
    git(lab, &format!("{start}\n{script}")).fenced_with(pushing_to(APP))
}

#[test]
fn every_form_of_the_url_clones_and_no_configuration_is_written() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let config = "[url \"https://allowed.test/\"]\n\tinsteadOf = forge:\n[url \"ssh://git@allowed.test:2222/\"]\n\tinsteadOf = tea:\n";
    lab.write("../.gitconfig", config);
    let starts = "https://allowed.test/ git@allowed.test: ssh://git@allowed.test/ ssh://git@allowed.test:2222/ forge: tea:";
    let script = format!(
        r#"for start in {starts}; do for end in '' .git /; do url=${{start}}team/app$end
            rm -rf app; git clone -q $url app; git -C app fetch; test "$(git -C app config remote.origin.url)" = $url
        done; done"#
    );
    git(&lab, &script)
        .fenced_with(pushing_to(APP))
        .run()
        .is_clean();
    assert_eq!(lab.read("../.gitconfig"), config);
    assert!(!lab.read("app/.git/config").contains("127.0.0.1"));
}

#[test]
fn a_refused_push_reads_as_in_the_manual() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let (command, shown) = manual::session("docs/routes.md", "Repositories");
    in_clone(&lab, &command).run().fails().says(shown.trim());
}

#[test]
fn pushes_are_recorded_as_the_forge_reported_them_and_lead_the_reports() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    on_forge(
        &lab,
        r#"printf '#!/bin/sh\ntest $1 != refs/heads/agent/no' >hooks/update; chmod +x hooks/update"#,
    );
    let script = "for n in 1 2 3; do git commit -q --allow-empty -m $n; git push -q origin HEAD:agent/fix; done
        not git push origin HEAD:agent/no";
    let run = in_clone(&lab, script)
        .run()
        .is_clean()
        .says("pushed 3 times to agent/fix");
    let ids = on_forge(&lab, "git rev-parse agent/fix~ agent/fix");
    let ids = Vec::from_iter(ids.lines());
    let pushes = &run.receipt().json["pushes"];
    assert_eq!(pushes.as_array().unwrap().len(), 3);
    assert_eq!(
        pushes[2],
        json!({"url": APP, "ref": "refs/heads/agent/fix", "old": ids[0], "new": ids[1]})
    );
    assert!(run.receipt().limit("repos").contains("as public as"));
    for format in ["text", "markdown", "html"] {
        let report = lab
            .fence(format!("report --format {format}"))
            .args([run.receipt_path().display()]);
        report.run().prints("pushed 3 times to agent/fix");
    }
}

#[test]
fn one_refused_ref_refuses_the_push_and_git_says_why() {
    let lab = Lab::new();
    let forge = forge(&lab);
    on_forge(&lab, "git config receive.advertisePushOptions true");
    let before = on_forge(&lab, "git show-ref");
    for (refs, reason, text) in [
        ("HEAD:main", "branch_not_listed", "those are agent/*"),
        (
            "HEAD:agent/new HEAD:main",
            "branch_not_listed",
            "another ref of this push was refused",
        ),
        (
            "HEAD:refs/tags/agent/v1",
            "not_a_branch",
            "[remote rejected]",
        ),
        (
            "HEAD:refs/notes/agent/a",
            "not_a_branch",
            "[remote rejected]",
        ),
        (":agent/old", "ref_deletion", "[remote rejected]"),
        (
            "-o public HEAD:agent/new",
            "unsupported_push",
            "push options",
        ),
    ] {
        let run = in_clone(&lab, &format!("git push origin {refs} 2>&1"))
            .run()
            .fails();
        let receipt = run.prints(text).prints("(fence: ").receipt();
        let denial = receipt.denial_for("git", reason);
        assert!(denial.command[0].contains("git") && denial.host.unwrap() == "allowed.test");
        assert_eq!(receipt.json["denials"][0]["path"], "/team/app");
    }
    assert_eq!(on_forge(&lab, "git show-ref"), before);
    assert!(
        !forge
            .seen()
            .iter()
            .any(|it| it.ends_with("/git-receive-pack"))
    );
}

#[test]
fn without_push_a_repository_is_fetched_only() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let job = in_clone(&lab, "git push origin HEAD:agent/a 2>&1");
    let run = job
        .fenced_with(["--repo", &format!("{{ url: {APP}, token_env: GIT_TOKEN }}")])
        .run();
    assert_eq!(
        reasons(&run.fails().prints("remote: fence: denied")),
        ["fetch_only"]
    );
}

#[test]
fn the_rest_of_the_forge_is_closed() {
    let lab = Lab::new();
    let forge = forge(&lab);
    let script = format!(
        r#"for path in other app-2 app/../other app.git/../other.git; do not git ls-remote https://allowed.test/team/$path 2>&1; done
        route=$(git ls-remote --get-url {APP}); refs=info/refs?service=git-upload-pack
        for path in HEAD settings info/refs ../other/$refs %2e%2e/other/$refs "$refs&service=x"; do
            not curl -fs --path-as-is "$route/$path"
        done; not curl -s https://allowed.test/"#
    );
    let run = git(&lab, &script)
        .fenced_with(pushing_to(APP))
        .run()
        .succeeds();
    let run = run.prints("remote: fence: denied https://allowed.test/team/other");
    assert_eq!(
        reasons(&run),
        ["not_listed", "outside_route", "repo_not_listed"]
    );
    assert_eq!(forge.seen(), [""; 0]);
}

#[test]
fn a_route_wins_over_a_rule_for_its_name_or_its_network_and_the_run_says_so_once() {
    let lab = Lab::new();
    let forge = forge(&lab);
    for port in [22, 7000] {
        lab.tcp((ALLOWED, port));
    }
    let other = format!("https://x-access-token:{TOKEN}@allowed.test/team/other");
    let attempts = [
        format!("env -u GIT_CONFIG_PARAMETERS git ls-remote {other}"),
        format!("curl -sk --resolve allowed.test:443:{ALLOWED} https://allowed.test/"),
        format!("probe tcp {ALLOWED}:22"),
        format!("probe tcp {ALLOWED}:7000"),
    ];
    git(&lab, &attempts.join("\n")).run().succeeds();
    let before = forge.seen().len();
    let script = attempts.map(|attempt| format!("not {attempt}")).join("\n");
    lab.write("attempts", script.replace(TOKEN, "own-token"));
    for rule in [
        "--allow=allowed.test",
        "--allow=allowed*.test",
        "--allow-address=198.51.100.0/24",
    ] {
        let flags = [&pushing_to(APP)[..], &[rule.into()]].concat();
        let run = git(&lab, ". ./attempts")
            .fenced_with(flags)
            .run()
            .succeeds();
        assert_eq!(run.stderr.matches("wins").count(), 1, "{run}");
    }
    assert_eq!(forge.seen().len(), before);

    // Another service of the same machine stays open, and so does the route.
    let job = git(
        &lab,
        &format!("git ls-remote {APP}; probe tcp allowed.test:7000"),
    );
    let flags = [&pushing_to(APP)[..], &["--allow=allowed.test:7000".into()]].concat();
    let run = job.fenced_with(flags).run().is_clean();
    assert!(!run.stderr.contains("wins"), "{run}");
}

#[test]
fn both_protocols_shallow_clones_and_gzip_and_chunked_bodies_work() {
    let lab = Lab::new();
    let forge = forge(&lab);
    for version in [0, 2] {
        lab.write(
            "../.gitconfig",
            format!("[protocol]\nversion = {version}\n"),
        );
        let script = format!(
            "git clone -q --depth 1 {APP} v{version}; cd v{version}
            head -c 3M /dev/urandom >large; git add large; git commit -qm large; git push -q origin HEAD:agent/v{version}
            git fetch -q --unshallow; for n in $(seq 40); do git push -q origin HEAD~$n:refs/heads/agent/{version}/$n; done
            git clone -q {APP} all; not git push origin HEAD:main"
        );
        let run = git(&lab, &script)
            .fenced_with(pushing_to(APP))
            .run()
            .succeeds();
        assert_eq!(run.receipt().json["pushes"].as_array().unwrap().len(), 41);
        assert_eq!(
            on_forge(&lab, &format!("git cat-file -s agent/v{version}:large")),
            "3145728\n"
        );
    }
    let requests = forge.requests();
    for (name, value) in [
        ("git-protocol", "version=2"),
        ("content-encoding", "gzip"),
        ("transfer-encoding", "chunked"),
    ] {
        assert!(
            requests.iter().any(|it| it["headers"][name] == value),
            "{name}"
        );
    }
}

#[test]
fn a_push_cannot_hide_its_refs_in_gzip() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let script = r#"route=$(git ls-remote --get-url); id=$(git rev-parse origin/main)
        for branch in hidden agent/a; do
            line="$(printf %040d 0) $id refs/heads/$branch"
            { printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; git pack-objects --stdout </dev/null; } | gzip |
                curl -sS -T - -X POST -H 'Content-Encoding: gzip' -H 'Content-Type: application/x-git-receive-pack-request' $route/git-receive-pack
        done"#;
    in_clone(&lab, script)
        .run()
        .prints("ng refs/heads/hidden fence:")
        .prints("ok refs/heads/agent/a");
    assert_eq!(on_forge(&lab, "git branch --list hidden"), "");
}

#[test]
fn the_users_credential_helper_is_asked_and_the_checkouts_is_not() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let setup = "git init -q; git config credential.helper '!touch /tmp/ran;:'; git config --global credential.helper store";
    git(&lab, setup).run().succeeds();
    let job = lab
        .sh(format!(
            "git ls-remote {APP} main && cat ~/.git-credentials"
        ))
        .fenced(format!("--repo {APP}"));
    job.run().fails().says("git's credential helper has none");
    lab.write(
        "../.git-credentials",
        format!("https://x-access-token:{TOKEN}@allowed.test\n"),
    );
    let run = job.run().is_clean().prints("refs/heads/main");
    assert!(!run.stdout.contains(TOKEN) && !std::path::Path::new("/tmp/ran").exists());
}

#[test]
fn a_rejected_token_is_named() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let job = in_clone(&lab, "");
    job.env("GIT_TOKEN", "expired")
        .run()
        .fails()
        .says("rejected the token in GIT_TOKEN");
    job.env("GIT_TOKEN", "")
        .run()
        .exits(125)
        .says("GIT_TOKEN is unset or empty");
}

#[test]
fn a_ci_checkout_with_the_token_in_its_remote_works_without_showing_it() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let url = APP.replace("//", &format!("//x-access-token:{TOKEN}@"));
    git(&lab, &format!("git clone -q {url} .")).run().succeeds();
    let job = git(&lab, "git fetch; env; cat .git/config");
    let run = job
        .fenced_with(pushing_to(APP))
        .run()
        .is_clean()
        .prints(APP);
    assert!(
        !run.stdout.contains(TOKEN) && !run.stderr.contains(TOKEN),
        "{run}"
    );
}

#[test]
fn a_push_that_lands_as_fence_is_killed_is_on_record() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let hook = "printf '#!/bin/sh\\ntouch /tmp/landed; sleep 20' >hooks/post-receive; chmod +x hooks/post-receive";
    on_forge(&lab, hook);
    let job = in_clone(&lab, "git push -q origin HEAD:agent/new").spawn();
    eventually("the push has landed", || {
        std::path::Path::new("/tmp/landed").exists()
    });
    job.signal(Signal::SIGKILL);
    job.wait();
    let commit = on_forge(&lab, "git rev-parse --short=12 agent/new");
    let line = format!("sent a push of agent/new at {} to {APP}", commit.trim());
    lab.fence("report").run().prints(&line);
}

#[test]
fn a_push_of_many_refs_is_counted_in_full_and_one_of_too_many_is_called_that() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let push = |count: u32| {
        let script = format!(
            "long=$(printf %0200d 0); seq -f \"create refs/heads/agent/$long/$long/$long/{count}-%g HEAD\" {count} | git update-ref --stdin
            git push -q origin 'refs/heads/agent/*:refs/heads/agent/*'"
        );
        in_clone(&lab, &script).run()
    };
    let run = push(300).succeeds().says("pushed 300 refs in all");
    assert_eq!(run.receipt().json["unconfirmed"], json!([]));
    let run = push(1_600).fails().says("push fewer refs at a time");
    assert_eq!(reasons(&run), ["push_too_long"]);
}

#[test]
fn git_finds_the_route_without_its_variable_and_lists_remotes_as_the_user_has_them() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    for mode in ["workspace", "copy", "read-only", "host"] {
        let script = format!(
            "cd $(mktemp -d); env -u GIT_CONFIG_PARAMETERS git clone -q {APP}; cd app
            GIT_CONFIG_PARAMETERS=\"'a.b=c'\" git remote update >/dev/null; git remote get-url origin"
        );
        let flags = [&pushing_to(APP)[..], &["--files".into(), mode.into()]].concat();
        let run = git(&lab, &script).fenced_with(flags).run();
        run.is_clean().prints_only(&format!("{APP}\n"));
    }
}

#[test]
fn origin_means_that_remote_and_a_change_of_it_needs_trust_again() {
    let lab = Lab::new();
    let _forge = forge(&lab);
    let user = |script: &str| git(&lab, script).run().succeeds();
    let fetch = git(&lab, "git ls-remote -q origin main");
    user("git init -q");
    fetch
        .fenced("--repo origin")
        .run()
        .exits(125)
        .says("no remote `origin`");
    lab.write(
        "fence.yaml",
        "repos: [{ url: origin, token_env: GIT_TOKEN }]",
    );
    user("fence run true").says("this entry of `repos` is skipped");

    user(
        "git config --global url.git@allowed.test:.insteadOf forge:; git remote add origin forge:team/app.git",
    );
    user("fence trust --yes").prints("https://allowed.test/team/app.git");
    fetch.fenced("").run().is_clean().prints("refs/heads/main");

    user("git remote set-url origin https://me:made-up-password@allowed.test/team/other");
    fetch.fenced("").run().fails().says("whose URL has changed");
    let shown = user("fence trust --yes").prints("repo https://allowed.test/team/other");
    assert!(!shown.stdout.contains("made-up-password"));
}
