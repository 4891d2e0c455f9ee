//! The policy file that holds the credentials of the company's proxy.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::file_system::FileKind;
use super::merged::Policy;
use super::statement::{Layer, Term};

/// What becomes of credentials that are written in `upstream_proxy`.
#[derive(Clone, Debug)]
pub enum Secret {
    /// The jail covers this file.
    Hidden(PathBuf),
    /// The file is the project's. Covered, it would look emptied, and could be committed so.
    Readable,
}

impl Secret {
    pub(super) fn find(policy: &Policy, project: &Path, context: &Context) -> Option<Self> {
        let statement = policy.statements().iter().find(|statement| {
            matches!(&statement.term, Term::UpstreamProxy(url) if url.as_str().contains('@'))
        })?;
        // A pipe has been read to its end, and holds nothing any more.
        let files = context.files;
        let file = files
            .canonicalize(&statement.origin.position.as_ref()?.0)
            .ok()?;
        files
            .metadata(&file)
            .ok()
            .filter(|file| file.kind == FileKind::Regular)?;
        let is_tracked = file.starts_with(project) && files.exists(&project.join(".git"));
        Some(if is_tracked || statement.origin.layer == Layer::Project {
            Secret::Readable
        } else {
            Secret::Hidden(file)
        })
    }
}
