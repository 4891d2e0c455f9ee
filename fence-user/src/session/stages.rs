//! The stages that `run`, `start` and `attach` all go through, in order:
//!
//! 1. [`Session::begin`] opens the record, gives up capabilities, and loads the policy.
//! 2. The caller has the helper load the eBPF programs.
//! 3. [`Session::install`] gives up uid 0, and fills the kernel's maps.
//! 4. [`Installed::start`] begins the record.
//! 5. [`Running::serve`] starts the tasks, and the caller waits for the end.
//! 6. [`Running::finish`] closes the record.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use fence_core::decision::{Environment, Ruleset};
use fence_core::firewall::{Inherited, Settings};
use fence_core::policy::{self, Context, Layer, Loaded, Policy, Request, Scope, Statement, Term};
use fence_core::receipt::{CommandLine, Dns, Exit, Limit};
use fence_core::warning::Warning;
use fence_sys::cgroup;
use fence_wire::RunId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::children::file_reader::FileReader;
use super::control::{Description, Gate, Listener};
use super::helper::Helper;
use super::live::control_server::{ControlServer, EndsBy};
use super::live::fence::{Covered, Fence};
use super::live::parts::Live;
use super::options::{Options, Purpose, RunEnd};
use crate::net::dns::{FollowedFiles, ResolvConf, Resolver, Stub};
use crate::net::kernel::{Firewall, KernelMaps, Rings};
use crate::os::log_opener::LogOpener;
use crate::os::privilege::{self, Rights};
use crate::os::{clock, interfaces};
use crate::policy_files::{PolicyFiles, current_context};
use crate::record::{EventDecoder, HeldWarnings, Outputs, Recorder, Start};
use crate::sandbox::listed_sockets::ListedSockets;
use crate::{report, sandbox};

/// A run whose policy is loaded.
pub struct Session {
    pub id: RunId,
    pub options: Options,
    pub context: Context,
    pub loaded: Rc<Loaded>,
    pub outputs: Outputs,
    /// The warnings that wait for the record to begin.
    warnings: HeldWarnings,
    opener: Rc<LogOpener>,
    rights: Rights,
}

/// What the caller of [`Session::install`] has got ready.
pub struct Parts {
    pub maps: KernelMaps,
    pub rings: Rings,
    pub inherited: Inherited,
    pub stub: Stub,
    pub host_files: FollowedFiles,
    pub policy_files: PolicyFiles,
    pub sockets: ListedSockets,
}

/// A run whose policy is in the kernel's maps.
pub struct Installed {
    pub session: Session,
    pub firewall: Firewall,
    pub resolv_conf: ResolvConf,
    rings: Rings,
    stub: Stub,
    host_files: FollowedFiles,
    reader: FileReader,
    /// The listed sockets that this process must watch. Empty if the file reader watches them.
    sockets: ListedSockets,
}

/// A run whose record has begun.
pub struct Running {
    pub id: RunId,
    pub live: Live,
    pub stub: Stub,
    pub reader: Rc<FileReader>,
    pub opener: Rc<LogOpener>,
    sockets: ListedSockets,
}

/// What the control socket needs.
pub struct ControlSocket {
    pub listener: Listener,
    pub gate: Rc<Gate>,
    pub description: Description,
    pub ends_by: EndsBy,
}

impl Session {
    /// Call it when the helper has been forked, if this process is root. It keeps only `rights`.
    pub fn begin(id: RunId, options: Options, rights: Rights) -> Result<Self> {
        Self::begin_with(id, options, rights, policy::load)
    }

    /// The same, with the policy that `load` gives.
    pub fn begin_with(
        id: RunId,
        options: Options,
        rights: Rights,
        load: impl FnOnce(&Request, &Context) -> Result<Loaded>,
    ) -> Result<Self> {
        let context = current_context()?;
        // The record may be where only root's capabilities can write, as in a container's volume.
        let mut outputs = if options.purpose == Purpose::Work {
            let state_dir = context.state_dir().filter(|_| !options.is_unlisted);
            Outputs::open(&id, state_dir.as_deref(), &options.record)?
        } else {
            Outputs::default()
        };
        outputs.prune_with(report::prune_runs);
        let mut opener = Rc::default();
        if privilege::is_root() {
            let logs = outputs
                .rotated_file()
                .into_iter()
                .chain(report::summary_file())
                .chain(options.record.replaced.clone());
            let logs = Vec::from_iter(logs);
            if !logs.is_empty() {
                opener = Rc::new(LogOpener::new(fence_helper::fork_log_opener(&logs)?, logs));
            }
            privilege::give_up_capabilities(rights)?;
        }

        let mut warnings = HeldWarnings::default();
        // Before the policy is read, which a killed job may have added to.
        if options.purpose == Purpose::Work && rights == Rights::NoCapability {
            for line in sandbox::finish_killed_runs(&context) {
                warnings.print_or_hold(Warning::SetUp(line));
            }
        }
        let loaded = load(&options.request, &context)?;
        for text in &loaded.warnings {
            warnings.print_or_hold(Warning::SetUp(text.clone()));
        }
        if options.request.scope == Scope::OwnJob && has_own_origins(&loaded.policy) {
            let text = "ignoring `origins`: only `fence attach` covers units and containers";
            warnings.print_or_hold(Warning::SetUp(text.into()));
        }
        ensure_record_spares_policy(&options, &loaded)?;
        Ok(Self {
            id,
            options,
            context,
            loaded: loaded.into(),
            outputs,
            warnings,
            opener,
            rights,
        })
    }

    /// Takes the warnings of a step of the set-up. Those that are not printed at once go to the
    /// recorder when it starts.
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings {
            self.warnings.print_or_hold(warning);
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.loaded.policy
    }

