//! `fence attach`: the same programs and resolver, on a cgroup that something else runs.

mod daemons;
mod target;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use daemons::{NSCD_SOCKETS, NameService, RESOLVED_SOCKET, Resolvers};
pub use target::Target;

use super::common::{Options, Outcome, ensure_not_fenced, raise_file_limit, warn};
use super::control::{self, Listing};
use super::fence::{Fence, Rules, run_tasks};
use super::gate::Bars;
use super::host::Host;
use super::job::Signals;
use super::limits;
use super::path_watch::PathWatch;
use super::reload::Source;
use crate::dns::Stub;
use crate::helper::Helper;
use crate::identity::ensure_real_root;
use crate::kernel::Tables;
use crate::policy::{Context, FileMode, Policy};
use crate::receipt::{CommandLine, Dns, Exit, Limit, Recorder, Start};
use crate::service;
use fence_helper::cgroup;
use fence_helper::identity::Identity;
use fence_helper::protocol::{self, Reply, Request, UnixGuard};

/// The kernel sends no word when a cgroup is removed.
const PRESENCE_CHECK: Duration = Duration::from_millis(500);

/// Fences `target` until a signal says to stop, or its cgroup disappears. With `no_detach`, the
/// programs stay after that.
pub fn attach(target: &Target, options: Options, no_detach: bool) -> Result<Outcome> {
    ensure_not_fenced()?;
    ensure_real_root("`fence attach`")?;
    let folder = target.folder()?;
    let context = Context::current()?;
    let loaded = options.load(&context)?;
    ensure_enforceable(&loaded.policy)?;
    if loaded.policy.upstream_proxy().is_some() {
        warn("ignoring `upstream_proxy`: only `fence run` has a proxy to chain to it");
    }
    let (id, subject) = (
        crate::receipt::new_run_id(),
        folder.to_string_lossy().into_owned(),
    );

    // `fence ps` looks in this network namespace. The resolver belongs in the target's.
    let mut listing = Listing::new(&id, options.audit, subject.clone(), folder.clone())?;
    listing.attached = true;
    let files = target::enter(target, &folder)?;
    let name_service = NameService::of(&files);
    let (is_container, members) = (files.is_container(), folder.clone());
    // An audit refuses nothing, so its target has nothing to gain by changing them.
    let is_safe = move |_: &Path, file: &std::fs::Metadata| {
        options.audit || !is_container && !target::has_process_of(&members, file.uid())
    };
    let (host, config, hosts) = Host::new(files, Box::new(is_safe), Vec::new())?;
    let mut resolvers = Resolvers::find(&folder, &config)?;
    let helper = Helper::fork(Identity::current()?)?;
    Signals::block()?;
    raise_file_limit();

    let switches = protocol::Options {
        audit: options.audit,
        verbose: options.verbose,
        judge_unix_sockets: !(options.audit && name_service.needs_resolved),
    };
    helper.send(
        &Request::Load {
            id: id.clone(),
            options: switches,
            cgroup: folder.clone().into(),
        },
        &[],
    )?;
    let (Reply::Loaded(kernel), maps) = helper.receive()? else {
        bail!("the helper answered out of turn")
    };
    let (mut tables, ring) = Tables::open(maps)?;
    for socket in NSCD_SOCKETS.iter().chain([&RESOLVED_SOCKET]) {
        tables.list_unix_name(socket.as_bytes())?;
    }
    let exempt = resolvers.install(&mut tables)?;
    let mut stub = Stub::bind()?;
    stub.datagram_sockets()
        .into_iter()
        .for_each(fence_helper::socket::make_room_for_queries);
    let policy = loaded.policy.clone();
    let rules = Rules {
        is_attached: true,
        ..Rules::install(
            policy,
            options.audit,
            tables,
            &stub,
            (&config, hosts),
            Bars::default(),
        )?
    };

    let bypass = bypass(&name_service, &kernel.unix_guard);
    let dns = if bypass.is_some() {
        Dns::Partial
    } else {
        Dns::Fenced
    };
    let mut limits = limits::of_attachment(&rules);
    let news = [
        bypass,
        limits::security_hooks(&kernel.unix_guard),
        exempt.as_deref().map(limits::exempt_resolvers),
    ];
    limits.extend(
        news.into_iter()
            .flatten()
            .inspect(|limit| warn(&limit.text)),
    );
    let start = Start {
        attached_to: Some(subject.clone()),
        dns,
        ..options.start(&id, CommandLine::new([""; 0], false), &loaded, limits)
    };
    let recorder = Recorder::start(start, options.open_outputs(&id, &context, &loaded)?)?;
    let source = Source::new(options.request, context, &loaded);
    let fence = Fence::new(rules, ring, recorder, (host, config), helper.watch()?);
    fence.peek(|log| {
        cgroup::processes(&folder)
            .into_iter()
            .for_each(|pid| drop(log.processes.adopt(pid as u32)))
    });

    let ending = run_tasks(async {
        let identity = cgroup::id(&folder);
        helper.send(&Request::Attach, &[])?;
        while !matches!(helper.receive()?.0, Reply::Attached) {}
        fence.serve(&mut stub)?;
        control::serve(listing, &fence, source)?;
        let how = if no_detach {
            "`fence detach`"
        } else {
            "SIGTERM or Ctrl-C"
        };
        fence.record(|log| {
            log.recorder.notice(&format!(
                "attached to {subject} as run {id}; {how} detaches"
            ))
        });
        if let Some(manager) = service::Manager::find() {
            manager.notify(b"READY=1")?;
        }
        let ending = tokio::select! {
            ending = wait(&folder, identity) => ending,
            failure = follow_resolvers(resolvers, &fence) => failure,
        };
        fence.hear_last_lookups().await;
        ending
    });
    let ending = ending.and(helper.finish(if no_detach {
        &Request::Leave
    } else {
        &Request::Finish
    }));
    let exit = Exit::Code(if ending.is_ok() {
        0
    } else {
        crate::cli::FAILURE
    });
    let (mut finished, denied) = fence.finish(exit)?;
    finished
        .problems
        .extend(ending.err().map(|error| format!("{error:#}")));
    Ok(Outcome {
        exit,
        finished,
        denied,
    })
}

