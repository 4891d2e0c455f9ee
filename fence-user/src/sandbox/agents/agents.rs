//! An agent's directory in the home, as a job gets it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fence_core::policy::{Context, Loaded};

use super::sessions::{Project, Sessions};
use super::shadow::Shadow;
use super::sign_in::{SignIn, SignInFile};
use super::spec::Spec;
use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// The user's directory `real`, its subdirectories that are not for data, and its sign-in files.
pub fn executed(real: &Path, spec: &Spec, context: &Context) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(real).into_iter().flatten().flatten();
    let inside = entries
        .filter(|entry| !spec.is_data(&entry.file_name()))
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

/// What the job has copies of, which must be kept in step with the user's.
pub struct Copies {
    pub sign_in: SignIn,
    pub sessions: Vec<Sessions>,
}

/// Has the user's directory `real` replaced with the shadow at `place`.
pub fn mount(
    requests: &mut MountRequests,
    exposure: &MountRequests,
    real: &Path,
    place: &Path,
    spec: &Spec,
    (context, loaded): (&Context, &Loaded),
) -> Result<Copies> {
    let shadow = Shadow::at(place)?;
    let project = Project::at(&loaded.project, context);
    let mut files = Vec::new();
    let mut switches = Vec::new();
    let mut unchanging = Vec::new();
    for (name, file) in &spec.sign_in {
        let user = file
            .user_copy(real, name, context)
            .context("HOME is not set")?;
        let target = ResolvedPath::of(&user).end;
        if requests.is_hidden_by_policy(&target) {
            // An earlier run may have left a copy.
            requests.add(real.join(name), MountRequest::Hidden(By::Policy));
            continue;
        }
        let mut file = file.clone();
        // Replacing a file removes the mount that protects it.
        if exposure.is_writable(&target) && !target.starts_with(real) {
            file.keys.0.clear();
        }
        for (variable, key) in &file.with_route {
            if loaded.policy.routes().has_url_in(variable) {
                file.keys.0.retain(|listed| listed != key);
                switches.push((files.len(), key.clone()));
            }
        }
        let protected = (requests.is_restricted(&target)).then_some(MountRequest::AlwaysReadOnly);
        if let Some(request) = requests.text_at(&target).or(protected) {
            requests.add(real.join(name), request);
            unchanging.push(user.clone());
        }
        if file.by_project.is_some()
            && target.is_file()
            && requests.is_hosts_read_only(&target)
            && !target.starts_with(real)
        {
            requests.add(&target, MountRequest::Hidden(By::Policy));
        }
        files.push(SignInFile {
            real: user,
            copy: shadow.files.join(name),
            base: shadow.bases.join(name),
            spec: file,
            project: project.clone(),
        });
    }
    // Without the file that is hidden, a change of account could pass for a first sign-in.
    if files.len() < spec.sign_in.len() {
        files.iter_mut().for_each(|file| file.spec.keys.0.clear());
    }
    let mut sign_in = SignIn::start(files)?;
    for (number, key) in switches {
        sign_in.files[number].turn_on(&key)?;
    }
    (sign_in.files).retain(|file| !unchanging.contains(&file.real));

    let mut sessions = Vec::new();
    for (name, layout) in &spec.sessions {
        let user = real.join(name);
        // With a rule that opens it, or behind a symlink, the job has the user's own.
        let is_opened = requests.shown_in(real).contains(OsStr::new(name));
        if is_opened || Directory::open(real)?.subdirectory(name).is_err() {
            continue;
        }
        shadow.make_directory(name.as_ref())?;
        let records = place.join("sessions").join(name);
        create_dir_all(&records)?;
        let restricted = |is_wanted: fn(&MountRequest) -> bool| {
            let all = requests.restrictions().into_iter();
            let wanted =
                all.filter(|(path, request)| path.starts_with(&user) && is_wanted(request));
            wanted.map(|(path, _)| path).collect()
        };
        sessions.push(Sessions {
            layout: *layout,
            project: project.clone(),
            job: shadow.files.join(name),
            records,
            hidden: restricted(MountRequest::conceals),
            read_only: restricted(|request| *request == MountRequest::AlwaysReadOnly),
            user,
        });
    }
    shadow.mount(requests, real, spec)?;
    Ok(Copies { sign_in, sessions })
}
