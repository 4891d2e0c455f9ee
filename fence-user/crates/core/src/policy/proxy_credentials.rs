//! Finds the policy file that holds the upstream proxy's credentials, to hide it from the job.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::file_system::FileKind;
use super::merged::Policy;
use super::statement::{Layer, Term};

/// Whether the job can read credentials that are written in `upstream_proxy`.
#[derive(Clone, Debug)]
pub enum ProxyCredentials {
    /// The jail mounts an empty file over this one.
    Hidden(PathBuf),
    /// The file is in the project, so it is not hidden: it would look empty and could be committed
    /// that way.
    Readable,
}

impl ProxyCredentials {
    pub(super) fn find(policy: &Policy, project: &Path, context: &Context) -> Option<Self> {
        let statement = policy.statements().iter().find(|statement| {
            matches!(&statement.term, Term::UpstreamProxy(url) if url.as_str().contains('@'))
        })?;
        // Only a regular file needs hiding. A pipe has already been drained.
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
            ProxyCredentials::Readable
        } else {
            ProxyCredentials::Hidden(file)
        })
    }
}
