//! What `fence attach` does from the moment its programs are attached until it is to end.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::{Requester, limits};
use fence_core::warning::Warning;
use fence_wire::channel::Sender;
use fence_wire::helper::{Attach, LookupClient};
use nix::sys::signal::Signal;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::containers::{self, Directory};
use super::kept_sockets::KeptSockets;
use super::metrics::Stage;
use super::options::{Afterwards, AttachOptions};
use super::target::{self, Remaining, Resolvers, Selected};
use super::upkeep::Upkeep;
use super::{earlier_clients, open_connections};
use crate::net::kernel::Predecessor;
use crate::os::inspector::Inspector;
use crate::os::path_watch::PathWatch;
use crate::os::signals::Signals;
use crate::session::control::{Description, Gate, InnerListener, Listener, RunKind, requester};
use crate::session::helper::Helper;
use crate::session::live::control_server::EndsBy;
use crate::session::live::fence::Fence;
use crate::session::live::last_lookups;
use crate::session::stages::{ControlSocket, Running};

/// How often to check that the cgroups still exist. The kernel has no event for their removal.
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How long the start waits for the engines to name the containers that are running.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct AttachedTargets {
    pub asked: AttachOptions,
    pub selected: Selected,
    pub inspector: Rc<Inspector>,
    pub resolvers: Resolvers,
    pub kept: Rc<KeptSockets>,
    /// Until its last losses have been read. Its maps then go.
    pub predecessor: Cell<Option<Predecessor>>,
    pub filters_packet_sockets: bool,
    pub listener: Listener,
    pub inner_listener: InnerListener,
    pub upkeep: Upkeep,
}

/// Why an attachment ends, if nothing has failed.
enum End {
    /// A signal from this process, or the end of a CI job. `--no-detach` decides what that does.
    Stop(Option<Requester>),
    /// `fence detach`.
    Detach(Option<Requester>),
}

impl AttachedTargets {
    /// Attaches the programs, starts every task, and returns when the run is to end.
    pub async fn serve(
        self,
        running: &mut Running,
        helper: &Helper,
        loaded: Sender<Attach>,
    ) -> Result<Afterwards> {
        let live = running.live.clone();
        let fence = &live.fence;
        let coverage = &self.selected.coverage;
        let remaining = Remaining::of(&self.selected);
        let notice = self.notice(running);
        let ci_job = self.asked.ci_job.as_ref();

        // Containers get their resolvers first, since attaching redirects their lookups.
        let directory = self.follow_containers(running).await?;
        // And their lists, so that no traffic of theirs waits for one.
        if fence.firewall().needs_container_names() {
            let _ = timeout(INSPECTION_TIMEOUT, directory.wait_for_engines()).await;
        }
        fence.peek_decoder(|decoder| {
            let mut firewall = fence.firewall_mut();
            firewall.take_over(|peer: &_| decoder.describe(peer))?;
            decoder.inherit_peers(&firewall);
            anyhow::Ok(())
        })?;
        let in_force = helper.attach(loaded, self.resolvers.ids()).await?;
        self.record_gaps(
            fence,
            in_force.packet_socket_failure,
            in_force.lookup_clients,
        )?;

        let (to_detach, mut detach) = mpsc::channel(1);
        running.serve(ControlSocket {
            listener: self.listener,
            gate: Gate::of_attachment(&running.id, coverage)?.into(),
            description: Description {
                kind: RunKind::Attachment,
                name: self.asked.name.as_ref().map(ToString::to_string),
            },
            ends_by: EndsBy::Detach(to_detach),
        })?;
        serve_inner_runs(self.inner_listener, Rc::clone(fence))?;
        let started = async {
            // A connection to a container is open by its address, which its engine gives.
            if !in_force.connections.is_empty() {
                let _ = timeout(INSPECTION_TIMEOUT, directory.wait_for_engines()).await;
            }
            open_connections::settle(&live, in_force.connections).await?;
            fence.warn(Warning::Notice(notice));
            self.upkeep.report_ready().await?;
            tokio::select! {
                end = wait_for_signal(remaining, fence) => end,
                Some(by) = detach.recv() => Ok(End::Detach(by)),
                never = self.upkeep.keep_up() => match never {},
                Some(end) = async { Some(ci_job?.serve(&live, &in_force.verifier).await) } => {
                    end.map(|()| End::Stop(None))
                }
            }
        };
        let end = tokio::select! {
            end = started => end,
            Err(failure) = follow_resolvers(self.resolvers, fence) => Err(failure),
        };

        if let Some(job) = ci_job {
            job.end(fence);
        }
        if end.is_ok() {
            live.helper.verify(&in_force.verifier).await;
        }
        let afterwards = match &end {
            Ok(End::Detach(_)) => Afterwards::Detach,
            _ => self.asked.afterwards,
        };
        if afterwards == Afterwards::StayFenced && self.asked.is_lasting() {
            last_lookups::hand_over(&live.lookups).await;
        } else {
            last_lookups::read(&live.lookups).await;
        }
        match (afterwards, &end) {
            (Afterwards::StayFenced, _) => self.upkeep.update(Stage::Left).await,
            (Afterwards::Detach, end) => {
                let by = match end {
                    Ok(End::Stop(by) | End::Detach(by)) => by.clone(),
                    Err(_) => None,
                };
                fence.record(|recorder| recorder.detached(by));
                self.upkeep.update(Stage::Detached).await;
            }
        }
        end.map(|_| afterwards)
    }

