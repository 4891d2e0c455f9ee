//! The agents and the vendors' SDKs work through the route of a well-known secret.

use serde_json::json;

use super::*;

const KEY: &str = "made-up-key-0123456789";

/// Each request that carries a key has the real one in `header`, and there is one.
fn assert_keyed(api: &Log<Request>, host: &str, header: &str) {
    let mut seen = api.seen();
    seen.retain(|request| request.header("Host") == Some(host));
    let is_keyed = |request: &Request| request.header(header).is_some_and(|it| it.ends_with(KEY));
    assert!(!seen.is_empty() && seen.iter().all(is_keyed), "{seen:?}");
}

fn works(agent: &Agent, variable: &str, (host, header): (&str, &str)) {
    let (lab, api) = lab();
    let work = format!(
        "env >environment; curl -s https://{host}/; git ls-remote --get-url git@git.test:team/app >route"
    );
    lab.write("/srv/work", work);
    let job = script(&lab, &format!("{} {}", agent.start, api::ORDER)).env(variable, KEY);
    let flags = format!(
        "{} --secret {variable} --repo https://git.test/team/app",
        agent.flags()
    );
    let run = job.fenced(flags).run().succeeds().prints(api::ANSWER);
    assert_keyed(&api, host, header);
    assert!(!lab.read("environment").contains(KEY));
    assert!(lab.read("route").starts_with("http://127.0.0.1:"));
    assert_eq!(denied(&run), [host], "{run}");
    let mut denials = run.receipt().json["denials"].as_array().unwrap().clone();
    denials.retain(|row| row["host"] == host && row["quiet"] != true);
    assert!(
        denials.iter().all(|row| row["command"][0] == "curl"),
        "{run}"
    );
}

const ANTHROPIC: (&str, &str) = ("api.anthropic.com", "x-api-key");
const OPENAI: (&str, &str) = ("api.openai.com", "Authorization");
const GOOGLE: (&str, &str) = ("generativelanguage.googleapis.com", "x-goog-api-key");

#[test]
fn claude_code() {
    works(&CLAUDE, "ANTHROPIC_API_KEY", ANTHROPIC);
}

#[test]
fn codex() {
    works(&CODEX, "CODEX_API_KEY", OPENAI);
}

#[test]
fn gemini_cli() {
    works(&GEMINI, "GEMINI_API_KEY", GOOGLE);
}

#[test]
fn opencode() {
    works(&OPENCODE, "ANTHROPIC_API_KEY", ANTHROPIC);
}

#[test]
fn aider() {
    works(&AIDER, "OPENAI_API_KEY", OPENAI);
}

#[test]
fn codex_finds_the_route_by_its_path_with_settings_of_its_own_and_a_stored_key() {
    let (lab, api) = lab();
    script(&lab, &format!("echo {KEY} | codex login --with-api-key"))
        .run()
        .succeeds();
    for start in [
        "/opt/tools/bin/codex exec",
        "codex -c hide_agent_reasoning=true exec",
        "codex exec -c hide_agent_reasoning=true",
    ] {
        let job = lab
            .command(start.split(' '))
            .args(["hello"])
            .env("PATH", TOOLS_PATH);
        let run = job
            .env("OPENAI_API_KEY", KEY)
            .fenced("--preset codex --secret OPENAI_API_KEY")
            .run();
        run.succeeds().prints(api::ANSWER);
    }
    assert_keyed(&api, OPENAI.0, OPENAI.1);
    let search = script(&lab, "grep -rlsa 'made-up-[k]ey' ~ || :").env("OPENAI_API_KEY", KEY);
    search
        .fenced("--preset codex --secret OPENAI_API_KEY")
        .run()
        .prints_only("");
    assert!(lab.read("../.codex/auth.json").contains(KEY));
}

#[test]
fn the_vendors_python_sdks() {
    let (lab, api) = lab();
    let mut job = lab.command(["python3", "-c", include_str!("../programs/route_sdks.py")]);
    let names = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"];
    for name in names {
        job = job.env(name, KEY);
    }
    let job = job
        .env("PYTHONPATH", "/opt/tools/sdks")
        .fenced_with(names.map(|it| format!("--secret={it}")));
    job.run()
        .is_clean()
        .prints_only(&format!("{}\n", api::ANSWER).repeat(3));
    for (host, header) in [ANTHROPIC, OPENAI, GOOGLE] {
        assert_keyed(&api, host, header);
    }
}

#[test]
fn claude_code_with_a_subscriptions_token() {
    works(
        &CLAUDE,
        "CLAUDE_CODE_OAUTH_TOKEN",
        (ANTHROPIC.0, "Authorization"),
    );
}

