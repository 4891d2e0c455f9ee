//! Inspects the host and the policy, and works out the jail's mounts and what to watch.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file_rules::FileRules;
use super::lookup_files::LookupFiles;
use super::plan::{MountRequest, MountRequests};
use super::watch::FileWatch;
use super::{aliases, own_files, patterns, sockets, system};
use fence_core::policy::{Context, Loaded, SocketRule};
use fence_core::printable::shown;
use fence_core::receipt::Limit;
use fence_helper::jail::Plan;

pub struct Inputs<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    /// Whether Landlock blocks the host's pathname Unix sockets. If not, mounts must hide them.
    pub landlock_guards_sockets: bool,
    /// The receipt and events files, if paths were given for them.
    pub records: Vec<PathBuf>,
}

pub struct Layout {
    pub plan: Plan,
    /// What the plan was made from.
    pub requests: MountRequests,
    /// Detects changes that mounts cannot prevent.
    pub watch: FileWatch,
    /// What the policy's path patterns do not cover, if it has any.
    pub pattern_limit: Option<Limit>,
    pub lookup_files: LookupFiles,
    /// The real paths of the listed sockets that the job can reach.
    pub sockets: Vec<PathBuf>,
}

pub fn inspect_host(inputs: &Inputs) -> Result<Layout> {
    let (policy, context) = (&inputs.loaded.policy, inputs.context);
    let expanded = patterns::expand(policy.files(), &inputs.loaded.project, context)?;
    let rules = FileRules::new(&expanded.files, &inputs.loaded.project, context)?;
    let mut requests = MountRequests::default();
    system::for_any_user(&mut requests)?;
    if nix::unistd::getuid().is_root() {
        let own = [Some(&*inputs.loaded.project), context.home.as_deref()];
        system::for_root(
            &mut requests,
            own.into_iter().flatten().chain(rules.implied()),
        );
    }
    let (mut notices, mut sockets) = (Vec::new(), Vec::new());
    if !policy.all_sockets() {
        sockets::separate_servers(&mut requests, context);
        if inputs.landlock_guards_sockets {
            sockets::keep(&mut requests);
        } else {
            sockets::cover(&mut requests, &inputs.loaded.project);
            // The user's runtime directory is now hidden, but may contain a writable path.
            let in_runtime =
                |path: &&Path| path.starts_with("/run/user") && path.iter().count() > 4;
            for path in rules
                .writable()
                .filter(in_runtime)
                .filter(|path| path.is_dir() || path.is_file())
            {
                requests.add(path, MountRequest::Visible);
            }
        }
        for rule in policy.sockets() {
            if let SocketRule::Path(path) = rule {
                match fs::canonicalize(path) {
                    Ok(path) => {
                        requests.add(&path, MountRequest::Visible);
                        sockets.push(path);
                    }
                    Err(error) => notices.push(format!(
                        "cannot open the socket {} to the command: {error}; start its service first",
                        shown(path)
                    )),
                }
            }
        }
    }
    let own = own_files::guard(&mut requests, inputs.loaded, context, &inputs.records)?;
    let mut watch = rules.apply(&mut requests, own)?;
    watch.notices.extend(notices);
    watch.notices.extend(expanded.notices);
    sockets.retain(|path| !requests.is_secret(path));
    let own = [Some(&*inputs.loaded.project), context.home.as_deref()];
    let own = own
        .into_iter()
        .flatten()
        .filter(|path| path.parent().is_some());
    let lookup_files = LookupFiles::guard(&mut requests, &own.collect::<Vec<_>>());
    // Last, so that it repeats every restriction.
    aliases::cover_second_mounts(&mut requests)?;
    Ok(Layout {
        plan: requests.plan(),
        requests,
        watch,
        pattern_limit: expanded.limit,
        lookup_files,
        sockets,
    })
}
