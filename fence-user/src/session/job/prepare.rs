//! Everything that `fence run` and `fence start` do before a command starts, as one ordered list of steps.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fence_common::table::UnixRole;
use fence_core::firewall::pins_needed;
use fence_core::receipt::{Credentials, Limit};
use fence_core::warning::Warning;
use fence_wire::channel::{self, Channel, Fd};
use fence_wire::helper::{self as protocol, UnixGuard};
use fence_wire::jail::build::{BuildRequest, Built};
use fence_wire::jail::init::Role;
use fence_wire::jail::restrictions::{Landlock, Mounting, Restrictions};
use fence_wire::outcome::Outcome;

use super::environment::CommandRewriter;
use super::files::JobFiles;
use super::limits;
use super::relays::Relays;
use super::trace::{Confinement, Trace};
use super::workload::{CapturedWorkload, Workload};
use crate::net::dns::{FollowedFiles, HostFiles, Stub};
use crate::net::kernel::{KernelMaps, NameCheck, Rings};
use crate::os::privilege::Rights;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::run_id::new_run_id;
use crate::sandbox::listed_sockets::ListedSockets;
use crate::sandbox::outside::{self, PendingJail, ReadyJail};
use crate::sandbox::plan::{self, Layout};
use crate::sandbox::prepare::Keeper;
use crate::session::children::ask::{AskCommand, Runner};
use crate::session::control::{Gate, Listener};
use crate::session::helper::{Helper, PendingJob};
use crate::session::options::Options;
use crate::session::stages::{Installed, Parts, Session, ensure_not_fenced, raise_file_limit};

/// A jail that is built and fenced, with the command waiting to start.
pub struct Prepared {
    pub(super) installed: Installed,
    pub(super) job: PreparedJob,
    pub(super) limits: Vec<Limit>,
    pub(super) credentials: Credentials,
    /// Printed to standard error at the start.
    pub(super) warnings: Vec<Warning>,
    /// Every file rule, for `--preflight-only`.
    pub(super) file_rules: String,
    /// Declared late so that it is dropped late: dropping it waits for the jail to exit.
    pub(super) helper: Helper,
    /// After the helper, since it finishes only once the jail is gone.
    pub(super) keeper: Keeper,
}

/// What the supervisor serves while the job runs.
pub(super) struct PreparedJob {
    pub workload: CapturedWorkload,
    pub rewriter: CommandRewriter,
    pub jail: ReadyJail,
    pub cgroup: PathBuf,
    /// The pid of the jail's first process.
    pub init: i32,
    pub listener: Listener,
    pub gate: Rc<Gate>,
    pub manager: Option<Manager>,
    pub ask_runner: Option<Runner>,
    pub trace: Option<Rc<Trace>>,
}

/// What the helper has loaded for a job.
struct Programs {
    cgroup: PathBuf,
    init: i32,
    unix_guard: UnixGuard,
    maps: KernelMaps,
    rings: Rings,
    gate: Gate,
}

