//! A sign-in or a renewed token from a fenced run is the user's too. A server accepts each refresh
//! token once, so a renewal that stayed in the fence would sign the user out.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fence_lab::*;
use serde_json::json;

use super::api::{ANSWER, as_json};
use super::vendor::{Vendor, is_for_a_token, jwt};
use super::*;

/// A lab whose vendor takes `old-refresh` for a token of the account "1", and signs everyone in to that.
fn lab_with_accounts() -> (Lab, Log<Request>) {
    let vendor = Vendor::default();
    vendor.issue("old-refresh", "1");
    lab_with(move |request| vendor.answer(request).or_else(|| accounts(request)))
}

fn accounts(request: &Request) -> Option<Response> {
    let path = request.path.split('?').next()?;
    let body = match path {
        "/api/oauth/profile" => {
            json!({"account": {"uuid": "1", "email": "test@example.com"}, "organization": {"uuid": "2", "organization_type": "claude_pro"}})
        }
        "/api/oauth/claude_cli/roles" => json!({}),
        "/backend-api/wham/accounts/check" => {
            json!({"accounts": [{"id": "1", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]})
        }
        "/tokeninfo" => json!({"expires_in": 36_000, "scope": "email"}),
        "/oauth2/v2/userinfo" => json!({"email": "test@example.com"}),
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "lab"})
        }
        _ => return None,
    };
    Some(as_json(body))
}

/// `command` answers a prompt with the account in the file `path`, fenced and then unfenced.
fn uses_the_account(lab: &Lab, api: &Log<Request>, agent: &Agent, command: &str, path: &str) {
    let job = script(lab, &format!("{command} hello"));
    let run = job.fenced(agent.flags()).run().succeeds().prints(ANSWER);
    assert_healthy(&run);
    assert!(lab.read(path).contains("new-refresh"), "{run}");
    let before = api.seen().len();
    job.run().succeeds().prints(ANSWER);
    assert!(!api.seen()[before..].iter().any(is_for_a_token));
}

fn save(lab: &Lab, files: &[(&str, serde_json::Value)]) {
    for (path, content) in files {
        let save = format!("cd; mkdir -p $(dirname {path}); echo '{content}' >{path}");
        script(lab, &save).run().succeeds();
    }
}

fn renews(agent: &Agent, command: &str, files: &[(&str, serde_json::Value)]) {
    let (lab, api) = lab_with_accounts();
    save(&lab, files);
    let path = format!("/home/alice/{}", files[0].0);
    uses_the_account(&lab, &api, agent, command, &path);
}

#[test]
fn claude_code_renews_its_token() {
    let token = json!({"accessToken": "old", "refreshToken": "old-refresh", "expiresAt": 1, "scopes": ["user:inference", "user:profile"]});
    let tokens = (".claude/.credentials.json", json!({"claudeAiOauth": token}));
    let account = json!({"oauthAccount": {"accountUuid": "1", "organizationUuid": "2"}});
    renews(
        &CLAUDE,
        CLAUDE.start,
        &[tokens.clone(), (".claude.json", account)],
    );
    // As in a container into which only the tokens were copied.
    renews(&CLAUDE, CLAUDE.start, &[tokens]);
}

#[test]
fn codex_renews_its_token() {
    let tokens = json!({"id_token": jwt("1", 1), "access_token": jwt("1", 1), "refresh_token": "old-refresh", "account_id": "1"});
    let file =
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
    renews(&CODEX, CODEX.start, &[(".codex/auth.json", file)]);
}

#[test]
fn opencode_renews_its_token() {
    let file = json!({"openai": {"type": "oauth", "access": jwt("1", 1), "refresh": "old-refresh", "expires": 1}});
    let files = [(".local/share/opencode/auth.json", file)];
    renews(&OPENCODE, "opencode run -m openai/gpt-5.4", &files);
}