    /// Where a reload will read the policy again.
    pub fn policy_files(&self) -> PolicyFiles {
        PolicyFiles::new(
            self.options.request.clone(),
            self.context.clone(),
            &self.loaded,
        )
    }

    /// `environment` may read from the network, so it is called once uid 0 is given up.
    pub fn install(
        mut self,
        mut parts: Parts,
        environment: impl FnOnce(&mut Self) -> Result<Environment>,
    ) -> Result<Installed> {
        let mut sockets = ListedSockets::default();
        let reader = if privilege::is_root() {
            let reader = FileReader::fork(parts.policy_files, parts.sockets, self.rights)?;
            self.outputs
                .prepare_to_give_up_root(Rc::clone(&self.opener));
            privilege::give_up_root()?;
            reader
        } else {
            sockets = parts.sockets;
            FileReader::InProcess(Box::new(parts.policy_files.into()))
        };

        let environment = Environment {
            own: interfaces::own_networks().context("cannot list this host's addresses")?,
            ..environment(&mut self)?
        };
        let ruleset = Ruleset::new(self.policy().clone(), environment);
        let settings = Settings {
            audit: self.options.request.audit,
            proxy_only: self.policy().proxy(),
            follows_origins: self.options.request.scope == Scope::Others,
            control: parts.stub.control()?,
        };
        let (resolv_conf, hosts) = parts.host_files.read_first()?;
        let mut firewall = Firewall::new(
            parts.maps,
            &ruleset,
            settings,
            hosts,
            parts.inherited,
            clock::monotonic(),
        )?;
        firewall.set_resolvers(&resolv_conf.server_addresses(), resolv_conf.search_list())?;
        Ok(Installed {
            session: self,
            firewall,
            resolv_conf,
            rings: parts.rings,
            stub: parts.stub,
            host_files: parts.host_files,
            reader,
            sockets,
        })
    }

    /// The first event of the record, for the caller to add to.
    pub fn first_event(&self, command: CommandLine, limits: Vec<Limit>) -> Start {
        let system = rustix::system::uname();
        Start {
            id: self.id.clone(),
            name: None,
            uid: privilege::run_owner().as_raw(),
            commit: None,
            mode: self.options.mode(),
            command,
            project: Some(self.loaded.project.to_string_lossy().into()),
            attached_to: None,
            machine: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            dns: Dns::Fenced,
            policy: self.loaded.summary(),
            credentials: Default::default(),
            limits,
        }
    }
}

impl Installed {
    pub fn start(self, first_event: Start, covered: Covered, helper: &Helper) -> Result<Running> {
        let mut recorder = Recorder::start(first_event, self.session.outputs)?;
        for warning in self.session.warnings.release() {
            recorder.warn(warning);
        }
        let init = match covered {
            Covered::Jail { init } => Some(init),
            Covered::Targets => None,
        };
        let decoder = EventDecoder::new(recorder, self.resolv_conf.search_list(), init);
        let fence = Fence::new(self.firewall, self.rings, decoder);
        let resolver = Resolver::new(self.resolv_conf);
        Ok(Running {
            id: self.session.id,
            live: Live::new(fence, covered, helper.link()?, self.host_files, resolver),
            stub: self.stub,
            reader: self.reader.into(),
            sockets: self.sockets,
            opener: self.session.opener,
        })
    }
}

impl Running {
    /// Starts the resolver, the recording and the control socket, on tasks of the current runtime.
    pub fn serve(&mut self, control: ControlSocket) -> Result<()> {
        self.live.serve(&mut self.stub)?;
        let sockets = std::mem::take(&mut self.sockets);
        tokio::task::spawn_local(Rc::clone(&self.live.helper).follow_sockets(sockets));
        let fence = Rc::clone(&self.live.fence);
        self.reader.on_warning(move |warning| fence.warn(warning))?;
        let server = ControlServer {
            fence: Rc::clone(&self.live.fence),
            policy: Rc::clone(&self.live.policy),
            reader: Rc::clone(&self.reader),
            description: control.description,
            ends_by: control.ends_by,
            reads: Cell::default(),
        };
        server.serve(control.listener, control.gate)
    }

    /// Call it once the runtime has ended.
    pub fn finish(self, exit: Exit) -> Result<RunEnd> {
        let finished = self.live.into_fence().finish(exit)?;
        Ok(RunEnd {
            exit,
            finished,
            opener: self.opener,
        })
    }
}

pub fn ensure_not_fenced() -> Result<()> {
    ensure!(
        RunId::of_cgroup(&cgroup::of_process(None)?).is_none(),
        "cannot start a fence inside a fence: setting one up takes root, which nothing in here can \
         regain. The outer fence already covers this command, so run it as it is"
    );
    Ok(())
}

/// Raises `RLIMIT_NOFILE`, since each pending lookup uses a socket. The command keeps the caller's
/// limit.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    let _ = setrlimit(Resource::Nofile, limit);
}

/// A managed policy serves both kinds of run, and its `origins` are no mistake in either.
fn has_own_origins(policy: &Policy) -> bool {
    let is_own = |it: &Statement| {
        matches!(it.term, Term::ForOrigin(..)) && it.origin.layer != Layer::Managed
    };
    policy.statements().iter().any(is_own)
}

/// The record's files are open by now, but nothing is written to them until the run starts.
fn ensure_record_spares_policy(options: &Options, loaded: &Loaded) -> Result<()> {
    let named = [
        ("--receipt", &options.record.receipt),
        ("--events", &options.record.events),
    ];
    for (flag, file) in named {
        let real = file.as_ref().and_then(|file| file.canonicalize().ok());
        ensure!(
            real.is_none_or(|real| !loaded.guarded_files.contains(&real)),
            "{flag} names a policy file in force, which it would overwrite; name another file"
        );
    }
    Ok(())
}
