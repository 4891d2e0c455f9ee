//! Where a job could look for a credential.

use super::*;

/// Prints each readable file below its arguments that has a credential. The pattern is not one itself.
const SEARCH: &str = "grep -rlsaE -D skip 'made-up-(key|token)-0123'";

#[test]
fn no_environment_command_line_memory_or_record_holds_a_credential() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let script = format!(
        r#"env >env; echo "$@" >arguments; api $URL/echo >reply; not api -f "$URL/../$COPY"
        for process in /proc/[0-9]*; do {SEARCH} $process/environ $process/cmdline || :; done
        not head -c1 /proc/1/maps; {SEARCH} . /run/fence || :"#
    );
    let job = with_key(&lab, &script)
        .args(["sh", KEY])
        .env("COPY", format!("a{KEY}"))
        .env("GIT_TOKEN", TOKEN);
    let flags = [
        "--secret",
        SECRET,
        "--events",
        "/tmp/events",
        "--append",
        "--verbose",
    ]
    .map(String::from);
    let job = job.fenced_with([&flags[..], &pushing_to("https://allowed.test/team/app")].concat());
    for who in [Who::User, Who::Root] {
        let run = job.by(who).run().succeeds().prints_only("");
        let record = [
            run.stderr.clone(),
            lab.read(run.receipt_path()),
            lab.read("/tmp/events"),
        ]
        .concat();
        assert!(!record.contains(KEY) && !record.contains(TOKEN), "{record}");
        std::fs::remove_file("/tmp/events").unwrap();
    }
    assert!(!lab.read("env").contains("GIT_TOKEN"));
}

#[test]
fn the_usual_files_hold_the_stand_in_and_keep_their_other_lines() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    let files = [
        ".env",
        "../.bashrc",
        "../.zshenv",
        "../.codex/config.toml",
        "../.config/fish/config.fish",
    ];
    let text = format!("OTHER=1\nKEY={KEY}\n");
    for file in &files {
        lab.write(file, &text);
    }
    lab.write("../.binary", [b"\xff", KEY.as_bytes()].concat());
    let script = format!(
        r#"{SEARCH} ~ || :; cat {} | grep -c -e "=$KEY" -e OTHER"#,
        files.join(" ")
    );
    for mode in ["host", "workspace"] {
        let run = with_key(&lab, &script)
            .fenced_with(["--secret", SECRET, "--files", mode, "--preset", "codex"])
            .run();
        run.prints_only("10\n")
            .says(".env holds a route's credential");
    }
    assert!(files.iter().all(|file| lab.read(file) == text));
}

#[test]
fn git_commits_no_stand_in_for_a_tracked_file() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    lab.write(".env", format!("KEY={KEY}\n"));
    git(&lab, "git init -q; git add -A; git commit -qm one")
        .run()
        .succeeds();
    for mode in ["host", "workspace"] {
        let script = format!("grep -q $KEY .env; touch {mode}; git add -A; git commit -qam {mode}");
        let job = git(&lab, &script).env("KEY", KEY);
        job.fenced_with(["--secret", SECRET, "--files", mode])
            .run()
            .succeeds();
        git(&lab, "git diff --name-only HEAD~")
            .run()
            .prints_only(&format!("{mode}\n"));
    }
}

#[test]
fn the_helper_that_gave_fence_the_token_does_not_give_it_to_the_job() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    lab.write(
        "../own/logins",
        format!("https://me:{TOKEN}@allowed.test\n"),
    );
    lab.write("../own/answer", format!("username=me\npassword={TOKEN}\n"));
    let ask = "echo url=https://allowed.test | env -u GIT_CONFIG_PARAMETERS -u FENCE_GIT_ROUTES git credential fill || echo none";
    for (helper, answer) in [
        ("store --file ~/own/logins", "none"),
        (r#"!f() { cat "$HOME/own/answer"; }; f"#, "password=****"),
    ] {
        lab.command(["git", "config", "--global", "credential.helper", helper])
            .run()
            .succeeds();
        lab.sh(ask).run().prints(TOKEN);
        lab.sh(ask)
            .fenced("--repo https://allowed.test/team/app")
            .run()
            .prints(answer);
    }
}

#[test]
fn a_key_in_a_routes_url_is_refused() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    let run = with_key(&lab, "")
        .fenced_with(["--secret", &SECRET.replace("v1", KEY)])
        .run();
    assert!(!run.exits(125).says("only in a header").stderr.contains(KEY));
}

#[test]
fn no_file_of_the_project_and_no_setting_of_git_holds_a_routes_credential() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    lab.write("apps/web/.env", format!("KEY={KEY}\n"));
    lab.write("config/local.json", format!("{{\"key\": \"{KEY}\"}}"));
    lab.write(".env", format!("KEY={KEY}\n"));
    let setup = format!(
        "git init -q; git config user.signingkey {KEY}; git remote add origin https://me:{TOKEN}@allowed.test/team/app"
    );
    git(&lab, &setup).run().succeeds();
    let script = format!(
        "{{ env; git config --list; cat .git/info/exclude; }} >/tmp/seen; {SEARCH} ~ /tmp/seen || :
        git ls-remote --get-url origin | grep -q 127.0.0.1"
    );
    let flags = [
        pushing_to("https://allowed.test/team/app"),
        ["--secret".into(), SECRET.into()],
    ]
    .concat();
    for link in ["ln -sf ../../.env", "ln -f .env"] {
        let earlier = format!("{link} .git/info/exclude");
        git(&lab, &earlier).fenced("").run().succeeds();
        for mode in ["host", "workspace"] {
            let job = git(&lab, &script).env("KEY", KEY);
            let job = job.fenced_with([&flags[..], &["--files".into(), mode.into()]].concat());
            job.run().succeeds().prints_only("");
        }
    }
    git(&lab, &script)
        .run()
        .prints("apps/web/.env")
        .prints(".git/config");
}

#[test]
fn a_forges_logins_stay_hidden_beside_its_route_even_when_trust_has_lapsed() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    for (file, text) in [
        ("../.git-credentials", "https://me:another@allowed.test\n"),
        (
            "../.config/git/credentials",
            "https://me:another@allowed.test\n",
        ),
        (
            "../.config/gh/hosts.yml",
            "allowed.test:\n  oauth_token: another\n",
        ),
        (
            "../.netrc",
            "machine allowed.test password another\nmachine index.test password kept\n",
        ),
        (".env", TOKEN),
    ] {
        lab.write(file, text);
    }
    let script = format!(
        "grep -q kept ~/.netrc; grep -rl --exclude-dir=.local another ~ || :; {SEARCH} . || :"
    );
    let job = git(&lab, &script).fenced("--files host --allow allowed.test");
    assert_eq!(job.run().succeeds().stdout.lines().count(), 5);

    let policy = "repos: [{ url: 'https://allowed.test/team/app', token_env: GIT_TOKEN }]\n";
    lab.write("fence.yaml", policy);
    lab.fence("trust --yes").run().succeeds();
    job.run().succeeds().prints_only("");
    lab.write("fence.yaml", format!("{policy}# a comment\n"));
    job.run().succeeds().says("only proposed").prints_only("");
}
