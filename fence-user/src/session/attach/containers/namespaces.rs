//! Runs a resolver in each network namespace that has a covered process. The programs redirect port
//! 53 to loopback, which every namespace has to itself.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fence_common::table::Control;
use fence_core::receipt::limits;
use fence_core::warning::Warning;
use fence_sys::ip_socket::{SocketKind, Transport};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{MissedTickBehavior, interval};

use super::directory::Directory;
use super::lookups::NamespaceLookups;
use crate::net::dns::Stub;
use crate::os::inspector::NetworkNamespace;
use crate::os::{clock, interfaces};
use crate::record::NewNamespace;
use crate::session::attach::kept_sockets::KeptSockets;

/// The resolver's sockets keep a namespace alive, so this often it is checked for processes.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Each takes 19 descriptors.
const MAX_NAMESPACES: usize = 1024;

struct Namespaces {
    directory: Rc<Directory>,
    /// Where the resolver listens in fence's own namespace.
    control: Control,
    kept: Rc<KeptSockets>,
    /// By inode.
    known: HashMap<u64, Namespace>,
}

struct Namespace {
    /// The kernel's id for it, which unlike its inode is never reused.
    cookie: u64,
    /// Empty if the resolver could not be started.
    tasks: Vec<AbortHandle>,
}

/// Serves the namespaces and containers that exist, and starts a task that follows their changes.
pub async fn follow(
    directory: Rc<Directory>,
    control: Control,
    kept: Rc<KeptSockets>,
) -> Result<()> {
    let watcher = Rc::clone(&directory);
    spawn_local(interfaces::watch_links(move || {
        watcher.links_changed.set(clock::monotonic())
    })?);
    if directory.is_host {
        let directory = Rc::clone(&directory);
        spawn_local(interfaces::watch_addresses(move || {
            directory.open_addresses()
        })?);
    }
    let mut namespaces = Namespaces {
        directory,
        control,
        kept,
        known: HashMap::new(),
    };
    for pid in namespaces
        .directory
        .inspector
        .namespaces()
        .await?
        .into_values()
    {
        namespaces.add(pid).await;
    }
    namespaces.kept.forget_the_rest();
    spawn_local(namespaces.follow());
    Ok(())
}

impl Namespaces {
    async fn follow(mut self) {
        let fence = Rc::clone(&self.directory.fence);
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            for NewNamespace { cookie, pid } in
                fence.peek_decoder(|decoder| std::mem::take(&mut decoder.new_namespaces))
            {
                // The process may have exited or moved on. Another of the namespace will report it.
                if self.add(pid as i32).await != Some(cookie) {
                    fence.firewall_mut().maps_mut().forget_namespace(cookie);
                }
            }
            self.directory.catch_up();
            let has_any = !self.known.is_empty() || !self.directory.is_empty();
            tokio::select! {
                () = fence.wait_for_discovery() => {}
                _ = sweeps.tick(), if has_any => self.sweep().await,
            }
        }
    }

    /// Serves the namespace of process `pid`, and returns its cookie.
    async fn add(&mut self, pid: i32) -> Option<u64> {
        let namespace = self.directory.inspector.open_namespace(pid).await.ok()?;
        let inode = namespace.file.metadata().ok()?.ino();
        let kind = SocketKind {
            transport: Transport::Tcp,
            is_v6: false,
        };
        let cookie =
            fence_sys::socket::network_namespace(namespace.socket(kind).await.ok()?).ok()?;
        let is_known = self
            .known
            .get(&inode)
            .is_some_and(|known| known.cookie == cookie);
        if cookie != self.control.network_namespace && !is_known {
            let tasks = self.serve(namespace, cookie).await.unwrap_or_else(|error| {
                let limit = limits::namespace_unserved(&format!("{error:#}"));
                self.directory.fence.warn(Warning::Limit(limit));
                Vec::new()
            });
            // The inode may have been that of a namespace that is gone. That one had no resolver,
            // whose sockets would have kept it alive.
            if let Some(gone) = self.known.insert(inode, Namespace { cookie, tasks }) {
                self.release(&gone);
            }
        }
        Some(cookie)
    }

    async fn serve(
        &mut self,
        namespace: NetworkNamespace,
        cookie: u64,
    ) -> Result<Vec<AbortHandle>> {
        if self.known.len() >= MAX_NAMESPACES {
            self.sweep().await;
        }
        ensure!(
            self.known.len() < MAX_NAMESPACES,
            "there were more than {MAX_NAMESPACES}"
        );
        let mut stub = match self.kept.take_matching(cookie, &self.control) {
            Some(stub) => stub,
            None => {
                let stub = Stub::bind_in(&self.control, &namespace).await;
                let stub = stub.context("cannot bind its ports")?;
                self.kept.keep(cookie, &stub);
                stub
            }
        };
        let directory = Rc::clone(&self.directory);
        let tasks = stub.serve(Rc::new(NamespaceLookups {
            lookups: Rc::clone(&self.directory.lookups),
            directory,
            namespace: namespace.into(),
        }))?;
        let mut firewall = self.directory.fence.firewall_mut();
        firewall.maps_mut().set_namespace_served(cookie)?;
        Ok(tasks)
    }

    /// Lets go of the containers that have stopped, and the namespaces that have no process.
    async fn sweep(&mut self) {
        self.directory.remove_stopped();
        // Under `--host` the bridges are open, so details matter only at a lookup.
        if !self.directory.is_host {
            self.directory.refresh(clock::monotonic());
        }
        let Ok(in_use) = self.directory.inspector.namespaces().await else {
            return;
        };
        let unused = Vec::from_iter(
            self.known
                .extract_if(|inode, _| !in_use.contains_key(inode)),
        );
        for (_, namespace) in &unused {
            self.release(namespace);
        }
    }

    fn release(&self, namespace: &Namespace) {
        let mut firewall = self.directory.fence.firewall_mut();
        firewall.maps_mut().forget_namespace(namespace.cookie);
        self.kept.forget(namespace.cookie);
        for task in &namespace.tasks {
            task.abort();
        }
    }
}
