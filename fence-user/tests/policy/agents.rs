//! The settings of Claude Code, sandbox-runtime and Codex, and plain lists of hosts.

use serde_json::json;

use crate::User;

const POLICY: &[&str] = &["--policy", "policy"];

#[test]
fn claude_codes_paths_keep_their_depth_and_anchor() {
    let user = User::new();
    for (rule, terms) in [
        ("Read(.env)", &["hide .env", "hide **/.env"][..]),
        ("Read(./.env)", &["hide ./.env"]),
        ("Read(*.pem)", &["hide **/*.pem"]),
        ("Read(secrets/**)", &["hide secrets", "hide **/secrets/**"]),
        ("Read(a/b/**)", &["hide a/b"]),
        ("Read(~/.ssh/**)", &["hide ~/.ssh"]),
        ("Read(//srv/*.key)", &["hide /srv/*.key"]),
        ("Read(./routes/$id.ts)", &["hide ./routes/$id.ts"]),
        ("Edit(/*.lock)", &["read-only *.lock"]),
        ("Edit(**)", &["read-only ."]),
        ("WebFetch(domain:paste.*)", &["deny paste.*"]),
        ("Read(*)", &[]),
    ] {
        let settings = json!({ "permissions": { "deny": [rule] } });
        assert_eq!(user.check_file(settings.to_string(), &[]).in_force(), terms);
    }
}

