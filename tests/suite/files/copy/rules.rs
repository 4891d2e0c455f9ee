//! What the policy's rules mean in a copy, and the job's own temporary directory.

use super::*;

#[test]
fn hidden_files_are_never_copied_and_never_applied() {
    let lab = Lab::new();
    project(&lab);
    let secrets =
        "mkdir keys; echo SECRET | tee .env keys/one deps/b/inner/.env src/.env >/dev/null
        ln .env deps/a/other-name; git add src/.env; git commit -qm secret";
    prepare(&lab, Who::User, secrets);
    let script = "cat .env deps/b/inner/.env src/.env deps/a/other-name; ls keys; test -s deps/a/1
        ! (echo job >.env) 2>/dev/null || echo written
        mv deps moved; cat moved/b/inner/.env; rm -r moved
        echo job >src/main; git commit -qam job; git add -A; git diff --cached --name-only; git clean -qfdx";
    let flags = "--hide **/.env --hide keys";
    leaving_project(&lab, flags, script).prints_only("untracked\n");
    lab.sh(format!("grep -r SECRET {STORES}")).run().exits(1);
    lab.fence("apply").run().succeeds();
    let kept = "cat .env keys/one deps/b/inner/.env src/.env; git show HEAD:src/.env";
    assert_eq!(output(&lab, kept), "SECRET\n".repeat(5));
}

#[test]
fn a_hidden_file_in_a_renamed_directory_is_not_applied_as_an_empty_one() {
    let lab = Lab::new();
    project(&lab);
    lab.write("src/key", "SECRET\n");
    leaving_project(&lab, "--hide src/key", "mv src source");
    lab.fence("apply").run().succeeds();
    assert_eq!(
        output(&lab, "ls source; cat src/key"),
        "deep\nmain\nSECRET\n"
    );
}

#[test]
fn a_routes_credential_is_not_in_the_copy() {
    let lab = Lab::new();
    project(&lab);
    let token = "made-up-token-0123456789";
    lab.write("notes", format!("token={token}\n"));
    lab.https((ALLOWED, 443), &["allowed.test"]);
    let repos = "repos: [{ url: 'https://allowed.test/team/app', token_env: GIT_TOKEN }]\n";
    let flags = format!("{COPY} {}", crate::files::policy(&lab, repos));
    let job = strict(&lab, "cat notes; rm notes; touch new").env("GIT_TOKEN", token);
    let run = job.fenced(flags).run().succeeds().prints("token=");
    assert!(!run.stdout.contains(token));
    let search = lab.sh(format!("grep -r {token} {STORES}"));
    search.by(Who::Root).env("HOME", ALICE.home).run().exits(1);
    lab.fence("apply").run().succeeds();
    assert!(lab.read("notes").contains(token));
}

#[test]
fn a_read_only_rule_holds_in_the_copy() {
    let lab = Lab::new();
    project(&lab);
    let script = "touch src/main; for attempt in 'touch src/deep/file' 'rm -r deps/b' 'mv src source' 'mv deps moved'
        do ! $attempt 2>/dev/null || echo $attempt; done; cat deps/b/other";
    leaving_project(&lab, "--read-only src/deep --read-only deps/b", script).prints_only("b\n");
    let script = "cat untracked; ! touch untracked 2>/dev/null || echo written";
    leaving_project(&lab, "--read-only .", script).prints_only("new\n");
}

#[test]
fn a_write_rule_never_reaches_the_users_project() {
    let lab = Lab::new();
    project(&lab);
    let script = "mkdir -p missing; echo job | tee src/main deps/a/1 .git/config missing/file";
    for rules in [
        "--write .",
        "--write src --write deps/a/1 --write .git/config --write missing",
        "--write ~",
    ] {
        leaving_project(&lab, rules, script);
    }
}

