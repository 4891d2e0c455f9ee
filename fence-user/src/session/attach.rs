//! `fence attach`: the same eBPF programs and resolver, on cgroups that something else manages.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fence_core::decision::Environment;
use fence_core::policy::{FileMode, Policy};
use fence_core::receipt::{CommandLine, Dns, Exit, limits};
use fence_helper::inspector::Inspector;
use fence_sys::cgroup::Hierarchy;
use fence_sys::identity::Identity;
use fence_wire::helper::{self as protocol, Reply, Request};
use nix::sys::signal::Signal;
use procfs::process::Process;

use super::ci_job::CiJob;
use super::containers::{self, Directory};
use super::control::{Description, Gate, Listener};
use super::fence::{Fence, Installed};
use super::helper::Helper;
use super::options::{FAILURE, Options, Outcome, ensure_not_fenced, raise_file_limit};
use super::target::{self, NameService, Remaining, Resolvers, Selection};
use super::unprivileged::Unprivileged;
use crate::net::dns::{FollowedFiles, Stub};
use crate::net::kernel::{KernelMaps, NameCheck};
use crate::os::identity::ensure_real_root;
use crate::os::path_watch::PathWatch;
use crate::os::runtime::run_tasks;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::os::streams::warn;
use crate::policy_files::{PolicyFiles, current_context};
use crate::record::{Origins, Recorder, Start, Steps, new_run_id};
use crate::sandbox::workspace::ListedSockets;

