//! The secrets that bring their own route. Each variable and header is that of the vendor's SDK.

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
    // Whatever its base URL, Claude Code would send telemetry to the API's host, which is closed.
    defaults: &[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
};

const OPENAI: Known = Known {
    env: "OPENAI_API_KEY",
    host: "api.openai.com",
    path: "/v1",
    url_env: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    header: BEARER,
    aliases: &[],
    probes: &[],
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
    OPENAI,
    Known {
        env: "CODEX_API_KEY",
        ..OPENAI
    },
    GEMINI,
];

pub(super) fn find(env: &str) -> Option<&'static Known> {
    ALL.iter().find(|known| known.env == env)
}
