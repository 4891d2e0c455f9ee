//! Other tools' files.

use serde_json::{Value, json};

use crate::User;

const POLICY: &[&str] = &["--policy", "policy"];

fn network() -> Value {
    json!({
        "allowedDomains": ["example.com", "*.example.org:443", "192.0.2.1", "[2001:db8::1]:443"],
        "deniedDomains": ["bad.example.org", "*:22"],
        "deniedResolvedAddresses": ["10.0.0.0/8", "fd00::1:443"],
    })
}

#[test]
fn sandbox_runtime_and_claude_code_share_their_network_rules() {
    let user = User::new();
    for settings in [
        json!({ "network": network() }),
        json!({ "model": "any", "sandbox": { "network": network() } }),
    ] {
        user.write("policy", settings.to_string());
        user.verdicts(
            POLICY,
            &[
                "example.com:8080",
                "a.b.example.org:443",
                "192.0.2.1:80",
                "[2001:db8::1]:443",
            ],
            &[
                "www.example.com",
                "example.org",
                "a.example.org:80",
                "bad.example.org",
                "example.com:22",
                "192.0.2.1:22",
            ],
        );
        user.fence(&["check", "--policy", "policy"])
            .prints("deny 10.0.0.0/8")
            .prints("deny [fd00::1:443]");
    }
}

#[test]
fn sandbox_runtime_closes_writes_and_claude_code_keeps_the_workspace() {
    let user = User::new();
    let files = json!({ "allowWrite": ["out/**"], "denyWrite": [".env"], "denyRead": ["~/.ssh"], "allowRead": ["~/.ssh/config"] });
    let paths = [
        "write out",
        "read-only .env",
        "hide ~/.ssh",
        "unhide ~/.ssh/config",
    ];
    assert_eq!(
        user.check_file(json!({ "filesystem": files }).to_string(), &[])
            .in_force(),
        [
            &["files read-only", "no writes in the temporary directory"][..],
            &paths
        ]
        .concat()
    );
    let settings = json!({ "sandbox": { "filesystem": files }, "permissions": { "deny": ["WebFetch(domain:a.test)"] } });
    assert_eq!(
        user.check_file(settings.to_string(), &[]).in_force(),
        [&["deny a.test", "files workspace"][..], &paths].concat()
    );
}

#[test]
fn claude_codes_denied_paths_bind_the_job() {
    let user = User::new();
    let check = |deny: &[&str]| {
        let settings = json!({ "sandbox": {}, "permissions": { "deny": deny } });
        user.check_file(settings.to_string(), &[])
    };
    assert_eq!(
        check(&[
            "Read(./.env)",
            "Read(//srv/keys/**)",
            "Edit(/docs)",
            "Bash(rm:*)"
        ])
        .in_force(),
        [
            "hide ./.env",
            "hide /srv/keys",
            "read-only docs",
            "files workspace"
        ]
    );
}

#[test]
fn settings_without_meaning_are_named_once() {
    let settings =
        json!({ "network": { "allowLocalBinding": true }, "filesystem": {}, "allowPty": true });
    let outcome = User::new().check_file(settings.to_string(), &[]);
    outcome.exits(0).warns("allowLocalBinding, allowPty");
    assert_eq!(outcome.stderr.lines().count(), 1);
}