/// How often to check that the cgroups still exist. The kernel has no event for their removal.
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Fences `selection` until a signal says to stop, or none of it is left. With `no_detach`, the
/// programs stay after that.
pub fn attach(
    selection: &Selection,
    mut options: Options,
    no_detach: bool,
    job: Option<CiJob>,
) -> Result<Outcome> {
    ensure_not_fenced()?;
    ensure_real_root("`fence attach`")?;
    let (hierarchy, audit) = (Hierarchy::find()?, options.audit);
    let context = current_context()?;
    // What is attached to keeps its files.
    options.request.default_file_mode = FileMode::Host;
    let loaded = options.load(&context)?;
    ensure_enforceable(&loaded.policy)?;
    let selected = selection.resolve(&hierarchy, audit)?;
    let coverage = &selected.coverage;
    let (id, subject) = (new_run_id(), target::describe(coverage));

    // Create these sockets before entering the target's network namespace. Only the resolver
    // belongs in there.
    let (listener, manager) = (Listener::bind(&id)?, Manager::connect());
    let inspector = Rc::new(Inspector::fork(coverage)?);
    let host_files = target::enter(selection, coverage)?;
    let name_service = NameService::prepare(&host_files, options.mode());
    let helper = Helper::fork(Identity::current()?)?;
    Signals::block()?;
    raise_file_limit();
    let mut stub = Stub::bind(0)?;
    (stub.datagram_sockets().into_iter()).for_each(fence_sys::ip_socket::enlarge_receive_buffer);
    let (is_container, members) = (host_files.is_container(), coverage.clone());
    // Trust changes to `resolv.conf` and `hosts` only if the target cannot have made them. In audit
    // mode nothing is denied, so it has nothing to gain by changing them. On a whole host, whoever
    // may write them may remove the fence too.
    let is_safe = move |_: &Path, file: &std::fs::Metadata| {
        audit || members.is_host || !is_container && !target::has_process_of(&members, file.uid())
    };
    let followed = FollowedFiles::open(host_files, Box::new(is_safe), Vec::new());
    let mut outputs = options.open_outputs(&id, &context, &loaded)?;
    let files = PolicyFiles::new(options.request.clone(), context, &loaded);
    let Unprivileged { reader, opener, .. } =
        Unprivileged::enter(files, ListedSockets::default(), &mut outputs, &helper)?;

    let mut spared = vec![(std::process::id(), Process::myself()?.stat()?.starttime)];
    spared.extend(job.iter().flat_map(|job| &job.spared));
    let filter_packet_sockets = containers::has_engine();
    let switches = protocol::Options {
        audit,
        verbose: options.verbose,
        pins: fence_common::table::MAX_PINS,
        filter_unix_sockets: name_service.closes_sockets(),
    };
    helper.send(
        &Request::Load {
            id: id.clone(),
            options: switches,
            attach: protocol::Attach {
                coverage: coverage.clone(),
                spared,
                wake_at_exec: job.is_some(),
                filter_packet_sockets,
                bus_group: name_service.bus_group(),
            },
        },
        &[],
    )?;
    let (Reply::Loaded(kernel), maps) = helper.receive()? else {
        bail!("the helper answered out of turn")
    };
    let maps = KernelMaps::open(maps, NameCheck::Attached)?;
    let environment = Environment::default();
    let mut installed = Installed::new(maps, &loaded.policy, audit, environment, &stub, followed)?;
    let mut resolvers = Resolvers::find(coverage, &installed.config)?;
    let maps = installed.firewall.maps_mut();
    name_service.install(maps)?;
    let exempt = resolvers.install(maps)?;

    let bypass = name_service.bypass(&kernel.unix_guard);
    let dns = if bypass.is_some() {
        Dns::Partial
    } else {
        Dns::Fenced
    };
    let mut limits = limits::of_attachment(installed.firewall.ruleset(), options.mode());
    limits.extend(coverage.is_host.then(limits::whole_host));
    let except = Some(coverage.except()).filter(|except| !except.is_empty());
    limits.extend(except.map(|except| limits::excepted(&target::list(except))));
    limits.extend(job.iter().flat_map(|job| job.limits.clone()));
    limits.extend(bypass);
    let exempt = exempt.as_deref().map(limits::exempt_resolvers);
    limits.extend(exempt.inspect(|limit| warn(&limit.text)));
    let start = Start {
        project: None,
        attached_to: Some(subject.clone()),
        dns,
        ..options.start(&id, CommandLine::new([""; 0], false), &loaded, limits)
    };
    let mut recorder = Recorder::start(start, outputs)?;
    recorder.attribute_with(Origins::new(hierarchy.mount_point, coverage.clone()));
    if coverage.is_host {
        recorder.keep_newest();
    }
    let fence = Fence::new(installed, recorder, helper.watch()?, None, None);
    let steps = (job.as_ref()).map(|job| Steps::new(job.runner, Rc::clone(&inspector)));
    fence.peek(|log| log.processes.steps = steps);
    for pid in coverage.processes() {
        fence.peek(|log| log.processes.adopt(pid as u32));
    }

    let ending = run_tasks(async {
        let remaining = Remaining::of(&selected);
        let unfiltered = limits::packet_sockets("no container engine was found at the start");
        let mut container_limits = vec![limits::containers()];
        container_limits.extend((!filter_packet_sockets).then_some(unfiltered));
        let directory = Directory::new(
            Rc::clone(&fence),
            inspector,
            coverage.is_host,
            container_limits,
        );
        containers::follow(directory, stub.control()?)?;
        helper.send(&Request::Attach, &[])?;
        let packet_failure = loop {
            if let Reply::Attached(failure) = helper.receive()?.0 {
                break failure;
            }
        };
        if let Some(why) = packet_failure {
            fence.record(|log| log.recorder.announce(limits::packet_sockets(&why)));
        }
        fence.serve(&mut stub)?;
        let how = match (&job, no_detach) {
            (Some(_), _) => "the end of the job",
            (None, true) => "`fence detach`",
            (None, false) => "SIGTERM or Ctrl-C",
        };
        let notice = format!("attached to {subject} as run {id}; {how} detaches");
        let description = Description {
            audit,
            attached: true,
            subject,
        };
        let gate = Rc::new(Gate::of_attachment(&id, coverage)?);
        fence.serve_control(listener, gate, description, &reader)?;
        fence.record(|log| log.recorder.notice(&notice));
        manager
            .map(|manager| manager.notify(b"READY=1"))
            .transpose()?;
        let ending = tokio::select! {
            ending = wait(remaining, &fence) => ending,
            failure = follow_resolvers(resolvers, &fence) => failure,
            Some(ending) = async { Some(job.as_ref()?.serve(&fence).await) } => ending,
        };
        job.inspect(|job| job.end(&fence));
        if ending.is_ok() {
            fence.verify().await;
        }
        fence.read_last_lookups().await;
        ending
    });
    let ending = ending.and(helper.finish(if no_detach {
        &Request::Leave
    } else {
        &Request::Finish
    }));
    let exit = Exit::Code(if ending.is_ok() { 0 } else { FAILURE });
    let (mut finished, denied) = fence.finish(exit)?;
    finished
        .problems
        .extend(ending.err().map(|error| format!("{error:#}")));
    Ok(Outcome {
        exit,
        finished,
        denied,
        opener,
    })
}

