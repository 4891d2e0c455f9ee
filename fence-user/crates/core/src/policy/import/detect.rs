//! Tells the format of a file that `--policy` names.

use std::path::Path;

use super::{cursor, harden_runner, host_list};
use crate::policy::document::Node;
use crate::policy::format::Format;
use crate::policy::toml_document;

/// Top-level keys that only fence's own files have.
pub(super) const FENCE_KEYS: &[&str] = &[
    "allow",
    "allow_addresses",
    "allow_sockets",
    "deny",
    "deny_addresses",
    "files",
    "listen",
    "locked",
    "nested",
    "presets",
    "repos",
    "secrets",
    "upstream_proxy",
];

/// Common keys of Claude Code's settings, for a file that has no `sandbox` section.
const CLAUDE_CODE_KEYS: &[&str] = &[
    "apiKeyHelper",
    "attribution",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "enabledPlugins",
    "extraKnownMarketplaces",
    "hooks",
    "includeCoAuthoredBy",
    "model",
    "outputStyle",
    "permissions",
    "statusLine",
];

/// The format of a file that is neither YAML nor JSON.
pub(super) fn from_text(text: &str, file: &Path) -> Option<Format> {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => return Some(Format::Codex),
        Some("json" | "yaml" | "yml") => return None,
        _ => {}
    }
    let (_, first) = host_list::entries(text).next()?;
    if first.starts_with(harden_runner::KEY) {
        return Some(Format::HardenRunner);
    }
    let is_key = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let assigns = first
        .split_once('=')
        .is_some_and(|(key, _)| key.trim().chars().all(is_key));
    if assigns || text.contains('=') && toml_document::parse(text).is_ok() {
        return Some(Format::Codex);
    }
    let word = first.split_whitespace().next()?;
    let is_address = word.starts_with('[') && word.matches(':').count() > 1 && !word.contains('"');
    let is_name = word.starts_with(|c: char| c.is_alphanumeric() || "*._".contains(c))
        && word.contains(['.', ':'])
        && !word.ends_with(':');
    (is_address || is_name).then_some(Format::Hosts)
}

/// The format of a YAML or JSON file.
pub(super) fn from_keys(root: &Node, file: &Path) -> Format {
    let has = |node: &Node, keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    let has_network_policy = has(root, &["networkPolicy", "networkPolicyStrict"]);
    match root.get("sandbox") {
        _ if has(root, FENCE_KEYS) => Format::Fence,
        Some(sandbox) if has(sandbox, cursor::SANDBOX_KEYS) || has_network_policy => {
            Format::Cursorsandbox
        }
        Some(_) => Format::ClaudeCode,
        None if has(root, &["network", "filesystem", "credentials"]) => Format::SandboxRuntime,
        None if has(root, cursor::SANDBOX_KEYS) || has_network_policy => Format::Cursor,
        None if root
            .get("env")
            .is_some_and(|env| has(env, &["hide", "pass"])) =>
        {
            Format::Fence
        }
        None if has(root, CLAUDE_CODE_KEYS) || is_claude_codes(root, file) => Format::ClaudeCode,
        None => Format::Fence,
    }
}

fn is_claude_codes(root: &Node, file: &Path) -> bool {
    let schema = root
        .get("$schema")
        .and_then(|url| url.read::<String>().ok());
    schema.is_some_and(|url| url.contains("claude-code"))
        || file.ends_with(".claude/settings.json")
        || file.ends_with(".claude/settings.local.json")
        || file.ends_with("managed-settings.json")
}
