//! What the command line asked for.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::context::Context;
use super::file_system::FileKind;
use super::files::FileMode;
use super::format::Format;
use super::source::PolicyText;

/// The policy flags, as typed. It is kept for the whole run, so that a reload reads the same sources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub policy_files: Vec<NamedFile>,
    /// The format of `policy_files`; by default it is told from their content.
    pub format: Option<Format>,
    pub presets: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub allow_addresses: Vec<String>,
    pub listen: Vec<String>,
    pub allow_sockets: Vec<String>,
    pub file_mode: Option<FileMode>,
    /// The mode if neither a flag nor a file sets one.
    pub default_file_mode: FileMode,
    pub write: Vec<String>,
    pub read_only: Vec<String>,
    pub hide: Vec<String>,
    pub reveal: Vec<String>,
    pub hide_env: Vec<String>,
    pub pass_env: Vec<String>,
    pub secrets: Vec<String>,
    pub repos: Vec<String>,
    pub proxy: bool,
    pub nested: bool,
    pub audit: bool,
    pub scope: Scope,
}

/// Whose processes a policy is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scope {
    /// A job that the user starts.
    #[default]
    OwnJob,
    /// The targets of `fence attach`. What root allows its own jobs, in its home or in the directory
    /// where it stands, is not meant for them.
    Others,
}

/// A file that `--policy` names.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedFile {
    path: PathBuf,
    /// The contents, if the file is a pipe. They are kept because a reload cannot read it again.
    piped: Arc<OnceLock<PolicyText>>,
}

impl NamedFile {
    pub(super) fn read(&self, context: &Context) -> anyhow::Result<PolicyText> {
        if let Some(file) = self.piped.get() {
            return Ok(file.clone());
        }
        let file = PolicyText::named(context.cwd.join(&self.path).components().collect(), context)?;
        if file.info.kind != FileKind::Regular {
            self.piped.get_or_init(|| file.clone());
        }
        Ok(file)
    }
}

impl<P: Into<PathBuf>> From<P> for NamedFile {
    fn from(path: P) -> Self {
        Self {
            path: path.into(),
            piped: Arc::default(),
        }
    }
}
