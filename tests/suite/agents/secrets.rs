//! The agents and the vendors' SDKs work through the route of a well-known secret.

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
