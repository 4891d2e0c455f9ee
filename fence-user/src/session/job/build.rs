//! The steps of a start that build the jail, while the helper loads the eBPF programs.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use fence_common::table::UnixRole;
use fence_core::firewall::pins_needed;
use fence_wire::channel::{self, Channel, Fd};
use fence_wire::helper::{self as protocol, KeptSets, UnixGuard};
use fence_wire::jail::build::{Built, InitRequest};
use fence_wire::jail::init::Role;
use fence_wire::jail::restrictions::{Landlock, Mounting, Restrictions};
use fence_wire::outcome::Outcome;
use fence_wire::warden::ToKeeper;

use super::environment::CommandRewriter;
use super::files::JobFiles;
use super::relays::Relays;
use super::workload::CapturedWorkload;
use crate::net::dns::{FollowedFiles, HostFiles, Stub};
use crate::net::kernel::{KernelMaps, Rings};
use crate::sandbox::listed_sockets::ListedSockets;
use crate::sandbox::outside::{self, ListenRequests, Overlays, PendingJail, ReadyJail};
use crate::sandbox::plan::{self, Layout};
use crate::session::control::Gate;
use crate::session::helper::{Helper, PendingJob};
use crate::session::stages::{Parts, Session, raise_file_limit};

/// A jail whose command is confined, and waits. Its maps are empty, so nothing is allowed yet.
pub struct BuiltJail {
    pub jail: ReadyJail,
    pub listen_requests: ListenRequests,
    pub fenced: Fenced,
    pub restrictions: Restrictions,
    pub rewriter: CommandRewriter,
    pub files: JobFiles,
}

/// What the helper has made for a job.
pub struct Fenced {
    pub cgroup: PathBuf,
    /// The pid of the jail's first process.
    pub init: i32,
    pub unix_guard: UnixGuard,
    pub kept: Outcome<KeptSets>,
    pub gate: Rc<Gate>,
}

/// Also returns what [`Session::install`] needs. `ask_files` are those of the `--ask` command.
pub fn build_jail(
    session: &Session,
    helper: &Helper,
    workload: &mut CapturedWorkload,
    role: Role,
    relays: Relays,
    ask_files: Vec<PathBuf>,
) -> Result<(BuiltJail, Parts)> {
    // Loading the programs takes longest, so it starts first.
    let landlock = outside::choose_landlock(session.policy());
    let stub = Stub::bind(relays.route_ports())?;
    let (warden, to_keeper) = channel::pair()?;
    let (pending_job, init) = request_jail(helper, session, workload, &landlock, &stub, to_keeper)?;
    workload.settle_streams(helper, &session.outputs)?;

    let mut files = JobFiles::lay_out(
        session,
        &relays,
        &landlock,
        ask_files,
        Overlays(&init),
        warden,
    )?;
    let layout = &mut files.layout;
    let mounting = outside::choose_mounting(session.policy(), &landlock, &mut layout.warnings)?;
    let restrictions = Restrictions { landlock, mounting };
    // Before the jail is built, so that no restart of a listed socket's service is missed.
    let socket_names = plan::bound_names(session.policy().sockets());
    let mut sockets = ListedSockets::new(layout.sockets.clone(), socket_names);
    let pending_jail = start_jail(init, session, layout, restrictions.clone(), workload, role)?;
    let rewriter = CommandRewriter {
        loaded: Rc::clone(&session.loaded),
        relays,
        first_port: stub.port,
        directories: layout.environment.clone(),
        screen: layout.variables.clone(),
        wraps_codex: layout.wraps_codex,
    };
    workload.send_command(&rewriter)?;
    // The jail has its limits by now, so the command keeps the caller's.
    raise_file_limit();

    let (fenced, maps, rings) = receive_programs(helper, pending_job, &mut sockets)?;
    let (mut jail, listen_requests) = pending_jail.wait()?;
    workload.wait_until_confined()?;

    let policy_files = session.policy_files();
    let host_files = follow_host_files(layout, &mut jail);
    let parts = Parts {
        inherited: Default::default(),
        maps,
        rings,
        stub,
        host_files,
        policy_files,
        sockets,
    };
    let built = BuiltJail {
        jail,
        listen_requests,
        fenced,
        restrictions,
        rewriter,
        files,
    };
    Ok((built, parts))
}