#[test]
fn claude_code_takes_the_route_to_the_users_base_url_and_never_to_the_projects() {
    let (lab, api) = lab();
    let settings =
        |host: &str| json!({"env": {"ANTHROPIC_BASE_URL": format!("https://{host}")}}).to_string();
    let job = script(&lab, "claude -p hello").env("ANTHROPIC_API_KEY", KEY);
    let job = job.fenced("--preset claude-code --secret ANTHROPIC_API_KEY");
    lab.write(".claude/settings.json", settings("chatgpt.com"));
    job.run().succeeds().prints(api::ANSWER);
    assert_keyed(&api, ANTHROPIC.0, ANTHROPIC.1);

    lab.write("../.claude/settings.json", settings("api.openai.com"));
    job.run().succeeds().prints(api::ANSWER);
    assert_keyed(&api, "api.openai.com", ANTHROPIC.1);
    assert!(
        api.seen()
            .iter()
            .all(|it| it.header("Host") != Some("chatgpt.com"))
    );
    assert_eq!(
        lab.read("../.claude/settings.json"),
        settings("api.openai.com")
    );
}

#[test]
fn claude_codes_web_fetch_reads_a_listed_host() {
    let (lab, api) = lab_with(|request| {
        let text = String::from_utf8_lossy(&request.body);
        let input = json!({"url": "https://allowed.test/page.txt", "prompt": "read"});
        let is_first = text.contains("fetch-it") && !text.contains("tool_result");
        is_first.then(|| api::messages(Some(("WebFetch", input))))
    });
    lab.write("/tmp/www/page.txt", "words-of-the-page");
    let job = script(&lab, &format!("{} fetch-it", CLAUDE.start)).env("ANTHROPIC_API_KEY", KEY);
    let run = job
        .fenced(format!("{} --secret ANTHROPIC_API_KEY", CLAUDE.flags()))
        .run()
        .succeeds();
    let has_page =
        |request: &Request| String::from_utf8_lossy(&request.body).contains("words-of-the-page");
    assert!(api.seen().iter().any(has_page), "{run}");
    assert_eq!(denied(&run), [""; 0]);
    lab.sh("test ! -e ~/.claude/settings.json").run().succeeds();
}

#[test]
fn git_in_claude_codes_own_sandbox_reaches_its_route() {
    let (lab, _) = lab();
    lab.dns().add("git.test", [spare(81)]);
    lab.https_with((spare(81), 443), &["git.test"], |_| {
        Response::ok(format!("{:040}\trefs/heads/reached\n", 1))
    });
    lab.write(
        "/srv/work",
        "git ls-remote git@git.test:team/app >report 2>&1",
    );
    let settings = json!({"sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false,
        "network": {"allowedDomains": ["127.0.0.1"]}}});
    let command = format!(
        "{}; claude --settings '{settings}' --allowedTools Bash -p {}",
        CLAUDE.key,
        api::ORDER
    );
    let flags = "--preset claude-code --repo https://git.test/team/app";
    script(&lab, &command).fenced(flags).run().succeeds();
    let report = lab.read("report");
    assert!(report.contains("refs/heads/reached"), "{report}");
}

#[test]
fn the_sdks_follow_their_apis_own_urls_through_the_route() {
    let file = format!("https://{}/v1beta/files/1", GOOGLE.0);
    let uploaded = json!({"file": {"uri": file}});
    let (lab, api) = lab_with(move |request| {
        let with = |name, value: String| Response {
            headers: vec![(name, value)],
            ..Response::ok(uploaded.to_string())
        };
        Some(match request.path.split('?').next()? {
            "/v1/messages/batches/batch_1" => api::as_json(
                json!({"results_url": format!("https://{}/v1/messages/batches/batch_1/results", ANTHROPIC.0)}),
            ),
            "/v1/messages/batches/batch_1/results" => {
                Response::ok(json!({"custom_id": "a-result"}).to_string() + "\n")
            }
            _ if request.path.contains("upload_id") => with("X-Goog-Upload-Status", "final".into()),
            path => with(
                "X-Goog-Upload-URL",
                format!("https://{}{path}?upload_id=1", GOOGLE.0),
            ),
        })
    });
    let job = lab.command(["python3", "-c", include_str!("../programs/route_links.py")]);
    let job = job
        .env("ANTHROPIC_API_KEY", KEY)
        .env("GOOGLE_API_KEY", KEY)
        .env("PYTHONPATH", "/opt/tools/sdks");
    let run = job
        .fenced("--secret ANTHROPIC_API_KEY --secret GOOGLE_API_KEY")
        .run();
    run.is_clean().prints_only(&format!("a-result\n{file}\n"));
    assert_keyed(&api, ANTHROPIC.0, ANTHROPIC.1);
    assert_keyed(&api, GOOGLE.0, GOOGLE.1);
    assert!(api.seen().iter().all(|it| !it.path.contains("stand-in")));
}
