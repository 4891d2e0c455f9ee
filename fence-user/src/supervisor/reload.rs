//! Changes the policy of a running fence.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use fence_common::table::PeerKey;

use super::fence::{Fence, Rules};
use super::limits;
use super::networks::Networks;
use super::notices::parts;
use super::reach::{Names, reach};
use super::traffic::Traffic;
use crate::policy::{self, Context, Loaded, Policy, Request};
use crate::receipt::{Endpoint, PolicySource, PolicySummary};

/// Where a run's policy came from.
#[derive(Clone)]
pub struct Source {
    request: Request,
    context: Context,
    /// The files that the jail protects, each with its inode.
    guarded: Vec<(PathBuf, Option<u64>)>,
}

impl Source {
    pub fn new(request: Request, context: Context, loaded: &Loaded) -> Self {
        let guarded = loaded
            .guarded_files
            .iter()
            .filter(|file| !loaded.guarded_dirs.iter().any(|dir| file.starts_with(dir)));
        Self {
            request,
            context,
            guarded: guarded.map(|file| (file.clone(), inode(file))).collect(),
        }
    }

    /// Fails if an edit has ended the trust in a file whose rules are in `current`. Adding one host
    /// to that file would otherwise cut the job off from all the others.
    pub fn reread(&self, current: &Policy) -> Result<Loaded> {
        let loaded = policy::load(&self.request, &self.context)?;
        let in_force: HashSet<_> = (current.statements().iter())
            .filter_map(|said| Some((&said.origin.position.as_ref()?.0, &said.term)))
            .collect();
        for said in loaded.withheld.iter().filter(|_| !loaded.policy.locked()) {
            if let Some((file, _)) = &said.origin.position {
                ensure!(
                    !in_force.contains(&(file, &said.term)),
                    "{} is no longer trusted, so the run would lose all that it allows: run `fence trust` there, then reload",
                    policy::shown(file)
                );
            }
        }
        Ok(loaded)
    }

    /// An editor that saves by renaming takes a file's read-only mount away with the old file.
    pub fn note_replaced_files(&self, fence: &Fence) {
        for (file, _) in self
            .guarded
            .iter()
            .filter(|(file, before)| inode(file) != *before)
        {
            fence.record(|log| log.recorder.announce(limits::replaced(file)));
        }
    }
}

fn inode(file: &Path) -> Option<u64> {
    file.metadata().ok().map(|file| file.ino())
}

pub fn summary(loaded: &Loaded) -> PolicySummary {
    let source = |source: &policy::Source| PolicySource {
        layer: source.layer.to_string(),
        path: source
            .path
            .as_ref()
            .map(|path| path.to_string_lossy().into()),
    };
    PolicySummary {
        sources: loaded.sources.iter().map(source).collect(),
        allow: loaded.policy.allow_rules(),
        deny: loaded.policy.deny_rules(),
        proposed: loaded.proposed.clone(),
        locked: loaded.policy.locked(),
    }
}

/// Whether two policies differ in something that is fixed when the jail is built.
pub fn needs_restart(old: &Policy, new: &Policy) -> bool {
    (
        old.files(),
        old.listen(),
        old.sockets(),
        old.all_sockets(),
        old.nested(),
        old.proxy(),
        old.upstream_proxy(),
    ) != (
        new.files(),
        new.listen(),
        new.sockets(),
        new.all_sockets(),
        new.nested(),
        new.proxy(),
        new.upstream_proxy(),
    )
}

impl Fence {
    /// Puts `loaded` in force, or else fails and leaves the policy and the record as they were.
    pub(super) fn reload(&self, loaded: &Loaded) -> Result<()> {
        // Events from before the change are explained by the policy that they met.
        self.catch_up();
        let mut rules = self.rules.borrow_mut();
        let before = Rc::clone(&rules.policy);
        let replaced = self.peek(|log| rules.replace(Rc::new(loaded.policy.clone()), &log.traffic));
        if let Err(error) = replaced {
            if self.peek(|log| rules.replace(before, &log.traffic)).is_ok() {
                return Err(error.context("the policy is unchanged"));
            }
            self.record(|log| log.recorder.announce(limits::reload_failed()));
            return Err(
                error.context("the policy is only partly changed; reload again, or end the run")
            );
        }
        let changes = loaded.policy.changes_from(&before);
        self.record(|log| {
            log.recorder
                .reloaded(summary(loaded), changes.widened, changes.narrowed);
            for limit in limits::common(&rules) {
                log.recorder.limit(limit);
            }
        });
        self.reloaded.notify_waiters();
        // The programs already drop what is revoked. Without a helper, the receipt has `cannot_cut`.
        let _ = self
            .helper
            .send(&fence_helper::protocol::Request::ResetRevoked);
        Ok(())
    }
}

impl Rules {
    /// The tables change first, so that a socket of the new generation has met the new policy.
    fn replace(&mut self, policy: Rc<Policy>, traffic: &Traffic) -> Result<()> {
        let credited = |rules: &Self, key: &PeerKey| {
            traffic
                .endpoint(key)
                .cloned()
                .unwrap_or_else(|| rules.endpoint(key))
        };
        let keys = |rules: &Self| rules.tables.peers().into_iter().map(|(key, _)| key);
        let in_use: Vec<_> = keys(self).map(|key| (key, credited(self, &key))).collect();

        let Networks { own, bars, .. } = &self.networks;
        self.networks = Networks::new(&policy, own.clone(), bars.clone());
        self.policy = policy;
        self.networks.install(&mut self.tables)?;
        // While the pins still say by which names the job came to each address.
        let allowed: HashMap<_, _> = (in_use.iter())
            .map(|(key, endpoint)| (bytemuck::bytes_of(key), self.still_allows(key, endpoint)))
            .collect();
        let (policy, networks, audit) = (&self.policy, &self.networks, self.audit);
        self.pins.rejudge(&mut self.tables, |address, names| {
            reach(policy, networks, audit, address, names)
        })?;
        self.pin_hosts_file()?;
        self.control.generation += 1;
        self.tables.set_control(self.control)?;

        // Listed anew, since the job may have connected somewhere while the tables changed.
        for key in keys(self).filter(|_| !audit) {
            let known = allowed.get(bytemuck::bytes_of(&key)).copied();
            if !known.unwrap_or_else(|| self.still_allows(&key, &credited(self, &key))) {
                self.revoke(key)?;
            }
        }
        Ok(())
    }

    /// A connection that named no server is credited to the latest name of its address, and may have
    /// been meant for another. It goes on if one that is still listed opens its port there.
    fn revoke(&mut self, key: PeerKey) -> Result<()> {
        let Some(mut peer_stats) = self.tables.peer_stats(&key) else {
            return Ok(());
        };
        let (address, protocol, port) = parts(&key);
        match self.pins.opener(address, protocol, port) {
            Some(_) => peer_stats.named_valid_from = self.control.generation,
            None => peer_stats.valid_from = self.control.generation,
        }
        self.tables.set_peer_stats(key, peer_stats)
    }

    /// Goes by the name and not by its pin, whose expiry never cuts a connection.
    fn still_allows(&self, key: &PeerKey, endpoint: &Endpoint) -> bool {
        let (address, protocol, port) = parts(key);
        let name = endpoint.host.as_ref().and_then(|host| host.parse().ok());
        let reach = name.as_ref().and_then(|listed_as| {
            let asked = self.pins.asked(address, listed_as);
            self.reach(address, Names { listed_as, asked })
        });
        self.networks.at(address).open.contains(protocol, port)
            || reach.is_some_and(|reach| reach.contains(protocol, port))
    }
}