#[test]
fn what_cannot_be_enforced_is_an_error() {
    let user = User::new();
    for (settings, cause) in [
        (json!({ "network": { "tlsTerminate": {} } }), "tlsTerminate"),
        (
            json!({ "network": { "denyWrite": ["example.com"] } }),
            "denyWrite",
        ),
        (
            json!({ "network": { "deniedDomain": ["a.test"] } }),
            "did you mean `deniedDomains`",
        ),
        (json!({ "network": { "allowedDomains": ["*"] } }), "--audit"),
        (
            json!({ "network": {}, "credentials": { "envVars": [{ "name": "A" }] } }),
            "credentials",
        ),
        (
            json!({ "network": { "requireHostMatch": true } }),
            "requireHostMatch",
        ),
        (
            json!({ "networkPolicy": { "default": "ask" } }),
            "unknown default",
        ),
        (json!({ "readBoundary": "workspace" }), "readBoundary"),
        (
            json!({ "version": 1, "sandbox": { "ignoreMapping": { "/a": ["b"] } } }),
            "ignoreMapping",
        ),
        (
            json!({ "version": 2, "sandbox": { "type": "workspace_readonly" } }),
            "version",
        ),
        (json!({ "sandbox": { "cwd": "absent" } }), "no directory"),
    ] {
        user.check_file(settings.to_string(), &[])
            .exits(125)
            .warns("/policy:1: ")
            .warns(cause);
    }
}

#[test]
fn a_cursor_wildcard_covers_the_domain_itself() {
    let user = User::new();
    let policy = json!({ "default": "deny", "allow": ["*.example.com", "192.0.2.0/24", "2001:db8::/32"], "deny": ["*.bad.example.com"] });
    let settings = json!({ "networkPolicy": policy, "additionalReadwritePaths": ["~/out"], "additionalReadonlyPaths": ["vendor", user.home], "disableTmpWrite": true });
    let outcome = user.check_file(settings.to_string(), &[]);
    assert_eq!(
        outcome.in_force()[..4],
        [
            "files workspace",
            "write ~/out",
            "read-only vendor",
            "no writes in the temporary directory"
        ]
    );
    user.verdicts(
        POLICY,
        &[
            "example.com:22",
            "a.b.example.com",
            "192.0.2.9:80",
            "[2001:db8::9]",
        ],
        &["bad.example.com", "a.bad.example.com"],
    );
}

#[test]
fn cursorsandbox_names_the_project_and_can_close_the_network() {
    let user = User::new();
    user.write("../elsewhere/fence.yaml", "deny: [b.test]");
    let settings = |access: bool, allow: &[&str]| {
        let sandbox = json!({
            "type": "workspace_readwrite", "cwd": user.home.join("elsewhere"), "networkAccess": access, "blockGitWrites": false,
            "additionalReadonlyPaths": { "/opt/a": [], "/opt/b": ["c/**"] }, "ignoreMapping": {},
        });
        json!({ "version": 1, "networkPolicyStrict": true, "networkPolicy": { "allow": allow }, "sandbox": sandbox }).to_string()
    };
    let outcome = user.check_file(settings(true, &["a.test"]), &[]);
    outcome.prints(&format!("project: {}/elsewhere\n", user.home.display()));
    assert_eq!(
        outcome.in_force()[1..],
        [
            "files workspace",
            "read-only /opt/a",
            "read-only /opt/b/c",
            "write git's hooks and configuration",
            "allow a.test",
            "proxy",
            "deny b.test"
        ]
    );
    user.check_file(
        settings(false, &["a.test"]),
        &["--allow", "a.test", "a.test"],
    )
    .exits(1);
    user.check_file(settings(true, &[]), &["a.test"])
        .exits(1)
        .warns("--allow")
        .warns("--audit");
    user.check_file(settings(true, &[]), &["--allow", "a.test", "a.test"])
        .exits(0)
        .omits("networkAccess");
}

#[test]
fn harden_runner_defaults_to_port_443_and_must_be_named() {
    let user = User::new();
    let endpoints = "example.com  *.example.org:80\r\n\tgit.test:22 192.0.2.1\n";
    user.check_file(endpoints, &[])
        .exits(125)
        .warns("--policy-format harden-runner");
    user.verdicts(
        &["--policy", "policy", "--policy-format", "harden-runner"],
        &[
            "example.com:443",
            "a.b.example.org:80",
            "git.test:22",
            "192.0.2.1:443",
        ],
        &[
            "example.com:80",
            "example.org:80",
            "git.test:443",
            "192.0.2.1:80",
        ],
    );
}
