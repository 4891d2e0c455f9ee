//! An agent's directory in the home, as a job gets it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context as _, Result};
use fence_core::policy::{Context, Loaded};
use fence_core::printable::shown;

use super::shadow::{Entry, ShadowContents};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::sessions::{Project, Sessions};
use crate::sandbox::agents::sign_in::{KeyFilter, SignInFile};
use crate::sandbox::agents::spec::Spec;
use crate::sandbox::agents::store::Shadow;
use crate::sandbox::plan::mount_points::MountPoints;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::scrubber::Scrubber;

pub struct Agent {
    /// The user's directory.
    pub real: PathBuf,
    /// The directory in the store that holds the shadow.
    pub place: PathBuf,
    pub contents: ShadowContents,
    /// The sign-in files that the job gets copies of.
    pub sign_in: Vec<SignInFile>,
    /// The keys to set to true in the job's copies, each with the user's file.
    pub turned_on: Vec<(PathBuf, String)>,
    /// The directories of sessions that the job gets copies of, each with its name.
    pub sessions: Vec<(String, Sessions)>,
}

impl Agent {
    /// Asks for the user's directory `real` to be replaced with the shadow at `place`. `exposure` is
    /// the jail without the protected list.
    pub fn request(
        requests: &mut MountRequests,
        exposure: &MountRequests,
        real: &Path,
        place: PathBuf,
        spec: &Spec,
        loaded: &Loaded,
        scrubber: &Scrubber,
    ) -> Result<Self> {
        let context = scrubber.context();
        let shadow = Shadow::at(&place);
        let project = Project::at(&loaded.project, context);
        let mut sign_in = Vec::new();
        let mut turned_on = Vec::new();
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
            let is_outside = !target.starts_with(real);
            let mut file = file.clone();
            // Passing a change on would replace the file, and so remove the mount that protects it.
            if is_outside && exposure.is_writable(&target) {
                file.keys.0.clear();
            }
            for (variable, key) in &file.with_route {
                if loaded.policy.routes().has_url_in(variable) {
                    file.keys.0.retain(|listed| listed != key);
                    turned_on.push((user.clone(), key.clone()));
                }
            }
            let key_filter = key_filter(scrubber, &target);
            let cover = cover_of(requests, &target, &key_filter);
            let is_covered = cover.is_some();
            if let Some(request) = cover {
                if let Some(unfiltered) = requests.text_at(&real.join(name)) {
                    requests.remove(&real.join(name), &unfiltered);
                }
                requests.add(real.join(name), request);
            }
            // The user's own file has other projects' settings, which the job's copy lacks.
            if is_outside
                && file.by_project.is_some()
                && target.is_file()
                && requests.is_hosts_read_only(&target)
            {
                requests.add(&target, MountRequest::Hidden(By::Policy));
            }
            sign_in.push(SignInFile {
                real: user,
                copy: shadow.files.join(name),
                base: shadow.bases.join(name),
                unsaved_base: None.into(),
                spec: file,
                project: project.clone(),
                key_filter,
                is_covered,
            });
        }
        // Without the file that is hidden, a change of account could pass for a first sign-in.
        if sign_in.len() < spec.sign_in.len() {
            for file in &mut sign_in {
                file.spec.keys.0.clear();
            }
        }
        let sessions = sessions(requests, real, &place, spec, &project);
        let mut contents = ShadowContents::request(requests, real, spec)?;
        copy_replaced_files(requests, real, &mut contents)?;
        for (name, keys) in &spec.with_route {
            for (variable, key) in keys {
                if loaded.policy.routes().has_url_in(variable) {
                    contents.turn_on(name.as_ref(), key);
                }
            }
        }
        Ok(Self {
            real: real.into(),
            sessions,
            contents,
            place,
            sign_in,
            turned_on,
        })
    }

    /// Whether a change of the job's to a sign-in could reach the user.
    pub fn shares_sign_in(&self) -> bool {
        self.sign_in.iter().any(|file| !file.is_covered)
    }
}

pub fn cannot_replace(real: &Path) -> String {
    format!("cannot give the job its own {}", shown(real))
}

/// The user's directory `real`, its subdirectories that are not for data, and its sign-in files.
pub fn executed(
    real: &Path,
    spec: &Spec,
    context: &Context,
    mount_points: &MountPoints,
) -> Vec<PathBuf> {
    let mut paths = vec![real.to_owned()];
    let entries = std::fs::read_dir(real).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name());
    for name in names.chain(mount_points.new_directories_in(real)) {
        let path = real.join(&name);
        if !spec.is_data(&name) && mount_points.will_be_directory(&path) {
            paths.push(path);
        }
    }
    for (name, file) in &spec.sign_in {
        if let Some(file) = file.user_copy(real, name, context)
            && !file.starts_with(real)
        {
            paths.push(file);
        }
    }
    paths
}

fn key_filter(scrubber: &Scrubber, file: &Path) -> KeyFilter {
    let scrubber = scrubber.clone();
    let file = file.to_owned();
    Rc::new(move |text| scrubber.agent_settings(&file, text))
}

/// The request that keeps the job from changing the user's `file`, to be repeated for its copy.
fn cover_of(requests: &MountRequests, file: &Path, filter: &KeyFilter) -> Option<MountRequest> {
    match requests.text_at(file) {
        Some(MountRequest::Text(text)) => Some(MountRequest::Text(filter(&text).unwrap_or(text))),
        _ if requests.is_restricted(file) => Some(MountRequest::AlwaysReadOnly),
        _ => None,
    }
}

/// An agent saves its settings by a rename, which a mount would refuse. So where the job is to read a
/// file without a credential, it gets that text as its copy.
fn copy_replaced_files(
    requests: &mut MountRequests,
    real: &Path,
    contents: &mut ShadowContents,
) -> Result<()> {
    for (name, entry) in &mut contents.entries {
        let path = real.join(name);
        if matches!(entry, Entry::FileMountPoint)
            && let Some(MountRequest::Text(text)) = requests.text_at(&path)
        {
            *entry = Entry::Copy(text.clone().into(), path.metadata()?.permissions());
            requests.remove(&path, &MountRequest::Text(text));
        }
    }
    Ok(())
}

fn sessions(
    requests: &MountRequests,
    real: &Path,
    place: &Path,
    spec: &Spec,
    project: &Project,
) -> Vec<(String, Sessions)> {
    let mut found = Vec::new();
    for (name, layout) in &spec.sessions {
        // With a rule that opens it, the job has the user's own.
        if requests.shown_in(real).contains(OsStr::new(name)) {
            continue;
        }
        let mut sessions = Sessions {
            layout: *layout,
            project: project.clone(),
            user: real.join(name),
            job: Shadow::at(place).files.join(name),
            records: place.join("sessions").join(name),
            hidden: Vec::new(),
            read_only: Vec::new(),
        };
        for (path, request) in requests.restrictions() {
            if !path.starts_with(&sessions.user) {
                continue;
            }
            if request.conceals() {
                sessions.hidden.push(path);
            } else if request == MountRequest::AlwaysReadOnly {
                sessions.read_only.push(path);
            }
        }
        found.push((name.clone(), sessions));
    }
    found
}
