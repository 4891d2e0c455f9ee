//! Everything that `fence run` and `fence start` do before a command starts, as one ordered list of steps.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fence_core::receipt::{Credentials, Limit};
use fence_core::warning::Warning;
use fence_wire::jail::restrictions::Mounting;

use super::build::{BuiltJail, Fenced, build_jail};
use super::copy;
use super::environment::CommandRewriter;
use super::limits;
use super::relays::Relays;
use super::trace::{Confinement, Trace};
use super::workload::{CapturedWorkload, Workload};
use crate::os::privilege::Rights;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::run_id::new_run_id;
use crate::sandbox::outside::ReadyJail;
use crate::sandbox::plan;
use crate::sandbox::prepare::Keeper;
use crate::session::children::ask::{AskCommand, Runner};
use crate::session::control::Listener;
use crate::session::helper::{Helper, HelperExit};
use crate::session::options::Options;
use crate::session::stages::{Installed, Session, ensure_not_fenced};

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
    /// After the keeper, which the helper outlasts.
    pub(super) helper_exit: Option<HelperExit>,
}

/// What the supervisor serves while the job runs.
pub(super) struct PreparedJob {
    pub workload: CapturedWorkload,
    pub rewriter: CommandRewriter,
    pub jail: ReadyJail,
    pub fenced: Fenced,
    pub listener: Listener,
    pub manager: Option<Manager>,
    pub ask_runner: Option<Runner>,
    pub trace: Option<Rc<Trace>>,
}

impl Prepared {
    pub fn new(options: Options, workload: Workload) -> Result<Self> {
        ensure_not_fenced()?;
        let id = new_run_id();
        // First, before fence changes anything that a command inherits. Root forks its helper here.
        let (mut workload, role, forked_helper) = workload.capture(&id, options.user.as_deref())?;

        // Before sudo, so that a mistake in the policy is reported before any password prompt.
        let mut session = Session::begin(id, options, Rights::NoCapability)?;
        workload.ensure_lock_allows(session.policy())?;
        // Declared before the keeper, so that it is dropped after that has ended.
        let copy = copy::begin(&session)?;
        let (ask_runner, ask_files) = start_ask_runner(&session)?;
        let relays = Relays::configure(&mut session)?;

        let mut helper = forked_helper.map_or_else(|| Helper::spawn(plan::load_tables), Ok)?;
        Signals::block()?;
        let (mut built, parts) =
            build_jail(&session, &helper, &mut workload, role, relays, ask_files)?;
        helper.reap_starter();

        // The last steps that may need uid 0.
        let listener = Listener::bind(&session.id)?;
        let manager = Manager::connect(&mut built.files.layout.warnings);
        let container_limit = limits::of_containers(session.policy(), &session.context);
        let installed =
            session.install(parts, |session| built.rewriter.relays.environment(session))?;

        let mut limits = limits::of_job(
            &installed,
            &built,
            container_limit,
            workload.passed_sockets(),
        );
        let trace = start_seccomp_listener(&installed.session, &mut built, &mut limits)?;
        // No command starts before this channel closes.
        drop(built.listen_requests);
        // Last, since from here on the keeper outlasts the jail.
        built.files.keeper.follow(built.fenced.init)?;
        copy.started();

        Ok(Self {
            installed,
            job: PreparedJob {
                workload,
                rewriter: built.rewriter,
                jail: built.jail,
                fenced: built.fenced,
                listener,
                manager,
                ask_runner,
                trace,
            },
            limits,
            credentials: built.files.layout.credentials,
            warnings: built.files.layout.warnings,
            file_rules: built.files.rules,
            helper_exit: helper.take_exit(),
            helper,
            keeper: built.files.keeper,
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

/// Gives the job's commands a seccomp listener, if the tracer or the mount server needs one.
fn start_seccomp_listener(
    session: &Session,
    built: &mut BuiltJail,
    limits: &mut Vec<Limit>,
) -> Result<Option<Rc<Trace>>> {
    let layout = &mut built.files.layout;
    let confinement = Confinement {
        loaded: &session.loaded,
        files: std::mem::take(&mut layout.files),
        requests: std::mem::take(&mut layout.requests),
        landlock: &built.restrictions.landlock,
        unix_guard: &built.fenced.unix_guard,
    };
    let trace = Trace::start(
        &session.options,
        &built.listen_requests,
        confinement,
        limits,
    )?;
    // A tracer's listener takes the mount calls as well.
    if trace.is_none()
        && built.restrictions.mounting == Mounting::Served
        && let Err(error) = built.listen_requests.serve_mounts()
    {
        layout.warnings.push(Warning::Notice(format!(
            "the agent's own sandbox cannot start: {error:#}; turn it off, or pass --nested"
        )));
    }
    Ok(trace)
}