/// Google's refresh token does not change, so the user's agent gets an access token for itself.
#[test]
fn gemini_cli_renews_its_token() {
    let token = json!({"access_token": "old", "refresh_token": "old-refresh", "expiry_date": 1});
    let settings = json!({"security": {"auth": {"selectedType": "oauth-personal"}}});
    let files = [
        (".gemini/oauth_creds.json", token),
        (".gemini/settings.json", settings),
    ];
    let (lab, api) = lab_with_accounts();
    save(&lab, &files);
    let users = || lab.read("/home/alice/.gemini/oauth_creds.json");
    let before = users();
    let job = script(&lab, &format!("{} hello", GEMINI.start));
    assert_healthy(&job.fenced(GEMINI.flags()).run().succeeds().prints(ANSWER));
    assert!(api.seen().iter().any(is_for_a_token));
    assert_eq!(users(), before);
    job.run().succeeds().prints(ANSWER);
}

/// The vendor's first token is the agent's own. The second is from fence's exchange, which revokes the first.
/// If the agent has a request under way just then, it renews again with the second, and fence exchanges that too.
#[test]
fn a_running_agent_goes_on_with_the_tokens_from_fences_exchange() {
    let claude = json!({"accessToken": "old", "refreshToken": "old-refresh", "expiresAt": 1, "scopes": ["user:inference", "user:profile"]});
    let account = json!({"oauthAccount": {"accountUuid": "1", "organizationUuid": "2"}});
    let codex = json!({"id_token": jwt("1", 1), "access_token": jwt("1", 1), "refresh_token": "old-refresh", "account_id": "1"});
    let codex =
        json!({"auth_mode": "chatgpt", "tokens": codex, "last_refresh": "2020-01-01T00:00:00Z"});
    for (agent, path, content) in [
        (
            CLAUDE,
            ".claude/.credentials.json",
            json!({"claudeAiOauth": claude}),
        ),
        (CODEX, ".codex/auth.json", codex),
    ] {
        let (lab, api) = lab_with_accounts();
        save(&lab, &[(path, content), (".claude.json", account.clone())]);
        let work = format!(
            "until grep -q 'new-refresh-[246]' ~/{path}; do sleep 0.05; done; touch waited"
        );
        lab.write("/srv/work", work);
        // With an account, Codex would compress its requests, which the mock cannot read.
        let settings = "features.enable_request_compression = false";
        lab.write("../.codex/config.toml", settings);
        let job = script(&lab, &format!("{} {}", agent.start, api::ORDER));
        assert_healthy(&job.fenced(agent.flags()).run().succeeds().prints(ANSWER));
        assert_eq!(lab.read("waited"), "");
        let issued = api.seen().iter().filter(|it| is_for_a_token(it)).count();
        assert!([2, 4, 6].contains(&issued), "{issued} requests for a token");
        let users = lab.read(format!("../{path}"));
        assert!(users.contains(&format!("new-refresh-{issued}")), "{users}");
    }
}

/// Starts `command`, and does what a browser outside the fence would do with the URL that it prints.
fn signs_in(agent: &Agent, command: &str, path: &str, browse: impl Fn(&Lab, &mut Running, &str)) {
    let (lab, api) = lab_with_accounts();
    let login = script(&lab, &format!("{command} 2>&1"));
    let mut login = login.fenced(agent.flags()).spawn();
    let mut lines = std::iter::repeat_with(|| login.read_line());
    let url = lines.find(|line| line.starts_with("https://")).unwrap();
    browse(&lab, &mut login, url.trim());
    let run = login.wait().succeeds().says("the job signed in");
    assert!(denied(&run).is_empty(), "{run}");
    uses_the_account(&lab, &api, agent, agent.start, path);
}

#[test]
fn claude_code_signs_in_with_a_pasted_code() {
    let path = "/home/alice/.claude/.credentials.json";
    signs_in(&CLAUDE, "claude auth login", path, |_, login, _| {
        login.expect("Paste code");
        login.send("made-up#state\n");
    });
}

#[test]
fn codex_signs_in_through_a_browser_outside() {
    let path = "/home/alice/.codex/auth.json";
    signs_in(&CODEX, "codex login", path, |lab, _, url| {
        let state = url
            .split('&')
            .find(|part| part.starts_with("state="))
            .unwrap();
        let url = format!("http://localhost:1455/auth/callback?code=made-up&{state}");
        lab.command(["curl", "-sL", &url]).run().succeeds();
    });
}

