//! The policy file that holds the credentials of the company's proxy.

use std::path::PathBuf;

use super::{Layer, Loaded, Term};

/// What becomes of credentials that are written in `upstream_proxy`.
pub enum Secret {
    /// The jail covers this file.
    Hidden(PathBuf),
    /// The file is the project's. Covered, it would look emptied, and could be committed so.
    Readable,
}

impl Loaded {
    pub fn secret(&self) -> Option<Secret> {
        let statement = self.policy.statements().iter().find(|statement| {
            matches!(&statement.term, Term::UpstreamProxy(url) if url.as_str().contains('@'))
        })?;
        // A pipe has been read to its end, and holds nothing any more.
        let file = statement.origin.position.as_ref()?.0.canonicalize().ok();
        let file = file.filter(|file| file.is_file())?;
        let is_tracked = file.starts_with(&self.project) && self.project.join(".git").exists();
        Some(if is_tracked || statement.origin.layer == Layer::Project {
            Secret::Readable
        } else {
            Secret::Hidden(file)
        })
    }
}
