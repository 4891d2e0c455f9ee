//! Everything that `fence run` and `fence start` do before a command starts, as one ordered list of steps.

use std::fmt::Write;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use fence_common::table::UnixRole;
use fence_core::decision::Environment;
use fence_core::firewall::pins_needed;
use fence_core::policy::RouteSummary;
use fence_core::printable::printable;
use fence_core::receipt::{Credentials, Limit};
use fence_wire::RunId;
use fence_wire::channel::{self, Channel};
use fence_wire::helper::{self as protocol, Reply, Request};
use fence_wire::mount_plan::{Outcome, Setup as MountSetup};
use nix::unistd::Uid;

use super::ask::Runner;
use super::control::{Gate, Listener};
use super::environment::Adapter;
use super::fence::Installed;
use super::helper::Helper;
use super::limits;
use super::options::{Options, ensure_not_fenced, raise_file_limit};
use super::route_addresses;
use super::socket_gaps;
use super::trace::{Confinement, Trace};
use super::unprivileged::Unprivileged;
use super::workload::{Claimed, Workload};
use crate::net::dns::{FollowedFiles, HostFiles, Stub};
use crate::net::kernel::{KernelMaps, NameCheck};
use crate::net::proxy::Setup;
use crate::net::routes;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::os::streams::warn;
use crate::policy_files::{PolicyFiles, current_context};
use crate::record::{Outputs, new_run_id};
use crate::report::Writable;
use crate::sandbox::jail::{
    self, Assignment, Caller, Landlock, Mounting, PendingJail, ReadyJail, Restrictions,
};
use crate::sandbox::workspace::{self, Inputs, Keeper, ListedSockets};

/// A jail that is built and fenced, with the command waiting to start.
pub struct Prepared {
    pub(super) id: RunId,
    pub(super) options: Options,
    pub(super) workload: Claimed,
    pub(super) adapter: Adapter,
    pub(super) outputs: Outputs,
    pub(super) jail: ReadyJail,
    pub(super) kernel: protocol::Loaded,
    pub(super) installed: Installed,
    pub(super) stub: Stub,
    pub(super) listener: Listener,
    pub(super) gate: Rc<Gate>,
    pub(super) manager: Option<Manager>,
    pub(super) unprivileged: Unprivileged,
    pub(super) asker: Option<Runner>,
    pub(super) trace: Option<Rc<Trace>>,
    pub(super) limits: Vec<Limit>,
    pub(super) credentials: Credentials,
    /// Printed to standard error at the start.
    pub(super) notices: Vec<String>,
    file_rules: String,
    /// Declared last so that it is dropped last: dropping it waits for the jail to exit.
    pub(super) helper: Helper,
    /// After the helper, since it finishes only once the jail is gone.
    pub(super) keeper: Keeper,
}