#[test]
fn a_policy_and_what_a_hook_links_to_are_applied_only_when_named() {
    let lab = Lab::new();
    project(&lab);
    lab.write("rules.yaml", "allow: []\n");
    prepare(
        &lab,
        Who::User,
        "echo mine >check; ln -s ../../check .git/hooks/pre-commit",
    );
    leaving_project(
        &lab,
        "--policy rules.yaml",
        "echo job | tee rules.yaml check untracked",
    );
    lab.fence("apply").run().succeeds();
    let applied = output(&lab, "cat rules.yaml check untracked");
    assert_eq!(applied, "allow: []\nmine\njob\n");
}

#[test]
fn a_receipt_and_a_state_directory_in_the_project_stay_fences() {
    let lab = Lab::new();
    project(&lab);
    let script = "! (echo forged >events) 2>/dev/null || echo written; rm -f events
        ! touch state/fence/new 2>/dev/null || echo touched; ls state/fence/held state/fence/projects | grep -v : | grep . || true; cat deps/a/5; echo job >untracked";
    let state = "/home/alice/project/state";
    let job = strict(&lab, script).env("XDG_STATE_HOME", state);
    let run = job.fenced(format!("{COPY} --events events")).run();
    run.succeeds().prints_only("5\n");
    let apply = lab.fence("apply").env("XDG_STATE_HOME", state);
    apply.run().succeeds();
    assert_eq!(lab.read("untracked"), "job\n");
    assert!(lab.read("events").contains("started"));
}

#[test]
fn the_job_has_temporary_directories_of_its_own() {
    let lab = Lab::new();
    project(&lab);
    prepare(&lab, Who::Root, "mkdir -m 1777 /srv/temporary");
    prepare(
        &lab,
        Who::User,
        "mkdir /tmp/inner; touch /tmp/mine /srv/temporary/mine",
    );
    for directory in ["/srv/temporary", "/tmp/inner", "/dev/shm"] {
        let script =
            r#"find /tmp "$TMPDIR" -type f; touch /tmp/job "$TMPDIR/job"; stat -c %a /tmp"#;
        let job = strict(&lab, script).env("TMPDIR", directory);
        job.fenced(COPY).run().succeeds().prints_only("1777\n");
    }
    assert_eq!(
        output(&lab, "find /tmp /srv/temporary /dev/shm -name job"),
        ""
    );
}

#[test]
fn a_project_home_socket_and_named_path_in_tmp_are_still_there() {
    let lab = Lab::new();
    let server = lab.unix("/tmp/service/socket");
    let setup = format!(
        "mkdir -p /tmp/home /tmp/work/app /tmp/results; echo in | tee /tmp/input /tmp/home/notes /tmp/work/beside
        cd /tmp/work/app; {PROJECT}"
    );
    prepare(&lab, Who::User, &setup);
    let script =
        "cat ~/notes /tmp/input deps/a/9; ls /tmp/work; probe unix /tmp/service/socket >/dev/null
        echo job | tee untracked >/tmp/results/file";
    let flags = "--allow-socket /tmp/service/socket --write /tmp/results --read-only /tmp/input";
    let job = strict(&lab, script).env("HOME", "/tmp/home");
    let job = job.in_directory("/tmp/work/app");
    let run = job.fenced(format!("{COPY} {flags}")).run().succeeds();
    run.prints_only("in\nin\n9\napp\n");
    assert_eq!(server.seen().len(), 1);
    assert_eq!(
        output(&lab, "cat /tmp/results/file /tmp/work/app/untracked"),
        "job\nnew\n"
    );
}

#[test]
fn a_listed_socket_in_the_project_can_be_reached() {
    let lab = Lab::new();
    project(&lab);
    let server = lab.unix("/home/alice/project/deps/b/socket");
    leaving_project(
        &lab,
        "--allow-socket deps/b/socket",
        "probe unix deps/b/socket",
    );
    assert_eq!(server.seen().len(), 1);
    assert_eq!(stores(&lab), "");
}