    /// Records what the helper could not close, and what was lost since the last run ended.
    fn record_gaps(
        &self,
        fence: &Fence,
        packet_socket_failure: Option<String>,
        lookup_clients: Vec<LookupClient>,
    ) -> Result<()> {
        if let Some(why) = packet_socket_failure {
            fence.warn(Warning::Limit(limits::packet_sockets(&why)));
        }
        if let Some(predecessor) = self.predecessor.take() {
            let lost = predecessor.unrecorded_losses()?;
            fence.record(|recorder| recorder.lost(lost));
        }
        let resolvers = self.resolvers.directories();
        let ci_job = self.asked.ci_job.as_ref();
        if let Some(limit) = earlier_clients::limit(lookup_clients, &resolvers, ci_job) {
            // Nearly every host has such a daemon, so that is nothing to warn of.
            if self.selected.coverage.is_host {
                fence.record(|recorder| recorder.limit(limit));
            } else {
                fence.warn(Warning::Limit(limit));
            }
        }
        Ok(())
    }

    fn notice(&self, running: &Running) -> String {
        let what_detaches = match (&self.asked.ci_job, self.asked.afterwards) {
            (Some(_), _) => "the end of the job",
            (None, Afterwards::StayFenced) => "`fence detach`",
            (None, Afterwards::Detach) => "SIGTERM or Ctrl-C",
        };
        let subject = target::describe(&self.selected.coverage);
        format!(
            "attached to {subject} as run {}; {what_detaches} detaches",
            running.id
        )
    }

    async fn follow_containers(&self, running: &Running) -> Result<Rc<Directory>> {
        let mut limits = vec![limits::containers()];
        if !self.filters_packet_sockets {
            limits.push(limits::packet_sockets(
                "no container engine was found at the start",
            ));
        }
        let directory = Directory::new(
            &running.live.lookups,
            Rc::clone(&self.inspector),
            self.selected.coverage.is_host,
            limits,
        );
        let kept = Rc::clone(&self.kept);
        containers::follow(Rc::clone(&directory), running.stub.control()?, kept).await?;
        Ok(directory)
    }
}

fn serve_inner_runs(listener: InnerListener, fence: Rc<Fence>) -> io::Result<()> {
    listener.serve(move |owners, is_last| {
        fence.drain_events();
        fence.record_with_decoder(|decoder| {
            if is_last && !owners.is_empty() {
                decoder.release_lookups(None);
            }
            let kept = &mut decoder.recorder.inner_runs;
            owners.iter().flat_map(|owner| kept.take(owner)).collect()
        })
    })
}

/// Returns at a signal that says to stop. Fails when no target is left.
async fn wait_for_signal(mut remaining: Remaining, fence: &Fence) -> Result<End> {
    let signals = Signals::watch()?;
    // Without a terminal, SIGHUP is a request to reload a service, and must not detach the fence.
    let ignores_hangups = crate::terminal::open().is_none()
        || fence_sys::signal::Inheritance::current().ignores(libc::SIGHUP);
    loop {
        let Ok(received) = timeout(CGROUP_POLL_INTERVAL, signals.next_with_sender()).await else {
            for gone in remaining.check()? {
                let text = format!("the cgroup {} has disappeared", gone.display());
                fence.warn(Warning::Notice(text));
            }
            continue;
        };
        let (signal, sender) = received?;
        match signal {
            Signal::SIGHUP if ignores_hangups => {}
            Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT => {
                return Ok(End::Stop(sender.map(|it| requester(it.pid, it.uid))));
            }
            Signal::SIGUSR1 => fence.save_receipt(),
            _ => {}
        }
    }
}

/// Keeps the exempt resolvers' cgroup ids current. systemd recreates a unit's cgroup at each
/// restart, before it starts the process. Returns only on failure.
async fn follow_resolvers(mut resolvers: Resolvers, fence: &Fence) -> Result<Infallible> {
    let mut watch = PathWatch::new(resolvers.directories())?;
    loop {
        let changed = resolvers.install(fence.firewall_mut().maps_mut())?;
        if let Some(names) = changed {
            fence.warn(Warning::Limit(limits::exempt_resolvers(&names)));
        }
        watch.changed().await?;
    }
}
