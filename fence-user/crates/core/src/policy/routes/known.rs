//! The secrets that bring their own route. Each variable and header is that of the vendor's SDK.

use std::path::PathBuf;

use crate::policy::context::Context;
use crate::policy::file_system::Open;
use crate::policy::text::decode;

const MAX_SETTINGS: u64 = 1 << 20;

pub struct Known {
    pub env: &'static str,
    pub host: &'static str,
    pub path: &'static str,
    /// The first of these that the user has set replaces the host and path.
    pub url_env: &'static [&'static str],
    pub header: &'static str,
    /// Paths that some clients send, each with the one that they mean.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Paths that clients request without the key, to warm up a connection.
    pub probes: &'static [&'static str],
    /// Keys of JSON replies that hold a URL for the client to follow, each with the start of the paths
    /// whose replies have it.
    pub links: &'static [(&'static str, &'static str)],
    /// The user's settings of the vendor's agent, whose `env` may name the base URL: a variable that names
    /// their directory, and else that directory in the home.
    pub settings: Option<(&'static str, &'static str)>,
    /// Variables that the job gets unless the user has set them.
    pub defaults: &'static [(&'static str, &'static str)],
}

const BEARER: &str = "Authorization: Bearer {}";

const ANTHROPIC: Known = Known {
    env: "ANTHROPIC_API_KEY",
    host: "api.anthropic.com",
    path: "",
    url_env: &["ANTHROPIC_BASE_URL"],
    header: "x-api-key: {}",
    // Vercel's AI SDK, which opencode uses, expects the base URL to end in /v1. Anthropic's does not.
    aliases: &[("/messages", "/v1/messages")],
    probes: &["/", "/api/hello"],
    links: &[("/v1/messages/batches", "results_url")],
    settings: Some(("CLAUDE_CONFIG_DIR", ".claude")),
    defaults: &[
        // Whatever its base URL, Claude Code would send telemetry to the API's host, which is closed.
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // It would otherwise prefer a base URL or a key in its settings to those in its environment.
        ("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "1"),
    ],
};

const OPENAI: Known = Known {
    env: "OPENAI_API_KEY",
    host: "api.openai.com",
    path: "/v1",
    url_env: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    header: BEARER,
    aliases: &[],
    probes: &[],
    links: &[],
    settings: None,
    defaults: &[],
};

const GEMINI: Known = Known {
    env: "GEMINI_API_KEY",
    host: "generativelanguage.googleapis.com",
    path: "",
    url_env: &["GOOGLE_GEMINI_BASE_URL"],
    header: "x-goog-api-key: {}",
    aliases: &[],
    probes: &[],
    links: &[],
    settings: None,
    // With a base URL, Gemini CLI would otherwise choose a way of signing in that it then rejects.
    defaults: &[("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key")],
};

pub(super) const DEFAULT_HEADER: &str = BEARER;

pub(super) const ALL: &[Known] = &[
    ANTHROPIC,
    Known {
        env: "ANTHROPIC_AUTH_TOKEN",
        header: BEARER,
        ..ANTHROPIC
    },
    Known {
        env: "CLAUDE_CODE_OAUTH_TOKEN",
        header: BEARER,
        ..ANTHROPIC
    },
    OPENAI,
    Known {
        env: "CODEX_API_KEY",
        ..OPENAI
    },
    GEMINI,
    Known {
        env: "GOOGLE_API_KEY",
        ..GEMINI
    },
];

impl Known {
    /// The settings file of the vendor's agent, and the value that it gives to the variable `name`. A
    /// project's settings do not count, since a checkout must not choose where a key goes.
    pub(super) fn in_settings(&self, name: &str, context: &Context) -> Option<(PathBuf, String)> {
        let (variable, in_home) = self.settings?;
        let named = context.variable(variable).map(PathBuf::from);
        let directory = named.or_else(|| Some(context.home.as_ref()?.join(in_home)))?;
        let file = directory.join("settings.json");
        let (_, bytes) = context
            .files
            .read(&file, Open::Regular, MAX_SETTINGS)
            .ok()?;
        let settings: serde_json::Value = serde_json::from_str(&decode(&bytes).ok()?).ok()?;
        let value = settings["env"][name].as_str().filter(|it| !it.is_empty())?;
        Some((file, value.into()))
    }
}

pub(super) fn find(env: &str) -> Option<&'static Known> {
    ALL.iter().find(|known| known.env == env)
}
