//! Inspects the host and the policy, and works out the jail's mounts and what to watch.

use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::credentials::VariableScreen;
use fence_core::policy::{Context, Files, Loaded, SocketRule};
use fence_core::printable::shown;
use fence_core::receipt::{Credentials, Limit, Mode};
use fence_wire::RunId;
use fence_wire::mount_plan::Plan;
use rustix::process::{Resource, getrlimit};

use super::credentials::{self, Concealment};
use super::file_rules::FileRules;
use super::lookup_files::LookupFiles;
use super::protect::protect_path;
use super::requests::{By, MountRequest, MountRequests};
use super::watch::FileWatch;
use super::{aliases, git_program, own_files, patterns, repositories, sockets, steps, system};
use crate::net::routes;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::PrivateDirectories;
use crate::sandbox::codex;
use crate::sandbox::git_guard::Guard;
use crate::sandbox::review::keeper::{Duties, Keeper};
use crate::sandbox::search::protected_paths::Kind;

pub struct Inputs<'a> {
    pub id: &'a RunId,
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub mode: Mode,
    /// Whether Landlock blocks the host's pathname Unix sockets. If not, mounts must hide them.
    pub landlock_guards_sockets: bool,
    /// The receipt and events files, if paths were given for them.
    pub records: Vec<PathBuf>,
    pub routes: Option<&'a routes::Setup>,
}

pub struct Layout {
    pub plan: Plan,
    /// What the plan was made from.
    pub requests: MountRequests,
    /// The file rules, with each pattern replaced by its matches.
    pub files: Files,
    /// The detached mounts that the plan attaches.
    pub mounts: Vec<OwnedFd>,
    /// Variables to set for the job.
    pub environment: Vec<(OsString, OsString)>,
    pub variables: VariableScreen,
    /// The well-known credentials that were found.
    pub credentials: Credentials,
    pub wraps_codex: bool,
    /// What the file rules do not cover.
    pub limits: Vec<Limit>,
    /// Printed to standard error at the start.
    pub notices: Vec<String>,
    /// Every rule, for `--preflight-only`.
    pub description: String,
    pub keeper: Keeper,
    pub lookup_files: LookupFiles,
    /// The real paths of the listed sockets that the job can reach.
    pub sockets: Vec<PathBuf>,
}

pub fn inspect_host(inputs: &Inputs) -> Result<Layout> {
    let (policy, context) = (&inputs.loaded.policy, inputs.context);
    let expanded = patterns::expand(policy.files(), &inputs.loaded.project, context)?;
    let mut credentials = credentials::find(
        inputs.loaded,
        &expanded.files,
        inputs.mode,
        inputs.routes,
        context,
    )?;
    let rules = FileRules::new(&expanded.files, inputs.loaded, context)?;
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
                requests.add(path, MountRequest::Visible(By::Jail));
            }
        }
        for rule in policy.sockets() {
            if let SocketRule::Path(path) = rule {
                match fs::canonicalize(path) {
                    Ok(path) => {
                        requests.add(&path, MountRequest::Visible(By::Jail));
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
    let private = PrivateDirectories::find(inputs.loaded, context, |path| rules.opens(path))?;
    let mut watch = rules.apply(&mut requests, own, private.executed(), &credentials)?;
    watch.notices.extend(notices);
    watch.notices.extend(expanded.notices);
    watch.notices.append(&mut credentials.notices);
    sockets.retain(|path| !requests.is_hidden_by_policy(path));
    let mut private = private.mount(
        &mut requests,
        watch.exposure(),
        &credentials.later.missing(),
    )?;
    watch.notices.append(&mut private.notices);
    let unchanging = credentials.later.guard(&mut requests, &private, context);
    let wrapper = codex::Wrapper::find(policy, context);
    if let Some(wrapper) = &wrapper {
        requests.provide(codex::WRAPPER, wrapper.mount());
    }
    let guards = guard_git(
        &mut requests,
        &mut watch,
        &private.directories,
        &credentials,
        inputs,
    )?;
    let own = [Some(&*inputs.loaded.project), context.home.as_deref()];
    let own = own
        .into_iter()
        .flatten()
        .filter(|path| path.parent().is_some());
    let lookup_files = LookupFiles::guard(&mut requests, &own.collect::<Vec<_>>());
    // Last, so that it repeats every restriction.
    aliases::cover_second_mounts(&mut requests)?;
    let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let mut plan = steps::from_requests(&requests, descriptors / 2);
    let mounts = steps::describe(&plan);
    let for_listings = credentials::keep_concealed(&mut plan, &requests, &unchanging, context);
    private.environment.extend(for_listings);
    let mut limits = watch.limits();
    limits.extend(expanded.limit.into_iter().chain(private.limits()));
    let missing = expanded.files.hide.iter().filter(|path| !path.exists());
    let missing = String::from_iter(missing.map(|path| format!("missing   {}\n", path.display())));
    let runs = context.state_dir().map(|state| state.join("runs"));
    Ok(Layout {
        description: format!("{mounts}{missing}{watch}"),
        plan,
        requests,
        files: expanded.files,
        mounts: std::mem::take(&mut private.mounts),
        environment: std::mem::take(&mut private.environment),
        variables: credentials.variables,
        credentials: credentials.names,
        wraps_codex: wrapper.is_some(),
        limits,
        notices: std::mem::take(&mut watch.notices),
        lookup_files,
        sockets,
        keeper: Keeper::start(Duties {
            watch,
            guards,
            private,
            store: runs.map(|runs| runs.join(format!("{}.moved", inputs.id))),
        })?,
    })
}

/// Keeps git working under the restrictions that are in `requests`. Of the directories in `private`,
/// the job has its own version.
fn guard_git(
    requests: &mut MountRequests,
    watch: &mut FileWatch,
    private: &[PathBuf],
    credentials: &Concealment,
    inputs: &Inputs,
) -> Result<Vec<Guard>> {
    let configs = (watch.found().paths.iter()).filter(|(_, kind)| **kind == Kind::GitConfig);
    let configs = Vec::from_iter(configs.map(|(path, _)| path.clone()));
    let guarded = repositories::guard_repositories(
        requests,
        &configs,
        private,
        watch.exposure(),
        inputs.id,
        &credentials.scrubber,
    )?;
    for (file, text) in &credentials.git_files {
        // A guard may have moved the file, and given the job a copy of its own.
        if !requests.is_replaced(&ResolvedPath::of(file).end) {
            protect_path(requests, file, MountRequest::Text(text.clone()));
        }
    }
    guarded
        .relocated
        .into_iter()
        .for_each(|config| watch.note_relocated(config));
    watch.notices.extend(guarded.notices);
    git_program::add_check(
        requests,
        watch,
        &inputs.loaded.project,
        guarded.marked,
        private,
    )?;
    Ok(guarded.guards.into_values().collect())
}
