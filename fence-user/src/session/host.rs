//! Tracks changes on the host while a fence runs: its addresses, resolvers and hosts file.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use fence_core::receipt::limits;

use super::fence::Fence;
use crate::net::dns::{Change, HostFiles};
use crate::os::path_watch::PathWatch;
use crate::os::{clock, interfaces};

/// Closing an inotify descriptor takes milliseconds. This delay spares very short jobs that cost.
const WATCH_DELAY: Duration = Duration::from_millis(20);

impl Fence {
    /// Applies any changes to `resolv.conf` and `hosts` since the last call.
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

    /// Applies changes to the files as they happen. Checking at each DNS query is not enough, since
    /// a program that finds a name in the hosts file sends none.
    pub(super) async fn watch_files(self: Rc<Self>) {
        if self.files.borrow().files().is_container() {
            return;
        }
        tokio::time::sleep(WATCH_DELAY).await;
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

    /// Reads the host's addresses again. A change also flushes the DNS cache, since answers may differ
    /// on the new network.
    pub(super) fn follow_addresses(&self) {
        let own = interfaces::own_networks().map_err(anyhow::Error::from);
        match own.and_then(|own| self.firewall.borrow_mut().set_own_addresses(own)) {
            Ok(true) => self.resolver.flush(),
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot follow this host's addresses: {error:#}"),
        }
    }
}