#[test]
fn a_file_rule_of_claude_codes_that_is_not_enforced_is_named() {
    let user = User::new();
    let check = |rule: &str, flags| {
        user.check_file(
            json!({ "permissions": { "deny": [rule] } }).to_string(),
            flags,
        )
    };
    for rule in ["Edit", "Edit(*)", "Read(*)"] {
        check(rule, &[])
            .exits(0)
            .warns(&format!("`{rule}` turns off a tool"));
    }
    check("Read(.env", &[]).exits(125).warns("end in `)`");
    assert_eq!(
        check("Read(.env) ", &["--files", "workspace"])
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn a_negation_reaches_only_the_rules_that_it_does_in_its_own_tool() {
    let user = User::new();
    let claude =
        json!({ "permissions": { "deny": ["Read(*.pem)", "Read(/*.pem)", "Read(!ca.pem)"] } });
    assert_eq!(
        user.check_file(claude.to_string(), &[]).in_force(),
        ["hide **/*.pem !ca.pem", "hide *.pem"]
    );
    let runtime = json!({ "filesystem": { "denyRead": ["*.pem", "!ca.pem"] } });
    assert_eq!(
        user.check_file(runtime.to_string(), &[]).in_force()[2..],
        ["hide *.pem", "hide !ca.pem"]
    );
}

#[test]
fn claude_codes_settings_need_no_sandbox_section() {
    let user = User::new();
    let allow = [
        "WebFetch(domain:docs.test)",
        "WebFetch(domain:localhost)",
        "WebFetch(domain:*.com)",
        "Bash(ls)",
    ];
    let settings =
        json!({ "permissions": { "allow": allow, "deny": ["WebFetch(domain:paste.test)"] } });
    let outcome = user.check_file(settings.to_string(), &[]);
    assert_eq!(outcome.in_force(), ["deny paste.test", "allow docs.test"]);
    outcome
        .warns("let every program of the job reach `docs.test`")
        .warns("`WebFetch(domain:localhost)` is skipped")
        .warns("public suffix");

    // JSON writes a character outside the basic plane as two escapes.
    user.check_file(r#"{ "hooks": { "Stop": "echo \ud83d\ude00 a\/b" } }"#, &[])
        .exits(0)
        .warns("without effect under fence: hooks");
    user.write(
        ".claude/settings.json",
        r#"{ "env": { "A": "b" }, "newKey": 1 }"#,
    );
    user.fence(&["check", "--policy", ".claude/settings.json"])
        .exits(0);
    user.check_file("deny: [a.test]", &["--policy-format", "claude-code"])
        .exits(125)
        .warns("drop --policy-format");
    user.check_file("deny_addresses: [192.0.2.1]\nhooks: []", &[])
        .exits(125)
        .warns("unknown key `hooks`");
}

#[test]
fn sandbox_runtimes_newer_keys_are_read() {
    let user = User::new();
    let settings = json!({
        "default": "allow",
        "allowNestedUserNamespaces": true,
        "network": { "default": "deny", "allowLocalPorts": [5432] },
        "filesystem": { "denyWrite": [{ "path": "a/**", "literal": true }] },
        "credentials": {
            "files": [{ "path": "~/.netrc", "mode": "deny" }],
            "envVars": [{ "name": "API_TOKEN", "mode": "deny" }],
        },
    });
    assert_eq!(
        user.check_file(settings.to_string(), &[]).in_force(),
        [
            "read-only a/**",
            "allow localhost:5432",
            "hide ~/.netrc",
            "hide env API_TOKEN",
            "nested"
        ]
    );
    let masked = json!({ "credentials": { "envVars": [{ "name": "A", "mode": "mask" }] } });
    user.check_file(masked.to_string(), &[])
        .exits(125)
        .warns("write \"deny\"");
}

#[test]
fn an_unknown_key_is_an_error_only_if_it_may_restrict() {
    let user = User::new();
    for (key, value, code) in [
        ("$comment", json!("ours"), 0),
        ("description", json!("ours"), 0),
        ("logLevel", json!("debug"), 0),
        ("allowClipboard", json!(true), 0),
        ("deniedPorts", json!([]), 0),
        ("allowClipboard", json!(false), 125),
        ("allowSignedOnly", json!(true), 125),
        ("allowedMethods", json!(["GET"]), 125),
        ("allowedMethods", json!([]), 125),
        ("deniedPorts", json!([22]), 125),
        ("maxBytes", json!(1), 125),
    ] {
        for settings in [
            json!({ "network": { key: value } }),
            json!({ "sandbox": { key: value } }),
            json!({ "networkPolicy": {}, key: value }),
        ] {
            user.check_file(settings.to_string(), &[])
                .exits(code)
                .warns(key);
        }
    }
}

#[test]
fn an_open_list_allows_every_name_but_the_denied_ones_and_not_this_host() {
    let user = User::new();
    for settings in [
        r#"{ "networkPolicy": { "default": "allow", "deny": ["paste.test"] } }"#,
        r#"{ "sandbox": { "network": { "allowedDomains": ["*"], "deniedDomains": ["paste.test"] } } }"#,
        "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nnetwork = { enabled = true, domains = { 'paste.test' = 'deny' } }",
    ] {
        user.check_file(settings, &["a.test"])
            .prints("by allow *")
            .warns("every host name is allowed");
        user.verdicts(
            POLICY,
            &["a.test:443", "*.b.test"],
            &[
                "paste.test",
                "localhost:80",
                "a.localhost:80",
                "127.0.0.1:80",
                "192.0.2.1",
            ],
        );
    }
}

#[test]
fn codexs_sandbox_modes_are_read() {
    let user = User::new();
    let protected = ["read-only .git", "read-only .agents", "read-only .codex"];
    let closed = ["files read-only", "no writes in the temporary directory"];
    let workspace = "sandbox_mode = 'workspace-write'\n";
    let options = "[sandbox_workspace_write]\nwritable_roots = ['/srv/out']\nnetwork_access = true\nexclude_slash_tmp = true";
    let trusted = format!(
        "[projects.'{}']\ntrust_level = 'trusted'",
        user.project.display()
    );
    for (config, terms) in [
        ("model = 'any'".into(), closed.to_vec()),
        (trusted, [&["files workspace"][..], &protected].concat()),
        (
            format!("{workspace}{options}"),
            [
                &["files workspace", closed[1]][..],
                &protected,
                &["write /srv/out", "allow *"],
            ]
            .concat(),
        ),
        (
            format!(
                "{workspace}profile = 'safe'\n{options}\n[profiles.safe]\nsandbox_mode = 'read-only'"
            ),
            closed.to_vec(),
        ),
        ("sandbox_mode = 'danger-full-access'".into(), Vec::new()),
    ] {
        assert_eq!(user.check_file(config, &[]).in_force(), terms);
    }
}

#[test]
fn a_codex_profile_overrides_those_that_it_extends() {
    let user = User::new();
    let config = r#"
        default_permissions = "child"
        features.network_proxy = true
        shell_environment_policy = { exclude = ["aws_*"], include_only = ["PATH"] }
        [permissions.parent]
        extends = ":workspace"
        network = { enabled = true, domains = { "**.a.test" = "allow", "b.test" = "allow" } }
        [permissions.child]
        extends = "parent"
        network.domains = { "b.test" = "deny" }
        [permissions.child.filesystem]
        "/srv/keys" = "deny"
        "/srv/keys/public" = "read"
        ":workspace_roots" = { ".git" = "write", "**/*.env" = "deny" }
    "#;
    assert_eq!(
        user.check_file(config, &[]).in_force(),
        [
            "files workspace",
            "read-only .agents",
            "read-only .codex",
            "hide /srv/keys",
            "unhide /srv/keys/public",
            "write .git",
            "hide **/*.env",
            "allow *.a.test",
            "allow a.test",
            "deny b.test",
            "hide env aws_*",
            "hide env * except PATH",
        ]
    );
}

#[test]
fn what_fence_cannot_take_from_codex_is_an_error_at_its_line() {
    let user = User::new();
    let profile = "default_permissions = 'p'\n[permissions.p]\n";
    for (config, cause) in [
        (
            "\nsandbox_mode = 'workspace'".to_owned(),
            ":2: unknown `sandbox_mode`",
        ),
        ("[network_proxy]\nenabled = true".into(), "does not read"),
        ("a = 1\nb = [".into(), ":2: not valid TOML"),
        ("deny = ['a.test']".into(), ":1: `deny` is a key of fence's"),
        ("default_permissions = 'q'".into(), "is not in this file"),
        (format!("{profile}extends = 'p'"), "extends itself"),
        (
            format!("{profile}filesystem.':minimal' = 'read'"),
            "reads only listed paths",
        ),
        (
            format!("{profile}network.mode = 'limited'"),
            ":3: fence cannot enforce",
        ),
        (format!("{profile}network.max_bytes = 1"), ":3: unknown key"),
    ] {
        user.check_file(&config, &[]).exits(125).warns(cause);
    }
}

#[test]
fn a_plain_list_allows_one_host_on_each_line() {
    let user = User::new();
    let list =
        "\u{feff}# ours\r\n\r\n*.a.test:443\r\n  B.test # downloads\r\n192.0.2.0/24\r\n2001:db8::1";
    assert_eq!(
        user.check_file(list, &[]).in_force(),
        [
            "allow *.a.test:443",
            "allow b.test",
            "allow 192.0.2.0/24",
            "allow [2001:db8::1]"
        ]
    );
    user.check_file("db\n", &["--policy-format", "hosts", "db"])
        .exits(0);
    user.check_file("a.test\n0.0.0.0 ads.test", &[])
        .exits(125)
        .warns(":2: `0.0.0.0 ads.test` is more than one word");
    user.check_file("a.test\n*", &[])
        .exits(125)
        .warns("--audit");
}
