//! A job writes the account's id as well as the token, so a new token reaches the user only if its
//! vendor says that it is theirs. The jobs here are scripts that write what an agent would.

use serde_json::json;

use super::vendor::{Vendor, is_for_a_token, jwt};
use super::*;
use crate::proxy::Company;

/// An agent's file of tokens, in which `REFRESH` stands for the refresh token. All else in it says that
/// the account is "me".
struct SignIn {
    preset: &'static str,
    path: &'static str,
    template: String,
}

fn claude_code() -> SignIn {
    SignIn {
        preset: "claude-code",
        path: ".claude/.credentials.json",
        template:
            json!({"claudeAiOauth": {"accessToken": "of-REFRESH", "refreshToken": "REFRESH"}})
                .to_string(),
    }
}

fn with_a_vendor() -> [SignIn; 3] {
    let token = jwt("me", 1);
    let codex = json!({"account_id": "me", "access_token": token, "id_token": token, "refresh_token": "REFRESH"});
    let opencode =
        json!({"type": "oauth", "accountId": "me", "access": token, "refresh": "REFRESH"});
    [
        claude_code(),
        SignIn {
            preset: "codex",
            path: ".codex/auth.json",
            template: json!({"tokens": codex}).to_string(),
        },
        SignIn {
            preset: "opencode",
            path: ".local/share/opencode/auth.json",
            template: json!({"openai": opencode}).to_string(),
        },
    ]
}

impl SignIn {
    fn saving(&self, token: &str) -> String {
        let text = self.template.replace("REFRESH", token);
        let path = self.path;
        format!("cd; mkdir -p $(dirname {path}); echo '{text}' >{path}.new; mv {path}.new {path}")
    }

    fn save<'lab>(&self, lab: &'lab Lab, token: &str) -> Job<'lab> {
        script(lab, &self.saving(token))
    }

    fn flags(&self) -> String {
        format!("--preset {}", self.preset)
    }

    fn users(&self, lab: &Lab) -> String {
        lab.read(format!("../{}", self.path))
    }
}

fn lab_with_vendor() -> (Lab, Vendor, Log<Request>) {
    let vendor = Vendor::default();
    let server = vendor.clone();
    let (lab, api) = lab_with(move |request| server.answer(request));
    let account = json!({"oauthAccount": {"accountUuid": "me", "organizationUuid": "2"}});
    lab.write("../.claude.json", account.to_string());
    (lab, vendor, api)
}

#[test]
fn another_accounts_opaque_token_beside_the_users_ids_does_not_reach_the_user() {
    let (lab, vendor, _) = lab_with_vendor();
    vendor.issue("mine", "me");
    for sign_in in with_a_vendor() {
        vendor.issue("theirs", "them");
        sign_in.save(&lab, "theirs").run().succeeds();
        assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["them"]);
        sign_in.save(&lab, "mine").run().succeeds();
        let mine = sign_in.users(&lab);

        for (token, line) in [("theirs", "another account"), ("made-up", "not valid")] {
            let run = sign_in.save(&lab, token).fenced(sign_in.flags()).run();
            run.succeeds().says(line);
            assert_eq!(sign_in.users(&lab), mine);
            let next = script(&lab, &format!("cat ~/{}", sign_in.path));
            let next = next.fenced(sign_in.flags()).run();
            assert_eq!(vendor.accounts_in(&next.stdout), ["me"], "{next}");
        }
    }
}

#[test]
fn a_renewal_reaches_the_user_and_the_job_while_it_runs_despite_an_outage() {
    let (lab, vendor, _) = lab_with_vendor();
    for sign_in in with_a_vendor() {
        sign_in.save(&lab, "spent").run().succeeds();
        vendor.issue("renewed", "me");
        vendor.fail_next(1);
        let path = sign_in.path;
        let wait = format!("until grep -q new-refresh {path}; do sleep 0.05; done; cat {path}");
        let job = script(&lab, &format!("{}; {wait}", sign_in.saving("renewed")));
        let run = job.fenced(sign_in.flags()).run().succeeds();
        assert_healthy(&run);
        assert_eq!(vendor.accounts_in(&run.stdout), ["me"]);
        assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["me"]);
    }
}

#[test]
fn a_renewal_that_cannot_be_confirmed_waits_for_the_next_run() {
    let (lab, vendor, api) = lab_with_vendor();
    let sign_in = claude_code();
    sign_in.save(&lab, "spent").run().succeeds();
    vendor.issue("renewed", "me");
    let renew = sign_in.save(&lab, "renewed");

    let denied = renew.fenced("--preset claude-code --deny platform.claude.com");
    denied
        .run()
        .succeeds()
        .says("platform.claude.com is not on the list");
    assert!(!api.seen().iter().any(is_for_a_token));

    let next = script(&lab, "true").fenced(sign_in.flags());
    vendor.fail_next(usize::MAX);
    next.run().succeeds().says("status 503").says("tries again");
    assert!(sign_in.users(&lab).contains("\"spent\""));

    vendor.fail_next(0);
    assert_healthy(&next.run().succeeds());
    assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["me"]);
}

