//! Follows the host while a fence runs: its addresses, its resolvers and its hosts file.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::limits;

use super::fence::Fence;
use crate::dns::{Change, HostFiles};
use crate::os::path_watch::PathWatch;
use crate::os::readiness::Watch;
use crate::os::{clock, interfaces};

/// Closing an inotify descriptor takes milliseconds, which the briefest of jobs is spared.
const BEFORE_WATCHING: Duration = Duration::from_millis(20);

impl Fence {
    /// Puts in force what has changed in the files since the last call.
    pub(super) fn follow_files(&self) {
        let followed = self.files.borrow_mut().check(|change| match change {
            Change::Hosts(hosts) => self
                .firewall
                .borrow_mut()
                .set_hosts(hosts, clock::monotonic()),
            Change::ResolvConf(config) => {
                let (servers, search) = (config.server_addresses(), config.search_list());
                self.peek(|log| log.expansions.set_search_list(search.clone()));
                self.resolver.reconfigure(config);
                self.firewall.borrow_mut().set_resolvers(&servers, search)
            }
            Change::Ignored(path) => {
                self.record(|log| log.recorder.announce(limits::not_followed(path)));
                Ok(())
            }
        });
        if let Err(error) = followed {
            self.record(|log| log.recorder.notice(&format!("{error:#}")));
        }
    }

    /// A program that finds a name in the hosts file makes no lookup, so waiting for one will not do.
    pub(super) async fn watch_files(self: Rc<Self>) {
        if self.files.borrow().files().is_container() {
            return;
        }
        tokio::time::sleep(BEFORE_WATCHING).await;
        let watching = async {
            let mut watch = PathWatch::new(HostFiles::FOLLOWED.map(PathBuf::from).into())?;
            loop {
                self.follow_files();
                watch.changed().await?;
            }
        };
        let Err::<std::convert::Infallible, std::io::Error>(error) = watching.await;
        let text = format!(
            "changes to /etc/hosts will count only from the next lookup ({error}): raise fs.inotify.max_user_instances"
        );
        self.record(|log| log.recorder.notice(&text));
    }

    /// A host gains and loses addresses while a long job runs, and with them its view of DNS.
    pub(super) async fn watch_addresses(self: Rc<Self>, changes: OwnedFd) -> Result<()> {
        let watch = Watch::new(&changes)?;
        loop {
            let own = interfaces::own_networks().map_err(anyhow::Error::from);
            match own.and_then(|own| self.firewall.borrow_mut().set_own_addresses(own)) {
                Ok(true) => self.resolver.flush(),
                Ok(false) => {}
                Err(error) => tracing::warn!("cannot follow this host's addresses: {error:#}"),
            }
            // An overrun is news of a change like any other.
            let _ = watch
                .read(|| Ok(rustix::io::read(&changes, &mut [0; 1])?))
                .await;
        }
    }
}
