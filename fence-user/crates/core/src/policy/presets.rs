//! The lists of hosts that are built in.

use super::error::{PolicyError, choices, policy_error, quoted};

/// A policy file from `policies/`.
pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
    /// Present if it is for a coding agent, whose state is then in `policies/state/agents.toml`.
    pub agent: Option<Agent>,
}

/// Whether fence's tests run the real agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    Tested,
    NotRun,
}

macro_rules! embed {
    ($($name:literal => $agent:expr),*) => {
        &[$(Preset { name: $name, agent: $agent, text: include_str!(concat!("../../../../../policies/", $name, ".yaml")) }),*]
    };
}

pub const ALL: &[Preset] = embed!(
    "aider" => Some(Agent::Tested),
    "claude-code" => Some(Agent::Tested),
    "codex" => Some(Agent::Tested),
    "copilot-cli" => Some(Agent::Tested),
    "cursor-agent" => Some(Agent::NotRun),
    "gemini-cli" => Some(Agent::Tested),
    "opencode" => Some(Agent::Tested),
    "anthropic" => None,
    "github" => None,
    "github-actions" => None,
    "gitlab" => None,
    "huggingface" => None,
    "openai" => None
);

pub fn find(name: &str) -> Result<&'static Preset, PolicyError> {
    let found = ALL
        .iter()
        .find(|preset| preset.name.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|preset| preset.name).collect();
        policy_error!(
            "unknown preset {}; {} (for package registries, run `fence init`)",
            quoted(name),
            choices(name, &names)
        )
    })
}

impl Preset {
    /// What the preset is for: its first line.
    pub fn summary(&self) -> &'static str {
        self.text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("# ")
    }

    /// Each rule as written, with the comment that gives its reason.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &'static str)> + Clone {
        let items = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("  - "));
        items.map(|item| {
            let (rule, reason) = item.split_once(" # ").unwrap_or((item, ""));
            (rule.trim().trim_matches('"'), reason)
        })
    }
}