#[test]
fn claude_code_signs_in_again_to_the_users_account_and_to_no_other() {
    let (lab, _) = lab_with_accounts();
    let tokens = "/home/alice/.claude/.credentials.json";
    let login = script(&lab, "claude auth login 2>&1");
    let signs_in_over = |account: &str, login: &Job| {
        let token = json!({"accessToken": "old", "refreshToken": "old-refresh", "expiresAt": 4e12});
        let token = json!({"claudeAiOauth": token});
        let account = json!({"oauthAccount": {"accountUuid": account, "organizationUuid": "2"}});
        let save = format!(
            "mkdir -p ~/.claude; echo '{token}' >{tokens}; echo '{account}' >~/.claude.json"
        );
        lab.sh(save).run().succeeds();
        let mut login = login.spawn();
        login.expect("Paste code");
        login.send("made-up#state\n");
        login.wait().succeeds()
    };
    // The server always answers with the account "1".
    signs_in_over("mine", &login);
    assert!(lab.read(tokens).contains("new-refresh"));

    let fenced = login.fenced(CLAUDE.flags());
    signs_in_over("mine", &fenced).says("another account");
    assert!(lab.read(tokens).contains("old-refresh"));
    assert!(lab.read("/home/alice/.claude.json").contains("mine"));

    assert_healthy(&signs_in_over("1", &fenced));
    assert!(lab.read(tokens).contains("new-refresh"));
}

#[test]
fn no_agents_sign_in_is_changed_to_another_account() {
    // Each has `WHO` in the one place that tells the accounts apart, or `JWT` for a token that names it.
    #[rustfmt::skip]
    let files = [
        ("claude-code", ".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "JWT"}}"#),
        ("codex", ".codex/auth.json", r#"{"tokens": {"account_id": "WHO", "refresh_token": "a"}}"#),
        ("codex", ".codex/auth.json", r#"{"tokens": {"account_id": "a", "access_token": "JWT"}}"#),
        ("codex", ".codex/auth.json", r#"{"OPENAI_API_KEY": "WHO"}"#),
        ("gemini-cli", ".gemini/oauth_creds.json", r#"{"access_token": "a", "refresh_token": "WHO"}"#),
        ("opencode", ".local/share/opencode/auth.json", r#"{"anthropic": {"type": "api", "key": "WHO"}}"#),
        ("copilot-cli", ".copilot/config.json", r#"{"copilotTokens": {"https://example.com:a": "WHO"}}"#),
        ("cursor-agent", ".config/cursor/auth.json", r#"{"accessToken": "JWT"}"#),
    ];
    let lab = Lab::new();
    for (preset, path, template) in files {
        let sign_in = |who: &str| {
            let claims = URL_SAFE_NO_PAD.encode(json!({"sub": who}).to_string());
            let text = template.replace("WHO", who);
            let text = text.replace("JWT", &format!("e30.{claims}.made-up"));
            lab.sh(format!(
                "cd; mkdir -p $(dirname {path}); echo '{text}' >{path}"
            ))
        };
        let users = || lab.read(format!("/home/alice/{path}"));
        sign_in("them").run().succeeds();
        let theirs = users();
        sign_in("me").run().succeeds();
        let mine = users();
        assert_ne!(mine, theirs);

        let run = sign_in("them").fenced(format!("--preset {preset}")).run();
        run.succeeds().says("another account").says(path);
        assert_eq!(users(), mine, "{preset}");
    }
}

#[test]
fn a_hidden_sign_in_does_not_count_as_none() {
    let lab = Lab::new();
    let tokens = "~/.claude/.credentials.json";
    let plant = lab.sh(r#"echo '{"primaryApiKey": "theirs"}' >~/.claude/.claude.json"#);
    let job = plant.fenced(format!("--preset claude-code --hide {tokens}"));
    let has_theirs = lab.sh("grep -q theirs ~/.claude.json");
    let sign_in = json!({"claudeAiOauth": {"accessToken": "mine"}});
    let setup = format!("mkdir ~/.claude; echo '{sign_in}' >{tokens}; echo {{}} >~/.claude.json");
    lab.sh(setup).run().succeeds();
    job.run().succeeds();
    has_theirs.run().fails();

    lab.sh(format!("rm {tokens}")).run().succeeds();
    plant.fenced("--preset claude-code").run().succeeds();
    has_theirs.run().succeeds();
}
