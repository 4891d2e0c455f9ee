//! `secrets` and `repos`, as people write them.

use super::User;

const CLEAN: &str = r#"
secrets:
  - ANTHROPIC_API_KEY
  - env: MY_KEY
    url: https://api.example.com
    url_env: MY_BASE_URL
    header: "Authorization: Bearer {}"
    requests: ["POST /v1/*"]
repos:
  - url: https://git.example.com/team/app
    push: ["agent/*"]
    token_env: GIT_TOKEN
"#;

#[test]
fn other_spellings_and_flags_give_the_same_routes() {
    let user = User::new();
    let clean = user.check_file(CLEAN, &[]);
    assert_eq!(
        clean.in_force(),
        [
            "secret ANTHROPIC_API_KEY to https://api.anthropic.com",
            "secret MY_KEY to https://api.example.com (POST /v1/*)",
            "repo https://git.example.com/team/app (push to agent/*, with GIT_TOKEN)",
        ]
    );
    for (old, new) in [
        ("\n", "\r\n"),
        ("https://api.example.com", "API.example.com:443"),
        ("[\"POST /v1/*\"]", "post /v1/*"),
        (
            "https://git.example.com/team/app",
            "git@git.example.com:team/app",
        ),
        ("team/app", "team/app/"),
        ("[\"agent/*\"]", "refs/heads/agent/*"),
    ] {
        assert_eq!(
            user.check_file(CLEAN.replace(old, new), &[]).in_force(),
            clean.in_force(),
            "{new}"
        );
    }
    let flags = [
        "check",
        "--secret=ANTHROPIC_API_KEY",
        "--secret={ env: MY_KEY, url: https://api.example.com, url_env: URL, requests: [POST /v1/*] }",
        "--repo={ url: https://git.example.com/team/app, push: [agent/*], token_env: GIT_TOKEN }",
    ];
    assert_eq!(user.fence(&flags).in_force(), clean.in_force());
}

#[test]
fn a_mistake_is_named_with_its_line_and_a_pasted_credential_is_not_repeated() {
    let user = User::new();
    for (old, new, message) in [
        ("ANTHROPIC_API_KEY", "ANTROPIC_API_KEY", "ANTHROPIC_API_KEY"),
        ("ANTHROPIC_API_KEY", "sk-made-up-value", "variable"),
        ("GIT_TOKEN", "glpat-made-up-value", "variable"),
        ("https://api", "http://api", "use https://api.example.com"),
        ("https://git", "https://me:made-up-value@git", "password"),
        ("    url_env: MY_BASE_URL\n", "", "no `url_env`"),
        ("Bearer {}", "Bearer made-up-value", "one {} for the key"),
        ("[\"POST /v1/*\"]", "[]", "`requests` is empty"),
        ("/team/app", "/", "name one repository"),
        ("/team/app", "/team/*", "`*`"),
        ("[\"agent/*\"]", "true", "list branches"),
        ("agent/*", "refs/tags/*", "not a branch"),
        ("token_env", "tokenenv", "did you mean `token_env`"),
        ("MY_BASE_URL", "ANTHROPIC_BASE_URL", "would lead to both"),
    ] {
        let outcome = user.check_file(CLEAN.replace(old, new), &[]);
        outcome
            .exits(125)
            .warns(message)
            .warns("policy:")
            .omits("made-up-value");
    }
}

#[test]
fn a_routes_host_is_off_the_list_even_under_a_preset_or_a_rule_that_names_it() {
    let user = User::new();
    let flags = [
        "--preset=claude-code",
        "--secret=ANTHROPIC_API_KEY",
        "--repo=git.example.com/a",
    ];
    user.verdicts(
        &flags,
        &["platform.claude.com"],
        &["api.anthropic.com", "git.example.com"],
    );
    let asked = user.fence(&[&["check", "git.example.com"], &flags[..]].concat());
    asked.prints("a route leads there: repo").omits("--allow");
    let listed = user.fence(
        &[
            &[
                "check",
                "api.anthropic.com",
                "--allow=api.anthropic.com:443",
            ],
            &flags[..],
        ]
        .concat(),
    );
    listed
        .exits(1)
        .warns("wins: direct connections there are refused");
    let preset = user.fence(&["check", "--preset=github", "--repo=github.com/team/app"]);
    preset.warns("a rule lists github.com and ssh.github.com");
}
