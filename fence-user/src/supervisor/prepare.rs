//! Everything that `fence run` does before the command starts, as one ordered list of steps.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context as _, Result, bail, ensure};
use fence_common::table::PROXY_SLOT;
use nix::unistd::{self, Uid};
use rustix::fs::{Mode, OFlags};

use super::common::{Options, ensure_not_fenced, raise_file_limit, warn};
use super::fence::Rules;
use super::gate::Bars;
use super::host::Host;
use super::job::Signals;
use super::limits;
use super::listed_sockets::ListedSockets;
use crate::dns::{HostFiles, ResolvConf, Stub};
use crate::helper::Helper;
use crate::identity::TargetUser;
use crate::jail::{Inherited, Landlock, Order, PassedSocket, PtySpec, Report, Spec};
use crate::kernel::{Ring, Tables};
use crate::net::Protocol;
use crate::policy::{Context, Loaded, Policy};
use crate::proxy::Setup;
use crate::receipt::{Limit, Outputs, RunId, printable};
use crate::service;
use crate::terminal::Pty;
use crate::workspace::{self, FileWatch, Inputs, Layout};
use fence_helper::channel::{self, Channel};
use fence_helper::identity::Identity;
use fence_helper::jail::{Outcome, Setup as MountSetup, TerminalAlias};
use fence_helper::protocol::{self, Reply, UnixGuard};
use fence_sys::signal::Inheritance;

/// A jail that stands and is fenced, with the command waiting in it.
pub struct Prepared {
    pub(super) id: RunId,
    pub(super) options: Options,
    pub(super) command: Vec<OsString>,
    pub(super) context: Context,
    pub(super) loaded: Loaded,
    pub(super) proxy: Setup,
    pub(super) outputs: Option<Outputs>,
    pub(super) inherited: Inherited,
    pub(super) inheritance: Inheritance,
    pub(super) built: Built,
    /// Last, since dropping it waits for the jail to go.
    pub(super) helper: Helper,
}

pub(super) struct Built {
    pub(super) init: Channel<Order, Report>,
    pub(super) kernel: protocol::Loaded,
    pub(super) rules: Rules,
    pub(super) ring: Ring,
    pub(super) stub: Stub,
    pub(super) mirror: File,
    pub(super) limits: Vec<Limit>,
    pub(super) mounts: String,
    pub(super) watch: FileWatch,
    pub(super) host: (Host, ResolvConf),
    pub(super) listed_sockets: ListedSockets,
    /// Where the job's notifications for its service manager arrive.
    pub(super) notify: Option<OwnedFd>,
    pub(super) pty: Option<Pty>,
}

