//! Takes credentials out of the text that fence itself copies for the job.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use fence_core::credentials::{Format, Reach, Redactions, logins};
use fence_core::policy::{Context, Loaded};

use crate::git;
use crate::os::resolved_path::ResolvedPath;

/// A shorter login without a password is a user's name.
const MIN_TOKEN_LENGTH: usize = 16;
/// What takes the place of each byte of a login in git's logs.
pub const MASK: u8 = b'*';

#[derive(Clone)]
pub struct Scrubber(Rc<Parts>);

struct Parts {
    reach: Reach,
    redactions: Redactions,
    revealed: Vec<PathBuf>,
    global_git: Rc<git::Global>,
    context: Context,
}

impl Scrubber {
    /// `redactions` has the credentials of the routes in force.
    pub(super) fn new(
        loaded: &Loaded,
        reach: Reach,
        mut redactions: Redactions,
        global_git: Rc<git::Global>,
        context: &Context,
    ) -> Self {
        for variable in loaded.withheld_routes().variables() {
            let value = context
                .variable(variable.as_str())
                .and_then(|it| it.to_str());
            redactions.mask(value.unwrap_or_default().trim());
        }
        let revealed = loaded.policy.files().reveal.iter();
        Self(Rc::new(Parts {
            reach,
            redactions,
            revealed: revealed.map(|path| ResolvedPath::of(path).end).collect(),
            global_git,
            context: context.clone(),
        }))
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The user's git configuration, as it was at the start.
    pub fn global_git(&self) -> &git::Global {
        &self.0.global_git
    }

    /// The credentials of the routes, whether those are in force or only proposed.
    pub fn redactions(&self) -> &Redactions {
        &self.0.redactions
    }

    /// `text`, the content of the git configuration `file`, without the logins that the job does not get.
    pub fn git_config(&self, file: &Path, text: &[u8]) -> Vec<u8> {
        let left = self.sift(Format::GitConfig, file, text);
        self.redactions()
            .apply(left.as_ref().map_or(text, String::as_bytes))
    }

    /// The same for a reflog or a `FETCH_HEAD`, which keeps its length.
    pub fn git_log(&self, file: &Path, text: &[u8]) -> Vec<u8> {
        let mut masked = text.to_vec();
        if self.0.revealed.iter().any(|path| file.starts_with(path)) {
            return masked;
        }
        let mut offset = 0;
        for chunk in text.utf8_chunks() {
            for login in logins(chunk.valid()) {
                let written = &chunk.valid()[login.range.clone()];
                let is_secret = written.contains(':') || written.len() >= MIN_TOKEN_LENGTH;
                if is_secret && !self.0.reach.opens_url(login.host) {
                    masked[offset..][login.range].fill(MASK);
                }
            }
            offset += chunk.valid().len() + chunk.invalid().len();
        }
        masked
    }

    /// The same for an agent's settings. `None` if the job gets all of `text`.
    pub fn agent_settings(&self, file: &Path, text: &str) -> Option<String> {
        self.sift(Format::AgentSettings, file, text.as_bytes())
    }

    fn sift(&self, format: Format, file: &Path, text: &[u8]) -> Option<String> {
        let parts = &self.0;
        if parts.revealed.iter().any(|path| file.starts_with(path)) {
            return None;
        }
        format.sift(file, text, &parts.reach, &parts.context)?.text
    }
}
