//! Writes the trust store.

use anyhow::Context as _;
use fence_core::policy::trust::{Record, record_path};
use fence_core::policy::{Context, PolicyText, Statement};
use fence_core::printable::shown;

use crate::os::owner;

/// Records that the user trusts this content at this path. The write is atomic.
pub fn grant_trust(
    file: &PolicyText,
    statements: &[Statement],
    context: &Context,
) -> anyhow::Result<()> {
    let path = record_path(&file.path, context)
        .context("there is nowhere to record trust; set HOME or XDG_STATE_HOME")?;
    let record = Record::new(file, statements);
    let write = || {
        if let Some(store) = path.parent() {
            owner::create_dir_all(store)?;
        }
        owner::replace(&path, &serde_json::to_vec_pretty(&record)?, None)
    };
    write().with_context(|| {
        format!(
            "cannot write the trust record {} (inside a fence, it is read-only)",
            shown(&path)
        )
    })
}