impl Prepared {
    /// Does everything but run `command`. Without `record`, no receipt is opened.
    pub fn new(
        options: Options,
        user: Option<&str>,
        command: Vec<OsString>,
        record: bool,
    ) -> Result<Self> {
        // What the command inherits, before fence changes any of it.
        let inheritance = Inheritance::current();
        let mut inherited = Inherited::collect(service::passed_descriptors())?;
        fence_sys::signal::set_ignored(libc::SIGCHLD, false);
        ensure_not_fenced()?;

        // Root forks its helper and gives up root before it reads or writes a file for anyone.
        let mut forked = None;
        let target_user = TargetUser::find(user)?;
        if Uid::effective().is_root() {
            let identity = target_user
                .as_ref()
                .map_or_else(Identity::current, |user| Ok(user.identity.clone()))?;
            forked = Some(Helper::fork(identity)?);
            target_user.map(TargetUser::assume).transpose()?;
        }
        // A mistake in the policy should not cost a password.
        let context = Context::current()?;
        let loaded = options.load(&context)?;
        ensure_lock_allows(&loaded.policy, &inherited.passed)?;
        let proxy = Setup::new(&loaded.policy, std::env::vars_os().collect())?;
        if let Some(name) = proxy.ignored {
            warn(&format!(
                "ignoring {name}: under a locked policy, only its `upstream_proxy` names a proxy"
            ));
        }
        let bars = Bars::new(&proxy)?;
        let mut helper = forked.map_or_else(Helper::spawn, Ok)?;
        Signals::block()?;

        let id = crate::receipt::new_run_id();
        let landlock = Landlock::for_policy(&loaded.policy);
        let judge_unix_sockets =
            !(loaded.policy.all_sockets() || landlock.path_sockets && landlock.abstract_sockets);
        let switches = protocol::Options {
            audit: options.audit,
            verbose: options.verbose,
            judge_unix_sockets,
        };
        let (init, far): (_, Channel<Outcome, MountSetup>) = channel::pair()?;
        let (stub, passed) = (Stub::bind()?, inherited.ip_sockets());
        helper.send(
            &protocol::Request::Jail {
                id: id.clone(),
                options: switches,
                passed_sockets: passed.len(),
            },
            &[vec![far.as_fd()], passed, stub.datagram_sockets()].concat(),
        )?;
        drop(far);

        // The rest goes on while the helper loads the programs.
        let outputs = record
            .then(|| options.open_outputs(&id, &context, &loaded))
            .transpose()?;
        inherited.withhold(
            &outputs
                .iter()
                .flat_map(Outputs::inherited)
                .collect::<Vec<_>>(),
        );
        let records = outputs.iter().flat_map(Outputs::files).collect();
        let inputs = Inputs {
            loaded: &loaded,
            context: &context,
            landlock_guards_sockets: landlock.path_sockets,
            records,
        };
        let environment = proxy.environment(stub.port + PROXY_SLOT);
        let built = workspace::inspect_host(&inputs).and_then(|mut layout| {
            let pty = match helper.shares_session {
                true => None,
                false => Pty::open(inherited.on_terminal())?,
            };
            let jail = Jail {
                mounts: mount_setup(&inputs, &mut layout, pty.as_ref())?,
                spec: spec(
                    &loaded.policy,
                    &landlock,
                    &command,
                    environment,
                    inheritance,
                    &inherited,
                    pty.as_ref(),
                ),
                pty,
            };
            let mut built = build(
                &helper,
                init,
                (jail, layout),
                &inherited,
                &loaded,
                options.audit,
                (stub, bars),
            )?;
            built.limits.extend(limits::of_proxy(&proxy, &loaded));
            built
                .limits
                .extend(limits::of_passed_sockets(&inherited.passed));
            Ok(built)
        });
        helper.reap_starter();
        match built {
            Ok(built) => Ok(Self {
                id,
                options,
                command,
                context,
                loaded,
                proxy,
                outputs,
                inherited,
                inheritance,
                built,
                helper,
            }),
            Err(error) => {
                outputs.into_iter().for_each(Outputs::discard);
                Err(error)
            }
        }
    }

    pub fn limits(&self) -> &[Limit] {
        &self.built.limits
    }

    /// What would be enforced.
    pub fn describe(&self) -> Result<String> {
        let (policy, mut text) = (&self.loaded.policy, String::from("Network:\n"));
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
        if self.proxy.strict {
            text.push_str("  only through fence's proxy\n");
        }
        let mut upstreams: Vec<_> = self.proxy.company.upstreams().map(|via| &via.at).collect();
        upstreams.dedup();
        upstreams
            .iter()
            .try_for_each(|via| writeln!(text, "  {:9} {via}", "chain to"))?;
        text.push_str("Files:\n");
        format!("{}{}", self.built.mounts, self.built.watch)
            .lines()
            .try_for_each(|line| writeln!(text, "  {}", printable(line)))?;
        Ok(text)
    }
}

/// A passed socket takes callers as `listen` does, which under a lock only the lock can grant.
fn ensure_lock_allows(policy: &Policy, passed: &[PassedSocket]) -> Result<()> {
    for socket in passed.iter().filter(|_| policy.locked()) {
        if let PassedSocket::Ip(protocol, address) = socket {
            ensure!(
                [Protocol::Tcp, Protocol::Udp]
                    .into_iter()
                    .any(|listed| *protocol == listed.into()
                        && policy.listen().contains(listed, address.port())),
                "the managed policy is locked, and has no `listen` for the passed socket {socket}: ask that file's owner"
            );
        }
    }
    Ok(())
}

/// What the jail's first process is told.
struct Jail {
    mounts: MountSetup,
    spec: Spec,
    pty: Option<Pty>,
}