/// Has the helper make the cgroup, load the programs and start the jail's first process. Also
/// returns the channel to that process.
fn request_jail(
    helper: &Helper,
    session: &Session,
    workload: &CapturedWorkload,
    landlock: &Landlock,
    stub: &Stub,
    to_keeper: ToKeeper,
) -> Result<(PendingJob, Channel<InitRequest, Outcome<Built>>)> {
    let policy = session.policy();
    let landlock_is_enough = landlock.path_sockets && landlock.abstract_sockets;
    let options = protocol::Options {
        audit: session.options.request.audit,
        verbose: session.options.verbose,
        filter_unix_sockets: !policy.all_sockets() && !landlock_is_enough,
        pins: pins_needed(policy, session.options.mode()),
    };
    let (init, far) = channel::pair()?;
    let passed = workload
        .caller()
        .map_or(Vec::new(), |caller| caller.inherited.ip_sockets());
    let copies = |sockets: Vec<BorrowedFd>| {
        sockets
            .into_iter()
            .map(Fd::copy_of)
            .collect::<Result<_, _>>()
    };
    let pending = helper.start_job(protocol::Job {
        id: session.id.clone(),
        options,
        jail_socket: Fd::copy_of(far)?,
        warden: to_keeper,
        passed_sockets: copies(passed)?,
        resolver_sockets: copies(stub.datagram_sockets())?,
    })?;
    Ok((pending, init))
}

/// Sends the jail's first process its mounts and its restrictions.
fn start_jail(
    init: Channel<InitRequest, Outcome<Built>>,
    session: &Session,
    layout: &mut Layout,
    mut restrictions: Restrictions,
    workload: &CapturedWorkload,
    role: Role,
) -> Result<PendingJail> {
    let elsewhere = session.policy().start_directory();
    let directory = elsewhere.unwrap_or(&session.context.cwd);
    let setup = outside::mount_setup(layout, directory, workload.pty(), restrictions.mounting)?;
    if restrictions.mounting == Mounting::Served {
        outside::allow_moves_in_sandboxes(&mut restrictions.landlock, &setup);
    }
    let detached = std::mem::take(&mut layout.mounts);
    PendingJail::start(init, setup, detached, restrictions, role)
}

/// Waits for the helper to load the programs, and opens the listed Unix sockets in their maps.
fn receive_programs(
    helper: &Helper,
    pending: PendingJob,
    sockets: &mut ListedSockets,
) -> Result<(Fenced, KernelMaps, Rings)> {
    let job = helper.wait_for_job(pending)?;
    sockets.remount_through(job.requests);
    let (mut maps, rings) = KernelMaps::open(job.programs.maps)?;
    for name in sockets.names() {
        maps.set_unix_role(name, UnixRole::LISTED)?;
    }
    let fenced = Fenced {
        cgroup: job.cgroup.into(),
        init: job.init,
        unix_guard: job.programs.unix_guard,
        kept: job.kept,
        gate: Gate::of_job(job.job_socket.0).into(),
    };
    Ok((fenced, maps, rings))
}

/// Opens `resolv.conf` and `hosts`, whose changes count only if the job cannot have made them.
fn follow_host_files(layout: &Layout, jail: &mut ReadyJail) -> FollowedFiles {
    let lookup_files = Rc::clone(&layout.lookup_files);
    let is_safe = Box::new(move |path: &_, file: &_| lookup_files.is_safe(path, file));
    FollowedFiles::open(
        HostFiles::of_host(),
        is_safe,
        std::mem::take(&mut jail.copies),
    )
}
