//! `fence attach`, as one ordered list of steps: the same eBPF programs and resolver, on cgroups that
//! something else manages.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};
use fence_core::decision::Environment;
use fence_core::policy::{FileMode, Scope};
use fence_core::receipt::{CommandLine, Dns, Exit, Limit, Mode, limits};
use fence_core::warning::Warning;
use fence_sys::cgroup::Hierarchy;
use fence_sys::identity::Identity;
use fence_sys::ip_socket::enlarge_receive_buffer;
use fence_wire::coverage::Coverage;
use fence_wire::helper::{self as protocol, Attachment, Particulars, SparedProcess};
use procfs::process::Process;

use super::attached::AttachedTargets;
use super::ci_job::CiJob;
use super::kept_sockets::KeptSockets;
use super::last_good::{Fallback, LastGood};
use super::options::{Afterwards, AttachOptions};
use super::target::{self, NameService, OpenedNameService, Resolvers};
use super::upkeep::Upkeep;
use super::{containers, policy};
use crate::net::dns::{FollowedFiles, HostFiles, Stub};
use crate::net::kernel::{KernelMaps, Predecessor};
use crate::os::identity::ensure_real_root;
use crate::os::inspector::Inspector;
use crate::os::privilege::Rights;
use crate::os::runtime::run_tasks;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::record::{CiMachine, Origins, Start, Steps, id_of};
use crate::run_id::new_run_id;
use crate::sandbox::listed_sockets::ListedSockets;
use crate::session::control::{InnerListener, Listener};
use crate::session::helper::Helper;
use crate::session::live::fence::{Covered, Fence};
use crate::session::options::{FAILURE, Options, RunEnd};
use crate::session::stages::{Installed, Parts, Session, ensure_not_fenced, raise_file_limit};

