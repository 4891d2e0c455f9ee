//! Looks at the host and the policy, and works out what the jail must be.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::plan::{Plan, Wish, Wishes};
use super::protect::{can_change, hold};
use super::{Landlock, sockets, system};
use crate::policy::{Context, FileMode, Loaded, Secret, SocketRule};

/// Files through which a step of GitHub Actions sets up the next, unfenced one.
const NEXT_STEP_FILES: [&str; 2] = ["GITHUB_ENV", "GITHUB_PATH"];

pub struct Needs<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub landlock: &'a Landlock,
    /// The receipt and the events, where they were named.
    pub records: Vec<PathBuf>,
}

/// The mount plan for a run.
pub fn survey(needs: &Needs) -> Result<Plan> {
    let (policy, context) = (&needs.loaded.policy, needs.context);
    let mut wishes = Wishes::default();
    system::for_everyone(&mut wishes)?;
    if nix::unistd::getuid().is_root() {
        let temporary = context.env.get(OsStr::new("TMPDIR")).map(Path::new);
        let own = [
            Some(&*needs.loaded.project),
            context.home.as_deref(),
            temporary,
        ];
        system::for_root(&mut wishes, own.into_iter().flatten());
    }
    if !policy.all_sockets() {
        sockets::separate_tmux(&mut wishes, context);
        if !needs.landlock.path_sockets {
            sockets::cover(&mut wishes, &needs.loaded.project);
        }
        for rule in policy.sockets() {
            if let SocketRule::Path(path) = rule {
                fs::canonicalize(path)
                    .into_iter()
                    .for_each(|path| wishes.add(path, Wish::Visible));
            }
        }
    }
    let files = policy.files();
    ensure!(
        files.mode == FileMode::Host && files.read_only.is_empty() && files.hide.is_empty(),
        "this policy has file rules, which `fence run` does not enforce: remove them"
    );
    guard_own_files(&mut wishes, needs)?;
    Ok(wishes.plan())
}

/// A job can change neither its record nor anything that decides what the next run may reach.
fn guard_own_files(wishes: &mut Wishes, needs: &Needs) -> Result<()> {
    let (loaded, context) = (needs.loaded, needs.context);
    for folder in loaded
        .guarded_dirs
        .iter()
        .cloned()
        .chain(context.state_dir())
    {
        // What does not exist cannot be mounted on. Where it cannot be made either, the job could
        // only make it after changing the nearest folder that does exist.
        let _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        if !hold(wishes, &folder, Wish::Protected)
            && let Some(nearest) = folder.ancestors().find(|above| above.exists())
        {
            ensure!(
                !nearest.is_dir() || !can_change(nearest) || is_read_only(nearest),
                "cannot make {}, so the command could put a policy there: make {} writable",
                folder.display(),
                nearest.display()
            );
            if !nearest.is_dir() {
                hold(wishes, nearest, Wish::Protected);
            }
        }
    }
    if let Some(Secret::Hidden(file)) = loaded.secret() {
        hold(
            wishes,
            &file,
            Wish::Text("# Hidden: it holds a proxy's credentials.\n".into()),
        );
    }
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let as_named = loaded
        .sources
        .iter()
        .filter_map(|source| source.path.clone());
    let next_step = NEXT_STEP_FILES
        .iter()
        .filter_map(|name| context.env.get(OsStr::new(name)));
    let files = (loaded.guarded_files.iter().chain(&needs.records).cloned())
        .chain(as_named)
        .chain(next_step.map(PathBuf::from))
        .chain([program]);
    // A path through a descriptor, such as `/dev/stdin`, means something else in the jail.
    let is_fixed = |path: &PathBuf| {
        !(path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm"))
    };
    for file in files.filter(is_fixed) {
        hold(wishes, &file, Wish::Protected);
    }
    Ok(())
}

fn is_read_only(path: &Path) -> bool {
    rustix::fs::statvfs(path)
        .is_ok_and(|mount| mount.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}
