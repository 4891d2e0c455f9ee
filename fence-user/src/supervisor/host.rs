//! Follows the host while a fence runs: its addresses, its resolvers and its hosts file.

use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::fence::Fence;
use super::limits;
use super::path_watch::PathWatch;
use crate::dns::{HostFiles, HostsFile, ResolvConf};
use crate::readiness::Watch;

/// Closing an inotify descriptor takes milliseconds, which the briefest of jobs is spared.
const BEFORE_WATCHING: Duration = Duration::from_millis(20);

/// Whether the file that has just been opened at a path is one that what is fenced had no hand in.
type Vetting = Box<dyn Fn(&Path, &Metadata) -> bool>;
/// Changes whenever a file is written or replaced.
type Version = Option<(u64, u64, u64, i64, i64)>;

/// The files that lookups go by.
pub struct Host {
    files: HostFiles,
    is_safe: Vetting,
    /// Of each of [`HostFiles::FOLLOWED`], as last read.
    versions: [Version; 2],
    /// The job's copies, each with its original.
    copies: Vec<(PathBuf, File)>,
}

impl Host {
    /// Reads the files as they are before the fence, and fills the job's copies.
    pub fn new(
        files: HostFiles,
        is_safe: Vetting,
        copies: Vec<(PathBuf, File)>,
    ) -> Result<(Self, ResolvConf, HostsFile)> {
        let found = HostFiles::FOLLOWED.map(|path| files.find(path));
        let host = Self {
            versions: found.each_ref().map(|file| version(file.as_ref())),
            files,
            is_safe,
            copies,
        };
        let [resolv_conf, hosts] =
            found.map(|file| file.as_ref().map(HostFiles::text).unwrap_or_default());
        host.copy(HostFiles::RESOLV_CONF, &resolv_conf)?;
        host.copy(HostFiles::HOSTS, &hosts)?;
        Ok((
            host,
            ResolvConf::parse(&resolv_conf),
            HostsFile::parse(&hosts),
        ))
    }

    fn copy(&self, original: &str, text: &str) -> Result<()> {
        for (_, copy) in self
            .copies
            .iter()
            .filter(|copy| copy.0 == Path::new(original))
        {
            // In this order, so that the job never reads an empty file.
            copy.write_all_at(text.as_bytes(), 0)?;
            copy.set_len(text.len() as u64)?;
        }
        Ok(())
    }
}

fn version(file: Option<&File>) -> Version {
    let file = file?.metadata().ok()?;
    Some((
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
    ))
}

impl Fence {
    /// Puts in force what has changed in the files since the last call.
    pub(super) fn follow_files(&self) {
        let host = &mut *self.host.borrow_mut();
        for (index, path) in HostFiles::FOLLOWED.into_iter().enumerate() {
            // One that is missing is being replaced.
            let Some(file) = host.files.find(path) else {
                continue;
            };
            let now = version(Some(&file));
            if std::mem::replace(&mut host.versions[index], now) == now {
                continue;
            }
            if !file
                .metadata()
                .is_ok_and(|file| (host.is_safe)(path.as_ref(), &file))
            {
                self.record(|log| log.recorder.announce(limits::not_followed(path)));
                continue;
            }
            let text = HostFiles::text(&file);
            let applied = match path {
                HostFiles::HOSTS => self
                    .rules
                    .borrow_mut()
                    .replace_hosts(HostsFile::parse(&text)),
                _ => self.reconfigure(ResolvConf::parse(&text)),
            };
            if let Err(error) = applied.and(host.copy(path, &text)) {
                self.record(|log| {
                    log.recorder
                        .notice(&format!("cannot follow {path}: {error:#}"))
                });
            }
        }
    }

    fn reconfigure(&self, config: ResolvConf) -> Result<()> {
        self.peek(|log| {
            log.search
                .set_domains(config.search_domains(self.own_name.as_ref()))
        });
        let stored = self.rules.borrow_mut().set_name_servers(&config);
        self.resolver.reconfigure(config);
        stored
    }

    /// A program that finds a name in the hosts file makes no lookup, so waiting for one will not do.
    pub(super) async fn watch_files(self: Rc<Self>) {
        if self.host.borrow().files.is_container() {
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
            match self.rules.borrow_mut().refresh_own_addresses() {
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
