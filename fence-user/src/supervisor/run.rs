//! `fence run`, as one ordered list of steps.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use fence_common::event::Stamp;
use fence_common::table::PROXY_SLOT;
use nix::unistd::{self, Uid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::control::{self, Listing};
use super::fence::{Fence, Rules, run_tasks};
use super::gate::{Bars, Gate};
use super::job::{Job, Signals};
use super::limits;
use super::reload::{Source, summary};
use crate::channel::{self, Channel};
use crate::dns::{HostFiles, Stub};
use crate::helper::{self, Helper, Reply};
use crate::identity::{Identity, Principal};
use crate::jail::{self, FileWatch, Inherited, Landlock, Needs, Order, Report, Spec};
use crate::kernel::{self, Ring, Tables};
use crate::policy::{self, Context, Loaded, Request};
use crate::proxy::{Proxy, Setup};
use crate::receipt::{
    CommandLine, Dns, Exit, Finished, Limit, Mode, Outputs, Recorder, RunId, Start, printable,
};
use crate::sys::signal::Inheritance;
use crate::{cgroup, sys};

/// What `run` and `attach` both take.
#[derive(Default)]
pub struct Options {
    pub request: Request,
    pub audit: bool,
    pub receipt: Option<PathBuf>,
    pub events: Option<PathBuf>,
    pub quiet: bool,
    pub verbose: bool,
}

impl Options {
    pub(super) fn load(&self, context: &Context) -> Result<Loaded> {
        let loaded = policy::load(&self.request, context)?;
        loaded.warnings.iter().for_each(|warning| warn(warning));
        Ok(loaded)
    }

    pub(super) fn open_outputs(&self, id: &RunId, context: &Context) -> Result<Outputs> {
        Outputs::open(
            id,
            context.state_dir().as_deref(),
            self.receipt.as_deref(),
            self.events.as_deref(),
            self.quiet,
        )
    }

    pub(super) fn start(
        &self,
        id: &RunId,
        command: CommandLine,
        loaded: &Loaded,
        limits: Vec<Limit>,
    ) -> Start {
        Start {
            id: id.clone(),
            mode: if self.audit {
                Mode::Audit
            } else {
                Mode::Enforce
            },
            command,
            attached_to: None,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            dns: Dns::Fenced,
            policy: summary(loaded),
            limits,
        }
    }
}

/// A jail that stands and is fenced, with the command waiting in it.
pub struct Prepared {
    id: RunId,
    options: Options,
    command: Vec<OsString>,
    context: Context,
    loaded: Loaded,
    proxy: Setup,
    outputs: Option<Outputs>,
    inherited: Inherited,
    inheritance: Inheritance,
    built: Built,
    /// Last, since dropping it waits for the jail to go.
    helper: Helper,
}

struct Built {
    init: Channel<Order, Report>,
    kernel: helper::Loaded,
    rules: Rules,
    ring: Ring,
    stub: Stub,
    mirror: File,
    limits: Vec<Limit>,
    mounts: String,
    watch: FileWatch,
}

/// The end of a run.
pub struct Outcome {
    pub exit: Exit,
    pub finished: Finished,
    pub denied: bool,
}

pub fn ensure_not_fenced() -> Result<()> {
    ensure!(
        !cgroup::is_in_job(&cgroup::of_process(None)?),
        "cannot start a fence inside a fence: setting one up takes root, which nothing in here can \
         regain. The outer fence already covers this command, so run it as it is"
    );
    Ok(())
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
        let mut inherited = Inherited::collect()?;
        sys::signal::set_ignored(libc::SIGCHLD, false);
        ensure_not_fenced()?;

        // Root forks its helper and gives up root before it reads or writes a file for anyone.
        let mut forked = None;
        let principal = Principal::find(user)?;
        if Uid::effective().is_root() {
            let identity = principal
                .as_ref()
                .map_or_else(Identity::current, |user| Ok(user.identity.clone()))?;
            forked = Some(Helper::fork(identity)?);
            principal.map(Principal::assume).transpose()?;
        }
        // A mistake in the policy should not cost a password.
        let context = Context::current()?;
        let loaded = options.load(&context)?;
        let proxy = Setup::new(&loaded.policy, std::env::vars_os().collect())?;
        if let Some(name) = proxy.ignored {
            warn(&format!(
                "ignoring {name}: under a locked policy, only its `upstream_proxy` names a proxy"
            ));
        }
        let bars = Bars::new(&proxy)?;
        let mut helper = forked.map_or_else(Helper::through_sudo, Ok)?;
        Signals::block()?;

        let id = RunId::new();
        let landlock = Landlock::for_policy(&loaded.policy);
        let judge_unix_sockets =
            !(loaded.policy.all_sockets() || landlock.path_sockets && landlock.abstract_sockets);
        let switches = kernel::Options {
            audit: options.audit,
            verbose: options.verbose,
            judge_unix_sockets,
        };
        let (init, far): (_, Channel<Report, Order>) = channel::pair()?;
        helper.send(
            &helper::Request::Jail {
                id: id.to_string(),
                options: switches,
            },
            &[far.as_fd()],
        )?;
        drop(far);

        // The rest goes on while the helper loads the programs.
        let outputs = record
            .then(|| options.open_outputs(&id, &context))
            .transpose()?;
        inherited.withhold(
            &outputs
                .iter()
                .flat_map(Outputs::inherited)
                .collect::<Vec<_>>(),
        );
        let records = outputs.iter().flat_map(Outputs::files).collect();
        let needs = Needs {
            loaded: &loaded,
            context: &context,
            landlock: &landlock,
            records,
        };
        let built = Stub::bind().and_then(|stub| {
            let environment = proxy.environment(stub.port + PROXY_SLOT);
            let spec = spec(&needs, &command, environment, inheritance, &inherited)?;
            let mut built = build(
                &helper,
                init,
                spec,
                &inherited,
                &loaded,
                options.audit,
                (stub, bars),
            )?;
            built.limits.extend(limits::of_proxy(&proxy, &loaded));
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

    pub fn run(self) -> Result<Outcome> {
        let Self {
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
        } = self;
        let Built {
            init,
            kernel,
            rules,
            ring,
            mut stub,
            mirror,
            mut limits,
            watch,
            ..
        } = built;
        let mut outputs = outputs.context("the run has no record")?;
        outputs.mirror_to(mirror);
        if outputs.inherited().iter().any(|&number| number < 3) {
            limits.push(limits::record_on_stream());
        }
        let line = CommandLine::new(command.iter().map(|word| word.as_bytes()), false);
        let listing = Listing::new(
            &id,
            options.audit,
            line.args().join(" "),
            kernel.cgroup.clone().into(),
        )?;
        let mut start = options.start(&id, line, &loaded, limits);
        if proxy.is_chained() {
            start.dns = Dns::Upstream;
        }
        let mut recorder = Recorder::start(start, outputs)?;
        inherited
            .closed
            .iter()
            .chain(&watch.notices)
            .for_each(|notice| recorder.notice(notice));
        let source = Source::new(options.request, context, &loaded);
        let fence = Fence::new(
            rules,
            ring,
            recorder,
            HostFiles::under("/".as_ref()),
            helper.watch()?,
        );

        let ending = run_tasks(async {
            fence.serve(&mut stub)?;
            let gate = Gate::new(
                &fence,
                proxy.company.clone(),
                &HostFiles::under("/".as_ref()),
            );
            let listeners = stub.proxy.extract_if(.., |_| proxy.is_served()).collect();
            let proxy = Proxy::serve(listeners, gate)?;
            control::serve(listing, &fence, source.clone())?;
            let mut job = Job::start(init, inheritance)?;
            inherited.release()?;
            let ending = job.wait().await?;
            if ending.left_others {
                note_leftovers(&fence, &kernel);
            }
            drop(job);
            proxy.flush().await;
            Ok(ending)
        });
        // Only once every process is gone is there nothing more to record.
        let cleaned = helper.finish();
        source.note_replaced_files(&fence);
        fence.record(|log| watch.finish(&mut log.recorder));
        let exit = ending
            .as_ref()
            .map_or(Exit::Code(crate::cli::FAILURE), |ending| ending.exit);
        let (mut finished, denied) = fence.finish(exit)?;
        finished.problems.extend(
            cleaned
                .err()
                .map(|error| format!("the next run will clean up after this one: {error:#}")),
        );
        if let Some(errno) = ending?.errno {
            let cause = if errno == libc::ENOENT {
                "command not found"
            } else {
                nix::errno::Errno::from_raw(errno).desc()
            };
            warn(&format!(
                "{}: {cause}",
                printable(&command[0].to_string_lossy())
            ));
        }
        Ok(Outcome {
            exit,
            finished,
            denied,
        })
    }
}

fn spec(
    needs: &Needs,
    command: &[OsString],
    environment: Vec<(OsString, OsString)>,
    signals: Inheritance,
    inherited: &Inherited,
) -> Result<(Spec, FileWatch)> {
    let policy = &needs.loaded.policy;
    let elsewhere = policy.start_directory();
    let entry = |(name, value): (OsString, OsString)| {
        let value = elsewhere
            .filter(|_| name == "PWD")
            .map_or(value, Into::into);
        [name, value].join(OsStr::new("="))
    };
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    let (plan, watch) = jail::survey(needs)?;
    let spec = Spec {
        plan,
        landlock: needs.landlock.clone(),
        nested: policy.nested(),
        command: command.to_vec(),
        environment: environment.into_iter().map(entry).collect(),
        directory: elsewhere.unwrap_or(&needs.context.cwd).into(),
        umask: umask.bits(),
        signals,
        descriptors: inherited.numbers(),
        leads_group: unistd::getpgrp() == unistd::getpid(),
    };
    Ok((spec, watch))
}

fn build(
    helper: &Helper,
    init: Channel<Order, Report>,
    (spec, watch): (Spec, FileWatch),
    inherited: &Inherited,
    loaded: &Loaded,
    audit: bool,
    (stub, bars): (Stub, Bars),
) -> Result<Built> {
    let (mounts, landlock) = (spec.plan.to_string(), spec.landlock.clone());
    // If this fails, the helper or the jail is about to say why.
    let _ = init.send_with(&Order::Build(Box::new(spec)), &inherited.descriptors());
    raise_file_limit();
    let (Reply::Loaded(kernel), maps) = helper.receive()? else {
        bail!("the helper answered out of turn")
    };
    let (mut tables, ring) = Tables::open(maps)?;
    if kernel.judges_unix_sockets {
        jail::bound_names(loaded.policy.sockets())
            .iter()
            .try_for_each(|name| tables.allow_unix_name(name))?;
    }
    let rules = Rules::install(
        loaded.policy.clone(),
        audit,
        tables,
        &stub,
        &HostFiles::under("/".as_ref()),
        bars,
    )?;
    let mirror = match init
        .receive_with()
        .context("the jail's first process was killed")?
    {
        (Report::Built, mut files) => files.pop().context("the jail sent no record")?.into(),
        (Report::Failed(why), _) => bail!("cannot build the jail: {why}"),
        _ => bail!("the jail answered out of turn"),
    };
    let mut limits = limits::of_run(&loaded.policy, audit, &landlock, kernel.judges_unix_sockets);
    limits.extend(watch.limits());
    Ok(Built {
        init,
        kernel,
        rules,
        ring,
        stub,
        mirror,
        limits,
        mounts,
        watch,
    })
}

/// Every lookup in flight takes a socket. The command keeps the caller's limit.
pub(super) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Records the processes that have outlived the command, and are about to be ended.
fn note_leftovers(fence: &Fence, kernel: &helper::Loaded) {
    for pid in cgroup::processes(kernel.cgroup.as_ref())
        .into_iter()
        .filter(|&pid| Some(pid) != kernel.init)
    {
        let actor = fence.actor(Stamp {
            pid: pid as u32,
            time: u64::MAX,
            zero: 0,
        });
        fence.record(|log| log.recorder.ended_process(actor.pid, actor.command.clone()));
    }
}

/// A line on standard error, which may be closed.
pub(super) fn warn(text: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "fence: {text}");
}