/// Fences the targets until something says to stop, or none of them is left.
pub fn attach(asked: AttachOptions, mut options: Options) -> Result<RunEnd> {
    ensure_not_fenced()?;
    ensure_real_root("`fence attach`")?;
    let id = new_run_id();
    let hierarchy = Hierarchy::find()?;
    let mut warnings = Vec::new();
    let selected = asked
        .selection
        .resolve(&hierarchy, options.mode(), &mut warnings)?;
    let coverage = selected.coverage.clone();
    let name = asked.name.as_ref().map(ToString::to_string);
    target::ensure_name_is_free(name.as_deref(), &coverage, options.mode())?;
    let last_good = asked.is_lasting().then(|| LastGood::of(&coverage));

    // These belong in fence's own network namespace. Only the resolver belongs in the target's.
    raise_file_limit();
    let listener = Listener::bind(&id)?;
    let inner_listener = InnerListener::bind(&id)?;
    let manager = Manager::connect(&mut warnings).map(Rc::new);
    let kept = KeptSockets::receive(manager.clone().filter(|_| asked.is_lasting()))?;
    let inspector = Rc::new(Inspector::new(fence_helper::fork_inspector(&coverage)?));
    let host_files = target::enter(&asked.selection, &coverage)?;

    // The other steps that need root's capabilities.
    let name_service = OpenedNameService::open(&host_files, options.mode())?;
    let helper = Helper::fork(Identity::current()?)?;
    let stub = bind_resolver(&kept)?;
    let host_files = follow_host_files(host_files, &coverage, options.mode());
    if let Some(path) = &asked.metrics {
        ensure_writable(path)?;
    }

    // A target is not in a jail, so no file mode applies to it.
    options.request.default_file_mode = FileMode::Host;
    options.request.scope = Scope::Others;
    // A CI job's steps read its record.
    options.record.is_private = asked.ci_job.is_none();
    options.record.replaced.extend(asked.metrics.clone());
    options
        .record
        .replaced
        .extend(last_good.as_ref().map(|it| it.path.clone()));
    let mut fallback = None;
    let mut session =
        Session::begin_with(id, options, Rights::ReadAnyFile, |request, context| match (
            policy::load(request, context),
            &last_good,
        ) {
            (Err(mistake), Some(last_good)) => {
                let (loaded, instead) = last_good.instead_of(mistake)?;
                fallback = Some(instead);
                Ok(loaded)
            }
            (loaded, _) => loaded,
        })?;
    session.warn(warnings.drain(..));
    let name_service = name_service.prepare()?;
    Signals::block()?;

    // The maps are filled before the programs are attached, so that allowed traffic sees no gap.
    let attachment = attachment(&session, &asked, &hierarchy, &coverage, &name_service)?;
    let filters_packet_sockets = attachment.filter_packet_sockets;
    let loaded = helper.load_attachment(attachment)?;
    let (mut maps, rings) = KernelMaps::open(loaded.programs.maps)?;
    maps.open_lists(loaded.lists)?;
    let predecessor = loaded.predecessor.map(Predecessor::open).transpose()?;
    let inherited = predecessor
        .as_ref()
        .map(|it| it.inherited(&maps))
        .transpose()?;
    let parts = Parts {
        maps,
        rings,
        inherited: inherited.unwrap_or_default(),
        stub,
        host_files,
        policy_files: session.policy_files(),
        sockets: ListedSockets::default(),
    };
    let mut installed = session.install(parts, |_| Ok(Environment::default()))?;
    let mut resolvers = Resolvers::find(&coverage, &installed.resolv_conf)?;
    name_service.install(installed.firewall.maps_mut())?;
    let exempt = resolvers.install(installed.firewall.maps_mut())?;

    let bypass = name_service.bypass(&loaded.programs.unix_guard, &mut warnings);
    let first_event = Start {
        name,
        ..first_event(
            &installed,
            &coverage,
            asked.ci_job.as_ref(),
            bypass,
            exempt.as_deref(),
            &mut warnings,
        )
    };
    installed.session.warn(warnings);
    let mut running = installed.start(first_event, Covered::Targets, &helper)?;
    attribute_events(
        &running.live.fence,
        hierarchy,
        &coverage,
        asked.ci_job.as_ref(),
        &inspector,
    );
    if let Some(Fallback { mistake, limit }) = fallback {
        running.live.fence.warn(Warning::Limit(limit));
        running.live.policy.mistake.replace(Some(mistake));
    }

    let mut afterwards = asked.afterwards;
    let attached = AttachedTargets {
        upkeep: Upkeep {
            live: running.live.clone(),
            opener: Rc::clone(&running.opener),
            manager,
            metrics: asked.metrics.clone(),
            last_good: last_good.map(|it| it.path),
            written: Default::default(),
        },
        asked,
        selected,
        inspector,
        resolvers,
        kept: kept.into(),
        predecessor: predecessor.into(),
        filters_packet_sockets,
        listener,
        inner_listener,
    };
    let served = run_tasks(attached.serve(&mut running, &helper, loaded.attach));
    let served = served.map(|decided| afterwards = decided);
    let left = match afterwards {
        Afterwards::Detach => helper.finish(),
        Afterwards::StayFenced => helper.leave(),
    };
    match served.and(left) {
        Ok(()) => running.finish(Exit::Code(0)),
        Err(error) => {
            running
                .live
                .fence
                .warn(Warning::Problem(format!("{error:#}")));
            running.finish(Exit::Code(FAILURE))
        }
    }
}

/// The last run's sockets if systemd has kept them, and otherwise new ones.
fn bind_resolver(kept: &KeptSockets) -> Result<Stub> {
    let fresh = Stub::bind(0)?;
    let namespace = fresh.control()?.network_namespace;
    if let Some(stub) = kept.take(namespace) {
        return Ok(stub);
    }
    for socket in fresh.datagram_sockets() {
        enlarge_receive_buffer(socket);
    }
    kept.keep(namespace, &fresh);
    Ok(fresh)
}

/// A mistake in the path should stop the start, and not only show later as a warning.
fn ensure_writable(metrics: &Path) -> Result<()> {
    let directory = metrics.parent().unwrap_or(metrics);
    ensure!(
        directory.is_dir() && !metrics.is_dir(),
        "cannot use --metrics {}: name a file in a directory that exists",
        metrics.display()
    );
    Ok(())
}

