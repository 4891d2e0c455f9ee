//! Looks at the host and the policy, and works out what the jail must be.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file_rules::FileRules;
use super::plan::{Plan, Wish, Wishes};
use super::watch::FileWatch;
use super::{Landlock, LookupFiles, aliases, own_files, sockets, system};
use crate::policy::{Context, Loaded, SocketRule, shown};

pub struct Needs<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub landlock: &'a Landlock,
    /// The receipt and the events, where they were named.
    pub records: Vec<PathBuf>,
}

pub struct Survey {
    pub plan: Plan,
    /// Watches what no mount can hold.
    pub watch: FileWatch,
    pub lookup_files: LookupFiles,
    /// The real paths of the listed sockets that the job can reach.
    pub sockets: Vec<PathBuf>,
}

pub fn survey(needs: &Needs) -> Result<Survey> {
    let (policy, context) = (&needs.loaded.policy, needs.context);
    let rules = FileRules::new(policy.files(), &needs.loaded.project, context)?;
    let mut wishes = Wishes::default();
    system::for_everyone(&mut wishes)?;
    if nix::unistd::getuid().is_root() {
        let own = [Some(&*needs.loaded.project), context.home.as_deref()];
        system::for_root(
            &mut wishes,
            own.into_iter().flatten().chain(rules.implied()),
        );
    }
    let (mut notices, mut sockets) = (Vec::new(), Vec::new());
    if !policy.all_sockets() {
        sockets::separate_servers(&mut wishes, context);
        if needs.landlock.path_sockets {
            sockets::keep(&mut wishes);
        } else {
            sockets::cover(&mut wishes, &needs.loaded.project);
            // The user's runtime folder is covered, but may hold a place to write in.
            let in_runtime =
                |path: &&Path| path.starts_with("/run/user") && path.iter().count() > 4;
            for path in rules
                .writable()
                .filter(in_runtime)
                .filter(|path| path.is_dir() || path.is_file())
            {
                wishes.add(path, Wish::Visible);
            }
        }
        for rule in policy.sockets() {
            if let SocketRule::Path(path) = rule {
                match fs::canonicalize(path) {
                    Ok(path) => {
                        wishes.add(&path, Wish::Visible);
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
    let own = own_files::guard(&mut wishes, needs)?;
    let mut watch = rules.apply(&mut wishes, own)?;
    watch.notices.extend(notices);
    sockets.retain(|path| !wishes.is_secret(path));
    let own = [Some(&*needs.loaded.project), context.home.as_deref()];
    let own = own
        .into_iter()
        .flatten()
        .filter(|path| path.parent().is_some());
    let lookup_files = LookupFiles::guard(&mut wishes, &own.collect::<Vec<_>>());
    // Last, so that it repeats every restriction.
    aliases::cover_second_mounts(&mut wishes)?;
    Ok(Survey {
        plan: wishes.plan(),
        watch,
        lookup_files,
        sockets,
    })
}