impl Prepared {
    pub fn new(options: Options, workload: Workload) -> Result<Self> {
        ensure_not_fenced()?;
        let id = new_run_id();
        // First, before fence changes anything that a command inherits. Root forks its helper here.
        let (mut workload, role, forked_helper) = workload.capture(&id, options.user.as_deref())?;

        // Before sudo, so that a mistake in the policy is reported before any password prompt.
        let mut session = Session::begin(id, options, Rights::OfJob)?;
        workload.ensure_lock_allows(session.policy())?;
        let (ask_runner, ask_files) = start_ask_runner(&session)?;
        let relays = Relays::configure(&mut session)?;
        let mut helper = forked_helper.map_or_else(Helper::spawn, Ok)?;
        Signals::block()?;

        // Loading the programs takes longest, so the jail is worked out meanwhile.
        let landlock = outside::choose_landlock(session.policy());
        let stub = Stub::bind(relays.route_ports())?;
        let (pending_job, init) = request_jail(&helper, &session, &workload, &landlock, &stub)?;
        workload.settle_streams(&helper, &session.outputs)?;
        let files = JobFiles::lay_out(&session, &relays, &landlock, ask_files)?;
        let mut layout = files.layout;
        let mounting = outside::choose_mounting(session.policy(), &landlock, &mut layout.warnings)?;
        let restrictions = Restrictions {
            landlock: landlock.clone(),
            mounting,
        };
        // Before the jail is built, so that no restart of a listed socket's service is missed.
        let socket_names = plan::bound_names(session.policy().sockets());
        let mut sockets = ListedSockets::new(layout.sockets.clone(), socket_names);
        let pending_jail = start_jail(init, &session, &mut layout, restrictions, &workload, role)?;
        let rewriter = CommandRewriter {
            loaded: Rc::clone(&session.loaded),
            relays,
            first_port: stub.port,
            directories: layout.environment,
            screen: layout.variables,
            wraps_codex: layout.wraps_codex,
        };
        workload.send_command(&rewriter)?;
        // The jail has its limits by now, so the command keeps the caller's.
        raise_file_limit();
        let programs = receive_programs(&helper, pending_job, &mut sockets)?;
        let (mut jail, listen_requests) = pending_jail.wait()?;
        workload.wait_until_confined()?;
        helper.reap_starter();

        // The last steps that may need uid 0.
        let listener = Listener::bind(&session.id)?;
        let manager = Manager::connect();
        let container_limit = limits::of_containers(session.policy(), &session.context);
        let mut policy_files = session.policy_files();
        policy_files.watch_only_in(|directory| layout.requests.is_writable(directory));
        let is_safe = Box::new(move |path: &_, file: &_| layout.lookup_files.is_safe(path, file));
        let copies = std::mem::take(&mut jail.copies);
        let parts = Parts {
            maps: programs.maps,
            rings: programs.rings,
            stub,
            host_files: FollowedFiles::open(HostFiles::of_host(), is_safe, copies),
            policy_files,
            sockets,
        };
        let installed = session.install(parts, |session| rewriter.relays.environment(session))?;

        let session = &installed.session;
        let mut limits = limits::of_run(
            installed.firewall.ruleset(),
            session.options.mode(),
            &landlock,
            &programs.unix_guard,
        );
        limits.extend(container_limit.into_iter().chain(layout.limits));
        limits.extend(limits::of_proxy(&rewriter.relays.proxy));
        limits.extend(limits::of_routes(session.policy()));
        limits.extend(limits::of_passed_sockets(workload.passed_sockets()));
        let confinement = Confinement {
            loaded: &session.loaded,
            files: layout.files,
            requests: layout.requests,
            landlock: &landlock,
            unix_guard: &programs.unix_guard,
        };
        let trace = Trace::start(&session.options, &listen_requests, confinement, &mut limits)?;
        // A tracer's listener takes the mount calls as well.
        if trace.is_none()
            && mounting == Mounting::Served
            && let Err(error) = listen_requests.serve_mounts()
        {
            layout.warnings.push(Warning::Notice(format!(
                "the agent's own sandbox cannot start: {error:#}; turn it off, or pass --nested"
            )));
        }
        drop(listen_requests);
        // Last, since from here on the keeper outlasts the jail.
        files.keeper.follow(programs.init)?;
        Ok(Self {
            installed,
            job: PreparedJob {
                workload,
                rewriter,
                jail,
                cgroup: programs.cgroup,
                init: programs.init,
                listener,
                gate: programs.gate.into(),
                manager,
                ask_runner,
                trace,
            },
            limits,
            credentials: layout.credentials,
            warnings: layout.warnings,
            file_rules: files.rules,
            helper,
            keeper: files.keeper,
        })
    }
}

/// Starts the child that runs the command of `--ask`. Also returns the files to protect for it.
fn start_ask_runner(session: &Session) -> Result<(Option<Runner>, Vec<PathBuf>)> {
    let Some(text) = &session.options.ask else {
        return Ok((None, Vec::new()));
    };
    ensure!(
        !session.policy().locked(),
        "--ask would widen the managed policy, which is locked; run without it, or ask that file's owner"
    );
    let command = AskCommand::parse(text, &session.context).context("--ask")?;
    Ok((Some(Runner::fork(&command)?), command.files))
}

/// Has the helper make the cgroup, load the programs and start the jail's first process. Also
/// returns the channel to that process.
fn request_jail(
    helper: &Helper,
    session: &Session,
    workload: &CapturedWorkload,
    landlock: &Landlock,
    stub: &Stub,
) -> Result<(PendingJob, Channel<BuildRequest, Outcome<Built>>)> {
    let policy = session.policy();
    let landlock_is_enough = landlock.path_sockets && landlock.abstract_sockets;
    let options = protocol::Options {
        audit: session.options.audit,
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
        passed_sockets: copies(passed)?,
        resolver_sockets: copies(stub.datagram_sockets())?,
    })?;
    Ok((pending, init))
}

/// Sends the jail's first process its mounts and its restrictions.
fn start_jail(
    init: Channel<BuildRequest, Outcome<Built>>,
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
) -> Result<Programs> {
    let job = helper.wait_for_job(pending)?;
    sockets.remount_through(job.requests.try_clone()?);
    let name_check = NameCheck::on_request(job.requests);
    let (mut maps, rings) = KernelMaps::open(job.programs.maps, name_check)?;
    for name in sockets.names() {
        maps.set_unix_role(name, UnixRole::LISTED)?;
    }
    Ok(Programs {
        cgroup: job.cgroup.into(),
        init: job.init,
        unix_guard: job.programs.unix_guard,
        maps,
        rings,
        gate: Gate::of_job(job.job_socket.0),
    })
}
