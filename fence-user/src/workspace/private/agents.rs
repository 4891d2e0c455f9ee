//! An agent's directory in the home, as a job gets it.

use std::path::Path;

use anyhow::{Context as _, Result};
use fence_core::policy::Context;
use fence_core::printable::shown;

use super::shadow::Shadow;
use super::sign_in::SignIn;
use super::spec::Spec;
use crate::os::directory::Directory;
use crate::workspace::plan::{MountRequest, MountRequests};

/// Has the user's directory `real` replaced with the shadow at `place`. Returns the files that must
/// be kept in step while the job runs.
pub fn mount(
    requests: &mut MountRequests,
    real: &Path,
    place: &Path,
    spec: &Spec,
    context: &Context,
) -> Result<Vec<SignIn>> {
    let directory = Directory::open(real)?;
    for name in &spec.shared {
        // If it is a symlink, the job gets that link, and may write where it leads only by a rule.
        if directory.subdirectory(name).is_ok() {
            requests.add(real.join(name), MountRequest::Open);
        }
    }
    let shadow = Shadow::at(place)?;
    let mut files = Vec::new();
    for (name, file) in &spec.sign_in {
        let user = (file.path.as_ref()).map_or(Some(real.join(name)), |path| path.resolve(context));
        let file = SignIn {
            real: user.context("HOME is not set")?,
            copy: shadow.files.join(name),
            base: shadow.bases.join(name),
            keys: file.keys.clone(),
        };
        let target = crate::os::resolved_path::ResolvedPath::of(&file.real).end;
        if requests.is_secret(&target) {
            // An earlier run may have left a copy.
            requests.add(real.join(name), MountRequest::Secret);
            continue;
        }
        file.start().with_context(|| {
            format!("cannot read {}; repair it, or remove it", shown(&file.real))
        })?;
        if requests.is_restricted(&target) {
            requests.add(real.join(name), MountRequest::Protected);
        } else {
            files.push(file);
        }
    }
    shadow.mount(requests, real, spec)?;
    Ok(files)
}
