//! The kinds of policy file that fence reads.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Format {
    /// fence's own YAML or JSON
    Fence,
    /// sandbox-runtime's .srt-settings.json
    SandboxRuntime,
    /// Claude Code's settings.json
    ClaudeCode,
    /// Cursor's sandbox.json
    Cursor,
    /// cursorsandbox's policy.json
    Cursorsandbox,
    /// Codex's config.toml
    Codex,
    /// A list of hosts to allow, one to a line
    Hosts,
    /// The value of harden-runner's allowed-endpoints
    HardenRunner,
}
