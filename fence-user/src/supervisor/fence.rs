//! The live state of a fence, and the task that keeps its record up to date.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use fence_common::event::{ProcessStamp, WAKE_INTERVAL};
use fence_common::table::{Access, Control};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::gate::Bars;
use super::host::Host;
use super::limits;
use super::networks::{Networks, class};
use super::notices::Ping;
use super::pins::{self, IDLE_LIFE, Pins};
use super::processes::Processes;
use super::srv::ServiceTargets;
use super::traffic::Traffic;
use crate::dns::{self, HostsFile, ResolvConf, Resolver, SearchList, Stub};
use crate::kernel::{Ring, Tables};
use crate::policy::{HostName, Policy, Ports};
use crate::readiness::Watch;
use crate::readiness::Watched;
use crate::receipt::{Actor, Attempt, Exit, Finished, Recorder};
use fence_helper::channel::Channel;
use fence_helper::protocol::{Reply, Request};

/// Events read in one turn, before lookups get theirs.
const BATCH: usize = 2048;
/// More events than the ring can hold.
const WHOLE_RING: usize = 1 << 16;
/// How long after a wake-up the kernel may still add events without another.
const SECOND_LOOK: Duration = Duration::from_nanos(WAKE_INTERVAL + WAKE_INTERVAL / 5);
const HARVEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long the queries that a job left behind are read for, at most.
const LAST_LOOKUPS: Duration = Duration::from_secs(30);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(IDLE_LIFE.as_secs() / 6);

/// The policy as the kernel holds it.
pub struct Rules {
    pub policy: Rc<Policy>,
    pub audit: bool,
    pub is_attached: bool,
    pub tables: Tables,
    pub networks: Networks,
    pub pins: Pins,
    pub hosts: HostsFile,
    pub control: Control,
}

impl Rules {
    /// Fills the kernel's tables.
    pub fn install(
        policy: Policy,
        audit: bool,
        mut tables: Tables,
        stub: &Stub,
        (config, hosts): (&ResolvConf, HostsFile),
        bars: Bars,
    ) -> Result<Self> {
        let own = dns::own_networks().context("cannot list this host's addresses")?;
        let listen = [
            (policy.listen(), Access::OPEN),
            (&Ports::default(), Access::DENIED),
        ];
        let control = Control {
            generation: 1,
            stub_port: stub.port,
            stub_v6: stub.has_v6.into(),
            network_namespace: fence_sys::socket::network_namespace(stub.datagram_sockets()[0])?,
            listen: tables.class(class(listen))?,
            ..Control::zeroed()
        };
        let mut rules = Self {
            is_attached: false,
            pins: Pins::new(bars.strict),
            networks: Networks::new(&policy, own, bars),
            policy: Rc::new(policy),
            audit,
            tables,
            hosts,
            control,
        };
        rules.networks.install(&mut rules.tables)?;
        rules.pin_hosts_file()?;
        rules.set_name_servers(config)?;
        Ok(rules)
    }

    pub fn set_name_servers(&mut self, config: &ResolvConf) -> Result<()> {
        let servers = config.servers().addresses;
        let known = &mut self.control.name_servers;
        for (known, server) in known.iter_mut().zip(servers.iter().cycle()) {
            *known = server.ip().into();
        }
        self.tables.set_control(self.control)
    }
}

/// What has been seen, on its way into the record.
pub struct Log {
    pub recorder: Recorder,
    pub processes: Processes,
    pub traffic: Traffic,
    pub search: SearchList<Attempt>,
    /// Datagrams of the job's that have reached the resolver.
    pub queries: u64,
    pub ping: Ping,
    pub init_pid: Option<u32>,
    denials_lost: u64,
}

pub struct Fence {
    pub rules: RefCell<Rules>,
    log: RefCell<Log>,
    ring: RefCell<Ring>,
    pub resolver: Resolver,
    pub host: RefCell<Host>,
    pub service_targets: RefCell<ServiceTargets>,
    pub own_name: Option<HostName>,
    pub helper: Channel<Request, Reply>,
    /// Wakes the proxy's connections when the policy has changed.
    pub reloaded: Notify,
    /// How many queries have been judged.
    pub lookups: Cell<u64>,
    pending: Notify,
}

impl Fence {
    pub fn new(
        rules: Rules,
        ring: Ring,
        recorder: Recorder,
        (host, config): (Host, ResolvConf),
        helper: Channel<Request, Reply>,
    ) -> Rc<Self> {
        let own_name = nix::unistd::gethostname()
            .ok()
            .and_then(|name| name.to_str()?.parse().ok());
        let log = Log {
            recorder,
            processes: Processes::default(),
            traffic: Traffic::default(),
            search: SearchList::new(config.search_domains(own_name.as_ref())),
            queries: 0,
            ping: Ping::Unseen,
            init_pid: None,
            denials_lost: 0,
        };
        let (rules, log, ring) = (rules.into(), log.into(), ring.into());
        Rc::new(Self {
            rules,
            log,
            ring,
            resolver: Resolver::new(config),
            host: host.into(),
            service_targets: RefCell::default(),
            own_name,
            helper,
            reloaded: Notify::new(),
            lookups: Cell::new(0),
            pending: Notify::new(),
        })
    }

    /// Starts the resolver and the recording, on tasks of the current runtime.
    pub fn serve(self: &Rc<Self>, stub: &mut Stub) -> Result<()> {
        stub.serve(Rc::clone(self))?;
        spawn_local(Rc::clone(self).watch_addresses(dns::address_changes()?));
        spawn_local(Rc::clone(self).watch_files());
        let ring = Watch::new(&*self.ring.borrow())?;
        spawn_local(Rc::clone(self).keep_record(ring));
        spawn_local(
            Rc::clone(self).hear_helper(Watched::new(self.helper.stream().try_clone()?.into())?),
        );
        Ok(())
    }