/// The limit for a daemon that the target can still ask.
fn bypass(name_service: &NameService, unix_guard: &UnixGuard) -> Option<Limit> {
    const NO_DNS: &str = "Add `dns` after `resolve` in the hosts line of /etc/nsswitch.conf.";
    const NO_HOOK: &str =
        "Closing it takes Linux 6.7, the bpf security module, or InaccessiblePaths= in the unit.";
    match (unix_guard, name_service.needs_resolved) {
        (UnixGuard::Active, false) => None,
        (UnixGuard::Active, true) => {
            warn(&format!(
                "No name will resolve, since the socket of systemd-resolved is closed. {NO_DNS}"
            ));
            None
        }
        (_, true) => Some(limits::resolver_bypass(name_service.daemon?, NO_DNS)),
        (_, false) => Some(limits::resolver_bypass(name_service.daemon?, NO_HOOK)),
    }
}

/// Returns only if it fails. systemd makes a unit's cgroup anew at each restart, before its process.
async fn follow_resolvers(mut resolvers: Resolvers, fence: &Rc<Fence>) -> Result<()> {
    let mut watch = PathWatch::new(resolvers.folders())?;
    loop {
        let news = resolvers.install(&mut fence.rules.borrow_mut().tables)?;
        if let Some(names) = news {
            fence.record(|log| log.recorder.announce(limits::exempt_resolvers(&names)));
        }
        watch.changed().await?;
    }
}

async fn wait(folder: &Path, identity: Option<u64>) -> Result<()> {
    let signals = Signals::watch()?;
    let hangups_ignored = fence_sys::signal::Inheritance::current().ignores(libc::SIGHUP);
    loop {
        match tokio::time::timeout(PRESENCE_CHECK, signals.next()).await {
            Ok(Ok((Signal::SIGHUP, _))) if hangups_ignored => {}
            Ok(Ok((Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT, _))) => {
                return Ok(());
            }
            Ok(other) => drop(other?),
            Err(_) => ensure!(
                cgroup::id(folder) == identity,
                "the cgroup {} has disappeared. If its service was restarted, it is no longer fenced: attach again",
                folder.display()
            ),
        }
    }
}

fn ensure_enforceable(policy: &Policy) -> Result<()> {
    let files = policy.files();
    ensure!(
        files.mode == FileMode::Host
            && files.read_only.is_empty()
            && files.hide.is_empty()
            && !policy.proxy(),
        "this policy has file rules or asks for the proxy, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    Ok(())
}