impl Prepared {
    /// Does everything but run a command. Without `record`, no receipt is opened.
    pub fn new(
        options: Options,
        user: Option<&str>,
        workload: Workload,
        record: bool,
    ) -> Result<Self> {
        ensure_not_fenced()?;
        let id = new_run_id();
        let (mut workload, forked) = workload.claim(&id, user)?;

        // Load the policy before running sudo, so that a mistake is reported before any password
        // prompt.
        let context = current_context()?;
        let loaded = options.load(&context)?;
        let policy = &loaded.policy;
        workload.ensure_lock_allows(policy)?;
        let (asker, ask_files) = options.start_asking(&context, &loaded)?;
        let proxy = Setup::new(policy, std::env::vars_os().collect())?;
        if let Some(name) = proxy.ignored {
            warn(&format!(
                "ignoring {name}: under a locked policy, only its `upstream_proxy` names a proxy"
            ));
        }
        let mut routes = match options.without_routes {
            true => None,
            false => routes::Setup::new(&loaded, &context)?,
        };
        if let Some(routes) = &mut routes {
            routes.warnings.drain(..).for_each(|text| warn(&text));
        }
        // Resolving the proxies parses DNS replies, so root does it later, after dropping
        // privileges.
        let proxies = (!Uid::effective().is_root())
            .then(|| proxy.blocked())
            .transpose()?;
        let mut helper = forked.map_or_else(Helper::spawn, Ok)?;
        Signals::block()?;

        let mut landlock = Landlock::for_policy(policy);
        let switches = protocol::Options {
            audit: options.audit,
            verbose: options.verbose,
            filter_unix_sockets: !(policy.all_sockets()
                || landlock.path_sockets && landlock.abstract_sockets),
            pins: pins_needed(policy, options.mode()),
        };
        let (init, far): (_, Channel<Outcome, MountSetup>) = channel::pair()?;
        let stub = Stub::bind(routes.as_ref().map_or(0, routes::Setup::ports))?;
        let passed = (workload.caller()).map_or(Vec::new(), |caller| caller.inherited.ip_sockets());
        helper.send(
            &Request::Jail {
                id: id.clone(),
                options: switches,
                passed_sockets: passed.len(),
            },
            &[vec![far.as_fd()], passed, stub.datagram_sockets()].concat(),
        )?;
        drop(far);

        // The jail is worked out while the helper loads the programs.
        let mut outputs = match record {
            true => options.open_outputs(&id, &context, &loaded)?,
            false => Outputs::default(),
        };
        workload.settle_streams(&helper, &outputs)?;
        let inputs = Inputs {
            id: &id,
            loaded: &loaded,
            context: &context,
            mode: options.mode(),
            landlock_guards_sockets: landlock.path_sockets,
            records: [outputs.files(), ask_files].concat(),
            routes: routes.as_ref(),
        };
        let mut layout = workspace::inspect_host(&inputs)?;
        let pty = workload.caller().and_then(|caller| caller.pty.as_ref());
        let mounting = Mounting::choose(policy, &landlock, &mut layout.notices)?;
        let setup = jail::mount_setup(&inputs, &mut layout, pty, mounting)?;
        if mounting == Mounting::Served {
            landlock.allow_moves_in_sandboxes(&setup);
        }
        let adapter = Adapter {
            loaded,
            proxy,
            routes,
            first_port: stub.port,
            directories: layout.environment,
            screen: layout.variables,
            wraps_codex: layout.wraps_codex,
        };
        let (loaded, proxy, policy) = (&adapter.loaded, &adapter.proxy, &adapter.loaded.policy);
        let assignment = Assignment {
            restrictions: Restrictions {
                landlock: landlock.clone(),
                mounting,
            },
            command: workload.spec(&adapter),
        };
        let descriptors = workload
            .caller()
            .map(Caller::descriptors)
            .unwrap_or_default();
        let sockets = ListedSockets::new(layout.sockets, workspace::bound_names(policy.sockets()));
        let pending_jail =
            PendingJail::start(init, (&setup, layout.mounts), &assignment, &descriptors)?;
        raise_file_limit();

        let (Reply::Loaded(kernel), mut maps) = helper.receive()? else {
            bail!("the helper answered out of turn")
        };
        let job_socket = maps.pop().context("the helper sent no socket")?;
        let gate = Rc::new(Gate::of_job(job_socket));
        let (mut maps, ring) = KernelMaps::open(maps, NameCheck::Unloaded(helper.watch()?))?;
        for name in sockets.names() {
            maps.set_unix_role(name, UnixRole::LISTED)?;
        }
        let mut jail = pending_jail.wait()?;
        helper.reap_starter();

        // The last steps that may need root.
        let is_safe = Box::new(move |path: &_, file: &_| layout.lookup_files.is_safe(path, file));
        let followed = FollowedFiles::open(
            HostFiles::of_host(),
            is_safe,
            std::mem::take(&mut jail.copies),
        );
        let (listener, manager) = (Listener::bind(&id)?, Manager::connect());
        let containers = limits::of_containers(policy, &context);
        let mut files = PolicyFiles::new(options.request.clone(), context, loaded);
        files.watch_only_in(|directory| layout.requests.is_writable(directory));
        let unprivileged = Unprivileged::enter(files, sockets, &mut outputs, &helper)?;

        let proxies = proxies.map_or_else(|| proxy.blocked(), Ok)?;
        let environment = Environment {
            proxies,
            route_addresses: route_addresses::resolve(policy),
            ..Environment::default()
        };
        let installed = Installed::new(
            (maps, ring),
            policy,
            options.audit,
            environment,
            &stub,
            followed,
        )?;
        let mut limits = limits::of_run(
            installed.firewall.ruleset(),
            options.mode(),
            &landlock,
            &kernel.unix_guard,
        );
        limits.extend(containers.into_iter().chain(layout.limits));
        limits.extend(limits::of_proxy(proxy));
        limits.extend(limits::of_routes(policy));
        limits.extend(limits::of_passed_sockets(workload.passed_sockets()));
        let confinement = Confinement {
            loaded,
            files: layout.files,
            requests: layout.requests,
            landlock: &landlock,
            unix_guard: &kernel.unix_guard,
        };
        let trace = Trace::start(&options, &jail, confinement, &mut limits)?;
        // A tracer's listener takes the mount calls as well.
        if trace.is_none()
            && mounting == Mounting::Served
            && let Err(error) = jail::serve_mounts(&jail.init)
        {
            layout.notices.push(format!(
                "the agent's own sandbox cannot start: {error:#}; turn it off, or pass --nested"
            ));
        }
        // Last, since from here on the keeper outlasts the jail.
        layout.keeper.follow(kernel.init)?;
        Ok(Self {
            id,
            options,
            workload,
            adapter,
            outputs,
            jail,
            kernel,
            installed,
            stub,
            listener,
            gate,
            manager,
            unprivileged,
            asker,
            trace,
            limits,
            credentials: layout.credentials,
            notices: layout.notices,
            file_rules: layout.description,
            helper,
            keeper: layout.keeper,
        })
    }