    /// Adds to the record, and has it written out soon.
    pub fn record<T>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        self.pending.notify_one();
        self.peek(change)
    }

    /// Uses the log in a way that leaves nothing to write.
    pub fn peek<T>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        change(&mut self.log.borrow_mut())
    }

    /// The process `who`, whose start may still be waiting in the ring.
    pub fn actor(&self, who: ProcessStamp) -> Arc<Actor> {
        self.catch_up();
        self.record(|log| log.processes.actor(who))
    }

    pub fn catch_up(&self) {
        self.drain(WHOLE_RING);
    }

    /// Reads the queries of processes that did not wait for an answer, so that they count.
    pub async fn hear_last_lookups(&self) {
        let deadline = Instant::now() + LAST_LOOKUPS;
        // A datagram that gets a repeated reply is read but not judged.
        let heard = || (self.lookups.get(), self.peek(|log| log.queries));
        let mut before = None;
        while before.replace(heard()) != Some(heard()) && Instant::now() < deadline {
            // Each turn looks at the sockets once. A query over TCP takes three to be read.
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Closes the record, once the runtime's tasks have ended. Says too whether `--fail-on-deny` applies.
    pub fn finish(self: Rc<Self>, exit: Exit) -> Result<(Finished, bool)> {
        self.catch_up();
        self.settle(None, true);
        let fence = Rc::into_inner(self).context("a task has outlived the run")?;
        let mut log = fence.log.into_inner();
        // Queries that the resolver's socket had no room for were refused as surely as any.
        log.recorder.lost(
            fence
                .rules
                .borrow()
                .tables
                .counters()
                .queries
                .saturating_sub(log.queries),
        );
        let denied = log.recorder.has_loud_denial();
        Ok((log.recorder.finish(exit), denied))
    }

    /// Sleeps whenever there is nothing to do: an idle fence has no timer but that for its pins.
    async fn keep_record(self: Rc<Self>, ring: Watch) {
        let (mut wake_at, mut look_at, mut harvest_at) = (None, None, None);
        let mut expire_at = Instant::now() + EXPIRY_INTERVAL;
        loop {
            let timer =
                tokio::time::sleep_until(wake_at.unwrap_or(expire_at).min(expire_at).into());
            tokio::select! {
                Ok(()) = ring.woken() => {
                    look_at = Some(Instant::now() + SECOND_LOOK);
                    harvest_at.get_or_insert(Instant::now() + HARVEST_INTERVAL);
                }
                () = self.pending.notified() => {}
                () = timer => {}
            }
            let now = Instant::now();
            let emptied = self.drain(BATCH);
            look_at.take_if(|at| *at <= now);
            let harvest = harvest_at.take_if(|at| *at <= now).is_some();
            if harvest && look_at.is_some() {
                harvest_at = Some(now + HARVEST_INTERVAL);
            }
            if expire_at <= now {
                expire_at = now + EXPIRY_INTERVAL;
                let rules = &mut *self.rules.borrow_mut();
                if let Err(error) = rules.pins.expire(&mut rules.tables, pins::now()) {
                    tracing::warn!("cannot expire pins: {error:#}");
                }
            }
            self.settle(Some(now), harvest);
            let (flush_in, release_at) =
                self.peek(|log| (log.recorder.flush(), log.search.next_release()));
            wake_at = [
                flush_in.map(|wait| now + wait),
                release_at,
                look_at,
                harvest_at,
            ]
            .into_iter()
            .flatten()
            .min();
            if !emptied {
                self.pending.notify_one();
                tokio::task::yield_now().await;
            }
        }
    }

    fn drain(&self, limit: usize) -> bool {
        let (rules, log) = (self.rules.borrow(), &mut *self.log.borrow_mut());
        self.ring
            .borrow_mut()
            .drain(limit, |notice| log.take(&rules, &notice))
    }

    /// Records what is known only by counting or by waiting. `now` is `None` at the end of the run.
    fn settle(&self, now: Option<Instant>, harvest: bool) {
        let (mut rules, log) = (self.rules.borrow_mut(), &mut *self.log.borrow_mut());
        for denial in log.search.release(now) {
            log.recorder.deny(denial);
        }
        if let Some(now) = now
            && let Err(error) = log
                .traffic
                .make_room(&mut rules.tables, &mut log.recorder, now)
        {
            tracing::warn!("cannot evict idle destinations: {error:#}");
        }
        if !harvest {
            return;
        }
        log.explain_ping();
        log.traffic.harvest(&rules.tables, &mut log.recorder);
        let counters = rules.tables.counters();
        log.recorder
            .lost(counters.denials_lost.saturating_sub(log.denials_lost));
        log.denials_lost = log.denials_lost.max(counters.denials_lost);
        if counters.details_lost > 0 {
            log.recorder.limit(limits::details_lost());
        }
    }

    async fn hear_helper(self: Rc<Self>, helper: Watched<Request, Reply>) {
        loop {
            match helper.next().await {
                Ok(Reply::Log(line)) => tracing::debug!(target: "kernel", "{line}"),
                Ok(Reply::Warning(text)) => self.record(|log| log.recorder.notice(&text)),
                Ok(Reply::CannotReset) => {
                    self.record(|log| log.recorder.limit(limits::cannot_cut()))
                }
                Err(_) => return self.record(|log| log.recorder.limit(limits::cannot_cut())),
                Ok(_) => {}
            }
        }
    }
}

/// Runs `work` and the tasks that it starts on this thread, and ends them all with it.
pub fn run_tasks<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    runtime.block_on(work)
}
