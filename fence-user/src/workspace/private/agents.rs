//! An agent's directory in the home, as a job gets it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fence_core::policy::{Context, Routes};
use fence_core::printable::shown;

use super::shadow::Shadow;
use super::sign_in::SignIn;
use super::spec::Spec;
use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;
use crate::workspace::plan::{MountRequest, MountRequests};

/// The user's directory `real`, its subdirectories that are not for data, and its sign-in files.
pub fn executed(real: &Path, spec: &Spec, context: &Context) -> Vec<PathBuf> {
    let is_data = |name: &OsStr| {
        spec.own.contains(name)
            || spec
                .shared
                .iter()
                .chain(&spec.per_run)
                .any(|data| name == &**data)
    };
    let entries = std::fs::read_dir(real).into_iter().flatten().flatten();
    let inside = entries
        .filter(|entry| !is_data(&entry.file_name()))
        .map(|entry| entry.path());
    let files = spec
        .sign_in
        .iter()
        .filter_map(|(name, file)| file.user_copy(real, name, context));
    let outside = files.filter(|file| !file.starts_with(real));
    (inside
        .filter(|path| path.is_dir())
        .chain(outside)
        .chain([real.into()]))
    .collect()
}

/// Has the user's directory `real` replaced with the shadow at `place`. Returns the files that must
/// be kept in step while the job runs.
pub fn mount(
    requests: &mut MountRequests,
    exposure: &MountRequests,
    real: &Path,
    place: &Path,
    spec: &Spec,
    (context, routes): (&Context, &Routes),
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
        let switches = (file.with_route.iter()).filter(|(variable, _)| routes.has_url_in(variable));
        let user = file
            .user_copy(real, name, context)
            .context("HOME is not set")?;
        let target = ResolvedPath::of(&user).end;
        // Replacing a file removes the mount that protects it.
        let is_mounted = exposure.is_writable(&target) && !target.starts_with(real);
        let mut file = SignIn {
            real: user,
            copy: shadow.files.join(name),
            base: shadow.bases.join(name),
            keys: if is_mounted {
                Vec::new()
            } else {
                file.keys.clone()
            },
        };
        if requests.is_secret(&target) {
            // An earlier run may have left a copy.
            requests.add(real.join(name), MountRequest::Secret);
            continue;
        }
        file.start().with_context(|| {
            format!("cannot read {}; repair it, or remove it", shown(&file.real))
        })?;
        for (_, key) in switches {
            file.turn_on(key)?;
        }
        if let Some(text) = requests.text_at(&target) {
            requests.add(real.join(name), text);
        } else if requests.is_restricted(&target) {
            requests.add(real.join(name), MountRequest::Protected);
        } else {
            files.push(file);
        }
    }
    shadow.mount(requests, real, spec)?;
    Ok(files)
}