    pub fn writable(&self) -> Writable {
        Writable::under(&self.adapter.loaded)
    }

    pub fn limits(&self) -> &[Limit] {
        &self.limits
    }

    /// What a run would say about host sockets that are open to its job.
    pub fn socket_warnings(&self) -> Vec<String> {
        socket_gaps::warnings(&self.limits)
    }

    /// What would be enforced.
    pub fn describe(&self) -> Result<String> {
        let (policy, mut text) = (&self.adapter.loaded.policy, String::from("Network:\n"));
        let allowed = policy.allow_rules();
        if allowed.is_empty() {
            text.push_str("  nothing is allowed\n");
        }
        if !policy.listen().is_empty() {
            writeln!(text, "  {:9} {}", "listen", policy.listen())?;
        }
        for (verb, rules) in [("allow", allowed), ("deny", policy.deny_rules())] {
            rules
                .iter()
                .try_for_each(|rule| writeln!(text, "  {verb:9} {rule}"))?;
        }
        for route in RouteSummary::all(policy.routes()) {
            writeln!(text, "  {:9} {}", "route", route.text)?;
        }
        if self.adapter.proxy.strict {
            text.push_str("  only through fence's proxy\n");
        }
        let mut upstreams: Vec<_> = self
            .adapter
            .proxy
            .upstreams
            .iter()
            .map(|via| &via.at)
            .collect();
        upstreams.dedup();
        upstreams
            .iter()
            .try_for_each(|via| writeln!(text, "  {:9} {via}", "chain to"))?;
        text.push_str("Files:\n");
        self.file_rules
            .lines()
            .try_for_each(|line| writeln!(text, "  {}", printable(line)))?;
        Ok(text)
    }
}