fn mount_setup(inputs: &Inputs, layout: &mut Layout, pty: Option<&Pty>) -> Result<MountSetup> {
    let elsewhere = inputs.loaded.policy.start_directory();
    let alias = |(pty, path)| TerminalAlias { pty, path };
    Ok(MountSetup {
        plan: std::mem::take(&mut layout.plan),
        directory: elsewhere.unwrap_or(&inputs.context.cwd).into(),
        socket_slots: (layout.sockets.len().try_into()).context("too many sockets are listed")?,
        notify: service::Manager::find().is_some(),
        terminal: pty.and_then(Pty::paths).map(alias),
    })
}

fn spec(
    policy: &Policy,
    landlock: &Landlock,
    command: &[OsString],
    mut environment: Vec<(OsString, OsString)>,
    signals: Inheritance,
    inherited: &Inherited,
    pty: Option<&Pty>,
) -> Spec {
    let elsewhere = policy.start_directory();
    let entry = |(name, value): (OsString, OsString)| {
        let value = elsewhere
            .filter(|_| name == "PWD")
            .map_or(value, Into::into);
        [name, value].join(OsStr::new("="))
    };
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    Spec {
        pid_variables: service::hand_on(&mut environment),
        landlock: landlock.clone(),
        nested: policy.nested(),
        command: command.to_vec(),
        environment: environment.into_iter().map(entry).collect(),
        umask: umask.bits(),
        signals,
        descriptors: inherited.numbers(),
        leads_group: unistd::getpgrp() == unistd::getpid(),
        pty: pty.map(|pty| PtySpec {
            path: pty.paths().map(|(_, terminal)| terminal),
            descriptors: pty.descriptors().into(),
        }),
    }
}

fn build(
    helper: &Helper,
    init: Channel<MountSetup, Outcome>,
    (
        Jail {
            mounts: setup,
            spec,
            pty,
        },
        layout,
    ): (Jail, Layout),
    inherited: &Inherited,
    loaded: &Loaded,
    audit: bool,
    (stub, bars): (Stub, Bars),
) -> Result<Built> {
    let (mounts, landlock) = (workspace::describe(&setup.plan), spec.landlock.clone());
    let (originals, watch) = (workspace::originals(&setup.plan), layout.watch);
    let listed_sockets = ListedSockets::new(
        layout.sockets,
        workspace::bound_names(loaded.policy.sockets()),
    );
    let program = rustix::fs::open(
        "/proc/self/exe",
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    // If these fail, the helper or the jail is about to say why.
    let _ = init.send_with(&setup, &[program.as_fd()]);
    let init: Channel<Spec, Outcome> = init.retype();
    let mut descriptors = inherited.descriptors();
    descriptors.extend(pty.as_ref().map(Pty::slave));
    let _ = init.send_with(&spec, &descriptors);
    raise_file_limit();
    let (Reply::Loaded(kernel), maps) = helper.receive()? else {
        bail!("the helper answered out of turn")
    };
    let (mut tables, ring) = Tables::open(maps)?;
    if kernel.unix_guard == UnixGuard::Active {
        (listed_sockets.names().iter()).try_for_each(|name| tables.list_unix_name(name))?;
    }
    let next_step = || match init
        .receive_with()
        .context("the jail's first process was killed")?
    {
        (Ok(()), handles) => Ok(handles.into_iter()),
        (Err(why), _) => bail!("cannot build the jail: {why}"),
    };
    // First the mounts, then the confined command.
    let mut handles = next_step()?;
    next_step()?;
    let mirror = handles.next().context("the jail sent no record")?.into();
    let copies = originals
        .into_iter()
        .zip(handles.by_ref().map(File::from))
        .collect();
    let is_safe = Box::new(move |path: &_, file: &_| layout.lookup_files.is_safe(path, file));
    let (host, config, hosts) = Host::new(HostFiles::of_host(), is_safe, copies)?;
    let rules = Rules::install(
        loaded.policy.clone(),
        audit,
        tables,
        &stub,
        (&config, hosts),
        bars,
    )?;
    let mut limits = limits::of_run(&rules, &landlock, &kernel.unix_guard);
    limits.extend(watch.limits());
    Ok(Built {
        init: init.retype(),
        kernel,
        rules,
        ring,
        stub,
        mirror,
        limits,
        mounts,
        watch,
        host: (host, config),
        listed_sockets,
        notify: handles.next(),
        pty,
    })
}
