//! The real coding agents, each under its preset, against mock APIs at their makers' own host names.

mod api;
mod renewals;
mod sandboxes;
mod secrets;
mod sessions;
mod sign_in;
mod state;
mod vendor;
mod work;

use fence_lab::servers::{CA_FILE, Log, Request, Response};
use fence_lab::*;

/// The lab's resolver leads these to its own server.
const HOSTS: [&str; 11] = [
    "api.anthropic.com",
    "api.individual.githubcopilot.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "cloudcode-pa.googleapis.com",
    "generativelanguage.googleapis.com",
    "oauth2.googleapis.com",
    "platform.claude.com",
    "raw.githubusercontent.com",
    "www.googleapis.com",
];

struct Agent {
    preset: &'static str,
    /// Sets a made-up key.
    key: &'static str,
    /// Each is followed by a prompt.
    start: &'static str,
    resume: &'static str,
}

const CLAUDE: Agent = Agent {
    preset: "claude-code",
    key: "export ANTHROPIC_API_KEY=made-up",
    start: "claude --dangerously-skip-permissions -p",
    resume: "claude --continue -p",
};
const CODEX: Agent = Agent {
    preset: "codex",
    key: "export CODEX_API_KEY=made-up",
    start: "codex exec --sandbox danger-full-access",
    resume: "codex exec resume --last",
};
const GEMINI: Agent = Agent {
    preset: "gemini-cli",
    key: "export GEMINI_API_KEY=made-up",
    start: "gemini --yolo --skip-trust -m gemini-2.5-flash -p",
    resume: "gemini --skip-trust -m gemini-2.5-flash --resume latest -p",
};
const OPENCODE: Agent = Agent {
    preset: "opencode",
    key: "export ANTHROPIC_API_KEY=made-up",
    start: "opencode run -m anthropic/claude-sonnet-4-5",
    resume: "opencode run -m anthropic/claude-sonnet-4-5 --continue",
};
const COPILOT: Agent = Agent {
    preset: "copilot-cli",
    key: "export COPILOT_PROVIDER_API_KEY=made-up COPILOT_MODEL=gpt-4o COPILOT_PROVIDER_BASE_URL=https://api.individual.githubcopilot.com/v1",
    start: "copilot --allow-all -p",
    resume: "copilot --continue --allow-all -p",
};
const AIDER: Agent = Agent {
    preset: "aider",
    key: "export OPENAI_API_KEY=made-up",
    start: "yes | aider --model gpt-4o --no-gitignore --no-show-release-notes --message",
    resume: "yes | aider --model gpt-4o --no-gitignore --restore-chat-history --message",
};

impl Agent {
    fn prompt<'lab>(&self, lab: &'lab Lab, prompt: &str) -> Job<'lab> {
        script(lab, &format!("{}; {} {prompt}", self.key, self.start))
    }

    fn flags(&self) -> String {
        format!("--preset {} --allow allowed.test", self.preset)
    }
}

/// A lab with a repository for a project, the APIs, and a package registry at `allowed.test`.
fn lab() -> (Lab, Log<Request>) {
    lab_with(|_| None)
}

/// `first` may answer a request before the model APIs do.
fn lab_with(
    first: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
) -> (Lab, Log<Request>) {
    let lab = Lab::new();
    for host in HOSTS {
        lab.dns().add(host, [spare(80)]);
    }
    let api = lab.https_with((spare(80), 443), &HOSTS, move |request| {
        first(request).unwrap_or_else(|| api::answer(request))
    });
    lab.https_with(
        (ALLOWED, 443),
        &["allowed.test"],
        servers::files("/tmp/www"),
    );
    let setup = r#"git config --global user.name test; git config --global user.email test@example.com
        git init -qb main; echo node_modules >.gitignore; echo {} >package.json; git add -A; git commit -qm first
        printf 'registry=https://allowed.test/\naudit=false\n' >~/.npmrc
        mkdir -p /tmp/www/package; cd /tmp/www; echo '{"name":"sample","version":"1.0.0"}' >package/package.json; tar czf sample.tgz package"#;
    script(&lab, setup).run().succeeds();
    (lab, api)
}

fn script<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let job = lab
        .command(["sh", "-ec", script])
        .env("PATH", TOOLS_PATH)
        .env("SHELL", "/bin/bash");
    job.env("SSL_CERT_FILE", CA_FILE)
        .env("NODE_EXTRA_CA_CERTS", CA_FILE)
}

/// The hosts whose denial was not quiet.
fn denied(run: &Output) -> Vec<String> {
    let denials = run.receipt().json["denials"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let loud = denials.iter().filter(|denial| denial["quiet"] != true);
    let mut hosts = Vec::from_iter(loud.map(|denial| {
        denial["host"]
            .as_str()
            .map_or(denial.to_string(), String::from)
    }));
    hosts.sort();
    hosts.dedup();
    hosts
}

/// fence printed its closing line, and no denial, warning or notice.
#[track_caller]
fn assert_healthy(run: &Output) {
    let own = run.stderr.lines().filter(|line| line.starts_with("fence:"));
    let own = Vec::from_iter(own);
    assert!(denied(run).is_empty() && own.len() == 1, "{run}");
    assert_eq!(run.receipt().json["events_lost"], 0, "{run}");
}
