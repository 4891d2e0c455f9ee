//! A job gets a credential only for a service that it may reach.

use std::collections::BTreeSet;

use fence_lab::*;

use super::{prepare, strict};

const SSH_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up-ssh\n";
/// Files in the home, each with a word that starts with `made-up-`.
#[rustfmt::skip]
const FILES: [(&str, &str); 19] = [
    (".aws/credentials", "[default]\naws_secret_access_key = made-up-aws\n"),
    (".aws/config", "[default]\nregion = here\naws_session_token = made-up-aws\n"),
    (".config/gcloud/credentials.db", "made-up-gcloud"),
    (".config/gh/hosts.yml", "github.com:\n  oauth_token: made-up-github\n"),
    (".git-credentials", "https://me:made-up-github@github.com\nhttps://me:made-up-allowed@allowed.test\n"),
    (".gitconfig", "[url \"https://me:made-up-other@other.test/\"]\n\tinsteadOf = other:\n"),
    (".netrc", "machine allowed.test login me password made-up-allowed\nmachine other.test login me password made-up-other\n"),
    (".npmrc", "registry=https://allowed.test/\n//allowed.test/:_authToken=made-up-allowed\n//other.test/:_authToken=made-up-other\n"),
    (".cargo/credentials.toml", "[registry]\ntoken = \"made-up-cargo\"\n"),
    (".docker/config.json", r#"{"auths": {"other.test": {"auth": "made-up-other"}}}"#),
    (".kube/config", "users:\n- name: me\n  user: { token: made-up-kube }\n"),
    (".ssh/work", SSH_KEY),
    (".local/share/keyrings/login.keyring", "made-up-keyring"),
    (".mozilla/firefox/a/cookies.sqlite", "made-up-browser"),
    (".bash_history", "made-up-history"),
    (".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "made-up-claude"}}"#),
    (".claude/projects/-src-other/a.jsonl", "made-up-session"),
    (".codex/config.toml", "[mcp_servers.a]\nenv = { KEY = 'made-up-codex' }\n"),
    (".codex/auth.json", r#"{"OPENAI_API_KEY": "made-up-codex"}"#),
];
const VARIABLES: [(&str, &str); 4] = [
    ("AWS_SECRET_ACCESS_KEY", "made-up-aws"),
    ("GITHUB_TOKEN", "made-up-github"),
    ("ANTHROPIC_API_KEY", "made-up-anthropic"),
    ("OWN_KEY", "made-up-unknown"),
];
const SEARCH: &str = "{ env; grep -rsa -D skip '' ~; } | grep -aoE 'made-up-[a-z]+' || :";
const EVERY_SERVICE: &str = "allowed anthropic aws cargo gcloud github kube other ssh unknown";

fn lab() -> Lab {
    let lab = Lab::new();
    for (path, text) in FILES {
        lab.write(format!("{}/{path}", ALICE.home), text);
    }
    lab
}

fn search(lab: &Lab) -> Job<'_> {
    VARIABLES
        .iter()
        .fold(lab.sh(SEARCH), |job, (name, value)| job.env(name, value))
}

/// The credentials that `job` prints, sorted.
#[track_caller]
fn found(job: &Job) -> String {
    let output = job.run().succeeds().stdout.replace("made-up-", "");
    Vec::from_iter(BTreeSet::from_iter(output.lines())).join(" ")
}

fn names(run: &Output, list: &str) -> Vec<String> {
    serde_json::from_value(run.receipt().json["credentials"][list].clone()).unwrap()
}

#[test]
fn a_job_reads_only_the_credentials_of_what_it_may_reach() {
    let lab = lab();
    let job = search(&lab);
    let all = "allowed anthropic aws browser cargo claude codex gcloud github history keyring kube other session ssh unknown";
    assert_eq!(found(&job), all);
    for (flags, expected) in [
        ("", "unknown"),
        ("--files read-only", "unknown"),
        ("--allow allowed.test", "allowed unknown"),
        ("--allow allowed.test --deny allowed.test", "unknown"),
        ("--allow sts.amazonaws.com:443", "aws unknown"),
        ("--allow api.github.com:443", "github unknown"),
        ("--preset github", "github ssh unknown"),
        ("--preset claude-code", "anthropic claude unknown"),
        // The last run left a copy of its sign-in in fence's state.
        ("--preset codex", "codex unknown"),
        ("--audit", EVERY_SERVICE),
        ("--files host", all),
    ] {
        assert_eq!(found(&job.fenced(flags)), expected, "{flags}");
    }
    assert_eq!(found(&job.fenced("").by(Who::Sudo)), "unknown");
    let run = lab.start_fence(Who::User, "");
    assert_eq!(found(&job.entering(&run)), "unknown");
}

#[test]
fn a_file_keeps_its_settings_and_its_tool_still_reads_it() {
    let lab = lab();
    let script = r#"cat ~/.npmrc ~/.aws/config; git config --global --list
        python3 -c 'import netrc; print(netrc.netrc().hosts)'"#;
    let run = strict(&lab, script)
        .fenced("--allow allowed.test:443")
        .run();
    run.is_clean().prints_only(
        "registry=https://allowed.test/\n//allowed.test/:_authToken=made-up-allowed\n[default]\nregion = here\n\
         url.https://other.test/.insteadof=other:\n{'allowed.test': ('me', '', 'made-up-allowed')}\n",
    );
    for (path, text) in FILES {
        assert_eq!(lab.read(format!("{}/{path}", ALICE.home)), text);
    }
}

#[test]
fn reveal_and_pass_open_one_unless_it_is_hidden_untrusted_or_locked() {
    let lab = lab();
    lab.write("../.mozilla/other", "made-up-more");
    let job = search(&lab);
    for (flags, expected) in [
        ("--reveal ~/.kube", "kube unknown"),
        (
            "--reveal ~/.ssh/work --reveal ~/.bash_*",
            "history ssh unknown",
        ),
        ("--reveal ~/.mozilla/firefox", "browser unknown"),
        ("--pass-env ANTHROPIC_*", "anthropic unknown"),
        ("--reveal ~/.kube --hide ~/.kube/config", "unknown"),
        ("--reveal ~/.mozilla/firefox --hide ~/.mozilla", "unknown"),
        ("--pass-env ANTHROPIC_* --hide-env *_API_KEY", "unknown"),
    ] {
        assert_eq!(found(&job.fenced(flags)), expected, "{flags}");
    }
    lab.write(
        "fence.yaml",
        "files: { reveal: [~/.kube] }\nenv: { pass: [GITHUB_TOKEN] }",
    );
    assert_eq!(found(&job.fenced("")), "unknown");
    lab.fence("trust --yes").run().succeeds();
    assert_eq!(found(&job.fenced("")), "github kube unknown");

    lab.write("/etc/fence/policy.yaml", "locked: true");
    assert_eq!(found(&job.fenced("")), "unknown");
    for flags in ["--reveal ~/.aws", "--pass-env AWS_*", "--files host"] {
        job.fenced(flags).run().exits(125).says("locked");
    }
}

#[test]
fn the_receipt_and_the_closing_lines_name_what_was_hidden_and_show_no_value() {
    let lab = lab();
    let job = lab
        .sh("false")
        .env("AWS_SECRET_ACCESS_KEY", "made-up-aws")
        .env("GITHUB_TOKEN", "made-up-github");
    let run = job.fenced("--allow api.github.com:443").run().exits(1);
    let run = run
        .says("credentials were hidden in AWS_SECRET_ACCESS_KEY, ~/.aws/credentials,")
        .says("--reveal PATH or --pass-env NAME");
    assert_eq!(
        names(&run, "visible"),
        [
            "GITHUB_TOKEN",
            "~/.git-credentials",
            "~/.config/gh/hosts.yml"
        ]
    );
    let hidden = names(&run, "hidden");
    for name in [
        "~/.git-credentials",
        "~/.ssh/work",
        "~/.mozilla",
        "~/.codex/auth.json",
    ] {
        assert!(hidden.contains(&name.into()), "{name} is not in {hidden:?}");
    }
    assert!(!(lab.read(run.receipt_path()) + &run.stderr).contains("made-up"));
    let run = lab.sh("true").fenced("").run();
    assert!(!run.stderr.contains("hidden"), "{run}");
}

#[test]
fn a_key_passes_for_the_host_in_its_base_url() {
    let lab = Lab::new();
    let job = lab
        .sh(SEARCH)
        .env("OPENAI_API_KEY", "made-up-openai")
        .env("OPENAI_BASE_URL", "https://allowed.test/v1");
    assert_eq!(found(&job.fenced("--allow other.test")), "");
    assert_eq!(found(&job.fenced("--allow allowed.test:443")), "openai");
}

#[test]
fn ssh_keys_are_for_port_22_or_a_listed_remote_which_no_job_can_add() {
    let lab = Lab::new();
    lab.write("../.ssh/work", SSH_KEY);
    lab.write("../keys/elsewhere", SSH_KEY);
    lab.write(
        "../.ssh/config",
        "Host forge\n  HostName allowed.test\n  IdentityFile ~/keys/elsewhere\n",
    );
    let job = lab.sh(format!("grep -q forge ~/.ssh/config && {SEARCH}"));
    let listed = job.fenced("--allow allowed.test");
    assert_eq!(found(&job.fenced("--allow other.test:22")), "ssh");
    assert_eq!(found(&listed), "");

    for script in [
        "git init -q; git remote add a git@allowed.test:a",
        "git remote add b git@allowed.test:b",
    ] {
        strict(&lab, script).fenced("").run().succeeds();
        assert_eq!(found(&listed), "");
    }
    prepare(&lab, Who::User, "git remote add origin forge:team/app");
    assert_eq!(found(&listed), "ssh");
    assert_eq!(found(&job.fenced("--allow allowed.test:443")), "");
}

#[test]
fn links_and_a_profile_that_exports_a_key_do_not_give_it_away() {
    let lab = Lab::new();
    let key = "made-up-exported-0123456789";
    lab.write(
        "../.bashrc",
        format!("export AWS_SECRET_ACCESS_KEY={key} EDITOR=vi\n"),
    );
    lab.write(
        "../dotfiles/netrc",
        "machine other.test password made-up-linked\n",
    );
    lab.write("../.vault-token", "made-up-twice");
    prepare(
        &lab,
        Who::User,
        "ln -s dotfiles/netrc ~/.netrc; ln ~/.vault-token copy",
    );
    let job = lab
        .sh(format!("grep -q EDITOR ~/.bashrc && {SEARCH}"))
        .env("AWS_SECRET_ACCESS_KEY", key);
    assert_eq!(found(&job), "exported linked twice");
    assert_eq!(found(&job.fenced("")), "");
}

#[test]
fn a_credential_stays_hidden_when_the_users_own_tool_saves_it_during_the_run() {
    let lab = lab();
    let script = format!("echo up; read go; cat ~/notes ~/.npmrc >&2; touch own; {SEARCH}");
    lab.write("../notes", "still here");
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up\n");
    let files = Vec::from_iter(FILES.iter().map(|(path, _)| *path)).join(" ");
    prepare(
        &lab,
        Who::User,
        &format!("cd; sed -i s/made-up-/made-up-new/ {files}; echo made-up-late >.vault-token"),
    );
    job.send("\n");
    let run = job.wait().is_clean().says("still here").says("registry=");
    assert!(!run.stdout.contains("made-up"), "{run}");
}

#[test]
fn a_token_in_a_remotes_url_is_only_for_a_listed_host_and_stays_in_the_users_file() {
    let lab = Lab::new();
    let setup = "git init -q; git remote add origin https://me:made-up-remote@allowed.test/app
        git config http.https://allowed.test/.extraheader 'Authorization: made-up-header'";
    prepare(&lab, Who::User, setup);
    let job = lab.sh(format!("git config pull.rebase true; {SEARCH}"));
    for flags in ["", "--files read-only"] {
        assert_eq!(found(&job.fenced(flags)), "", "{flags}");
    }
    assert_eq!(found(&job.fenced("--allow allowed.test")), "header remote");
    assert_eq!(found(&lab.sh(SEARCH)), "header remote");
    assert!(lab.read(".git/config").contains("rebase = true"));
}

#[test]
fn an_exclude_file_that_is_a_link_shows_only_what_the_job_could_read_anyway() {
    let lab = Lab::new();
    let setup = "git init -q; git remote add origin https://me:made-up-remote@allowed.test/app
        touch key; echo made-up-pattern >~/ignored
        mkdir ~/.claude; echo made-up-prompt >~/.claude/history.jsonl";
    prepare(&lab, Who::User, setup);
    let job = lab.sh("grep -oE 'made-up-[a-z]+' .git/info/exclude || :");
    for (target, unfenced, fenced) in [
        ("~/ignored", "pattern", "pattern"),
        ("../config", "remote", ""),
        ("~/.claude/history.jsonl", "prompt", ""),
    ] {
        let link = format!("ln -sf {target} .git/info/exclude");
        prepare(&lab, Who::User, &link);
        assert_eq!(found(&job), unfenced);
        let flags = "--preset claude-code --hide key";
        assert_eq!(found(&job.fenced(flags)), fenced, "{target}");
    }
}

#[test]
fn a_first_login_during_the_run_stays_out_of_the_job() {
    let lab = Lab::new();
    lab.write("../.npmrc", "fund=false\n");
    let script = format!("echo up; read go; cat ~/.npmrc >&2; {SEARCH}");
    let logins = "cd; echo //other.test/:_authToken=made-up-npm >>.npmrc; mkdir -p .config/gh
        echo made-up-aws >.aws/credentials; echo oauth_token: made-up-github >.config/gh/hosts.yml; echo made-up-ssh >.ssh/id_rsa
        echo made-up-models >.cache/huggingface/token";
    prepare(
        &lab,
        Who::User,
        "mkdir -p ~/.aws ~/.cache/huggingface ~/.config ~/.ssh",
    );
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up\n");
    prepare(&lab, Who::User, logins);
    job.send("\n");
    let run = job.wait().is_clean().says("fund=false");
    assert!(!run.stdout.contains("made-up"), "{run}");
    assert_eq!(found(&lab.sh(SEARCH)), "aws github models npm ssh");
    assert_eq!(
        found(&lab.sh(SEARCH).fenced("--preset huggingface")),
        "models"
    );
}

#[test]
fn a_login_that_a_job_saved_in_its_caches_is_only_for_jobs_that_reach_the_service() {
    let lab = Lab::new();
    lab.write(
        "../.cargo/config.toml",
        "[registries.own]\nindex = 'sparse+https://allowed.test/'\n",
    );
    let login = "mkdir ~/.cache/huggingface; echo made-up-''models >~/.cache/huggingface/token
        printf '[registry]\ntoken = \"made-up-cargo\"\n' >~/.cargo/credentials.toml";
    strict(&lab, login).fenced("").run().succeeds();
    let job = lab.sh(SEARCH);
    assert_eq!(found(&job.fenced("")), "");
    assert_eq!(found(&job.fenced("--preset huggingface")), "models");
    assert_eq!(found(&job.fenced("--audit")), "cargo models");
}

#[test]
fn a_key_is_found_where_the_users_settings_name_it() {
    let lab = Lab::new();
    for (path, text) in [
        (".ssh/config", "Include conf.d/*.conf\n"),
        (
            ".ssh/conf.d/a.conf",
            "IdentityFile \"${HOME}/my keys/%h\" # one for each host\n",
        ),
        ("my keys/example.com", SSH_KEY),
        (
            "keys/git",
            "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up-git\n",
        ),
        (
            ".gitconfig",
            "[core]\nsshCommand = ssh -i ~/keys/git\n[credential]\nhelper = store --file ~/logins\n",
        ),
        (
            "logins",
            "https://me:made-up-store@other.test\nhttps://me:made-up-port@allowed.test%3a8443\n",
        ),
        (
            ".kube/config",
            "users:\n- name: me\n  user: { client-key: ../keys/cluster }\n",
        ),
        ("keys/cluster", "made-up-kube"),
        (
            ".aws/config",
            "[default]\nendpoint_url = https://allowed.test:9000\n",
        ),
        (".aws/credentials", "made-up-aws"),
    ] {
        lab.write(format!("../{path}"), text);
    }
    let job = lab.sh(SEARCH);
    assert_eq!(found(&job), "aws git kube port ssh store");
    assert_eq!(found(&job.fenced("")), "");
    assert_eq!(found(&job.fenced("--allow allowed.test")), "aws port");
}

#[test]
fn of_another_agent_only_its_program_and_its_instructions_are_left() {
    let lab = Lab::new();
    lab.write("../.claude/skills/a/SKILL.md", "made-up-skill");
    lab.write(
        "../.claude/settings.json",
        r#"{"env": {"KEY": "made-up-setting"}}"#,
    );
    let own = ALICE.project();
    let projects = serde_json::json!({"projects": {
        own.to_str().unwrap(): {"mcpServers": {"a": {"env": {"KEY": "made-up-own"}}}},
        "/src/other": {"mcpServers": {"a": {"env": {"KEY": "made-up-other"}}}},
    }});
    lab.write("../.claude.json", projects.to_string());
    let job = lab.sh(SEARCH);
    assert_eq!(found(&job.fenced("")), "skill");
    assert_eq!(
        found(&job.fenced("--preset claude-code")),
        "own setting skill"
    );
    assert_eq!(found(&job), "other own setting skill");

    lab.write("../.claude/worktrees/a/file", "made-up-project");
    let inside =
        lab.sh("cd ~/.claude/worktrees/a; fence run -- sh -c 'touch new && cat file ../../*.json'");
    inside.run().prints_only("made-up-project");
}

#[test]
fn gradles_properties_and_npms_logs_keep_no_key_for_a_host_off_the_list() {
    let lab = Lab::new();
    lab.write(
        "../.gradle/gradle.properties",
        "org.gradle.caching=true\nownUrl=https://allowed.test/\nownPassword=made-up-allowed\nsigning.password=made-up-gradle\n",
    );
    lab.write(
        "../.npm/_logs/debug-0.log",
        "fetch https://me:made-up-log@other.test/a",
    );
    let job = lab.sh(format!(
        "grep -q caching ~/.gradle/gradle.properties && {SEARCH}"
    ));
    assert_eq!(found(&job), "allowed gradle log");
    for flags in ["", "--files read-only"] {
        assert_eq!(found(&job.fenced(flags)), "", "{flags}");
    }
    assert_eq!(found(&job.fenced("--allow allowed.test")), "allowed");

    let own_logs = "touch ~/.npm/_logs/a.log";
    strict(&lab, own_logs).fenced("").run().is_clean();
}

#[test]
fn a_token_in_gits_logs_is_only_for_a_listed_host_and_git_goes_on_logging() {
    let lab = Lab::new();
    let setup = "git init -qb main; git config user.name a; git config user.email a@example.com
        git commit -q --allow-empty -m first; git branch side
        export GIT_REFLOG_ACTION='pull https://me:made-up-reflog@allowed.test/app'
        git commit -q --allow-empty -m second; git update-ref -m \"$GIT_REFLOG_ACTION\" refs/heads/side HEAD
        printf '%s\\t\\thttps://me:made-up-fetch@allowed.test/app\\n' $(git rev-parse HEAD) >.git/FETCH_HEAD";
    prepare(&lab, Who::User, setup);
    let job = lab.sh(SEARCH);
    assert_eq!(found(&job.fenced("--files read-only")), "");
    assert_eq!(found(&job.fenced("--allow allowed.test")), "fetch reflog");
    assert_eq!(found(&job), "fetch reflog");

    let script = format!(
        "git commit -q --allow-empty -m third; git rev-parse FETCH_HEAD >&2; git branch -M side renamed; git gc -q
         echo job >file; git stash -qu -m jobs; echo up; read go
         until git stash list | grep -q users; do sleep 0.01; done; git stash drop -q stash@{{1}}; {SEARCH}"
    );
    let mut fenced = strict(&lab, &script).fenced("").spawn();
    fenced.expect("up");
    let stashes = lab.sh("git stash list --format=%s");
    eventually("the user has the job's stash", || {
        stashes.run().stdout.contains("jobs")
    });
    prepare(&lab, Who::User, "echo user >file; git stash -qu -m users");
    fenced.send("\n");
    fenced.wait().succeeds().prints_only("up\n");
    stashes.run().prints_only("On main: users\n");
    let logs = "git reflog main | wc -l; grep -rl made-up .git | sort";
    let with_logins = ".git/FETCH_HEAD\n.git/logs/HEAD\n.git/logs/refs/heads/main\n.git/logs/refs/heads/renamed\n";
    lab.sh(logs).run().prints_only(&format!("3\n{with_logins}"));
}

#[test]
fn a_link_among_gits_logs_does_not_lead_fence_to_change_another_file() {
    let lab = Lab::new();
    let notes = "https://me:made-up-notes@other.test/\n";
    lab.write("../notes/HEAD", notes);
    let links = "git init -q; ln -s ~/notes .git/logs; ln ~/notes/HEAD .git/FETCH_HEAD";
    prepare(&lab, Who::User, links);
    lab.sh("true").fenced("").run().succeeds();
    assert_eq!(lab.read("../notes/HEAD"), notes);
}

#[test]
fn a_git_header_with_no_url_is_for_the_remotes_in_its_file() {
    let lab = Lab::new();
    let setup = "git init -q; git remote add origin https://allowed.test/app
        git config http.extraHeader 'Authorization: made-up-project'
        git config --global http.extraHeader 'Private-Token: made-up-global'";
    prepare(&lab, Who::User, setup);
    let job = lab.sh(format!(
        "git remote add own https://other.test/a 2>/dev/null; {SEARCH}"
    ));
    assert_eq!(found(&lab.sh(SEARCH)), "global project");
    assert_eq!(
        found(&lab.sh(SEARCH).fenced("--allow allowed.test")),
        "project"
    );
    for _ in 0..2 {
        assert_eq!(found(&job.fenced("--allow other.test")), "");
    }
}

#[test]
fn an_agents_settings_keep_no_key_for_another_service_and_stay_the_jobs_to_change() {
    let lab = Lab::new();
    #[rustfmt::skip]
    let files = [
        (".claude.json", r#"{"mcpServers": {"a": {"env": {"GITHUB_TOKEN": "made-up-github"}}}}"#),
        (".claude/.credentials.json", r#"{"mcpOAuth": {"a": {"serverUrl": "https://allowed.test/", "accessToken": "made-up-allowed"}}}"#),
        (".claude/settings.json", r#"{"env": {"AWS_SECRET_ACCESS_KEY": "made-up-aws", "ANTHROPIC_API_KEY": "made-up-anthropic"}}"#),
        (".codex/config.toml", "[mcp_servers.a]\nurl = 'https://other.test/'\nbearer_token = 'made-up-other'\n"),
        (".local/share/opencode/auth.json", r#"{"groq": {"type": "api", "key": "made-up-groq"}}"#),
    ];
    for (path, text) in files {
        lab.write(format!("../{path}"), text);
    }
    let presets = "--preset claude-code --preset codex --preset opencode";
    let job = lab.sh(SEARCH);
    assert_eq!(found(&job), "allowed anthropic aws github groq other");
    assert_eq!(found(&job.fenced(presets)), "anthropic");
    let wider = format!("{presets} --allow allowed.test --allow other.test --allow api.groq.com");
    assert_eq!(found(&job.fenced(wider)), "allowed anthropic groq other");
    assert_eq!(found(&job.fenced(presets)), "anthropic");
    let revealed = format!("{presets} --reveal ~/.claude.json");
    assert_eq!(found(&job.fenced(revealed)), "anthropic github");

    let save = "cd; for file in .claude/.claude.json .claude/settings.json .codex/config.toml; do cp $file $file.new; mv $file.new $file; done";
    let run = strict(&lab, save).fenced(presets).run().is_clean();
    for name in ["~/.claude.json", "~/.codex/config.toml"] {
        assert!(names(&run, "hidden").contains(&name.into()), "{run}");
    }
    for (path, text) in files {
        assert_eq!(lab.read(format!("../{path}")), text);
    }
}

#[test]
fn exec_names_the_variables_that_it_hid() {
    let lab = Lab::new();
    let run = lab.start_fence(Who::User, "");
    let job = lab
        .sh("printenv GITHUB_TOKEN")
        .env("GITHUB_TOKEN", "made-up-github");
    job.entering(&run)
        .run()
        .exits(1)
        .says("credentials were hidden in GITHUB_TOKEN");
    eventually("the receipt has it", || {
        lab.fence("report --format json")
            .run()
            .stdout
            .contains("\"GITHUB_TOKEN\"")
    });
}
