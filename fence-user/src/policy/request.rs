//! What the command line asked for.

use std::path::PathBuf;

use super::files::FileMode;

/// The policy flags, as typed. It is kept for the whole run, so that a reload reads the same sources.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub policy_files: Vec<PathBuf>,
    /// The format of `policy_files`; by default it is told from their content.
    pub format: Option<Format>,
    pub presets: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub allow_addresses: Vec<String>,
    pub allow_sockets: Vec<String>,
    pub file_mode: Option<FileMode>,
    pub proxy: bool,
    pub nested: bool,
    pub audit: bool,
}

/// A kind of policy file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// fence's own YAML or JSON
    Fence,
    /// sandbox-runtime's .srt-settings.json
    #[value(alias = "srt")]
    SandboxRuntime,
    /// Claude Code's settings.json
    #[value(alias = "claude")]
    ClaudeCode,
    /// Cursor's sandbox.json
    Cursor,
    /// cursorsandbox's policy.json
    Cursorsandbox,
    /// The value of harden-runner's allowed-endpoints
    HardenRunner,
}
