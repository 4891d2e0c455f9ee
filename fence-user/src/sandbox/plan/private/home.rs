//! Asks for the overlays through which the job writes its own version of the home's dot-directories,
//! the XDG directories and the caches.
//!
//! One overlay covers the home. A place that it does not show, such as another mount or the target of
//! a symlink, gets one of its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::credentials::Variables;
use fence_core::policy::{Context, Files};
use fence_sys::mount_table::{self, Mount};

use super::places::{Cache, Places, is_plain};
use super::roles::Roles;
use crate::os::resolved_path::{ResolvedPath, can_change, real_path};
use crate::sandbox::agents::spec::{self, Spec};
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::file_rules::Grants;
use crate::sandbox::plan::inputs::Inputs;
use crate::sandbox::plan::mount_points::MadeFor;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::sockets;

/// The beginnings of the names of filesystems that stay read-only where they are mounted in the home.
const NOT_OVERLAID: [&str; 4] = ["autofs", "fuse", "overlay", "vfat"];

#[derive(Default)]
pub struct Home {
    /// The directories that get an overlay, outer ones first.
    pub overlaid: Vec<PathBuf>,
    pub roles: Roles,
    places: Places,
    /// What the caches need to be set for the job.
    pub(super) variables: Variables,
}

/// What decides where the job keeps the user's own files.
pub struct HomeRules<'a> {
    pub inputs: &'a Inputs<'a>,
    pub files: &'a Files,
    pub grants: &'a Grants,
    pub credentials: &'a Concealment,
    /// The real paths of the listed sockets.
    pub sockets: &'a [PathBuf],
}

impl Home {
    /// Call it once every other request is in `requests`. The `agents_caches` get an overlay in any mode.
    pub(super) fn request(
        requests: &mut MountRequests,
        agents_caches: Vec<Cache>,
        rules: &HomeRules,
    ) -> Result<Self> {
        let Inputs {
            loaded, context, ..
        } = *rules.inputs;
        let is_for_project_work = rules.files.mode.is_for_project_work();
        if !is_for_project_work && agents_caches.is_empty() {
            return Ok(Self::default());
        }
        let table = spec::home()?;
        let mut places = Places::default();
        if is_for_project_work {
            places = Places::find(&table, context)?;
            request_runtime_directory(requests, rules);
        }
        places.caches.extend(agents_caches);
        let mut home = Self {
            roles: Roles::new(table, &places, context),
            places,
            ..Self::default()
        };
        home.request_overlays(requests, rules)?;
        open_hidden_directories(requests, rules);
        if loaded.policy.all_sockets() {
            for socket in sockets::existing() {
                show_original(requests, &socket);
            }
        }
        for path in rules.files.read_only.iter().filter(|path| !path.exists()) {
            home.roles.add_settings(ResolvedPath::of(path).end);
        }
        for Cache { real, spec } in &home.places.caches {
            let variables = spec.variables(&loaded.project, context);
            if !variables.is_empty()
                && requests.overlay_of(real).is_some()
                && (real.is_dir() || is_in_use(spec, rules.inputs))
            {
                home.variables.extend(variables);
            }
        }
        Ok(home)
    }

    /// Gives up on the overlays that `is_unusable`. The job sees the user's own there, read-only.
    pub fn withdraw(&mut self, requests: &mut MountRequests, is_unusable: impl Fn(&Path) -> bool) {
        for directory in self.overlaid.extract_if(.., |it| is_unusable(it)) {
            requests.remove(&directory, &MountRequest::Overlaid(None));
        }
    }

