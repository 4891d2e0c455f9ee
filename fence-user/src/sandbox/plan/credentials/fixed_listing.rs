//! Keeps a file in the home hidden when the user's own programs save it during the run.
//!
//! They save by a rename, and the kernel then drops any mount on the old file. So the job gets the
//! file's directory as a fixed listing: a tmpfs on which each entry is mounted. There, the mount that
//! hides a file is on fence's own name, which no rename of the user's touches.
//!
//! This is for the directories that no overlay shows, as in `read-only` mode. An overlay has a layer for it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fence_core::credentials::Variables;
use fence_core::policy::Context;
use fence_wire::mount_plan::{Action, Plan};

use super::later::LaterCredentials;
use crate::os::resolved_path::real_path;
use crate::sandbox::plan::requests::MountRequests;

/// Each entry takes a mount, so a directory with more is left as it is.
const MAX_ENTRIES: usize = 2_000;

/// Gives a fixed listing to each directory with a concealed file, and to those where a
/// credential could yet appear. Returns variables for the job.
pub fn keep_concealed(
    plan: &mut Plan,
    requests: &MountRequests,
    later: &LaterCredentials,
    context: &Context,
) -> Variables {
    let homes = Vec::from_iter(context.homes().filter_map(real_path));
    let mut directories = requests.directories_with_concealed();
    directories.extend(later.unchanging());
    directories.retain(|directory| {
        requests.is_hosts_read_only(directory)
            && homes
                .iter()
                .any(|home| home.parent().is_some() && directory.starts_with(home))
    });
    // git looks for a repository only within one filesystem.
    let mut mounted = directories
        .iter()
        .copied()
        .chain(homes.iter().map(PathBuf::as_path));
    let has_repository =
        mounted.any(|it| requests.is_hosts_read_only(it) && it.join(".git").exists());
    directories.retain(|directory| requests.overlay_of(directory).is_none());
    let mut steps = BTreeMap::<PathBuf, Vec<Action>>::new();
    for (path, action) in std::mem::take(&mut plan.steps) {
        steps.entry(path.into()).or_default().push(action);
    }
    // Outer directories come first, so an inner one is in place before it is covered.
    for directory in directories {
        fix_listing(&mut steps, directory);
    }
    for (path, actions) in steps {
        let at_path = actions
            .into_iter()
            .map(|action| (path.clone().into(), action));
        plan.steps.extend(at_path);
    }
    if has_repository {
        vec![("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "true".into())]
    } else {
        Vec::new()
    }
}

fn fix_listing(steps: &mut BTreeMap<PathBuf, Vec<Action>>, directory: &Path) {
    let Ok(listing) = fs::read_dir(directory) else {
        return;
    };
    // An entry that cannot be examined, such as a dead FUSE mount, cannot be mounted either.
    let with_kind = |entry: fs::DirEntry| Some((entry.path(), entry.metadata().ok()?.is_dir()));
    let entries = Vec::from_iter(
        listing
            .flatten()
            .filter_map(with_kind)
            .take(MAX_ENTRIES + 1),
    );
    if entries.len() > MAX_ENTRIES {
        return;
    }
    steps
        .entry(directory.into())
        .or_default()
        .push(Action::Hide);
    for (path, is_directory) in entries {
        let original = Action::Restore { read_only: true };
        let actions = steps.entry(path).or_default();
        *actions = match &actions[..] {
            [Action::Hide] if !is_directory => vec![Action::Text(String::new())],
            [] | [Action::ReadOnly] => vec![original],
            // These need a mount point, which the others make for themselves.
            [action @ (Action::Hide | Action::Attach(_))] => vec![original, action.clone()],
            _ => continue,
        };
    }
}
