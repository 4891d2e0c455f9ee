//! Takes credentials out of the text that fence itself copies for the job.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use fence_core::credentials::{Format, Reach};
use fence_core::policy::{Context, Loaded};

use crate::net::routes::{self, Redactions};
use crate::os::resolved_path::ResolvedPath;

#[derive(Clone)]
pub struct Scrubber(Rc<Parts>);

struct Parts {
    reach: Reach,
    redactions: Redactions,
    revealed: Vec<PathBuf>,
    context: Context,
}

impl Scrubber {
    pub(super) fn new(
        loaded: &Loaded,
        reach: Reach,
        routes: Option<&routes::Setup>,
        context: &Context,
    ) -> Self {
        let mut redactions = routes.map(|it| it.redactions.clone()).unwrap_or_default();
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
            context: context.clone(),
        }))
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The credentials of the routes, whether those are in force or only proposed.
    pub fn redactions(&self) -> &Redactions {
        &self.0.redactions
    }

    /// `text`, the content of the git configuration `file`, without the logins that the job does not get.
    pub fn git_config(&self, file: &Path, text: &[u8]) -> Vec<u8> {
        let parts = &self.0;
        let is_revealed = parts.revealed.iter().any(|path| file.starts_with(path));
        let sifted = Format::GitConfig.sift(file, text, &parts.reach, &parts.context);
        let left = sifted.and_then(|it| it.text).filter(|_| !is_revealed);
        (parts.redactions).apply(left.as_ref().map_or(text, String::as_bytes))
    }
}