    /// The directories in which tools add entries of their own.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.places.all()
    }

    /// The table's entry for the cache at `real`.
    pub fn cache_at(&self, real: &Path) -> Option<&Spec> {
        let mut caches = self.places.caches.iter();
        caches.find(|it| it.real == real).map(|cache| &cache.spec)
    }

    fn request_overlays(&mut self, requests: &mut MountRequests, rules: &HomeRules) -> Result<()> {
        let mut mounts = mount_table::read()?;
        mounts.sort_by(|one, other| one.at.cmp(&other.at));
        let mut ahead = BTreeSet::from_iter(self.places.all().cloned());
        while let Some(directory) = ahead.pop_first() {
            if !self.needs_overlay(&directory, requests, rules) {
                continue;
            }
            requests.add(&directory, MountRequest::Overlaid(None));
            if self.places.home.as_ref() == Some(&directory) {
                let new = requests.mount_points.new_directories_in(&directory);
                let new = new.iter().map(|name| directory.join(name));
                for entry in new
                    .filter(|it| is_plain(it))
                    .chain(self.places.plain.clone())
                {
                    // A dead FUSE mount cannot be mounted again.
                    if !mounts.iter().any(|it| it.at == entry) || entry.exists() {
                        requests.add(entry, MountRequest::Original);
                    }
                }
            }
            // An overlay leaves out the mounts below it.
            for mount in &mounts {
                if mount.at != directory
                    && requests.overlay_of(&mount.at) == Some(&directory)
                    && mount.at.symlink_metadata().is_ok()
                {
                    requests.add(&mount.at, MountRequest::Original);
                    ahead.extend(can_be_overlaid(mount).then(|| mount.at.clone()));
                }
            }
            self.overlaid.push(directory);
        }
        Ok(())
    }

    /// Has a missing `directory` made, if it does need one.
    fn needs_overlay(&self, real: &Path, requests: &mut MountRequests, rules: &HomeRules) -> bool {
        let is_home = self.places.home.as_deref() == Some(real);
        if !is_kept_from_job(real, requests, rules)
            || !is_home && rules.inputs.context.is_at_or_above_home(real)
        {
            return false;
        }
        let cache = self.cache_at(real);
        if requests.overlay_of(real).is_some() {
            // Scripts count on `~/.cache` being there. Ignore an error: the job can make its own.
            if cache.is_some_and(|spec| spec.tools.is_empty()) {
                let _ = requests.mount_points.add_directory(real, MadeFor::Optional);
            }
            return false;
        }
        // A root job must not get its own version of a system directory through a symlink.
        let is_link = self.places.links.iter().any(|(_, target)| target == real);
        if is_link && cache.is_none() && !requests.can_be_made_writable(real) {
            return false;
        }
        if real.is_dir() {
            return real.read_dir().is_ok();
        }
        let is_wanted = match cache {
            Some(spec) => is_in_use(spec, rules.inputs),
            None => self.places.home.is_some(),
        };
        let mount_points = &mut requests.mount_points;
        is_wanted && mount_points.add_directory(real, MadeFor::Optional).is_ok()
    }
}

/// Whether only the file mode keeps the job from writing in the user's `directory`.
fn is_kept_from_job(directory: &Path, requests: &MountRequests, rules: &HomeRules) -> bool {
    requests.is_hosts_read_only(directory)
        && !requests.is_restricted(directory)
        && !rules.grants.opens(directory)
        && !rules.sockets.iter().any(|it| directory.starts_with(it))
}

fn can_be_overlaid(mount: &Mount) -> bool {
    let is_of = |name: &&str| mount.filesystem.starts_with(name);
    !NOT_OVERLAID.iter().any(is_of)
        && mount.at.is_dir()
        && can_change(&mount.at)
        && !mount_table::is_read_only(&mount.at)
}

/// In its usual place, the file mode has given the job its own already.
fn request_runtime_directory(requests: &mut MountRequests, rules: &HomeRules) {
    let context: &Context = rules.inputs.context;
    if let Some(named) = context.variable("XDG_RUNTIME_DIR").map(Path::new)
        && let Some(real) = real_path(named).filter(|it| named.is_absolute() && it.is_dir())
        && is_kept_from_job(&real, requests, rules)
        && requests.can_be_made_writable(&real)
        && !context.is_at_or_above_home(&real)
        && !rules.inputs.loaded.project.starts_with(&real)
        && requests.shown_in(&real).is_empty()
    {
        requests.add(real, MountRequest::Scratch);
    }
}

/// A browser will not start unless it can write a profile, where the user's is hidden.
fn open_hidden_directories(requests: &mut MountRequests, rules: &HomeRules) {
    let mut hidden_by_rule = None;
    for (path, request) in &rules.credentials.files {
        if *request == MountRequest::Hidden(By::Policy)
            && path
                .parent()
                .is_some_and(|it| requests.overlay_of(it).is_some())
            && path.is_dir()
        {
            let named = hidden_by_rule.get_or_insert_with(|| {
                BTreeSet::from_iter(rules.files.hide.iter().filter_map(|it| real_path(it)))
            });
            if !named.contains(path) {
                requests.add(path, MountRequest::EmptyToWrite);
            }
        }
    }
}

/// A socket cannot be reached through an overlay.
fn show_original(requests: &mut MountRequests, socket: &Path) {
    if requests.overlay_of(socket).is_some() {
        requests.add(socket, MountRequest::Original);
    }
}

/// Whether one of the cache's programs is installed, or is in the project, as `gradlew` can be. A
/// cache that names no program is always in use.
fn is_in_use(cache: &Spec, inputs: &Inputs) -> bool {
    let path = std::env::split_paths(inputs.context.variable("PATH").unwrap_or_default());
    let mut places = path.chain([inputs.loaded.project.clone()]);
    cache.tools.is_empty()
        || places.any(|place| cache.tools.iter().any(|tool| place.join(tool).is_file()))
}