#[test]
fn a_renewal_is_confirmed_through_the_companys_proxy() {
    let (lab, vendor, _) = lab_with_vendor();
    let company = Company::start(&lab, spare(81));
    let sign_in = claude_code();
    sign_in.save(&lab, "spent").run().succeeds();
    vendor.issue("renewed", "me");
    let renew = sign_in
        .save(&lab, "renewed")
        .env("HTTPS_PROXY", company.url());
    renew.fenced(sign_in.flags()).run().succeeds();
    assert_eq!(
        company.requests(),
        ["CONNECT platform.claude.com:443 HTTP/1.1"]
    );
    assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["me"]);
}

#[test]
fn a_job_cannot_choose_the_account_of_a_sign_in_that_names_none() {
    let (lab, vendor, _) = lab_with_vendor();
    let sign_in = claude_code();
    lab.write("../.claude.json", "{}");
    sign_in.save(&lab, "mine").run().succeeds();
    vendor.issue("mine", "me");
    let account = json!({"oauthAccount": {"accountUuid": "them", "organizationUuid": "2"}});
    let name_account = script(&lab, &format!("echo '{account}' >~/.claude/.claude.json"));

    vendor.fail_next(1);
    name_account.fenced(sign_in.flags()).run().succeeds();
    assert_eq!(lab.read("../.claude.json"), "{}");
    for outages in [1, 0] {
        vendor.fail_next(outages);
        vendor.issue("theirs", "them");
        sign_in
            .save(&lab, "theirs")
            .fenced(sign_in.flags())
            .run()
            .succeeds();
        assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["me"]);
    }
}

#[test]
fn an_opaque_token_that_no_vendor_is_asked_about_stays_with_the_job() {
    let (lab, _, api) = lab_with_vendor();
    #[rustfmt::skip]
    let files = [
        ("claude-code", ".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "REFRESH", "refreshToken": "same"}}"#),
        ("gemini-cli", ".gemini/oauth_creds.json", r#"{"access_token": "REFRESH", "refresh_token": "same"}"#),
        ("cursor-agent", ".config/cursor/auth.json", r#"{"accessToken": "same", "refreshToken": "REFRESH"}"#),
        ("opencode", ".local/share/opencode/auth.json", r#"{"other": {"type": "oauth", "access": "same", "refresh": "REFRESH"}}"#),
    ];
    for (preset, path, template) in files {
        let sign_in = SignIn {
            preset,
            path,
            template: template.into(),
        };
        sign_in.save(&lab, "theirs").run().succeeds();
        assert!(sign_in.users(&lab).contains("theirs"));
        sign_in.save(&lab, "mine").run().succeeds();
        let mine = sign_in.users(&lab);
        sign_in
            .save(&lab, "theirs")
            .fenced(sign_in.flags())
            .run()
            .succeeds();
        assert_eq!(sign_in.users(&lab), mine, "{preset}");
    }
    assert!(api.seen().is_empty());
}

#[test]
fn a_renewal_survives_a_full_state_directory() {
    let (lab, vendor, _) = lab_with_vendor();
    let small = "cd /home/alice; mkdir -p .local/state; mount -t tmpfs -o size=4m none .local/state; chown -R alice .local";
    lab.sh(small).by(Who::Root).run().succeeds();
    let sign_in = claude_code();
    sign_in.save(&lab, "spent").run().succeeds();
    vendor.issue("renewed", "me");
    let path = sign_in.path;
    let text = sign_in.template.replace("REFRESH", "renewed");
    let renew = format!(
        "cd; echo '{text}' >{path}.new; cat /dev/zero >.claude/filler || true; echo full; read go
         mv {path}.new {path}; cat /dev/zero >.claude/more || true"
    );
    let mut run = script(&lab, &renew).fenced(sign_in.flags()).spawn();
    run.expect("full");
    // The job's copy of this file, and the base, have no room for the change.
    let settings = json!({"oauthAccount": {"accountUuid": "me", "organizationUuid": "2"}, "notes": "x".repeat(20_000)});
    lab.write("../.claude.json", settings.to_string());
    run.send("\n");
    run.wait();
    assert_eq!(vendor.accounts_in(&sign_in.users(&lab)), ["me"]);
}

#[test]
fn passing_a_change_on_loses_nothing_that_an_unfenced_agent_saves_meanwhile() {
    const SAVE: &str = "import json, os, time
def save(path, key, value):
    path = os.path.expanduser(path)
    with open(path) as file:
        settings = json.load(file)
    settings[key] = value
    with open(path + '.new', 'w') as file:
        json.dump(settings, file)
    os.rename(path + '.new', path)
    time.sleep(0.005)";
    const IN_THE_FENCE: &str = "print('started', flush=True)
while not os.path.exists('stop'):
    save('~/.claude/.claude.json', 'lastOnboardingVersion', time.time())";
    const OUTSIDE: &str = "for number in range(300): save('~/.claude.json', f'key{number}', True)";

    let (lab, _, _) = lab_with_vendor();
    let python = |steps| lab.command(["python3", "-c", &format!("{SAVE}\n{steps}")]);
    let mut run = python(IN_THE_FENCE).fenced("--preset claude-code").spawn();
    run.expect("started");
    python(OUTSIDE).run().succeeds();
    lab.write("stop", "");
    run.wait().succeeds();

    let settings = lab.read("../.claude.json");
    assert_eq!(settings.matches("\"key").count(), 300);
    assert!(settings.contains("lastOnboardingVersion"), "{settings}");
}
