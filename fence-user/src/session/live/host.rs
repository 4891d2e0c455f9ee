//! Tracks changes on the host while a fence runs: its addresses, resolvers and hosts file.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::limits;
use fence_core::warning::Warning;
use tokio::task::spawn_local;

use super::fence::Fence;
use crate::net::dns::{Change, FollowedFiles, Resolver};
use crate::os::path_watch::PathWatch;
use crate::os::{clock, interfaces, name_service};

/// Closing an inotify descriptor takes milliseconds. This delay spares very short jobs that cost.
const WATCH_DELAY: Duration = Duration::from_millis(20);

pub struct HostNetwork {
    fence: Rc<Fence>,
    files: RefCell<FollowedFiles>,
    /// Asks the servers that `resolv.conf` names now.
    pub resolver: Resolver,
}

impl HostNetwork {
    pub fn new(fence: &Rc<Fence>, files: FollowedFiles, resolver: Resolver) -> Self {
        Self {
            fence: Rc::clone(fence),
            files: files.into(),
            resolver,
        }
    }

    /// Applies changes as they happen, on tasks of the current runtime.
    pub fn watch(self: &Rc<Self>) -> Result<()> {
        let host = Rc::clone(self);
        spawn_local(interfaces::watch_addresses(move || {
            host.follow_addresses()
        })?);
        // A container's files are read once.
        if !self.files.borrow().files().is_container() {
            spawn_local(Rc::clone(self).watch_files());
        }
        Ok(())
    }

    /// Applies any changes to `resolv.conf` and `hosts` since the last call.
    pub fn follow_files(&self) {
        let followed = self.files.borrow_mut().check(|change| self.apply(change));
        if let Err(error) = followed {
            self.fence.warn(Warning::Notice(format!("{error:#}")));
        }
    }

    /// Reads the host's addresses again. A change also flushes the DNS cache, since answers may differ
    /// on the new network.
    pub fn follow_addresses(&self) {
        let own = interfaces::own_networks().map_err(anyhow::Error::from);
        match own.and_then(|own| self.fence.firewall_mut().set_own_addresses(own)) {
            Ok(true) => self.resolver.flush(),
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot follow this host's addresses: {error:#}"),
        }
    }

    /// Checking at each DNS query is not enough, since a program that finds a name in the hosts
    /// file sends none.
    async fn watch_files(self: Rc<Self>) {
        tokio::time::sleep(WATCH_DELAY).await;
        let Err(error) = self.follow_files_forever().await;
        let text = format!(
            "changes to /etc/hosts will count only from the next lookup ({error}): raise fs.inotify.max_user_instances"
        );
        self.fence.warn(Warning::Notice(text));
    }

    async fn follow_files_forever(&self) -> io::Result<Infallible> {
        let mut watch = PathWatch::new(name_service::FOLLOWED.map(PathBuf::from).into())?;
        loop {
            self.follow_files();
            watch.changed().await?;
        }
    }

    fn apply(&self, change: Change) -> Result<()> {
        let fence = &self.fence;
        match change {
            Change::Hosts(hosts) => fence.firewall_mut().set_hosts(hosts, clock::monotonic()),
            Change::ResolvConf(config) => {
                let servers = config.server_addresses();
                let search = config.search_list();
                fence.peek_decoder(|decoder| decoder.expansions.set_search_list(search.clone()));
                self.resolver.reconfigure(config);
                fence.firewall_mut().set_resolvers(&servers, search)
            }
            Change::Ignored(path) => {
                fence.warn(Warning::Limit(limits::host_not_followed(path)));
                Ok(())
            }
        }
    }
}
