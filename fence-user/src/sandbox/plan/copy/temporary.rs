//! Gives a job in a copy its own `/tmp` and `$TMPDIR`, with what it needs of the user's mounted inside.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_core::policy::{Context, Files};

use crate::os::resolved_path::{ResolvedPath, real_path};
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// What these name stays visible in a temporary directory. Each may be a list, as `PATH` is.
const NEEDED: [&str; 10] = [
    "GIT_CONFIG_GLOBAL",
    "HOME",
    "NODE_EXTRA_CA_CERTS",
    "PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
];

pub struct OwnTemporary {
    pub directories: Vec<TemporaryDirectory>,
    /// Real paths.
    needed: BTreeSet<PathBuf>,
}

#[derive(Clone)]
pub struct TemporaryDirectory {
    /// The real path of the user's.
    pub path: PathBuf,
    /// The job's, once it has been made.
    pub source: Option<PathBuf>,
}

impl OwnTemporary {
    /// Leaves out a directory that a rule opens or closes, or that is in the copy.
    pub(super) fn choose(requests: &mut MountRequests, context: &Context, files: &Files) -> Self {
        let named = context.variable("TMPDIR").map(Path::new);
        let named = named.filter(|it| it.is_absolute() && !context.is_at_or_above_home(it));
        let all = [Path::new("/tmp")].into_iter().chain(named);
        let mut directories = Vec::<TemporaryDirectory>::new();
        for path in all.filter_map(real_path).filter(|it| it.is_dir()) {
            let is_in_memory = |it: &Path| requests.has(it, &MountRequest::Scratch);
            if path.ancestors().any(is_in_memory) {
                requests.add(path, MountRequest::Scratch);
            } else if !requests.is_writable(&path)
                && !requests.is_restricted(&path)
                && !is_in_copy(requests, &path)
                && directories.iter().all(|it| it.path != path)
            {
                directories.push(TemporaryDirectory { path, source: None });
            }
        }
        let values = NEEDED.iter().filter_map(|name| context.variable(name));
        let needed = values.flat_map(std::env::split_paths);
        let needed = needed.chain(files.read_only.iter().cloned());
        Self {
            directories,
            needed: needed
                .filter(|it| it.is_absolute())
                .map(|it| ResolvedPath::of(&it).end)
                .collect(),
        }
    }

    /// Call it when all else has been supplied, so that the rest of the plan is as it is anywhere else.
    pub fn request(&self, requests: &mut MountRequests) {
        let is_own = |path: &Path| self.directories.iter().any(|it| it.path == path);
        let mut outermost: Option<&Path> = None;
        for path in &self.needed {
            let is_inside = path.ancestors().skip(1).any(is_own) && !is_own(path);
            let is_shown = outermost.is_some_and(|it| path.starts_with(it));
            let exists = || requests.mount_points.will_exist(path);
            if is_inside && !is_shown && exists() && requests.shows_host(path) {
                requests.add(path, MountRequest::Visible(By::Jail));
                outermost = Some(path);
            }
        }
        for TemporaryDirectory { path, source } in &self.directories {
            requests.add(path, MountRequest::OwnVersion { read_only: false });
            if let Some(source) = source {
                requests.supply_directory(path, source);
            }
        }
    }
}

fn is_in_copy(requests: &MountRequests, path: &Path) -> bool {
    let mut above = path.ancestors();
    above.any(|it| requests.has(it, &MountRequest::Copied))
}