/// Trusts changes to `resolv.conf` and `hosts` only if the target cannot have made them. In audit
/// mode nothing is denied, so it has nothing to gain by changing them. On a whole host, whoever
/// may write them may remove the fence too.
fn follow_host_files(files: HostFiles, coverage: &Coverage, mode: Mode) -> FollowedFiles {
    let is_container = files.is_container();
    let coverage = coverage.clone();
    let is_safe = move |_: &Path, file: &std::fs::Metadata| {
        mode == Mode::Audit
            || coverage.is_host
            || !is_container && !target::has_process_of(&coverage, file.uid())
    };
    FollowedFiles::open(files, Box::new(is_safe), Vec::new())
}

/// What the helper is to load.
fn attachment(
    session: &Session,
    asked: &AttachOptions,
    hierarchy: &Hierarchy,
    coverage: &Coverage,
    name_service: &NameService,
) -> Result<Attachment> {
    let ci_job = asked.ci_job.as_ref();
    let mut spared = vec![SparedProcess {
        pid: std::process::id(),
        start_time: Process::myself()?.stat()?.starttime,
    }];
    if let Some(job) = ci_job {
        spared.extend(&job.spared);
    }
    Ok(Attachment {
        id: session.id.clone(),
        options: protocol::Options {
            audit: session.options.request.audit,
            verbose: session.options.verbose,
            pins: fence_common::table::MAX_PINS,
            filter_unix_sockets: name_service.closes_sockets(),
        },
        coverage: coverage.clone(),
        hierarchy: hierarchy.mount_point.clone(),
        particulars: Particulars {
            name: asked.name.as_ref().map(ToString::to_string),
            events_files: session
                .outputs
                .events_files()
                .into_iter()
                .map(Into::into)
                .collect(),
            metrics_file: asked.metrics.clone().map(Into::into),
        },
        spared,
        wake_at_exec: ci_job.is_some(),
        filter_packet_sockets: containers::has_engine(),
        bus_group: name_service.bus_group(),
        lookup_sockets: name_service.closed_sockets(),
    })
}

/// `bypass` is the limit for the daemons that the targets can still ask, and `exempt` names the
/// resolvers that are left unfenced.
fn first_event(
    installed: &Installed,
    coverage: &Coverage,
    ci_job: Option<&CiJob>,
    bypass: Option<Limit>,
    exempt: Option<&str>,
    warnings: &mut Vec<Warning>,
) -> Start {
    let session = &installed.session;
    let mut limits = limits::of_attachment(
        session.policy(),
        installed.firewall.ruleset(),
        session.options.mode(),
    );
    if coverage.is_host {
        limits.push(limits::whole_host());
    }
    if !coverage.except().is_empty() {
        limits.push(limits::excepted(&target::list(coverage.except())));
    }
    if let Some(job) = ci_job {
        limits.extend(job.limits.clone());
    }
    let mut dns = Dns::Fenced;
    if let Some(bypass) = bypass {
        dns = Dns::Partial;
        limits.push(bypass);
    }
    if let Some(resolvers) = exempt {
        let limit = limits::exempt_resolvers(resolvers);
        warnings.push(Warning::SetUp(limit.text.clone()));
        limits.push(limit);
    }
    Start {
        project: None,
        attached_to: Some(target::describe(coverage)),
        dns,
        ..session.first_event(CommandLine::empty(), limits)
    }
}

/// Has the record name the unit, container or CI step of each event, and the processes that run already.
fn attribute_events(
    fence: &Fence,
    hierarchy: Hierarchy,
    coverage: &Coverage,
    ci_job: Option<&CiJob>,
    inspector: &Rc<Inspector>,
) {
    fence.peek_decoder(|decoder| {
        let mut origins = Origins::new(hierarchy.mount_point, coverage.clone());
        if let Some(job) = ci_job {
            decoder.processes.steps = Some(Steps::new(job.runner, Rc::clone(inspector)));
            decoder.recorder.cover_ci_job(CiMachine {
                runner: id_of(&job.steps)
                    .and_then(|id| origins.of(id))
                    .unwrap_or_default(),
                taken: job.taken.clone(),
            });
        }
        decoder.recorder.attribute_with(origins);
        if coverage.is_host {
            decoder.recorder.keep_newest();
        }
        for pid in coverage.processes() {
            decoder.processes.adopt(pid as u32);
        }
    });
}
