//! What `fence attach` does from the moment its programs are attached until it is to end.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::{Mode, limits};
use fence_core::warning::Warning;
use fence_wire::channel::Sender;
use fence_wire::helper::Attach;
use nix::sys::signal::Signal;

use super::ci_job::CiJob;
use super::containers::{self, Directory};
use super::earlier_clients;
use super::target::{self, Remaining, Resolvers, Selected};
use crate::os::inspector::Inspector;
use crate::os::path_watch::PathWatch;
use crate::os::service::Manager;
use crate::os::signals::Signals;
use crate::session::control::{Description, Gate, Listener, RunKind};
use crate::session::helper::Helper;
use crate::session::live::control_server::EndsBy;
use crate::session::live::fence::Fence;
use crate::session::live::last_lookups;
use crate::session::stages::{ControlSocket, Running};

/// How often to check that the cgroups still exist. The kernel has no event for their removal.
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What becomes of the targets when `fence attach` ends.
#[derive(Clone, Copy)]
pub enum Afterwards {
    Detach,
    /// `--no-detach`.
    StayFenced,
}

pub(super) struct AttachedTargets {
    pub selected: Selected,
    pub mode: Mode,
    pub afterwards: Afterwards,
    pub ci_job: Option<CiJob>,
    pub inspector: Rc<Inspector>,
    pub resolvers: Resolvers,
    pub filters_packet_sockets: bool,
    pub listener: Listener,
    pub manager: Option<Manager>,
}

impl AttachedTargets {
    /// Attaches the programs, starts every task, and returns when the fence is to end.
    pub async fn serve(
        self,
        running: &mut Running,
        helper: &Helper,
        loaded: Sender<Attach>,
    ) -> Result<()> {
        let live = running.live.clone();
        let fence = &live.fence;
        let coverage = &self.selected.coverage;
        let remaining = Remaining::of(&self.selected);
        let notice = self.notice(running);

        // Containers get their resolvers first, since attaching redirects their lookups.
        self.follow_containers(running).await?;
        let in_force = helper.attach(loaded).await?;
        if let Some(why) = in_force.packet_socket_failure {
            fence.warn(Warning::Limit(limits::packet_sockets(&why)));
        }
        let resolvers = self.resolvers.directories();
        if let Some(limit) =
            earlier_clients::limit(in_force.lookup_clients, &resolvers, self.ci_job.as_ref())
        {
            // Nearly every host has such a daemon, so that is nothing to warn of.
            if coverage.is_host {
                fence.record(|recorder| recorder.limit(limit));
            } else {
                fence.warn(Warning::Limit(limit));
            }
        }
        running.serve(ControlSocket {
            listener: self.listener,
            gate: Gate::of_attachment(&running.id, coverage)?.into(),
            description: Description {
                mode: self.mode,
                kind: RunKind::Attachment,
                subject: target::describe(coverage),
            },
            ends_by: EndsBy::Detach,
        })?;
        fence.warn(Warning::Notice(notice));
        if let Some(manager) = self.manager {
            manager.notify(b"READY=1")?;
        }

        let ci_job = self.ci_job.as_ref();
        let ending = tokio::select! {
            ending = wait_for_end(remaining, fence) => ending,
            failure = follow_resolvers(self.resolvers, fence) => failure,
            Some(ending) = async { Some(ci_job?.serve(&live, &in_force.verifier).await) } => ending,
        };
        if let Some(job) = ci_job {
            job.end(fence);
        }
        if ending.is_ok() {
            live.helper.verify(&in_force.verifier).await;
        }
        last_lookups::read(&live.lookups).await;
        ending
    }

    fn notice(&self, running: &Running) -> String {
        let what_detaches = match (&self.ci_job, self.afterwards) {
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

    async fn follow_containers(&self, running: &Running) -> Result<()> {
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
        containers::follow(directory, running.stub.control()?).await?;
        Ok(())
    }
}

/// Returns at a signal that says to stop. Fails when no target is left.
async fn wait_for_end(mut remaining: Remaining, fence: &Fence) -> Result<()> {
    let signals = Signals::watch()?;
    // Without a terminal, SIGHUP is a request to reload a service, and must not detach the fence.
    let ignores_hangups = crate::terminal::open().is_none()
        || fence_sys::signal::Inheritance::current().ignores(libc::SIGHUP);
    loop {
        let Ok(received) = tokio::time::timeout(CGROUP_POLL_INTERVAL, signals.next()).await else {
            for gone in remaining.check()? {
                let text = format!("the cgroup {} has disappeared", gone.display());
                fence.warn(Warning::Notice(text));
            }
            continue;
        };
        match received?.0 {
            Signal::SIGHUP if ignores_hangups => {}
            Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT => return Ok(()),
            Signal::SIGUSR1 => fence.save_receipt(),
            _ => {}
        }
    }
}

/// Keeps the exempt resolvers' cgroup ids current. systemd recreates a unit's cgroup at each
/// restart, before it starts the process. Returns only on failure.
async fn follow_resolvers(mut resolvers: Resolvers, fence: &Fence) -> Result<()> {
    let mut watch = PathWatch::new(resolvers.directories())?;
    loop {
        let changed = resolvers.install(fence.firewall_mut().maps_mut())?;
        if let Some(names) = changed {
            fence.warn(Warning::Limit(limits::exempt_resolvers(&names)));
        }
        watch.changed().await?;
    }
}