/// Keeps the exempt resolvers' cgroup ids current. systemd recreates a unit's cgroup at each
/// restart, before it starts the process. Returns only on failure.
async fn follow_resolvers(mut resolvers: Resolvers, fence: &Fence) -> Result<()> {
    let mut watch = PathWatch::new(resolvers.directories())?;
    loop {
        let changed = resolvers.install(fence.firewall.borrow_mut().maps_mut())?;
        if let Some(names) = changed {
            fence.record(|log| log.recorder.announce(limits::exempt_resolvers(&names)));
        }
        watch.changed().await?;
    }
}

async fn wait(mut remaining: Remaining, fence: &Fence) -> Result<()> {
    let signals = Signals::watch()?;
    // Without a terminal, SIGHUP is a request to reload a service, and must not detach the fence.
    let hangups_ignored = crate::terminal::open().is_none()
        || fence_sys::signal::Inheritance::current().ignores(libc::SIGHUP);
    loop {
        match tokio::time::timeout(CGROUP_POLL_INTERVAL, signals.next()).await {
            Ok(Ok((Signal::SIGHUP, _))) if hangups_ignored => {}
            Ok(Ok((Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT, _))) => {
                return Ok(());
            }
            Ok(Ok((Signal::SIGUSR1, _))) => {
                fence.drain_events();
                fence.record(|log| log.save_now(fence.firewall.borrow().maps()));
            }
            Ok(other) => drop(other?),
            Err(_) => {
                for gone in remaining.check()? {
                    let text = format!("the cgroup {} has disappeared", gone.display());
                    fence.record(|log| log.recorder.notice(&text));
                }
            }
        }
    }
}

fn ensure_enforceable(policy: &Policy) -> Result<()> {
    let files = policy.files();
    ensure!(
        files.mode == FileMode::Host
            && files.read_only.is_empty()
            && files.hide.is_empty()
            && !files.patterns.iter().any(|rule| rule.access.restricts())
            && policy.hidden_env().is_empty()
            && !policy.proxy(),
        "this policy has file rules, hides variables or asks for the proxy, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    ensure!(
        policy.routes().is_empty(),
        "this policy has `secrets` or `repos`, which only `fence run` can give: remove them (`fence check` shows where they come from), or use `fence run`"
    );
    let run_only = [
        (
            "upstream_proxy",
            policy.upstream_proxy().is_some(),
            "has a proxy to chain to it",
        ),
        (
            "listen",
            !policy.listen().is_empty(),
            "refuses clients from the network",
        ),
        (
            "allow_sockets",
            policy.all_sockets() || !policy.sockets().is_empty(),
            "closes the host's Unix sockets",
        ),
        ("nested", policy.nested(), "restricts namespaces"),
    ];
    for (key, _, why) in run_only.into_iter().filter(|(_, is_set, _)| *is_set) {
        warn(&format!("ignoring `{key}`: only `fence run` {why}"));
    }
    Ok(())
}
